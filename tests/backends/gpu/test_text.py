"""A library's text holds what its ops need, and no more."""

import re

import pytest

import axisfold as af
from axisfold.building.compiler import write_files
from axisfold.printing.render import render
from support import generate, run


def words_of(text):
    return set(re.findall(r"\w+", re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.S)))


@pytest.mark.parametrize("language", ["metal", "cuda"])
@pytest.mark.parametrize(
    ("helper", "op", "dtype"),
    [
        ("scan_block", af.ops.cumsum, "f32"),
        ("top_k_block", af.op()(lambda x: af.top_k(x, 2)), "f32"),
        ("rescaled", af.ops.logsumexp, "f32"),
        ("fold_held", af.ops.softmax, "f32"),
        ("store_streamed", af.ops.softmax, "f32"),
        ("exp", af.ops.softmax, "f32"),
        ("to_f16", af.ops.sum, "f16"),
        ("wrapping_add", af.ops.sum, "i32"),
    ],
)
def test_a_helper_comes_only_with_an_op_that_needs_it(helper, op, dtype, language):
    assert helper in words_of(op.source(language, dtype))
    assert helper not in words_of(af.ops.sum.source(language, "f32"))


def test_cuda_has_f64_functions_only_for_f64():
    assert "double" in words_of(af.ops.softmax.source("cuda", "f64"))
    assert "double" not in words_of(af.ops.softmax.source("cuda", "f32"))


@pytest.mark.parametrize("op", [af.ops.sum, af.ops.layer_norm, af.ops.cumsum])
def test_no_function_is_empty(op):
    assert not re.search(r"\)\s*\{\s*\}", op.source("metal", "f32"))


def test_what_softmax_costs_an_engine(tmp_path):
    generate("axisfold.ops", tmp_path, "--languages=metal", "--ops=softmax", "--dtypes=f32")
    folder = tmp_path / "metal"
    text = (folder / "af_prelude.h").read_text() + (folder / "af_op_softmax.metal").read_text()
    assert len(text.splitlines()) <= 700


def test_two_libraries_kernels_in_one_file(tmp_path):
    """Their preludes differ, so each must keep its own."""
    for name, op in (("one", "sum"), ("two", "softmax")):
        options = ["--languages=metal", f"--ops={op}", "--dtypes=f32", f"--name={name}"]
        generate("axisfold.ops", tmp_path / name, *options)
    both = '#include "one/metal/one_op_sum.metal"\n#include "two/metal/two_op_softmax.metal"\n'
    stand_ins, _ = af.MetalEmulator.harness("")
    hooks = {name: render(f"gpu/emulator/{name}") for name in ("hooks.h", "interface.h")}
    write_files(tmp_path, stand_ins | hooks | {"both.cpp": both})
    assert run("c++", "-fsyntax-only", "-w", "-I.", "both.cpp", cwd=tmp_path) == ""
