"""The driver's plan for a call, as a value."""

from typing import NamedTuple

from axisfold.backends.cpu import jit
from axisfold.backends.cpu.library import op_files, support_files
from axisfold.backends.cpu.targets import find_targets
from axisfold.building.native import c_library, declared
from axisfold.language.program import Program
from axisfold.printing.declaration import stem
from axisfold.printing.render import render


class CpuPlan(NamedTuple):
    target: str
    loops: str  # rows, columns or woven
    reason: str
    buffered: list[str]  # the tensors that go through a buffer on the stack
    tiles: int
    tile_lines: int
    chunks: int
    chunk_length: int
    tasks: int
    shares_axis: bool

    def __str__(self) -> str:
        if self.tasks == 1:
            threads = "one, as no more were asked for or the work is too small to share"
        elif self.shares_axis:
            threads = f"{self.tasks} tasks share each tile's axis, as the tiles are too few"
        else:
            threads = f"{self.tasks} tasks take whole tiles"
        buffered = f"{', '.join(self.buffered)}, whose strides do not suit those loops"
        return (
            f"  target   {self.target}\n"
            f"  loops    {self.loops}, as {self.reason}\n"
            f"  buffered {buffered if self.buffered else 'nothing: each tensor is used in place'}\n"
            f"  tiles    {self.tiles}, of up to {self.tile_lines} line(s), to stay in cache\n"
            f"  chunks   {self.chunks}, of up to {self.chunk_length} elements, to bound rounding\n"
            f"  threads  {threads}"
        )


def cpu_plan(
    program: Program, shape: tuple[int, int, int], threads: int = 1, target: str | None = None
) -> CpuPlan:
    """For dense tensors of (outside, axis, inside)."""
    target = target or jit.default_target()

    def sources() -> dict[str, str]:
        files = op_files(jit.NAME, [], []) | support_files(jit.NAME, tuple(find_targets([target])))
        wanted = {n: text for n, text in files.items() if n.endswith((".h", "plan.c", "shape.c"))}
        return wanted | {"explain.c": render("cpu/python/explain.c.j2")}

    ffi = declared("cpu/driver/plan_types.j2")
    explain = c_library("explain", target, sources).address("af_explain")
    op = jit.compile_kernels([program], target).address(f"{stem(program)}_op")
    plan = ffi.new("af_plan *")
    ffi.cast("void (*)(uintptr_t, size_t *, size_t, af_plan *)", explain)(op, shape, threads, plan)
    return CpuPlan(
        target,
        "woven" if plan.is_woven else ("rows", "columns")[plan.direction],
        ffi.string(plan.reason).decode(),
        [spec.name for at, spec in enumerate(program.tensors) if plan.buffered >> at & 1],
        plan.tiles.count,
        plan.tiles.shape[0] * plan.tiles.shape[1],
        plan.chunks.count,
        plan.chunks.shape[0] * plan.chunks.shape[1],
        plan.tasks,
        bool(plan.block),
    )
