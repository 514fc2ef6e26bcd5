"""An op, as the generators see it."""

from collections.abc import Sequence
from typing import NamedTuple

from axisfold.errors import ArgumentError
from axisfold.language.program import Program
from axisfold.printing.names import ascii_name


def stem(program: Program) -> str:
    return f"{ascii_name(program.name)}_{program.dtype}"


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
        shapes = ", ".join(
            spec.name + "".join(f"[{str(loop.name).lower()}]" for loop in spec.loops)
            for spec in program.tensors
        )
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
