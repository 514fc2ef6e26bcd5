"""The newest compilers. $NEWEST_CXX is a g++ of version 15 or later."""

import os

import numpy as np
import pytest

import axisfold as af
from support import IS_X86, STRICT, generate, run, tool


def test_the_c_builds_with_clang_22(tmp_path):
    chosen = ["--ops", "softmax,argmax", "--dtypes", "f16", "--self-test"]
    sources = [*generate("axisfold.ops", tmp_path, *chosen), tmp_path / "test/af_self_test.c"]
    run(tool("clang-22"), "-O2", *STRICT, "-Ic", *sources, "-lm", "-pthread", cwd=tmp_path)
    assert " 0 failed" in run(tmp_path / "a.out")


@pytest.mark.skipif(not IS_X86, reason="CI installs the newest g++ on x86-64 only")
def test_the_emulator_builds_with_the_newest_gcc(monkeypatch):
    monkeypatch.setenv("CXX", tool(os.environ.get("NEWEST_CXX", "g++-16"), "g++-15"))
    shifted = af.op()(lambda x: x * 0.3 - af.max(x * 0.3))
    assert not shifted(np.full(70, -1e10, "f4"), backend="metal-emulator").any()
