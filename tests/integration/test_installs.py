"""Installed copies, used from outside the checkout."""

import shutil
import sys
import sysconfig

import pytest

from support import ROOT, python, run, tool, write

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]
USE = """
import axisfold, numpy
from margin import margin
print(margin(numpy.float32([1, 7, 3, 5])), axisfold.__file__)
"""


def copy_of_checkout(folder):
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__", "shared")
    return shutil.copytree(ROOT, folder, ignore=ignored)


def requirement(kind, checkout):
    if kind == "git":
        git = [tool("git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
            run(*git, *command, cwd=checkout)
        return f"git+{checkout.as_uri()}"
    run(sys.executable, "-m", "build", "--no-isolation", f"--{kind}", checkout)
    return next((checkout / "dist").iterdir())


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_an_install_generates_checks_and_runs(kind, tmp_path):
    home = tmp_path / "env"
    run(sys.executable, "-m", "venv", "--without-pip", home)
    # The dependencies are borrowed; the .pth file of the editable install is not read from there.
    (packages,) = home.glob("lib/*/site-packages")
    write(packages / "borrowed.pth", sysconfig.get_path("purelib"))
    wanted = requirement(kind, copy_of_checkout(tmp_path / "checkout"))
    run(home / "bin/python", *PIP[1:], "install", "--ignore-installed", *OFFLINE, wanted)
    shutil.rmtree(tmp_path / "checkout")

    work = shutil.copytree(ROOT / "examples/demo", tmp_path / "work")
    command = home / "bin/axisfold"
    assert " 0 unchanged" in run(
        command, "generate", "margin.py", "--out", "out", "--self-test", cwd=work
    )
    chosen = ["--backends", "scalar,metal-emulator", "--case", "3x70x2,1,normal,dense"]
    assert "2 passed" in run(command, "check", "margin.py", *chosen, cwd=work)
    assert run(home / "bin/python", "-c", USE, cwd=work).startswith(f"2.0 {packages}")
    assert (packages / "axisfold/py.typed").is_file()

    write(
        work / "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)\nproject(p C)\nfind_package(axisfold REQUIRED)",
    )
    run(tool("cmake"), f"-Daxisfold_DIR={run(command, '--cmake-dir').strip()}", ".", cwd=work)
    assert f"AXISFOLD_EXECUTABLE:FILEPATH={command}" in (work / "CMakeCache.txt").read_text()


def test_the_package_example_runs_with_no_compiler(tmp_path):
    source, site = (
        shutil.copytree(ROOT / "examples/package", tmp_path / "source"),
        tmp_path / "site",
    )
    run(*PIP, "install", *OFFLINE, "--target", site, source)
    bare = {"CC": "none", "PATH": "", "PYTHONPATH": site, "AXISFOLD_CACHE_DIR": tmp_path / "cache"}
    use = """
        import numpy, pickle, fastnorm
        op = pickle.loads(pickle.dumps(fastnorm.normalize))
        for _ in range(2):
            print(op(numpy.tile(numpy.float32([0, 4]), (100_000, 1)), threads=2).sum(0))
    """
    assert python(use, env=bare).split() == ["[", "0.", "100000.]"] * 2
    upgraded = "import axisfold.extension as e; e.__version__ = '99'; import fastnorm"
    assert "this is 99; rebuild the package" in python(upgraded, env=bare, status=1)
    ops = site / "fastnorm/ops.py"
    ops.write_text(ops.read_text().replace("x * x", "abs(x)"))
    assert "has changed since it was compiled" in python(use, env=bare, status=1)
