import pytest

from support import ENGINES, ROOT, axisfold, generate, python, run, write

OPS = """
    import axisfold as af
    from helper import SCALE

    @af.op(dtypes=["f32", "f64"])
    def total(x):
        return af.sum(x) * SCALE

    @af.op(dtypes=["f32", "i32"])
    def peak(x):
        return af.max(x)
"""


@pytest.fixture
def source(tmp_path):
    write(tmp_path / "mes opérations/helper.py", "SCALE = 2")
    return write(tmp_path / "mes opérations/mine.py", OPS)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out put"


def contents(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


def stamps(folder):
    return {p.name: (p.stat().st_ino, p.stat().st_mtime_ns) for p in folder.glob("*/*")}


def test_only_changed_files_are_rewritten(source, out):
    generate(source, out)
    before = stamps(out)
    write(source.with_name("helper.py"), "SCALE = 3")
    stale = axisfold("generate", source, "--out", out, "--check", status=1)
    assert stamps(out) == before
    generate(source, out)
    changed = {name for name, stamp in stamps(out).items() if stamp != before[name]}
    assert changed == {"af_kernels.inc", "af_op_total.metal", "af_metal_source.c"}
    assert {line.rpartition("/")[2] for line in stale.splitlines() if "stale" in line} == changed
    assert "up to date" in axisfold("generate", source, "--out", out, "--check")


def test_orphans_go_and_other_files_stay(source, out):
    generate(source, out)
    generate(source, out, "--name", "af_two")
    write(out / "c/af_notes.c", "mine")
    (out / "metal/af_copy.metal").write_bytes((out / "metal/af_op_peak.metal").read_bytes())
    before = set(contents(out))
    generate(source, out, "--ops", "total")
    assert before - set(contents(out)) == {"metal/af_op_peak.metal"}


def test_a_users_file_is_never_replaced(source, out):
    write(out / "c/af.h", "mine")
    assert "did not write it" in axisfold("generate", source, "--out", out, status=2)
    assert contents(out) == {"c/af.h": b"mine"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("af.max(x)", "x if x else 0", "mine.py:10: a traced value"),
        ("af.max(x)", "af.max(y)", "mine.py:10: NameError"),
        ("af.max(x)", "af.max(x", "mine.py:10: SyntaxError"),
        ("helper", "nowhere", "mine.py:2: ModuleNotFoundError"),
    ],
)
def test_a_mistake_is_brief_and_leaves_the_last_good_output(old, new, message, source, out):
    generate(source, out)
    before = contents(out)
    write(source, OPS.replace(old, new))
    printed = axisfold("generate", source, "--out", out, status=2)
    assert message in printed
    assert len(printed.splitlines()) <= 2
    assert contents(out) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--ops", "totl"], "no op named totl"),
        (["--dtypes", "f16"], "dtype f16"),
        (["--targets", "sse"], "unknown target"),
        (["--languages", "hip"], "unknown language"),
        (["--name", "my-lib"], "every C symbol"),
        (["--name", "math"], "would hide the system's header"),
        (["--depfile", "."], "is a directory"),
        (["--depfile-target", "stamp"], "needs --depfile"),
        (["--languages", "metal", "--dtypes", "f64"], "Metal has no f64"),
        (["absent.py"], "absent.py: no such file"),
    ],
)
def test_a_bad_option_is_named(options, message, source, out):
    assert message in axisfold("generate", source, "--out", out, *options, status=2)
    assert not out.exists()


def test_selection_from_several_sources(source, out):
    options = ["--ops", "peak,softmax", "--dtypes", "f32", "--targets", "neon", "--languages", "c"]
    generate(source, out, "axisfold.ops", *options)
    files = contents(out)
    assert b"af_peak_f32(" in files["c/af.h"]
    assert b"i32" not in files["c/af.h"]
    assert b"total" not in files["c/af.h"]
    assert b"from mine.py, axisfold.ops." in files["c/af_kernels.inc"].splitlines()[0]
    assert sorted(files) == ["c/af.c", "c/af.h", "c/af_kernels.inc", "c/af_pool.c"]
    assert b"arm_neon.h" in files["c/af.c"]
    assert b"_mm256" not in files["c/af.c"]


def test_the_output_is_the_same_anywhere_and_from_crlf_with_a_bom(source, out, tmp_path):
    axisfold("generate", source, "--out", out, "--self-test", env={"PYTHONHASHSEED": 1})
    moved = source.parent.rename(tmp_path / "elsewhere") / source.name
    moved.write_text(moved.read_text(), encoding="utf-8-sig", newline="\r\n")
    options = {"env": {"PYTHONHASHSEED": 2, "LC_ALL": "C"}, "cwd": moved.parent}
    axisfold("generate", moved.name, "--out", "again", "--self-test", **options)
    assert contents(moved.parent / "again") == contents(out)


def test_make_reads_the_depfile(source, out, tmp_path):
    generate(source, out, "--depfile", str(tmp_path / "deps"), "--depfile-target", "stamp")
    write(tmp_path / "Makefile", "stamp:\n\ttouch stamp\ninclude deps\n")
    run("make", cwd=tmp_path)
    run("make", "--question", cwd=tmp_path)
    run("make", "--question", "--what-if", source.with_name("helper.py"), cwd=tmp_path, status=1)
    source.with_name("helper.py").unlink()
    assert "touch stamp" in run("make", cwd=tmp_path)


def test_the_self_test_notices_a_broken_kernel(out):
    sources = generate(ROOT / "examples/demo/margin.py", out, "--self-test", "--targets", "scalar")
    build = ["cc", f"-I{out}/c", *sources, out / "test/af_self_test.c", "-lm", "-pthread"]
    run(*build, "-o", out / "good")
    assert run(out / "good") == "6 passed, 0 failed\n"
    kernel = out / "c/af_kernels.inc"
    kernel.write_text(kernel.read_text().replace("min_fast_f32", "max_fast_f32"))
    run(*build, "-o", out / "bad")
    assert "FAILED test_margin_f32" in run(out / "bad", status=1)


def test_a_single_file_holds_any_ops_under_any_names(tmp_path):
    source = """
        import axisfold as af
        @af.op(["f32", "f64"])
        def tricky(x, prefetch: float, lowest_bit: int):
            \'\'\'Braces } and #include "af_plan.h" and KERNEL(x) stay text.\'\'\'
            counted = af.sum(af.erfc(x) * prefetch)
            return af.cumsum(af.where(af.index() < lowest_bit, x, 0)) * counted, af.top_k(x, 2)[0]
    """
    options = ["--single-file", "--self-test", "--languages", "c"]
    (file,) = generate(write(tmp_path / "ops.py", source), tmp_path, *options)
    assert sorted(each.name for each in file.parent.iterdir()) == ["af.c", "af.h"]
    inputs = [f"-I{file.parent}", file, tmp_path / "test/af_self_test.c"]
    assert run("cc", "-O1", *ENGINES, *inputs, "-lm", "-pthread", "-o", tmp_path / "a") == ""
    assert " 0 failed" in run(tmp_path / "a")


def test_a_windows_gradient_in_f64_alone_has_no_warnings(tmp_path):
    source = write(tmp_path / "moving.py", """
        import axisfold as af

        gradient = af.grad(af.ops.moving_mean)
    """)  # fmt: skip
    files = generate(source, tmp_path, "--languages=c", "--targets=generic", "--dtypes=f64")
    assert run("cc", *ENGINES, "-fsyntax-only", *files) == ""


def test_a_banner_stays_a_comment_and_its_files_stay_ours(tmp_path):
    banner = tmp_path / "a notice é.txt"
    banner.write_bytes("\ufeff© Vendor */ #error /*\r\nends in ??/\r\nor \\\r\n".encode() * 40)
    options = ["axisfold.ops", tmp_path / "out", "--ops", "sum", "--dtypes", "f32"]
    files = generate(*options, "--banner", str(banner))
    assert all(f.read_text("utf-8").startswith("/* © Vendor") for f in tmp_path.glob("out/*/*"))
    assert run("cc", "-std=c11", *ENGINES, "-fsyntax-only", *files) == ""
    assert [file.name for file in generate(*options, "--single-file")] == ["af.c"]


@pytest.mark.parametrize("text", ["/*\n * © Vendor\n * MIT\n */\n", "// © Vendor\r\n// MIT\r\n"])
def test_a_banner_may_be_a_comment_already(text, tmp_path):
    (tmp_path / "notice").write_bytes(text.encode())
    options = ["--ops", "sum", "--dtypes", "f32", "--languages", "c", "--targets", "scalar"]
    generate("axisfold.ops", tmp_path, *options, "--banner", str(tmp_path / "notice"))
    assert (tmp_path / "c/af.h").read_text("utf-8").startswith("/* © Vendor\n * MIT\n */\n/* Gen")


def test_the_header_gives_each_shape_and_the_self_test_is_iso_c(tmp_path):
    source = write(tmp_path / "mine.py", """
        import axisfold as af

        @af.op()
        def best(x, k: int, bias: af.Tensor[af.Axis] = 0):
            staged, staged_cumsum = x + bias, x * 3
            return af.top_k(staged * staged + af.cumsum(staged_cumsum * staged_cumsum), k)[0]

        best_grad, top_k = af.grad(best), af.ops.top_k
        __all__ = ["best", "best_grad", "top_k"]
    """)  # fmt: skip
    options = ["--self-test", "--dtypes", "f32", "--languages", "c", "--targets", "scalar"]
    files = generate(source, tmp_path, *options)
    header = (tmp_path / "c/af.h").read_text()
    assert "bias[axis] (by default 0.0), out[outside][k][inside]" in header
    assert "values[outside][k][inside], indices[outside][k][inside]" in header
    files.append(tmp_path / "test/af_self_test.c")
    assert run("cc", *ENGINES, "-fsyntax-only", f"-I{tmp_path}/c", *files) == ""


def test_generating_and_interpreting_need_nothing_of_posix(tmp_path):
    code = """
        import os, sys, numpy, cffi, filelock, jinja2, platformdirs, rich.console, typer
        for name in ("geteuid", "getuid", "fork", "register_at_fork", "sched_getaffinity"):
            delattr(os, name)
        sys.modules.update(dict.fromkeys(["fcntl", "pwd", "resource", "termios"]))
        import axisfold as af
        from axisfold.cli.main import app
        command = "generate axisfold.ops --ops sum --dtypes f32 --self-test --out ."
        app(command.split(), standalone_mode=False)
        sys.platform = "win32"
        print(af.ops.sum([1.0, 2.0], backend="numpy"), af.available_backends())
    """
    assert python(code, cwd=tmp_path).endswith("3.0 ['numpy']\n")
