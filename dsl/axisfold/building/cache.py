"""Compiled files on disk, safe against races, crashes, damage and other users."""

import hashlib
import os
import platform
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from pathlib import Path

import filelock
import platformdirs


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def generator_files() -> list[Path]:
    """Every module and template of axisfold."""
    folders = {Path(__file__).parents[1], Path(str(files("axisfold.templates")))}
    found = {path for folder in folders for path in folder.rglob("*.*")}
    return sorted(
        path
        for path in found
        if path.suffix in (".py", ".json", ".j2", ".h", ".cpp") and path.is_file()
    )


@cache
def generator_digest() -> str:
    """Stands for the generated text in a key, so that finding a kernel needs no rendering."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in generator_files())).hexdigest()


def cached(label: str, key: object, suffix: str, build: Callable[[Path], Path]) -> Path:
    """The file for `key`. If there is none, `build` makes it in the scratch folder it is given."""
    machine = sys.platform, platform.machine()
    name = f"{label[:60]}-{digest(key, machine, generator_digest())}"
    try:
        return _fetch(_private_folder() / name, suffix, build)
    except OSError as error:
        warnings.warn(
            f"axisfold cannot use its cache ({error}), so kernels are compiled for this process "
            "only; set AXISFOLD_CACHE_DIR to a folder of your own",
            stacklevel=2,
        )
        return _fetch(Path(_temporary_folder().name) / name, suffix, build)


def _private_folder() -> Path:
    root = Path(os.environ.get("AXISFOLD_CACHE_DIR") or platformdirs.user_cache_dir("axisfold"))
    folder = root.expanduser().absolute() / f"user-{os.geteuid()}"
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(f"other users could put code in {folder}")
    return folder


@cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="axisfold-")


def _fetch(entry: Path, suffix: str, build: Callable[[Path], Path]) -> Path:
    if found := _intact_file(entry, suffix):
        return found
    entry.mkdir(0o700, exist_ok=True)
    with filelock.FileLock(entry / "lock", mode=0o600):
        if found := _intact_file(entry, suffix):
            return found
        for abandoned in entry.glob("scratch-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        for damaged in entry.glob(f"*{suffix}"):
            damaged.unlink()
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=entry) as scratch:
            built = build(Path(scratch))
            built.chmod(0o700)
            return built.replace(entry / (_content_digest(built) + suffix))


def _content_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _intact_file(entry: Path, suffix: str) -> Path | None:
    """A file is named by its own hash, because loading a truncated library kills the process."""
    try:
        return next((f for f in entry.glob(f"*{suffix}") if f.stem == _content_digest(f)), None)
    except FileNotFoundError:  # another process is replacing a damaged file
        return None
