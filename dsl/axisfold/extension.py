"""Ops compiled into a package's wheel, for machines with no compiler."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import cffi

from axisfold.callable_op import Op
from axisfold.codegen.c_library import c_files
from axisfold.codegen.declaration import Declaration, check_distinct
from axisfold.codegen.fields import stem
from axisfold.codegen.names import ascii_name
from axisfold.codegen.render import render
from axisfold.codegen.targets import DEFAULT_TARGETS, find_targets
from axisfold.errors import BuildError
from axisfold.language.composition import forms_of
from axisfold.language.program import Program
from axisfold.runtime.compiler import write_files
from axisfold.runtime.jit import Kernel
from axisfold.sources import load_source, ops_of
from axisfold.version import __version__

# Wheels outlive the axisfold that built them. This counts changes to af_layout, _call and _repeat
# functions; a release that makes one must go on calling the older forms too.
_ABI = 1


def ffi_builder(
    source: str | os.PathLike[str], module: str, build_folder: str | os.PathLike[str] = "build"
) -> cffi.FFI:
    """A builder for setuptools' `cffi_modules`: it compiles the ops in `source` into `module`."""
    ops = load_source(source).ops
    programs = [form for op in ops for program in op.select() for form in forms_of(program)]
    declarations = [op.declaration() for op in ops]
    declarations += [Declaration([*same]) for same in _extra_forms(ops)]
    check_distinct(declarations)
    name = "af_" + ascii_name(module)
    files = c_files(name, declarations, find_targets(DEFAULT_TARGETS), for_python=True)
    folder = Path(build_folder, name)
    write_files(folder, files)

    manifest = {
        "abi": _ABI,
        "version": __version__,
        "name": name,
        "kernels": {stem(p): [_signature(p), p.fingerprint] for p in programs},
    }
    symbols = [f"{name}_{stem(p)}_call{form}" for p in programs for form in ("", "_c4")]
    builder = cffi.FFI()
    builder.cdef("const char *af_manifest(void); uintptr_t af_address(const char *symbol);")
    builder.set_source(
        module,
        render("python/extension.c.j2", name=name, symbols=symbols, manifest=json.dumps(manifest)),
        sources=[str(folder / file) for file in files if file.endswith(".c")],
        include_dirs=[str(folder)],
        libraries=["m", "pthread"],
        # Python's own flags come first, and debug information would double the build's time.
        extra_compile_args=["-O2", "-g0", "-fno-fast-math", "-ffp-contract=off"],
    )
    return builder


def _extra_forms(ops: Sequence[Op]) -> Iterable[list[Program]]:
    by_name: dict[str, list[Program]] = {}
    for form in (form for op in ops for each in op.select() for form in forms_of(each)[1:]):
        by_name.setdefault(form.name, []).append(form)
    return by_name.values()


def use_extension(extension: ModuleType, *ops: Op | ModuleType) -> None:
    """Makes ops, or all the ops of a module, run the kernels of an extension from `ffi_builder`."""
    manifest = json.loads(extension.ffi.string(extension.lib.af_manifest()))
    rebuild = f"rebuild the package that holds {extension.__name__}"
    if manifest["abi"] > _ABI:
        raise BuildError(f"{extension.__name__} needs axisfold {manifest['version']} or later")
    for op in (op for each in ops for op in ([each] if isinstance(each, Op) else ops_of(each))):
        for program in (form for each in op.select() for form in forms_of(each)):
            signature, fingerprint = manifest["kernels"].get(stem(program), (None, None))
            # Another version may trace the same function into another graph.
            changed = manifest["version"] == __version__ and fingerprint != program.fingerprint
            if changed or signature != _signature(program):
                raise BuildError(
                    f"{op.name} ({program.dtype}) has changed since it was compiled; {rebuild}"
                )
            op.kernels[program] = Kernel.found(
                lambda symbol: extension.lib.af_address(symbol.encode()), manifest["name"], program
            )


def _signature(program: Program) -> list[Any]:
    tensors = [[spec.dtype.name, spec.loops.value] for spec in program.tensors]
    return [tensors, [spec.dtype.name for spec in program.scalars]]
