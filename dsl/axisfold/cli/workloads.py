"""Shapes and inputs for the commands that measure an op."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

from axisfold.cli import options
from axisfold.errors import ArgumentError
from axisfold.language.program import Program
from axisfold.samples import sample_scalars
from axisfold.verification.cases import Case

Shape = tuple[int, int, int]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shapes",
        "--shape",
        metavar="LIST",
        help="OUTSIDExAXISxINSIDE, as in 512x768x1,8x256x196.",
    ),
]


def parse_shapes(values: Sequence[str] | None, program: Program) -> list[Shape]:
    """By default, rows and columns, or else each size of inside that the op takes."""
    usual = [f"{512 // size}x768x{size}" for size in program.inside] or ["512x768x1", "8x256x196"]
    shapes = []
    for text in options.listed(values) or usual:
        match = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)(?:x([1-9]\d*))?", text)
        if not match:
            raise ArgumentError(
                f"{text!r} is not a shape; write OUTSIDExAXISxINSIDE, as in 512x768x1"
            )
        shapes.append((int(match[1]), int(match[2]), int(match[3] or 1)))
        program.check_inside(shapes[-1][2])
    return shapes


def arguments_for(program: Program, shape: Shape, scalars: Mapping[str, float]) -> dict[str, Any]:
    """Values near 1 keep products and logarithms in range, away from any slow special case."""
    values = "near-one" if program.dtype.is_float else "normal"
    given = {spec.name: scalars[spec.name] for spec in program.scalars if spec.name in scalars}
    given = sample_scalars(program, shape, fixed=given) | given
    arrays = Case(shape, 1, values, "dense").inputs(program, given)
    return {spec.name: array for spec, array in zip(program.inputs, arrays, strict=True)} | given
