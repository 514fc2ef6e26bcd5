"""The generated self-test on other platforms, under the warnings that engines use."""

import os
import sys
from pathlib import Path

import pytest

from rotation import current_seed, one_of
from support import ENGINES, IS_X86, ROOT, axisfold, generate, library, run, tool, write

OPS = ["--ops", "softmax,layer_norm,cumsum,top_k,max,gelu", "--dtypes", "f32", "--self-test"]
POOL = Path(__file__).with_name("pool.c")
NO_SCALAR = "-DAF_NO_SCALAR"


def zig(target, *flags):
    library("ziglang")
    return [sys.executable, "-m", "ziglang", "cc", "-target", target, "-g0", *flags]


def wasi(program):
    return [
        tool("node"),
        "--no-warnings",
        "--experimental-wasi-unstable-preview1",
        Path(__file__).with_name("wasi.mjs"),
        program,
    ]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ports")
    form = one_of([[], ["--single-file"]], "ports", current_seed())
    files = generate("axisfold.ops", folder, *OPS, *form)
    return [f"-I{folder}/c", *files], folder / "test/af_self_test.c"


def built(compiler, sources, folder, name="a"):
    library_files, test = sources
    assert run(*compiler, "-O2", *ENGINES, *library_files, test, "-lm", "-o", folder / name) == ""
    return folder / name


def emulated(machine, *options):
    return lambda program: [tool(f"qemu-{machine}"), *options, program]


ARMV7 = ["--target=armv7a-linux-gnueabihf", "-mfpu=neon", "-static", "-pthread", NO_SCALAR]
PLATFORMS = {  # without the scalar target, only vector code can pass
    "wasm": (lambda: zig("wasm32-wasi", "-msimd128", NO_SCALAR), wasi),
    "armv7": (lambda: [tool("clang-22"), *ARMV7], emulated("arm")),
    "riscv64": (
        lambda: [tool("riscv64-linux-gnu-gcc"), "-static", "-pthread"],
        emulated("riscv64"),
    ),
}
if IS_X86:
    PLATFORMS["no AVX2"] = (
        lambda: ["gcc", "-pthread", NO_SCALAR],
        emulated("x86_64", "-cpu", "qemu64"),
    )


@pytest.mark.parametrize("name", PLATFORMS)
def test_the_self_test_passes(name, sources, tmp_path):
    compiler, runner = PLATFORMS[name]
    assert " 0 failed" in run(*runner(built(compiler(), sources, tmp_path)))


@pytest.mark.skipif(not IS_X86, reason="wine runs x86-64 programs only on x86-64")
def test_windows_with_the_pool(sources, tmp_path):
    compiler = [tool("x86_64-w64-mingw32-gcc-posix"), "-O2", *ENGINES, NO_SCALAR, "-static"]
    (include, *files), test = sources
    assert run(*compiler, include, "-c", *files, cwd=tmp_path) == ""
    wine = {"WINEDEBUG": "-all", "WINEPREFIX": tmp_path / "wine"}
    for main in (test, POOL):
        run(*compiler, include, main, *tmp_path.glob("*.o"), "-o", tmp_path / "a.exe")
        assert " 0 failed" in run(tool("wine"), tmp_path / "a.exe", env=wine)


def test_it_compiles_for_windows_on_arm(tmp_path):
    (source,) = generate(
        "axisfold.ops", tmp_path, "--ops", "sum", "--dtypes", "f32", "--single-file"
    )
    assert (
        run(*zig("aarch64-windows-gnu", "-O1", *ENGINES), "-c", source, "-o", tmp_path / "a.obj")
        == ""
    )
    assert b"af_pool_create" in (tmp_path / "a.obj").read_bytes()


@pytest.mark.parametrize("target", ["aarch64-macos", "x86_64-macos"])
def test_it_compiles_for_macos(target, sources, tmp_path):
    include, *files = sources[0]
    assert run(*zig(target, "-O1", *ENGINES), include, "-c", *files, cwd=tmp_path) == ""
    joined = (tmp_path / "af.o").read_bytes()  # zig links the objects into one
    assert joined.startswith(0xFEEDFACF.to_bytes(4, "little"))
    assert b"_af_pool_create" in joined


@pytest.mark.parametrize("compiler", ["gcc", "clang-22", "newest gcc"])
def test_each_native_compiler_is_quiet(compiler, sources, tmp_path):
    if compiler == "newest gcc" and not IS_X86:
        pytest.skip("it is installed only on x86-64")
    found = tool(
        os.environ.get("NEWEST_CXX", "g++-16").replace("g++", "gcc")
        if " " in compiler
        else compiler
    )
    assert " 0 failed" in run(built([found, "-std=c11", "-pthread"], sources, tmp_path))


@pytest.mark.parametrize("is_clang", [True, False], ids=["clang-cl", "as Microsoft's compiler"])
def test_microsofts_macros(is_clang, sources, tmp_path):
    """Microsoft's headers are not here, so declarations.h stands in for them."""
    (include, *files), _ = sources
    for header in ("math.h", "string.h", "stdlib.h", "fenv.h"):
        write(tmp_path / header, '#include "declarations.h"\n')
    command = [
        tool("clang-22"),
        "--target=x86_64-pc-windows-msvc",
        "-std=c11",
        "-ffreestanding",
        "-O1",
        "-DAF_NO_POOL",
        *ENGINES,
    ]
    command += (
        [NO_SCALAR] if is_clang else ["-U__clang__", "-Wno-unused-function", "-Wno-unknown-pragmas"]
    )
    printed = run(
        *command,
        include,
        "-isystem",
        tmp_path,
        "-isystem",
        POOL.parent,
        "-S",
        *files,
        cwd=tmp_path,
    )
    assembly = "".join(file.read_text() for file in tmp_path.glob("*.s"))
    assert ("zmm" in assembly, "the kernels are scalar" in printed) == (is_clang, not is_clang)


@pytest.mark.parametrize("name", ["web", "ggml"])
def test_the_examples_agree_with_their_peers(name):
    assert "agree" in run("make", "-s", f"example-{name}", cwd=ROOT)


def test_cmake_builds_for_windows(tmp_path):
    options = [
        "-DCMAKE_SYSTEM_NAME=Windows",
        f"-DCMAKE_C_COMPILER={tool('x86_64-w64-mingw32-gcc-posix')}",
    ]
    folder = axisfold("--cmake-dir").strip()
    run(tool("cmake"), "-S", POOL.parent, "-B", tmp_path, f"-Daxisfold_DIR={folder}", *options)
    run("cmake", "--build", tmp_path)
    assert (tmp_path / "self_test.exe").is_file()
