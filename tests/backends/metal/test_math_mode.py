"""What the Metal text itself does about fast math and fused products."""

import re

import pytest

import axisfold as af
from axisfold.building.compiler import write_files
from axisfold.printing.render import render
from support import clang, run

SOURCE = af.op()(lambda x, y: x * y - y * x + x).source("metal")


def preprocessed(folder, version, *flags, status=0):
    write_files(folder, {"op.metal": SOURCE, "metal_stdlib": "the_library\n"})
    command = [clang(), "-x", "c++", "-E", "-I.", f"-D__METAL_VERSION__={version}", *flags]
    return run(*command, "op.metal", cwd=folder, status=status)


def test_metal_3_2_needs_no_compile_option(tmp_path):
    text = preprocessed(tmp_path, 320, "-ffast-math")
    assert re.findall(r"^(#pragma METAL.*|the_library)$", text, re.M) == [
        "#pragma METAL fp math_mode(safe)",
        "#pragma METAL fp contract(off)",
        "the_library",
    ]


@pytest.mark.parametrize("flag", ["-ffast-math", "-ffinite-math-only"])
def test_an_older_metal_refuses_fast_math(tmp_path, flag):
    assert "compile them with fast math off" in preprocessed(tmp_path, 310, flag, status=1)


def test_an_older_metal_is_not_allowed_to_fuse(tmp_path):
    """With this option clang marks for fusing any product and sum that the text lets it."""
    stand_ins, _ = af.MetalEmulator.harness(SOURCE)
    probe = (
        'extern "C" float probe(float a, float b, float c) { return af_kernels::mul(a, b) + c; }'
    )
    hooks = {name: render(f"gpu/emulator/{name}") for name in ("hooks.h", "interface.h")}
    write_files(tmp_path, stand_ins | hooks | {"probe.cpp": SOURCE + probe})
    flags = ["-I.", "-w", "-O1", "-ffp-contract=fast", "-D__METAL_VERSION__=230"]
    code = run(clang(), *flags, "-S", "-emit-llvm", "-o", "-", "probe.cpp", cwd=tmp_path)
    assert re.findall(r"= (\w+ \w+) ", code[code.index("@probe") :].partition("\n}")[0]) == [
        "fmul float",
        "fadd float",
    ]
