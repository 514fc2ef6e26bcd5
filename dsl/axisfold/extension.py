"""Ops compiled into a package's wheel, for machines with no compiler."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType

import cffi

from axisfold.backends.cpu.backend import Kernel
from axisfold.backends.cpu.library import CLibrary, python_files
from axisfold.backends.cpu.targets import DEFAULT_TARGETS, find_targets
from axisfold.building.compiler import write_files
from axisfold.callable_op import Op
from axisfold.errors import BuildError
from axisfold.language.forms import forms_of
from axisfold.language.program import Program
from axisfold.printing.declaration import PYTHON_ENTRIES, Declaration, check_distinct, stem
from axisfold.printing.names import ascii_name
from axisfold.printing.render import render
from axisfold.sources import load_source, ops_of
from axisfold.version import __version__


def ffi_builder(
    source: str | os.PathLike[str], module: str, build_folder: str | os.PathLike[str] = "build"
) -> cffi.FFI:
    """A builder for setuptools' `cffi_modules`: it compiles the ops in `source` into `module`."""
    ops = load_source(source).ops
    programs = [
        form for op in ops for program in op.select() for form in forms_of(program).values()
    ]
    declarations = [op.declaration() for op in ops]
    declarations += [Declaration([*same]) for same in _extra_forms(ops)]
    check_distinct(declarations)
    declarations = [each._replace(entries=PYTHON_ENTRIES) for each in declarations]
    name = "af_" + ascii_name(module)
    library = CLibrary(name, declarations, find_targets(DEFAULT_TARGETS), for_python=True)
    files = library.folder() | python_files(name)
    folder = Path(build_folder, name)
    write_files(folder, files)

    manifest = {
        "version": __version__,
        "name": name,
        "kernels": {stem(p): p.fingerprint for p in programs},
    }
    common = ["caller", "shared_threads", "use_openmp"]
    symbols = [f"{name}_{each}" for each in (*common, *(f"{stem(p)}_form" for p in programs))]
    builder = cffi.FFI()
    builder.cdef("const char *af_manifest(void); uintptr_t af_address(const char *symbol);")
    builder.set_source(
        module,
        render(
            "cpu/python/extension.c.j2", name=name, symbols=symbols, manifest=json.dumps(manifest)
        ),
        sources=[str(folder / file) for file in files if file.endswith(".c")],
        include_dirs=[str(folder)],
        libraries=["m", "pthread"],
        # Python's own flags come first, and debug information would double the build's time.
        extra_compile_args=["-O2", "-g0", "-fno-fast-math", "-ffp-contract=off"],
    )
    return builder


def _extra_forms(ops: Sequence[Op]) -> Iterable[list[Program]]:
    by_name: dict[str, list[Program]] = {}
    for form in (
        form for op in ops for each in op.select() for form in [*forms_of(each).values()][1:]
    ):
        by_name.setdefault(form.name, []).append(form)
    return by_name.values()


def use_extension(extension: ModuleType, *ops: Op | ModuleType) -> None:
    """Makes ops, or all the ops of a module, run the kernels of an extension from `ffi_builder`."""
    manifest = json.loads(extension.ffi.string(extension.lib.af_manifest()))
    rebuild = f"rebuild the package that holds {extension.__name__}"
    if manifest["version"] != __version__:
        raise BuildError(
            f"{extension.__name__} was built by axisfold {manifest['version']}, and this is "
            f"{__version__}; {rebuild}"
        )

    def address(symbol: str) -> int:
        return extension.lib.af_address(f"{manifest['name']}_{symbol}".encode())

    for op in (
        op for each in ops for op in (each.kernels if isinstance(each, Op) else ops_of(each))
    ):
        for program in op.select():
            if manifest["kernels"].get(stem(program)) != program.fingerprint:
                raise BuildError(
                    f"{op.name} ({program.dtype}) has changed since it was compiled; {rebuild}"
                )
            for form in forms_of(program).values():
                op.use("c", form, Kernel(address(f"{stem(form)}_form"), address))
