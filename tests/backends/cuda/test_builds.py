"""The generated CUDA, compiled and linked by NVIDIA's tools. No GPU is needed."""

import re
import sys
from pathlib import Path

import pytest

import axisfold as af
from axisfold.backends.cuda import nvidia
from rotation import share_of
from support import ROOT, axisfold, generate, missing, run, tool, write

MAIN = """
    #include <stdio.h>
    #include "mine_cuda.h"
    int main(void) {
        float x[6];
        const size_t shape[2] = {2, 3};
        const ptrdiff_t strides[2] = {3, 1}, flat[2] = {0, 0};
        printf("%d", mine_max_f64_cuda(2, 3, 1, NULL, NULL, NULL, NULL));
        printf("%d", mine_max_f64_cuda(2, 0, 1, NULL, (double *)x, NULL, NULL));
        printf("%d", mine_max_f64_cuda(0, 3, 1, NULL, NULL, NULL, NULL));
        printf("%d", mine_max_f64_cuda(1, 1 << 24, 1, (double *)x, (double *)x, NULL, NULL));
        printf("%d", mine_max_f64_nd_cuda(shape, 2, 2, (double *)x, strides,
                                          (double *)x, flat, NULL, NULL));
        printf(" %d", mine_max_f64_cuda_scratch_size(1, 1 << 24, 1) > 0);
        printf("%d ", mine_max_f64_cuda_scratch_size(1 << 20, 100, 1) > 0);
        uint8_t *q = (uint8_t *)x;
        printf("%d", mine_softmax_qu8_u8_cuda(1, 3, 1, q, 1, 1 / 256.0f, 0, q, NULL, NULL));
        return 0;
    }
"""


def test_cmake_links_a_c_program_whose_failed_launch_is_a_status(tmp_path):
    write(tmp_path / "main.c", MAIN)
    write(tmp_path / "CMakeLists.txt", """
        cmake_minimum_required(VERSION 3.20)
        project(user C CXX CUDA)
        add_compile_definitions(AF_NO_AVX512 AF_NO_AVX2)
        find_package(axisfold REQUIRED)
        axisfold_add_library(mine SOURCE axisfold.ops OPS max softmax_qu8 DTYPES f64 u8 CUDA)
        add_executable(main main.c)
        target_link_libraries(main PRIVATE mine)
    """)  # fmt: skip
    options = [
        f"-Daxisfold_DIR={axisfold('--cmake-dir').strip()}",
        "-DCMAKE_CUDA_ARCHITECTURES=75-real",
    ]
    run(tool("cmake"), *options, f"-DCMAKE_CUDA_COMPILER={tool('nvcc')}", ".", cwd=tmp_path)
    assert "warning" not in run("cmake", "--build", tmp_path)
    assert run(tmp_path / "main", env={"CUDA_VISIBLE_DEVICES": ""}) == "11011 10 3"


@pytest.mark.parametrize("op", share_of(["softmax", "layer_norm", "sum"], 3))
def test_no_spills_and_wide_loads(op, tmp_path):
    generate("axisfold.ops", tmp_path, "--languages", "cuda", "--ops", op, "--dtypes", "f32,bf16")
    command = [tool("nvcc"), "-arch=sm_90", "-cubin", "-Xptxas", "-v", "--keep", "cuda/af_cuda.cu"]
    report = run(*command, cwd=tmp_path)
    found = re.findall(
        r"entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) reg", report, re.S
    )
    bodies = dict(
        re.findall(r"\.entry (\w+)(.*?)\n\}", (tmp_path / "af_cuda.ptx").read_text(), re.S)
    )
    assert len(found) == len(bodies) >= 8
    for kernel, spilled, registers in found:
        assert spilled == "0", kernel
        assert int(registers) <= 64 or not re.search("held(_long)?$", kernel), kernel
        if not kernel.endswith(("strided", "general", "padding")):
            assert re.search(r"ld\.global\.v4\.[ubf]32", bodies[kernel]), kernel


def test_products_and_attention_stay_in_registers(tmp_path):
    generate(ROOT / "tests/decoding_ops.py", tmp_path, "--languages=cuda", "--dtypes=f16,i8,u8")
    report = run(
        tool("nvcc"), "-arch=sm_90", "-cubin", "-Xptxas", "-v", "cuda/af_cuda.cu", cwd=tmp_path
    )
    found = dict(re.findall(r"entry function '(\w+)'.*?(\d+) bytes stack frame", report, re.S))
    assert {"af_q4_0_u8_shared_vector", "af_attention_f16_online"} <= {*found}
    assert {*found.values()} == {"0"}


def test_nvcc_builds_folds_over_inside_beside_other_ops(tmp_path):
    source = write(tmp_path / "mixed.py", """
        import axisfold as af

        @af.op(["f16"])
        def total(x):
            return af.sum(x)

        @af.op(["f16"], inside=(4, 12))
        def attend(keys, query: af.Tensor[af.Outside, af.Inside] = 1):
            score = af.sum(keys * query, over=af.Inside)
            return af.sum(af.ops.softmax(score) * keys), af.cummax(keys)
    """)  # fmt: skip
    generate(source, tmp_path / "out", "--languages", "cuda", "--dtypes", "f16")
    command = [tool("nvcc"), "-arch=sm_90", "-c", "-Xptxas", "-v", "cuda/af_cuda.cu"]
    report = run(*command, cwd=tmp_path / "out")
    assert "af_attend_f16_general" in report and "af_total_f16_streamed" in report
    assert "warning" not in report


def test_a_vendors_fast_math_changes_no_function(tmp_path):
    every = af.op()(lambda x, y: af.exp(x) * y + af.log(x) / af.sqrt(y) + af.tanh(x) ** y)
    source = write(tmp_path / "every.cu", every.source("cuda"))

    def instructions(*flags):
        run(tool("nvcc"), "-ptx", *flags, source, "-o", tmp_path / "every.ptx")
        text = (tmp_path / "every.ptx").read_text().replace(".ftz", "")
        return {*re.findall(r"\b(?:div|sqrt|ex2|lg2|tanh|fma|mul)\.[\w.]*f32", text)}

    assert instructions("--use_fast_math") == instructions()


@pytest.fixture
def bindings():
    try:
        nvidia.bindings()
    except af.DeviceError:
        missing("the `cuda` extra")


def test_calls_from_python_on_a_stand_in_driver(bindings, tmp_path):
    tests = Path(__file__).with_name("on_a_stand_in.py")
    assert " passed" in run(sys.executable, "-m", "pytest", f"--basetemp={tmp_path}", tests)


def test_nvrtc_compiles_it(bindings):
    assert nvidia.cubin("sum", af.ops.sum.source("cuda", "f16"), "sm_90").startswith(b"\x7fELF")
    with pytest.raises(af.BuildError, match="oops"):
        nvidia.cubin("broken", "oops", "sm_90")


@pytest.mark.skipif("cuda" in af.available_backends(), reason="there is a GPU")
def test_without_a_gpu_the_error_points_to_the_emulator():
    with pytest.raises(af.DeviceError, match="cuda-emulator"):
        af.ops.sum([1.0], backend="cuda")
