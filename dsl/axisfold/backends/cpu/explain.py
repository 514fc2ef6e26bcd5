"""The driver's plan for a call, as a value and as text."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from axisfold.backends.cpu import jit
from axisfold.backends.cpu.backend import check_status, may_suit_if_copied, threads_for
from axisfold.backends.cpu.library import Needs
from axisfold.backends.request import request_for, strides_of
from axisfold.building.native import c_library, declared
from axisfold.calling.arrays import as_array
from axisfold.calling.call import UNSUPPORTED, Call
from axisfold.calling.geometry import Geometry
from axisfold.calling.outputs import dense_strides
from axisfold.calling.packed import Packed
from axisfold.calling.tensors import has_pending_sign
from axisfold.language.graph import Loops
from axisfold.language.limits import MAX_DIMENSIONS, MAX_K
from axisfold.language.primitives import Array
from axisfold.language.program import Program, TensorSpec, length
from axisfold.printing.declaration import stem
from axisfold.samples import sample_scalars


class CpuPlan(NamedTuple):
    loops: str  # rows or columns
    reason: str
    buffered: dict[str, str]  # the tensors that go through a buffer on the stack, and why
    tiles: int
    tile_lines: int
    chunks: int
    chunk_length: int
    tasks: int
    shares_axis: bool

    def lines(self) -> Iterator[tuple[str, str]]:
        yield "loops", f"{self.loops}, as {self.reason}"
        for name, why in self.buffered.items():
            yield "buffered", f"{name}, as {why}"
        if not self.buffered:
            yield "buffered", "nothing: each tensor is used in place"
        yield "tiles", f"{self.tiles}, of up to {self.tile_lines} line(s), to stay in cache"
        yield "chunks", f"{self.chunks}, of up to {self.chunk_length} elements, to bound rounding"
        if self.tasks == 1:
            yield "threads", "one, as no more were asked for or the work is too small to share"
        elif self.shares_axis:
            yield "threads", f"{self.tasks} tasks share each tile's axis, as the tiles are too few"
        else:
            yield "threads", f"{self.tasks} tasks take whole tiles"


def explain_call(call: Call, given: Mapping[str, Any]) -> str:
    """`given` has the arguments as the caller passed them."""
    program, target = call.program, jit.default_target()
    plans, merged = cpu_plans(call, target)
    copies = [
        f"{spec.name}, as {why}"
        for spec, array in zip(program.inputs, call.inputs, strict=True)
        if (why := _why_copied(given.get(spec.name), array, spec))
    ]
    copies += [
        f"{name}, as its strides need more loops or room than the driver has" for name in merged
    ]
    lines = [("target", target), *(("copied", each) for each in copies or ["nothing"])]
    for plan, part in zip(plans, ["whole blocks of channels", "the other channels"], strict=False):
        if len(plans) > 1:
            lines.append(("part", part))
        lines += plan.lines()
    if not plans:
        lines.append(("loops", "none, as the call has no lines"))
    title = f"{program.name}, {program.dtype}, {'x'.join(map(str, call.geometry.three_loops()))}"
    return "\n".join([title, *(f"  {label:8} {text}" for label, text in lines)])


def dense_call(program: Program, shape: tuple[int, int, int], threads: int) -> Call:
    """Only for planning, as its tensors have no memory. Each k is at its greatest."""
    geometry = Geometry(shape, (1,))
    ks = {k: min(shape[1], MAX_K) for k in program.ranks if isinstance(k, str)}
    scalars = sample_scalars(program, shape, fixed=ks)
    tensors = []
    for spec in program.tensors:
        own = geometry.of_output(spec, scalars).shape
        strides = dense_strides(own, spec.dtype.size, None)
        tensors.append(as_strided(np.empty(1, spec.dtype.numpy), own, strides, writeable=False))
    count = len(program.inputs)
    return Call(program, geometry, tensors[:count], tensors[count:], scalars, threads=threads)


def cpu_plans(call: Call, target: str) -> tuple[list[CpuPlan], list[str]]:
    """A plan for each part of the call, and the tensors that are first copied into three loops."""
    call.check_requirements()
    status, plans = _ask_driver(call, target)
    merged = []
    if status == UNSUPPORTED and may_suit_if_copied(call):
        with call.in_three_loops(dense=call.program.folds_inside) as plain:
            status, plans = _ask_driver(plain, target)
        pairs = zip(call.inputs + call.outputs, plain.inputs + plain.outputs, strict=True)
        merged = [
            name
            for name, (old, new) in zip(_names(call.program), pairs, strict=True)
            if old.size and not np.may_share_memory(old, new)
        ]
    check_status(call, status)
    return plans, merged


def _names(program: Program) -> list[str]:
    return [*(spec.name for spec in program.inputs), *program.output_names]


def _ask_driver(call: Call, target: str) -> tuple[int, list[CpuPlan]]:
    if len(call.geometry.shape) > MAX_DIMENSIONS:
        return UNSUPPORTED, []
    program, ffi = call.program, declared("cpu/python/summary.j2")
    needs = Needs.shared_by([program])
    parts = (*jit.PLANNING, *jit.COPYING, *jit.RUNNING, "cpu/python/explain.c.j2")
    driver = c_library("explain", needs, lambda: jit.driver_part(needs, parts))
    signature = "int (*)(uintptr_t, void *, size_t *, void *, af_summary *)"
    explain = ffi.cast(signature, driver.address("af_explain"))
    op = jit.compile_kernels([program], target).address(f"{stem(program)}_op")
    ks = [length(k, call.scalars, call.geometry.three_loops()[1]) for k in program.ranks]
    summaries = ffi.new("af_summary[2]")
    status = explain(op, request_for(call), ks, threads_for(call)(), summaries)
    return status, [_plan(summary, call) for summary in summaries if summary.tiles]


def _plan(summary: Any, call: Call) -> CpuPlan:
    tensors = zip(_names(call.program), call.program.tensors, strict=True)
    folds_inside = call.program.folds_inside
    return CpuPlan(
        "columns" if summary.has_columns else "rows",
        (_why_blocks if folds_inside else _why_columns if summary.has_columns else _why_rows)(
            summary, call
        ),
        {
            name: (_why_blocks_are_buffered if folds_inside else _why_buffered)(summary, spec, at)
            for at, (name, spec) in enumerate(tensors)
            if summary.gathered >> at & 1
        },
        summary.tiles,
        summary.tile_lines,
        summary.chunks,
        summary.chunk_length,
        summary.tasks,
        bool(summary.block),
    )


def _why_blocks(summary: Any, call: Call) -> str:
    if summary.has_columns:
        return f"each of {summary.lanes} lanes folds the blocks of its own line"
    if summary.could_have_columns:
        return "its lines are long, so the lanes fold neighbouring blocks of one line"
    return "the op is more than one fold, so the lanes fold neighbouring blocks of one line"


def _why_blocks_are_buffered(summary: Any, spec: TensorSpec, at: int) -> str:
    if spec.ranks is not None:
        return "it lies along a top-k"
    if not spec.loops & (Loops.AXIS | Loops.INSIDE):
        return "threads share its lines"
    if spec.has_inside:
        return "its blocks are not dense, or not evenly spaced along the axis"
    return "it is not contiguous along the axis"


def _why_rows(summary: Any, call: Call) -> str:
    if summary.is_small:
        return "the axis is contiguous; so small a call goes straight to its kernel"
    if not summary.gathered & 1:
        return "the axis is contiguous"
    if not summary.could_have_columns:
        program = call.program
        cause = (
            "a top-k"
            if program.ranks
            else "a window and a scan"
            if program.has_windows
            else "inside=1"
        )
        return f"an op with {cause} has no other loops"
    if summary.spacing == 1:
        return "neighbours along the axis are neighbours in memory"
    return "too few lines lie side by side to fill vectors"


def _why_columns(summary: Any, call: Call) -> str:
    if summary.spread > 1:
        return f"the lines fill vectors once each has {summary.spread} lanes"
    if summary.spacing == 0:
        return "the axis is broadcast, or is a small window"
    if summary.suits_part_filled:
        return "part-filled vectors cost less than a transpose"
    if summary.spacing < max(summary.lanes, 2):
        return "the rows are too short for vectors"
    if summary.gathered & 1 or summary.side_by_side < summary.lanes:
        return "a line's elements lie a vector or more apart"
    steps = zip(call.geometry.loops, strides_of(call.inputs[0]), strict=False)
    crosses_inside = not call.packing and (Loops.INSIDE, 1) in steps
    return "the inside fills vectors" if crosses_inside else "neighbouring lines fill vectors"


def _why_buffered(summary: Any, spec: TensorSpec, at: int) -> str:
    if spec.ranks is not None:
        return "it lies along a top-k"
    if summary.repeated >> at & 1:
        return "it is broadcast along the axis"
    if spec.has_axis and not summary.has_columns:
        return "it is not contiguous along the axis"
    if not spec.has_axis and summary.block:
        return "threads share its lines, or it is not contiguous across them"
    return "it is not contiguous across the lines of a tile"


def _why_copied(value: Any, used: Array, spec: TensorSpec) -> str | None:
    if value is None or not used.size:
        return None
    value = value.data if isinstance(value, Packed) else value
    if has_pending_sign(value):
        return "it is a negated view"
    array = as_array(value, spec.name)
    if np.may_share_memory(array, used):
        return None
    if not isinstance(value, np.ndarray) and not hasattr(value, "__dlpack__"):
        return f"it is a {type(value).__name__}, not an array"
    if not array.dtype.isnative:
        return "its bytes are not in this machine's order"
    if array.dtype != used.dtype:
        return f"it is converted from {array.dtype} to {used.dtype}"
    if not array.flags.aligned:
        return "its elements are not aligned"
    return "a packed call takes only dense tensors, with the full ones packed alike"
