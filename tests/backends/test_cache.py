import os
import platform
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import axisfold as af
from axisfold.backends.cpu import jit
from axisfold.building import cache
from axisfold.building.native import c_library
from support import python, write

SUM = "import numpy as np, axisfold as af; print(af.ops.sum(np.ones(100, 'f4')))"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AXISFOLD_CACHE_DIR", str(tmp_path / "my caché"))
    return tmp_path / "my caché"


def script(path, body):
    write(path, f"#!/bin/sh\n{body}\n").chmod(0o755)
    return path


def tiny_library():
    library = c_library("tiny", 0, lambda: {"tiny.c": 'const char *f(void) { return "ok"; }'})
    return library.address("f")


def test_a_race_then_a_truncated_library(folder):
    with ThreadPoolExecutor(8) as processes:
        assert set(processes.map(python, [SUM] * 8)) == {"100.0\n"}
    assert len(list(folder.glob("*/sum_f32-*/*.so"))) == 1
    for library in folder.rglob("*.so"):
        os.truncate(library, 3000)
    assert python(SUM) == "100.0\n"


def test_a_killed_compile(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", 'cc "$@" && ${KILL:+kill -9 $PPID}')))
    killed = subprocess.run([sys.executable, "-c", SUM], env=os.environ | {"KILL": "1"})
    assert killed.returncode == -signal.SIGKILL
    assert list(folder.rglob("scratch-*"))
    assert "scalar" in jit.runnable_targets()
    assert not list(folder.rglob("scratch-*"))


def test_another_cpu_gets_another_entry(monkeypatch):
    for target in ("generic", "scalar"):
        monkeypatch.setattr(jit, "runnable_targets", lambda target=target: [target, "scalar"])
        monkeypatch.setenv("AXISFOLD_TARGET", target)

        @af.op()
        def moved(x):
            return af.sum(x)

        assert moved(np.ones(100, "f4")) == 100
    entries = cache._private_folder().glob("moved_f32-*")
    assert {entry.name.split("-")[1] for entry in entries} == {"generic", "scalar"}


def test_another_architecture_gets_another_entry(folder, monkeypatch):
    for machine in ("x86_64", "aarch64", "x86_64"):
        monkeypatch.setattr(platform, "machine", lambda machine=machine: machine)
        tiny_library()
    assert len(list(folder.rglob("*.so"))) == 2


def test_a_changed_compiler_or_generator_builds_again(folder, tmp_path, monkeypatch):
    def entries():
        tiny_library()
        return len(list(folder.rglob("*.so")))

    monkeypatch.setenv("CC", str(script(tmp_path / "cc", 'exec cc "$@"')))
    assert (entries(), entries()) == (1, 1)
    script(tmp_path / "cc", 'exec cc -g "$@"')
    assert entries() == 2
    monkeypatch.setattr(cache, "generator_digest", lambda: "edited")
    assert entries() == 3
    assert {"run.c.j2", "runtime.cpp", "rules.py"} <= {
        file.name for file in cache.generator_files()
    }


def test_it_is_private(folder):
    tiny_library()
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in folder.rglob("*"))
    next(folder.iterdir()).chmod(0o777)
    with pytest.warns(UserWarning, match="other users could put code"):
        assert tiny_library()


def test_an_unwritable_folder(folder):
    folder.write_text("a file, which not even root can make a folder in")
    with pytest.warns(UserWarning, match="AXISFOLD_CACHE_DIR"):
        assert tiny_library()


def test_no_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    total = af.op()(lambda x: af.sum(x))
    with pytest.raises(af.BuildError, match=r"no-such-cc.*Install gcc or clang"):
        total(np.ones(3, "f4"))
    assert total(np.ones(3, "f4"), backend="numpy") == 3


def test_a_compilers_complaint_is_passed_on(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", "echo out of inodes >&2; exit 1")))
    with pytest.raises(af.BuildError, match="out of inodes"):
        tiny_library()


def test_a_cpp_compiler_is_named_as_the_cause(folder, monkeypatch):
    monkeypatch.setenv("CC", "c++")
    with pytest.raises(af.BuildError, match=r"\$CC is a C\+\+ compiler"):
        af.op()(lambda x: af.sum(x))(np.ones(3, "f4"))


def test_a_fork_while_another_thread_compiles(folder, tmp_path, monkeypatch):
    started = tmp_path / "started"
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", f'touch {started}; sleep 0.1; cc "$@"')))
    printed = python(f"""
        import os, signal, threading, time
        import numpy as np
        import axisfold as af

        x = np.ones(100, "f4")
        compiling = threading.Thread(target=af.ops.sum, args=[x])
        compiling.start()
        while not os.path.exists({str(started)!r}):
            time.sleep(0.01)
        if os.fork() == 0:
            signal.alarm(120)
            print(af.ops.sum(x), flush=True)
            os._exit(0)
        compiling.join()
        print(os.wait()[1])
    """)
    assert printed.split()[-2:] == ["100.0", "0"]
