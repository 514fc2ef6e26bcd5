"""Users' names and text stay text."""

import random
import re

import numpy as np
import pytest

import axisfold as af
from axisfold.backends.metal.signatures import kernel_signatures
from axisfold.backends.metal.strict import check_strictly
from axisfold.printing.names import Identifiers, ascii_name
from axisfold.sources import load_source
from hostile_names import generated_words, hostile_names
from support import ENGINES, STRICT, clang, generate, run, write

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


def test_an_argument_may_be_named_after_a_role_and_another_value(backend):
    @af.op(["f32"])
    def roles(x, whole_x, staged_best):
        best = af.top_k(af.shift(x, 1, fill=0) + whole_x + staged_best, 2)[0]
        return af.sum(best)

    assert roles(*[np.float32([1, 2, 3])] * 3, backend=backend) == 13


def test_hostile_text_compiles_cleanly(source, tmp_path, monkeypatch):
    generate(source, tmp_path / "out", "--self-test", "--targets", "scalar")
    files = sorted(tmp_path.glob("out/*/*.c"))
    run("cc", *STRICT, "-trigraphs", "-fsyntax-only", f"-I{tmp_path}/out/c", *files)
    run("c++", *STRICT, "-fsyntax-only", "-xc++", tmp_path / "out/c/af.h")
    assert "{{ 7 * 7 }}" in (tmp_path / "out/c/af.h").read_text()
    monkeypatch.setenv("CLANG", clang())
    for op in load_source(source).ops:
        check_strictly(op.source("metal"))


def test_no_identifier_of_ours_is_spelled_like_a_users(monkeypatch):
    monkeypatch.setattr(Identifiers, "new", lambda _, wanted: f"theirs_{ascii_name(wanted)}_")
    spelled_so = {word for word in generated_words() if word[0] != "_" == word[-1]}
    assert "theirs_x_" in spelled_so
    assert {word for word in spelled_so if "theirs" not in word} == set()


def crowded(seed):
    """An op with a scan, a table and a top-k, in which every name is hostile."""
    names = hostile_names(random.Random(seed), 60)
    names.sort(key=lambda name: name[0] == "_")  # a private op would be left out
    op, kind, x, w, n, first, second, table, running, *others = names
    chain = [
        f"    {new} = {old} + {n}" for old, new in zip([running, *others], others, strict=False)
    ]
    return "\n".join([
        "import axisfold as Axisfold, collections",
        f"Results = collections.namedtuple('Results', {[first, second, 'ranked']}, rename=True)",
        "@Axisfold.reduce_kind(identity=0)",
        f"def {kind}(a, b): return a + b",
        "@Axisfold.op(['i32'])",
        f"def {op}({x}, {w}: Axisfold.Tensor[Axisfold.Axis], {n}: int):",
        f"    {table} = Axisfold.table(9, lambda Entry: Entry * 2, 'i32')[{x}]",
        f"    {running} = {kind}.scan({table} * {w})",
        *chain,
        f"    return Results({others[-1]}, {kind}({others[-1]}), Axisfold.top_k({x}, {n})[0])",
    ])  # fmt: skip


def test_any_name_works(tmp_path, backend):
    (op,) = load_source(write(tmp_path / "crowded.py", crowded(backend))).ops
    got = op(np.int32([1, 2]), np.int32([3, 4]), 1, backend=backend)
    assert [each.tolist() for each in got] == [[6 + 51, 22 + 51], 28 + 2 * 51, [2]]


def test_any_name_works_in_a_single_file_and_its_self_test(tmp_path):
    source = write(tmp_path / "crowded.py", crowded(0))
    generate(source, tmp_path, "--languages", "c", "--single-file", "--self-test")
    run("cc", *ENGINES, "-fsyntax-only", f"-I{tmp_path}/c", *tmp_path.glob("*/*.c"))


def test_the_embedded_source_has_every_kernel_and_one_prelude(source, tmp_path, monkeypatch):
    monkeypatch.setenv("CLANG", clang())
    generate(source, tmp_path, "--languages", "metal")
    main = write(tmp_path / "main.c", """
        #include <stdio.h>
        #include "metal/af_metal.h"
        int main(void) { return fputs(af_gru00f6u00dfe_metal_source, stdout) < 0; }
    """)  # fmt: skip
    run("cc", "-trigraphs", main, tmp_path / "metal/af_metal_source.c", "-o", tmp_path / "a")
    embedded = run(tmp_path / "a")
    check_strictly(embedded)
    texts = "".join(file.read_text() for file in tmp_path.glob("metal/*.metal"))
    kernels = re.findall(r"^AF_KERNEL\((\w+)", texts, re.M)
    assert kernels and sorted(kernel_signatures(embedded)) == sorted(kernels)
    assert embedded.count("struct Launch {") == 1
