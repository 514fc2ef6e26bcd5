"""An op, as the generators see it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from axisfold.errors import ArgumentError
from axisfold.language.program import Program, TensorSpec, inside_sizes
from axisfold.printing.names import ascii_name

ENTRY_NAMES = ("plain", "strided", "nd", "c4", "packed")
PYTHON_ENTRIES = ("nd", "packed")  # which can describe any call


def stem(program: Program) -> str:
    return f"{ascii_name(program.name)}_{program.dtype}"


def _with_shape(name: str, spec: TensorSpec) -> str:
    loops = [str(loop.name).lower() for loop in spec.loops]
    if spec.ranks is not None:
        loops.insert(1, str(spec.ranks))
    default = "" if spec.default is None else f" (by default {spec.default})"
    return name + "".join(f"[{loop}]" for loop in loops) + default


class Declaration(NamedTuple):
    programs: Sequence[Program]  # one for each dtype
    source: str = ""
    docstring: str = ""
    entries: Sequence[str] = ENTRY_NAMES

    @property
    def name(self) -> str:
        return ascii_name(self.programs[0].name)

    @property
    def summary(self) -> str:
        """What a caller needs: the meaning, and each tensor's loops."""
        program = self.programs[0]
        names = [*(spec.name for spec in program.inputs), *program.output_names]
        shapes = ", ".join(map(_with_shape, names, program.tensors))
        return f"{self.docstring or program.name}\n{shapes}"

    def narrowed(self, entries: Sequence[str], inside: Sequence[int]) -> "Declaration":
        """With these entry points alone, and these sizes of inside unless it has its own."""
        if unknown := [each for each in entries if each not in (*ENTRY_NAMES, "pool")]:
            known = ", ".join(ENTRY_NAMES)
            raise ArgumentError(f"unknown entry {unknown[0]!r}; the entries are {known} and pool")
        offered = ENTRY_NAMES if self.programs[0].packed else ENTRY_NAMES[:3]
        if not (kept := [each for each in offered if each in entries]):
            raise ArgumentError(
                f"{self.programs[0].name} has none of those entries, only {', '.join(offered)}"
            )
        sizes = inside_sizes(inside) if inside else ()
        programs = [replace(each, inside=each.inside or sizes) for each in self.programs]
        return self._replace(programs=programs, entries=kept)


def check_distinct(declarations: Sequence[Declaration]) -> None:
    """Each op has files of its own, also where the file system ignores case."""
    seen: dict[str, str] = {}
    for declaration in declarations:
        name = declaration.programs[0].name
        if declaration.name.lower() in seen:
            other = seen[declaration.name.lower()]
            raise ArgumentError(f"two ops are named {other} and {name}; rename one of them")
        seen[declaration.name.lower()] = name
