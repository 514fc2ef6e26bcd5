"""axisfold bench"""

import json
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.table import Table

from axisfold import ops as built_in
from axisfold.backends import find_backend
from axisfold.backends.cpu.jit import default_target
from axisfold.callable_op import Op, op
from axisfold.calling.arguments import bind
from axisfold.calling.outputs import prepare_outputs
from axisfold.cli import options
from axisfold.cli.plot import check_plot_file, plot_results
from axisfold.cli.workloads import Shape, Shapes, arguments_for, parse_shapes
from axisfold.errors import ArgumentError
from axisfold.language.limits import MAX_UNROLL
from axisfold.language.program import Program

Result = dict[str, Any]


def bench(
    sources: options.Sources,
    shapes: Shapes = None,
    ops: options.Ops = None,
    dtypes: options.Dtypes = None,
    scalar: options.Scalars = None,
    threads: Annotated[int, typer.Option(min=1)] = 1,
    backend: Annotated[str, typer.Option("--backend", "--backends")] = "c",
    unroll: Annotated[
        list[str] | None, typer.Option(metavar="LIST", help="Widths to compare, as in 1,2,4,8.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON in place of the table.")
    ] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw a chart; needs the plot extra.")
    ] = None,
) -> None:
    """Time ops, beside the backend's bandwidth at the same size."""
    widths = _widths(unroll)
    if plot:
        check_plot_file(plot)
    chosen = options.chosen_ops(sources, ops, dtypes)
    programs = [program for *_, programs in chosen for program in programs]
    scalars = options.scalar_values(scalar, {s.name for p in programs for s in p.scalars})
    sizes = {program: parse_shapes(shapes, program) for program in programs}
    results = [
        result
        for program in programs
        for shape in sizes[program]
        for result in _measure(
            program, shape, arguments_for(program, shape, scalars), widths, threads, backend
        )
    ]
    target = default_target() if backend == "c" else backend
    best = _best_widths(results) if widths else []
    if as_json:
        report = {
            "target": target,
            "threads": threads,
            "results": results,
            "best_unroll": best,
        }
        print(json.dumps(report, indent=2))
    else:
        options.console().print(_table(results, f"target {target}, {threads} thread(s)"))
        for each in best:
            print(f"best for {each['op']} {each['dtype']}: unroll={each['unroll']}")
    if plot:
        plot_results(results, plot)


def _widths(values: Sequence[str] | None) -> list[int]:
    texts = options.listed(values)
    if wrong := [text for text in texts if text not in map(str, range(1, MAX_UNROLL + 1))]:
        raise ArgumentError(f"--unroll takes widths from 1 to {MAX_UNROLL}, not {wrong[0]!r}")
    return list(dict.fromkeys(map(int, texts)))


def best_seconds(
    runs: Sequence[Callable[[], object]], rounds: int = 10, seconds: float = 0.01
) -> list[float]:
    """They take turns, so that a noisy moment costs them all alike."""
    best = [math.inf] * len(runs)
    for _ in range(rounds):
        for at, run in enumerate(runs):
            stop, calls = time.perf_counter() + seconds, 0
            while calls < 2 or time.perf_counter() < stop:
                start = time.perf_counter()
                run()
                best[at], calls = min(best[at], time.perf_counter() - start), calls + 1
    return best


def _seconds_on(backend: str, program: Program, arguments: dict[str, Any], axis: int) -> float:
    call = bind({program.dtype: program}, (), arguments, axis)
    prepare_outputs(call, False, None)
    return min(find_backend(backend).seconds(call) for _ in range(3))


def _measure(
    program: Program,
    shape: Shape,
    arguments: dict[str, Any],
    widths: list[int],
    threads: int,
    backend: str,
) -> list[Result]:
    variants = [replace(program, unroll=width) for width in widths] or [program]
    calls = [
        partial(Op([variant]), **arguments, axis=len(shape) - 2, threads=threads, backend=backend)
        for variant in variants
    ]
    out = calls[0]()
    arrays = [*arguments.values(), *(out if isinstance(out, tuple) else [out])]
    moved = sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))
    # The baselines move as many bytes as the op, so they meet the same level of the cache.
    words = np.ones(max(moved // 4, 2), np.int32)
    half = len(words) // 2
    read = partial(built_in.sum, words, threads=threads)
    copy = partial(np.copyto, words[:half], words[half : 2 * half])
    if backend == "c":
        *times, reading, copying = best_seconds(
            [*(partial(call, out=out) for call in calls), read, copy]
        )
    else:
        times = [_seconds_on(backend, variant, arguments, len(shape) - 2) for variant in variants]
        reading = _seconds_on(backend, built_in.sum.select(["i32"])[0], {"x": words}, 0)
        copying = _seconds_on(backend, op(["i32"])(lambda x: x).select()[0], {"x": words[:half]}, 0)
    return [
        {
            "op": program.name,
            "dtype": program.dtype.name,
            "shape": list(shape),
            "unroll": variant.unroll,
            "microseconds": seconds * 1e6,
            "gb_per_s": moved / seconds / 1e9,
            "read_gb_per_s": words.nbytes / reading / 1e9,
            "copy_gb_per_s": 8 * half / copying / 1e9,
        }
        for variant, seconds in zip(variants, times, strict=True)
    ]


def _best_widths(results: Sequence[Result]) -> list[Result]:
    """By the geometric mean over the shapes."""
    times: dict[tuple[str, str], dict[int, list[float]]] = {}
    for each in results:
        by_width = times.setdefault((each["op"], each["dtype"]), {})
        by_width.setdefault(each["unroll"], []).append(each["microseconds"])
    return [
        {
            "op": op,
            "dtype": dtype,
            "unroll": min((statistics.geometric_mean(t), w) for w, t in by_width.items())[1],
        }
        for (op, dtype), by_width in times.items()
    ]


def _table(results: Sequence[Result], caption: str) -> Table:
    table = Table(
        "op", "dtype", "shape", "unroll", box=None, caption=caption, caption_justify="left"
    )
    figures = {
        "µs": "microseconds",
        "GB/s": "gb_per_s",
        "read GB/s": "read_gb_per_s",
        "copy GB/s": "copy_gb_per_s",
    }
    for heading in figures:
        table.add_column(heading, justify="right")
    for each in results:
        labels = (
            each["op"],
            each["dtype"],
            "x".join(map(str, each["shape"])),
            str(each["unroll"] or "default"),
        )
        table.add_row(*labels, *(f"{each[key]:.1f}" for key in figures.values()))
    return table
