"""Finds the ops in a user's file or module."""

import importlib
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from axisfold.callable_op import Op
from axisfold.errors import ArgumentError, DefinitionError, Error
from axisfold.language.location import Location
from axisfold.language.program import Program

_PACKAGE = Path(__file__).parent


class Source(NamedTuple):
    label: str  # the same on every machine: a file's name, or a module's
    ops: list[Op]
    files: list[Path]  # its own, and those of the modules that it imported


class Choice(NamedTuple):
    op: Op
    source: Source
    programs: list[Program]


def ops_of(module: ModuleType) -> list[Op]:
    """Those in `__all__`; without it, the public ones, except built-ins that it merely imports."""
    if hasattr(module, "__all__"):
        found = [getattr(module, name, None) for name in module.__all__]
    else:
        found = [value for name, value in vars(module).items() if not name.startswith("_")]
    ops = list(dict.fromkeys(k for value in found if isinstance(value, Op) for k in value.kernels))
    own = [op for op in ops if not op.__module__.startswith("axisfold.ops.")]
    return ops if hasattr(module, "__all__") or not own else own


def load_source(source: str | os.PathLike[str]) -> Source:
    text = os.fspath(source)
    is_file = text.endswith(".py") or os.sep in text
    if is_file and not Path(text).is_file():
        raise ArgumentError(f"{text}: no such file")
    before = set(sys.modules)
    with _reporting_briefly(text):
        module = _import_file(Path(text).absolute()) if is_file else _import_module(text)
    imported = [module, *(sys.modules[name] for name in sorted(set(sys.modules) - before))]
    files = [Path(file) for each in imported if (file := getattr(each, "__file__", None))]
    if is_file:
        _forget_neighbours(set(sys.modules) - before, Path(text).absolute().parent)
    if not (ops := ops_of(module)):
        raise ArgumentError(f"{text} declares no ops; decorate a function with @af.op")
    standard = Path(sysconfig.get_path("stdlib"))
    own = [
        f
        for f in files
        if f.is_file() and ("site-packages" in f.parts or not f.is_relative_to(standard))
    ]
    return Source(Path(text).name if is_file else text, ops, list(dict.fromkeys(own)))


def _import_file(path: Path) -> ModuleType:
    """As `python FILE` would find its helpers; a file in a package may import from that too."""
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").is_file():
        root, parts = root.parent, [root.name, *parts]
    # A private name, so that a file called `random.py` cannot replace that module.
    name = ".".join([*parts[:-1], f"_axisfold_source_{len(sys.modules)}"])
    module = ModuleType(name)
    module.__file__, module.__package__ = str(path), ".".join(parts[:-1])
    sys.modules[name] = module
    with _searching(path.parent, root):
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _import_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise ArgumentError(f"{name} is neither a .py file nor the name of a module")
    with _searching(Path.cwd()):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    raise ArgumentError(f"{name} is neither a .py file nor a module that can be imported")


def _forget_neighbours(names: set[str], folder: Path) -> None:
    """Another source, in another folder, may have a helper of the same name."""
    for name in names:
        file = getattr(sys.modules[name], "__file__", None)
        if file and Path(file).parent == folder:
            del sys.modules[name]


@contextmanager
def _searching(*folders: Path) -> Iterator[None]:
    """Also writes no bytecode: it would litter the user's tree, and can hide a quick edit."""
    saved = list(sys.path), sys.dont_write_bytecode
    sys.path[:0], sys.dont_write_bytecode = map(str, folders), True
    try:
        yield
    finally:
        sys.path[:], sys.dont_write_bytecode = saved


@contextmanager
def _reporting_briefly(source: str) -> Iterator[None]:
    """Any error in the user's code becomes its file, line and message."""
    try:
        yield
    except DefinitionError:
        raise
    except SyntaxError as error:
        at = Location(error.filename or source, error.lineno or 1)
        raise at.error(f"SyntaxError: {error.msg}") from None
    except (Exception, SystemExit) as error:
        installed = (
            _PACKAGE,
            Path(sysconfig.get_path("stdlib")),
            Path(sysconfig.get_path("purelib")),
        )
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not frame.filename.startswith("<")
            and not any(map(Path(frame.filename).is_relative_to, installed))
        ]
        if not frames and isinstance(error, Error):
            raise
        at = (
            Location(frames[-1].filename, frames[-1].lineno or 1) if frames else Location(source, 1)
        )
        raise at.error(f"{type(error).__name__}: {error}") from None


def select(
    sources: Sequence[Source], names: Sequence[str] = (), dtypes: Sequence[str] = ()
) -> list[Choice]:
    """The named ops at the named dtypes. A name that matches nothing is an error."""
    origins = {op: source for source in reversed(sources) for op in source.ops}
    ops = list(dict.fromkeys(op for source in sources for op in source.ops))
    known = list(dict.fromkeys(name for op in ops for name in (op.part_of, op.name) if name))
    if missing := [name for name in names if name not in known]:
        raise ArgumentError(f"no op named {missing[0]}; there are {', '.join(known)}")
    ops = [op for op in ops if not names or op.name in names or op.part_of in names]
    declared = list(dict.fromkeys(dtype for op in ops for dtype in op.dtypes))
    if missing := [dtype for dtype in dtypes if dtype not in declared]:
        raise ArgumentError(
            f"no chosen op has the dtype {missing[0]}; they have {', '.join(declared)}"
        )
    chosen = [
        Choice(op, origins[op], op.select(d for d in op.dtypes if not dtypes or d in dtypes))
        for op in ops
    ]
    return [each for each in chosen if each.programs]
