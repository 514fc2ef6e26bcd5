"""An op, as the generators see it."""

from collections.abc import Sequence
from typing import NamedTuple

from axisfold.errors import ArgumentError
from axisfold.language.program import Program, TensorSpec
from axisfold.printing.names import ascii_name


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


def check_distinct(declarations: Sequence[Declaration]) -> None:
    """Each op has files of its own, also where the file system ignores case."""
    seen: dict[str, str] = {}
    for declaration in declarations:
        name = declaration.programs[0].name
        if declaration.name.lower() in seen:
            other = seen[declaration.name.lower()]
            raise ArgumentError(f"two ops are named {other} and {name}; rename one of them")
        seen[declaration.name.lower()] = name
