"""Compiles the generated planner, the same one that an engine would call."""

from collections.abc import Callable
from typing import Any, NamedTuple

from axisfold.backends import Files
from axisfold.backends.gpu.library import GpuLanguage
from axisfold.backends.request import REQUEST
from axisfold.building.native import Library, c_library, c_object
from axisfold.language.program import Program
from axisfold.printing.declaration import Declaration, stem
from axisfold.printing.render import render


class Dispatch(NamedTuple):
    kernel: str
    threadgroups: int
    threads: int
    parameters: bytes


class Plan(NamedTuple):
    dispatches: list[Dispatch]
    tables: list[bytes]
    scratch_size: int


def planner_library(
    language: GpuLanguage, program: Program, own: Callable[[dict[str, Any]], Files]
) -> Library:
    """`own` renders the op's entry points. The planner, the same for all, is built once."""
    name = language.spelling.name

    def sources() -> Files:
        context = language.context("af", [Declaration([program])], for_python=True)
        headers = {
            n: t for n, t in language.planner_files(context, ".c").items() if n.endswith(".h")
        }
        return headers | own(context) | {"request.h": render(REQUEST)}

    def shared() -> Files:
        return language.planner_files(language.context("af", for_python=True), ".c")

    objects = [c_object(f"af_{name}_planner.c", shared)]
    return c_library(f"{stem(program)}-{name}", program.fingerprint, sources, objects)
