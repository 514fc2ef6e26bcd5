"""Compiles the Metal text with Apple's compiler, checks it on the GPU, and times it beside MLX."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from axisfold import DeviceError
from axisfold.backends import find_backend

ROOT = Path(__file__).parents[1]
DECLARATIONS = """
    examples/gallery.py examples/transformer.py examples/decoder/llama_ops.py
    examples/demo/margin.py examples/engine/kernels.py examples/ggml/kernels.py
    examples/package/fastnorm/ops.py tests/decoding_ops.py
"""
SOURCES = ["axisfold.ops", *(str(ROOT / path) for path in DECLARATIONS.split())]
STANDARDS = [["-std=macos-metal2.3", "-fno-fast-math"], ["-std=metal3.2"]]
DEBUG_LAYER = {"MTL_DEBUG_LAYER": "1", "MTL_SHADER_VALIDATION": "1"}
AXISFOLD = [sys.executable, "-m", "axisfold"]


def run(*command: str | Path, debugs: bool = False) -> bool:
    """Metal reads its switches when a process starts, and they would slow a timed one."""
    plain = {name: value for name, value in os.environ.items() if name not in DEBUG_LAYER}
    return subprocess.run(command, env=plain | DEBUG_LAYER if debugs else plain).returncode == 0


def compiles(source: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        if not run(*AXISFOLD, "generate", source, "--languages=metal", "--out", folder):
            return False
        verdicts = [
            run("xcrun", "metal", *standard, "-c", file, "-o", Path(folder, "kernel.air"))
            for file in sorted(Path(folder).glob("metal/*.metal"))
            for standard in STANDARDS
        ]
    return all(verdicts)


def passes(source: str) -> bool:
    return run(*AXISFOLD, "check", source, "--backends=metal", debugs=True)


def main() -> str | None:
    """Goes on after a failure, so that one run shows them all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sources", nargs="*", default=SOURCES, help="by default, every built-in and example"
    )
    parser.add_argument("--cases", nargs="+", default=[], help="for benchmarks/metal.py")
    parser.add_argument(
        "--gpu-optional", action="store_true", help="only compile if the GPU is too old"
    )
    options = parser.parse_args()
    if not shutil.which("xcrun") or not run("xcrun", "metal", "--version"):
        return (
            "Apple's Metal compiler is missing. Install Xcode, then run: "
            "xcodebuild -downloadComponent MetalToolchain"
        )
    failed = [f"compiling {source}" for source in options.sources if not compiles(source)]
    try:
        find_backend("metal").require_tools()
    except DeviceError as error:
        print(f"Nothing ran on a GPU: {error}")
        failed += ["finding a GPU"] * (not options.gpu_optional)
    else:
        failed += [f"checking {source}" for source in options.sources if not passes(source)]
        failed += ["timing"] * (
            not run(sys.executable, ROOT / "benchmarks/metal.py", *options.cases)
        )
    return f"Failed: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
