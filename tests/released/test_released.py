"""What release 0.1 promised."""

import inspect
import re
from operator import attrgetter
from pathlib import Path

import axisfold as af
from support import generate, run

HERE = Path(__file__).parent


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
    # The header defines each op's name for its Metal source as that of the library's one string.
    symbols = {re.sub(r"af_\w+_metal_source", "af_metal_source", name) for name in promised}
    assert symbols <= {*run("nm", "--defined-only", tmp_path / "all.so").split()}
