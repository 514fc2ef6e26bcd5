"""Users' names and text stay text."""

import pytest

import axisfold as af
from axisfold.backends.metal.strict import check_strictly
from axisfold.sources import load_source
from support import STRICT, clang, generate, run, write

HOSTILE = r'''
import axisfold as af

@af.reduce_kind(identity=0)
def kernel(a, b):
    return a + b

@af.op(["f32"], packed=True)
def größe(double, half: af.Tensor[af.Axis], NAN: float = 2.0, errno: int = 1, é: float = 0.0):
    """Ends */ a comment, /* opens one, "quotes", {{ 7 * 7 }}, ??/ and ends in \\
    #error escaped
    """
    af.require(NAN > 0, 'not */ "this" \\ {% raw %} %s\n#error escaped\\')
    return kernel(double * half) * NAN + errno + é  # a comment that ends in \

@af.op(["f32"])
def device(outside, out0, params: float = 1.0, outside_stride: int = 0, t0: float = 0.0):
    return outside + out0 * params, af.sum(outside) + outside_stride + t0
'''


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "odd * name.py", HOSTILE)


def test_hostile_names_run(source, backend):
    size, device = load_source(source).ops
    x = af.ops.sum([[[1.0], [2.0]]], backend="numpy").astype("f4")
    assert size(x, half=[3, 4], backend=backend).tolist() == [23]
    assert device(x, out0=x, params=2.0, backend=backend)[0].tolist() == [[3, 6]]


def test_hostile_text_compiles_cleanly(source, tmp_path, monkeypatch):
    generate(source, tmp_path / "out", "--self-test", "--targets", "scalar")
    files = sorted(tmp_path.glob("out/*/*.c"))
    run("cc", *STRICT, "-trigraphs", "-fsyntax-only", f"-I{tmp_path}/out/c", *files)
    run("c++", *STRICT, "-fsyntax-only", "-xc++", tmp_path / "out/c/af.h")
    assert "{{ 7 * 7 }}" in (tmp_path / "out/c/af.h").read_text()
    monkeypatch.setenv("CLANG", clang())
    for op in load_source(source).ops:
        check_strictly(op.source("metal"))


def test_the_embedded_source_is_the_metal_file(source, tmp_path):
    generate(source, tmp_path, "--languages", "metal")
    main = write(tmp_path / "main.c", """
        #include <stdio.h>
        #include "metal/af_metal.h"
        int main(void) { return fputs(af_gru00f6u00dfe_metal_source, stdout) < 0; }
    """)  # fmt: skip
    run("cc", "-trigraphs", main, tmp_path / "metal/af_metal_source.c", "-o", tmp_path / "a")
    assert run(tmp_path / "a").split() == load_source(source).ops[0].source("metal").split()
