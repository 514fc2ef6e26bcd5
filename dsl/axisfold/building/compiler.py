"""The user's C and C++ compilers."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from axisfold.errors import BuildError

_LONGEST_REPORT = 4000
_INSTALL = "gcc or clang (apt install build-essential, or xcode-select --install on macOS)"


class Compiler(NamedTuple):
    command: tuple[str, ...]
    stamps: tuple[tuple[str, int, int], ...]  # so that an upgraded compiler has another cache key

    @classmethod
    def find(cls, variable: str, default: str, advice: str = _INSTALL) -> "Compiler":
        if sys.platform == "win32":
            raise BuildError(
                'on Windows axisfold generates code and runs backend="numpy", '
                "but compiles nothing itself"
            )
        try:
            command = shlex.split(os.environ.get(variable, "")) or [default]
        except ValueError as error:
            raise BuildError(f"cannot read ${variable} as a command: {error}") from None
        programs = [shutil.which(word) for word in command]
        if programs[0] is None:
            raise BuildError(
                f"the compiler `{command[0]}` was not found. Install {advice}, "
                f"or set ${variable} to its name"
            )
        paths = [Path(program).resolve() for program in programs if program]
        stamps = tuple((str(p), p.stat().st_size, p.stat().st_mtime_ns) for p in paths)
        return cls((os.path.abspath(programs[0]), *command[1:]), stamps)

    def run(self, arguments: Sequence[str | Path], folder: Path) -> str:
        command = [*self.command, *map(str, arguments)]
        try:
            done = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, errors="replace", check=False
            )
        except OSError as error:
            raise BuildError(f"cannot run {self.command[0]}: {error}") from None
        if done.returncode:
            report = (done.stderr or done.stdout)[:_LONGEST_REPORT]
            raise BuildError(f"`{shlex.join(command)}` failed ({done.returncode}):\n{report}")
        return done.stdout

    def make(self, product: str, arguments: Sequence[str | Path], folder: Path) -> Path:
        self.run(["-fPIC", *arguments, "-o", product], folder)
        if not (folder / product).is_file():
            raise BuildError(f"{shlex.join(self.command)} succeeded but wrote no {product}")
        return folder / product


@cache
def native_macros(compiler: Compiler) -> list[str]:
    """Among them are the instruction sets that both this processor and the compiler have."""
    with suppress(BuildError):  # not every compiler knows "native"
        return compiler.run(["-march=native", "-dM", "-E", "-x", "c", os.devnull], Path()).split()
    return []


def c_compiler() -> Compiler:
    return Compiler.find("CC", "cc")


def cpp_compiler() -> Compiler:
    return Compiler.find("CXX", "c++")


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
