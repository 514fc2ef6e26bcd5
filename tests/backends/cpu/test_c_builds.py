"""Generated C, built and run without Python."""

from pathlib import Path

import pytest

from axisfold.backends.cpu.jit import default_target, runnable_targets
from axisfold.backends.cpu.targets import DEFAULT_TARGETS
from support import IS_X86, ROOT, STRICT, arm_tool, clang, generate, on_arm, run, tool, write

PROGRAM = Path(__file__).with_name("c_api.c")
SANITIZERS = ["-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# One op of each sort: a wide state, a table, a mask, an index, 64-bit lanes, halves.
VARIED = ["--ops", "argmax,layer_norm,masked_softmax,mean,softmax_qu8,nibbles"]
VARIED += ["--dtypes", "f16,u8,i64"]
BLOCKS = """
    import axisfold as af

    @af.op(["u8"], inside=16)
    def nibbles(w, x: af.Tensor[af.Axis, af.Inside]):
        offset = (af.cast(w & 15, "i32") - 8) * af.cast(x, "i32")
        signed = af.cast(af.bitcast(w, "i8"), "i32") * af.cast(af.bitcast(x, "i8"), "i32")
        return [af.sum(af.sum(term, over=af.Inside)) for term in (offset, signed)]
"""


def library(folder):
    return generate(
        "axisfold.ops", folder, "--ops", "sum,softmax,softmax_qu8", "--dtypes", "f32,u8"
    )


def build(folder, *command):
    inputs = [f"-I{folder}/c", *library(folder), PROGRAM]
    run(*command, *STRICT, *inputs, "-lm", "-pthread", "-o", folder / "a")
    return folder / "a"


def test_the_one_command(tmp_path):
    program = build(tmp_path, "cc", "-O2")
    depth, verdict = run(program, "stack").split()
    assert verdict == "ok"
    assert 1024 < int(depth) < 64 * 1024
    if IS_X86:  # on a processor with no AVX at all
        assert run(tool("qemu-x86_64"), "-cpu", "Nehalem", program).endswith("ok\n")


@pytest.mark.parametrize(
    ("entries", "second", "level"),
    [
        (256, "af.top_k(x, k)[0]", "-O2"),
        (512, "af.top_k(x, k)[0]", "-O2"),
        (1024, "af.sum(x)", "-O2"),
        (1, "af.sum(x)", "-O0"),
    ],
)
def test_the_stack_holds_tables_a_scan_and_a_top_k(entries, second, level, tmp_path):
    source = write(tmp_path / "deep.py", f"""
        import axisfold as af

        @af.op(["f64"])
        def deep(x, k: int):
            for at in range(2):
                x = x + af.table({entries}, lambda i: i * (at + 1.5), "f64")[af.cast(x, "i32")]
            return af.cumsum(af.exp(x - af.max(x))), {second}
    """)  # fmt: skip
    files = generate(
        source, tmp_path, "--single-file", "--languages", "c", "--targets", default_target()
    )
    main = PROGRAM.with_name("stack.c")
    run("cc", level, f"-I{tmp_path}/c", *files, main, "-lm", "-pthread", "-o", tmp_path / "a")
    assert 28 * 1024 < int(run(tmp_path / "a")) < 64 * 1024


@pytest.mark.parametrize("build", ["gcc", "clang", "sanitized"])
def test_each_target_in_iso_c_mode(build, tmp_path):
    compiler = clang() if build == "clang" else tool("gcc")
    command = [compiler, "-std=c11", *STRICT, *(SANITIZERS if build == "sanitized" else ["-O2"])]
    source, pool = sorted(library(tmp_path))
    run(*command, "-fsyntax-only", source)
    run(*command, "-Ic", "-c", pool, PROGRAM, cwd=tmp_path)
    for target in (each for each in runnable_targets() if each in DEFAULT_TARGETS):
        others = [f"-DAF_NO_{each.upper()}" for each in DEFAULT_TARGETS if each != target]
        inputs = [source, *tmp_path.glob("*.o"), "-lm", "-pthread"]
        run(*command, *others, *inputs, "-o", "a", cwd=tmp_path)
        assert run(tmp_path / "a", env={"ASAN_OPTIONS": "detect_leaks=0"}) == "ok\n"


def test_optimised_for_size(tmp_path):
    assert run(build(tmp_path, "cc", "-Os")) == "ok\n"


def test_neon(tmp_path):
    assert run(*on_arm(build(tmp_path, arm_tool("gcc"), "-O2"))) == "ok\n"


@pytest.mark.parametrize("compiler", ["arm", "clang"])
def test_varied_ops_pass_their_self_test(compiler, tmp_path):
    source = write(tmp_path / "varied.py", BLOCKS)
    sources = generate("axisfold.ops", tmp_path, str(source), "--self-test", *VARIED)
    command = [arm_tool("gcc")] if compiler == "arm" else [clang(), "-DAF_NO_AVX512"]
    program, test = tmp_path / "a", tmp_path / "test/af_self_test.c"
    run(
        *command,
        "-O2",
        *STRICT,
        f"-I{tmp_path}/c",
        *sources,
        test,
        "-lm",
        "-pthread",
        "-o",
        program,
    )
    assert " 0 failed" in run(*(on_arm(program) if compiler == "arm" else [program]))


def test_sdot(tmp_path):
    sources = generate(write(tmp_path / "blocks.py", BLOCKS), tmp_path, "--self-test")
    inputs = [f"-I{tmp_path}/c", *sources, tmp_path / "test/af_self_test.c", "-lm", "-pthread"]
    run(arm_tool("gcc"), "-O2", "-march=armv8.2-a+dotprod", *STRICT, *inputs, "-o", tmp_path / "a")
    assert "sdot" in run(arm_tool("objdump"), "-d", tmp_path / "a")
    assert " 0 failed" in run(*on_arm(tmp_path / "a"))


@pytest.mark.skipif(not IS_X86, reason="VNNI is x86-64's")
@pytest.mark.parametrize(("target", "flag"), [("avx2", "-mavxvnni"), ("avx512", "-mavx512vnni")])
def test_a_flag_turns_on_vnni(target, flag, tmp_path):
    options = ["--single-file", "--languages", "c", "--targets", target]
    (source,) = generate(write(tmp_path / "blocks.py", BLOCKS), tmp_path, *options)
    assembly = run("cc", "-O1", flag, *STRICT, "-S", source, "-o", "-")
    assert ("vpdpbusd" in assembly, "vpmaddubsw" in assembly) == (True, False)


@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast", "-ffinite-math-only"])
def test_fast_math_is_refused(flag):
    for compiler in ("cc", clang()):
        source = ROOT / "generated/c/af.c"
        assert "fast math changes" in run(compiler, flag, "-fsyntax-only", source, status=1)


def test_the_committed_output_has_no_warnings():
    sources = sorted(ROOT.glob("generated/*/*.c"))
    assert sources
    assert run("cc", *STRICT, "-fsyntax-only", *sources) == ""


def test_two_libraries_share_a_program_and_a_pool(tmp_path):
    for name, op in (("one", "sum"), ("two", "max")):
        options = ["--name", name, "--ops", op, "--dtypes", "f32", "--targets", "scalar"]
        sources = generate("axisfold.ops", tmp_path, *options)
    run("cc", "-c", *sources, *tmp_path.glob("metal/*.c"), cwd=tmp_path)
    for unit in tmp_path.glob("*.o"):
        symbols = [
            line.split()[-1] for line in run("nm", "-g", "--defined-only", unit).splitlines()
        ]
        assert all(symbol.startswith(unit.name[:3] + "_") for symbol in symbols)
    main = write(tmp_path / "main.cpp", """
        #include <vector>
        #include "c/one.h"
        #include "c/two.h"
        #include "metal/one_metal.h"
        #include "metal/two_metal.h"
        int main() {
            std::vector<float> x(1 << 20, 2);
            float sum, max;
            af_threads *pool = one_pool_create(2);
            one_sum_f32(1, x.size(), 1, x.data(), &sum, pool);
            two_max_f32(1, x.size(), 1, x.data(), &max, pool);
            one_pool_destroy(pool);
            return !(sum == 1 << 21 && max == 2);
        }
    """)  # fmt: skip
    run("c++", *STRICT, main, *tmp_path.glob("*.o"), "-pthread", "-o", tmp_path / "a")
    run(tmp_path / "a")
