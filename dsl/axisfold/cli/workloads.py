"""Shapes and inputs for the commands that measure an op."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Annotated, Any

import typer

from axisfold.cli import options
from axisfold.errors import ArgumentError
from axisfold.language.primitives import Array
from axisfold.language.program import Program
from axisfold.samples import sample_scalars
from axisfold.verification.cases import Case

Shape = tuple[int, ...]  # outside's one or two dimensions, the axis, and the inside
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shapes",
        "--shape",
        metavar="LIST",
        help="OUTSIDExAXISxINSIDE, as in 512x768x1,8x256x196. Outside may be two numbers.",
    ),
]


def parse_shapes(values: Sequence[str] | None, program: Program) -> list[Shape]:
    """By default, rows and columns, or else each size of inside that the op takes."""
    usual = [f"{512 // size}x768x{size}" for size in program.inside] or ["512x768x1", "8x256x196"]
    shapes = []
    for text in options.listed(values) or usual:
        match = re.fullmatch(r"[1-9]\d*(x[1-9]\d*){1,3}", text)
        if not match:
            raise ArgumentError(
                f"{text!r} is not a shape; write OUTSIDExAXISxINSIDE, as in 512x768x1"
            )
        shapes.append((*map(int, text.split("x")), 1)[: max(text.count("x") + 1, 3)])
        program.check_inside(shapes[-1][-1])
    return shapes


def three_loops(shape: Shape) -> tuple[int, int, int]:
    return math.prod(shape[:-2]), shape[-2], shape[-1]


def arguments_for(
    program: Program,
    shape: Shape,
    scalars: Mapping[str, float],
    broadcast: Mapping[str, Sequence[int]] = {},
) -> dict[str, Any]:
    """Values near 1 keep products and logarithms in range, away from any slow special case.

    `broadcast` has the dimensions of outside that an input lacks.
    """
    values, axis = "near-one" if program.dtype.is_float else "normal", len(shape) - 2
    given = {spec.name: scalars[spec.name] for spec in program.scalars if spec.name in scalars}
    given = sample_scalars(program, three_loops(shape), fixed=given) | given

    @cache
    def inputs(lacking: tuple[int, ...]) -> list[Array]:
        own = tuple(1 if d < axis and d in lacking else n for d, n in enumerate(shape))
        return Case(own, axis, values, "dense").inputs(program, given)

    names = [spec.name for spec in program.inputs]
    return {
        name: inputs(tuple(broadcast.get(name, ())))[at] for at, name in enumerate(names)
    } | given
