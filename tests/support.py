"""What several test files need."""

import importlib.util
import os
import platform
import runpy
import shutil
import subprocess
import sys
import textwrap
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from axisfold.cli.main import app
from axisfold.verification.cases import cases_for
from axisfold.verification.subjects import prepare
from axisfold.verification.verify import check_program

ROOT = Path(__file__).parents[1]
BACKENDS = ("c", "numpy", "metal-emulator", "cuda-emulator")
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
ENGINES = [
    *STRICT,
    "-Wshadow",
    "-Wcast-qual",
    "-Wdouble-promotion",
    "-Wmissing-prototypes",
    "-Wstrict-prototypes",
]
IS_X86 = platform.machine() == "x86_64"
AXISFOLD = Path(sys.executable).with_name("axisfold")


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def tool(*names):
    """The path of the first of these programs that exists."""
    return next(filter(None, map(shutil.which, names)), None) or missing(names[0])


def library(name):
    """A module that `make test` can do without."""
    if importlib.util.find_spec(name.partition(".")[0]) is None:
        missing(name)
    return importlib.import_module(name)


def clang():
    return tool(os.environ.get("CLANG", "clang-16"), "clang")


def arm_tool(name):
    return tool(f"aarch64-linux-gnu-{name}" if IS_X86 else name)


def on_arm(program):
    return [tool("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu", program] if IS_X86 else [program]


def run(*command, status=0, env=None, cwd=None):
    """The command's output and errors, together."""
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def axisfold(*arguments, **options):
    return run(AXISFOLD, *arguments, **options)


def python(code, **options):
    return run(sys.executable, "-c", textwrap.dedent(code), **options)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def gallery():
    return runpy.run_path(str(ROOT / "examples/gallery.py"))


def normal(*shape, dtype="f4", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def generate(source, out, *options):
    """In this process, which is quicker than starting another."""
    app(["generate", str(source), "--out", str(out), *options], standalone_mode=False)
    return sorted((out / "c").glob("*.c"))


def failures(programs, subject, every=1, reference=None, first=0):
    """What the verifier finds in a share of its cases."""
    for at, (program, runner) in enumerate(prepare(programs, subject).items(), first):
        cases = cases_for(program)[at % every :: every]
        for outcome in check_program(program, {subject: runner}, reference, cases, {}):
            assert outcome.passed or outcome.failure
            if outcome.failure:
                yield outcome.explain()


def peak_memory(function):
    """Of a warm call. The least of three, since the interpreter's own tables grow now and then."""
    function()
    peaks = []
    for _ in range(3):
        tracemalloc.start()
        try:
            function()
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    return min(peaks)
