import runpy
import sys

import pytest

import axisfold as af
from axisfold.backends.cpu.jit import default_target
from support import ROOT, gallery, run, write


@pytest.mark.parametrize("name", ["margin", "welford", "online_softmax", "entropy", "cosine"])
def test_the_gallery_agrees_with_its_references(name):
    af.verify(gallery()[name], dtypes=["f32"], backends=[default_target(), "metal-emulator"])


TRANSFORMER = runpy.run_path(str(ROOT / "examples/transformer.py"))


@pytest.mark.parametrize("name", [k for k, v in TRANSFORMER.items() if isinstance(v, af.Op)])
def test_the_transformers_ops_agree_with_theirs(name):
    af.verify(TRANSFORMER[name], dtypes=["f32"], backends=[default_target()])


def test_a_users_ops_pass_mypy(tmp_path):
    wrong = write(tmp_path / "wrong.py", "import axisfold as af\naf.exp('one')\n")
    files = [ROOT / "examples/gallery.py", ROOT / "examples/engine/kernels.py", wrong]
    printed = run(
        sys.executable, "-m", "mypy", *files, cwd=tmp_path, status=1, env={"MYPYPATH": ROOT / "dsl"}
    )
    assert [line.split(":")[0] for line in printed.splitlines() if "error:" in line] == ["wrong.py"]
