"""What release 0.1 promised."""

import inspect
import re
import shutil
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import pytest

import axisfold as af
from support import ROOT, generate, python, run

HERE = Path(__file__).parent
RELEASE = "3364d91"


def test_names_and_their_parameters():
    for line in (HERE / "names.txt").read_text().splitlines():
        name, *parameters = line.split()
        found = attrgetter(name.removeprefix("af."))(af)
        if parameters:
            assert [*inspect.signature(found).parameters][: len(parameters)] == parameters, name


def test_c_prototypes_and_symbols(tmp_path):
    ops = "softmax,layer_norm,argmax,cross_entropy,softmax_qu8,masked_softmax,var,any"
    generate("axisfold.ops", tmp_path, "--ops", ops, "--dtypes", "f16,u8", "--targets", "scalar")
    sources = [*tmp_path.glob("*/*.c"), HERE / "prototypes.c"]
    run("cc", "-shared", "-fPIC", "-Ic", "-Imetal", *sources, "-o", "all.so", cwd=tmp_path)
    promised = re.findall(r"(af_\w+)[(\[]", (HERE / "prototypes.c").read_text())
    assert {*promised} <= {*run("nm", "--defined-only", tmp_path / "all.so").split()}


def test_a_wheel_that_it_built_still_runs_with_no_compiler(tmp_path):
    archive = ["git", "archive", "-o", tmp_path / "old.tar", RELEASE, "dsl", "templates"]
    if subprocess.run(archive, cwd=ROOT, capture_output=True).returncode:
        pytest.skip("this copy has no git history")
    shutil.unpack_archive(tmp_path / "old.tar", tmp_path)
    (tmp_path / "templates").rename(tmp_path / "dsl/axisfold/templates")
    (tmp_path / "ops.py").write_text(
        "import axisfold as af\n"
        "@af.op(['f16'], packed=True)\n"
        "def shifted(x, by: af.Tensor[af.Axis], n: int = 1):\n"
        "    return x * by - af.max(x) + n\n"
    )
    build = "import axisfold as af; af.ffi_builder('ops.py', 'old_kernels').compile()"
    run(sys.executable, "-c", build, cwd=tmp_path, env={"PYTHONPATH": tmp_path / "dsl"})
    use = """
        import numpy as np, axisfold as af, old_kernels, ops
        af.use_extension(old_kernels, ops)
        x, by = np.float16([[1, 5], [2, 3]]), np.float32([1, 2])
        print(*ops.shifted(x.T, by, 3, axis=0).T.flat)
        print(*ops.shifted(af.pack(x), by, 3).unpack().flat)
    """
    assert (
        python(use, cwd=tmp_path, env={"CC": "none"}).split() == ["-1.0", "8.0", "2.0", "6.0"] * 2
    )
