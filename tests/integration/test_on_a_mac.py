"""`make test-metal`, over stand-ins for xcrun, PyObjC and MLX."""

import os
import sys

import pytest

from support import ROOT, run, write

STAND_INS = {
    "Metal.py": """
        import os, fake_metal
        device = fake_metal.Device()
        device.family, device.gpu_error = int(os.environ["FAMILY"]), os.environ["GPU_ERROR"]
        globals().update(vars(fake_metal.metal_module(device)))
        print("debug layer", os.environ.get("MTL_DEBUG_LAYER"), file=open(os.environ["LOG"], "a"))
    """,
    "objc.py": """
        import Metal, fake_metal
        globals().update(vars(fake_metal.objc_module(Metal.device)))
    """,
    "mlx/core.py": "from numpy import array, sum\neval = list\n",
    "xcrun": """
        #!/bin/sh
        echo "$@" >> "$LOG"
        [ "$2" != "$REFUSED" ]
    """,
    "mine.py": "import axisfold as af\n@af.op(['i32'], inside=1)\ndef total(x): return af.sum(x)\n",
}


@pytest.fixture
def on_a_mac(tmp_path):
    for name, text in STAND_INS.items():
        write(tmp_path / name, text).chmod(0o755)

    def make(*options, status=0, **settings):
        env = {"FAMILY": 1007, "GPU_ERROR": "", "REFUSED": "", "LOG": tmp_path / "log"} | settings
        env |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "MTL_DEBUG_LAYER": 1}
        env |= {"PYTHONPATH": f"{tmp_path}:{ROOT / 'tests'}"}
        command = [sys.executable, ROOT / "tools/on_a_mac.py", tmp_path / "mine.py", *options]
        printed = run(*command, "--cases", "sum/2x50", status=status, env=env)
        return printed, (tmp_path / "log").read_text().splitlines()

    return make


def test_it_compiles_checks_under_the_debug_layer_and_times_without_it(on_a_mac):
    printed, log = on_a_mac()
    compiled = [line.split()[1] for line in log if "af_op_total.metal" in line]
    assert compiled == ["-std=macos-metal2.3", "-std=metal3.2"]
    assert log[-2:] == ["debug layer 1", "debug layer None"]
    assert "1 passed, 0 failed" in printed
    assert "| sum/2x50 | 5 |" in printed


def test_it_names_every_step_that_failed(on_a_mac):
    printed, _ = on_a_mac(status=1, REFUSED="-std=metal3.2", GPU_ERROR="hung")
    steps = printed.splitlines()[-1].removeprefix("Failed: ").split(", ")
    assert [step.split()[0] for step in steps] == ["compiling", "checking", "timing"]


def test_an_old_gpu_fails_unless_it_is_optional(on_a_mac):
    assert "Failed: finding a GPU" in on_a_mac(status=1, FAMILY=2002)[0]
    assert "Nothing ran on a GPU" in on_a_mac("--gpu-optional", FAMILY=2002)[0]


def test_a_missing_toolchain_is_named(on_a_mac):
    assert "downloadComponent MetalToolchain" in on_a_mac(status=1, REFUSED="--version")[0]


def test_make_and_the_workflow_run_it():
    assert "tools/on_a_mac.py" in run("make", "-n", "test-metal", cwd=ROOT)
    assert "make test-metal" in (ROOT / ".github/workflows/platforms.yml").read_text()
