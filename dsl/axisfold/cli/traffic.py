"""axisfold traffic"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple

import typer
from rich.table import Table

from axisfold.backends import find_backend, find_language
from axisfold.backends.gpu.emulator import Emulator, Traffic
from axisfold.callable_op import Op
from axisfold.cli import options
from axisfold.cli.workloads import Shape, Shapes, arguments_for, parse_shapes
from axisfold.errors import ArgumentError
from axisfold.language.graph import Loops
from axisfold.language.program import Program, TensorSpec

HEADINGS = (
    "dispatches",
    "reads per byte",
    "with shared reads",
    "neighbouring lanes",
    "threadgroups",
)
_SMALL = 1 / 16  # of the largest input. A broadcast one below that is taken to stay in cache


class Counts(NamedTuple):
    dispatches: int
    reads_per_byte: float  # a tensor that all lines share counts once, as it stays in cache
    with_shared_reads: float  # every read counts
    neighbouring: float  # the share of adjacent lanes that read within 16 bytes of each other
    threadgroups: int  # the fewest, among the dispatches that read the input

    def cells(self) -> list[str]:
        ratios = [
            f"{self.reads_per_byte:.2f}",
            f"{self.with_shared_reads:.2f}",
            f"{self.neighbouring:.0%}",
        ]
        return [str(self.dispatches), *ratios, str(self.threadgroups)]


def _stays_in_cache(program: Program, spec: TensorSpec, is_small: bool) -> bool:
    """All lines share it, or it is one block along inside that all of a line's positions share."""
    if program.folds_inside:
        return is_small or Loops.OUTSIDE not in spec.loops or not spec.has_axis
    return is_small or (spec.has_axis and not spec.is_full)


def count_traffic(
    program: Program,
    shape: Shape,
    scalars: Mapping[str, float],
    language: str = "metal",
    broadcast: Mapping[str, Sequence[int]] = {},
) -> Counts:
    emulator = find_backend(f"{language}-emulator")
    assert isinstance(emulator, Emulator)
    log: list[Traffic] = []
    arguments = arguments_for(program, shape, scalars, broadcast)
    sizes = [arguments[spec.name].nbytes for spec in program.inputs]
    watched = replace(emulator, order="forward", traffic=log)
    Op([program])(**arguments, axis=len(shape) - 2, backend=watched)
    reads = [sum(each.bytes_read[at] for each in log) for at in range(len(sizes))]
    scratch = sum(each.bytes_read[-1] for each in log)
    cached = sum(
        max(read - size, 0)
        for spec, read, size in zip(program.inputs, reads, sizes, strict=True)
        if _stays_in_cache(program, spec, spec.name in broadcast and size < _SMALL * max(sizes))
    )
    total, pairs = sum(reads) + scratch, sum(each.lane_pairs for each in log)
    return Counts(
        len(log),
        (total - cached) / sum(sizes),
        total / sum(sizes),
        sum(each.neighbouring for each in log) / pairs if pairs else 1,
        min(each.threadgroups for each in [each for each in log if each.bytes_read[0]] or log),
    )


def _parse_broadcast(values: Sequence[str] | None, names: set[str]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for text in options.listed(values) or ():
        match = re.fullmatch(r"(\w+)(?::([01]))?", text)
        if not match or match[1] not in names:
            raise ArgumentError(
                f"cannot broadcast {text!r}; write NAME, NAME:0 or NAME:1, "
                f"for one of {', '.join(sorted(names))}"
            )
        found.setdefault(match[1], []).extend([int(match[2])] if match[2] else [0, 1])
    return found


def traffic(
    sources: options.Sources,
    shapes: Shapes = None,
    ops: options.Ops = None,
    dtypes: options.Dtypes = None,
    scalar: options.Scalars = None,
    backend: Annotated[
        str, typer.Option("--backend", "--backends", help="metal or cuda.")
    ] = "metal",
    broadcast: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LIST",
            help="Inputs that lines share: NAME along outside, or NAME:N along its dimension N.",
        ),
    ] = None,
) -> None:
    """Count, in the emulator, what the GPU kernels read and how many threadgroups run."""
    language = backend.removesuffix("-emulator")
    if language not in ("metal", "cuda"):
        raise ArgumentError(f"traffic is counted for metal or cuda, not {backend!r}")
    supports = find_language(language).supports
    chosen = options.chosen_ops(sources, ops, dtypes)
    programs = [program for *_, programs in chosen for program in programs if supports(program)]
    scalars = options.scalar_values(scalar, {s.name for p in programs for s in p.scalars})
    shared = _parse_broadcast(broadcast, {s.name for p in programs for s in p.inputs})
    table = Table("op", "dtype", "shape", *HEADINGS, box=None)
    for program in programs:
        for shape in parse_shapes(shapes, program):
            counts = count_traffic(program, shape, scalars, language, shared)
            table.add_row(
                program.name, program.dtype.name, "x".join(map(str, shape)), *counts.cells()
            )
    options.console().print(table)
