"""Each detector, proved with a fault planted in a right kernel."""

from contextlib import nullcontext

import numpy as np
import pytest

import axisfold as af
from axisfold.backends.gpu.emulator_build import (
    KERNEL_FLAGS,
    RUNTIME_FLAGS,
    kernel_files,
    runtime_files,
)
from axisfold.backends.gpu.plan import Dispatch
from axisfold.backends.metal.strict import check_strictly
from axisfold.building.compiler import write_files
from support import arm_tool, clang, on_arm, run

RIGHT = """
#include <metal_stdlib>
using namespace metal;

kernel void mirror(device const float *x [[buffer(0)]], device float *y [[buffer(1)]],
                   uint i [[thread_index_in_threadgroup]]) {
    threadgroup float shared[64];
    shared[i] = simd_shuffle_xor(x[i], 1);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    y[i] = shared[63 - i];
}
"""
BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup);"


def planted(old, new):
    assert RIGHT.count(old) == 1
    return RIGHT.replace(old, new)


def emulate(source, reverse=False, **gpu):
    buffers = [np.arange(64, dtype="f4"), np.zeros(64, "f4")]
    af.MetalEmulator(**gpu).dispatch(source, Dispatch("mirror", 1, 64, b""), buffers, [1], reverse)
    return buffers[1].tolist()


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("width", [8, 64])
def test_the_right_kernel_passes(compiler, width, monkeypatch):
    monkeypatch.setenv("CLANG", clang())
    monkeypatch.setenv("CXX", "c++" if compiler == "gcc" else f"{clang()} --driver-mode=g++")
    check_strictly(RIGHT)
    assert emulate(RIGHT, simd_width=width) == [(63 - i) ^ 1 for i in range(64)]


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (BARRIER, "", "missing barrier"),
        ("mem_threadgroup", "mem_none", "missing barrier"),
        ("63 - i];", "63 - i]; shared[i] = 0.0f;", "missing barrier"),
        (BARRIER, f"if (i >= 32) return;\n{BARRIER}", "divergent barrier"),
        (BARRIER, f"if (i < 32) {BARRIER}\nelse {BARRIER}", "divergent barrier"),
        ("shared[i] =", "if (i < 62) shared[i] =", "unwritten threadgroup memory"),
        ("x[i]", "x[i + 1]", "out-of-bounds read"),
        ("y[i]", "y[i + 1]", "out-of-bounds write"),
        ("63 - i", "64 - i", "out-of-bounds read"),
        ("shared[i] =", "if (i != 5) shared[i] =", "shuffle from an inactive lane"),
        ("shared[64]", "shared[8193]", "more than 32 KB"),
    ],
)
def test_the_emulator_reports(old, new, fault):
    for reverse in (False, True):
        with pytest.raises(af.DeviceError, match=fault):
            emulate(planted(old, new), reverse)


def test_the_emulator_keeps_to_the_pipelines_limit():
    with pytest.raises(af.DeviceError, match="pipeline allows 32"):
        emulate(RIGHT, max_threads=32)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("y[i] =", "double d = 1; y[i] =", "poisoned"),
        ("y[i] =", "long long n = 1; y[i] =", "long long"),
        ("x[i]", "log1p(x[i])", "log1p"),
        ("x[i]", "expf(x[i])", "expf"),
        ("x[i]", "metal::tanh(x[i])", "tanh"),
        ("x[i]", "long(x[i])", "deleted"),
        ("y[i] =", "float *p = &y[0]; y[i] =", "needs an address space"),
        ("y[i] =", "threadgroup float *p = y; y[i] =", "cannot initialize"),
        ("y[i] =", "auto f = [] {}; y[i] =", "lambda"),
        ("device float *y", "float *y", "address space"),
        ("thread_index_in_threadgroup", "thread_index", "unknown attribute"),
        ("buffer(1)", "buffer(0)", "twice"),
        ("buffer(1)", "buffer(31)", "below 31"),
        ("uint i", "uint2 i", "must be uint"),
    ],
)
def test_the_strict_check_rejects(old, new, complaint, monkeypatch):
    monkeypatch.setenv("CLANG", clang())
    with pytest.raises(af.BuildError, match=complaint):
        check_strictly(planted(old, new))


METALS_WORDS = """
    ray_data object_data threadgroup_imageblock device constant thread threadgroup kernel vertex
    fragment half bfloat uint ushort float4 half2x3 packed_float3 vec matrix atomic metal quad
"""


@pytest.mark.parametrize("name", ["ray_data_value", *METALS_WORDS.split()])
def test_the_strict_check_rejects_metals_words_as_names(name, monkeypatch):
    monkeypatch.setenv("CLANG", clang())
    source = planted("y[i] = shared[63 - i];", f"float {name} = shared[63 - i]; y[i] = {name};")
    with pytest.raises(af.BuildError) if name in METALS_WORDS.split() else nullcontext():
        check_strictly(source)


ARM_MAIN = """
#include <cstdio>
#include "interface.h"
#include "launch.h"
extern "C" const af_compiled_kernel *af_kernel();
extern "C" void af_emulate(const af_compiled_kernel *, af_launch *);
int main() {
    static float x[64], y[64];
    static af_launch launch;
    for (int i = 0; i < 64; i++) x[i] = i;
    launch.threadgroups = 1, launch.threads = 64, launch.simd_width = 32, launch.buffer_count = 2;
    launch.buffers[0] = launch.starts[0] = x, launch.buffers[1] = launch.starts[1] = y;
    launch.writable[1] = 1;
    launch.sizes[0] = launch.sizes[1] = sizeof x;
    x[61] = 1e-40f, launch.flush_to_zero = 1;
    af_emulate(af_kernel(), &launch);
    std::printf("%g %g %g %s", y[0], y[63], y[3], launch.fault);
}
"""


def test_the_emulator_on_an_arm_host(tmp_path):
    compiler = arm_tool("g++")
    write_files(tmp_path, runtime_files() | {"main.cpp": ARM_MAIN})
    run(compiler, *RUNTIME_FLAGS, "-c", "runtime.cpp", "main.cpp", cwd=tmp_path)
    doubling = planted("x[i]", "x[i] + x[i]")
    for source, printed in ((doubling, "124 2 0 "), (planted(BARRIER, ""), "missing barrier")):
        write_files(tmp_path, kernel_files(af.MetalEmulator.harness, source, "mirror"))
        run(compiler, *KERNEL_FLAGS, "-c", "harness.cpp", cwd=tmp_path)
        run(compiler, "runtime.o", "main.o", "harness.o", "-o", "a", cwd=tmp_path)
        assert printed in run(*on_arm(tmp_path / "a"))
