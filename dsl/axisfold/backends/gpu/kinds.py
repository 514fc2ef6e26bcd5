"""The kinds of GPU kernel, and what tuning decides about an op."""

from typing import NamedTuple

from axisfold.language.graph import Node
from axisfold.language.program import Program
from axisfold.lowering.online import Online
from axisfold.lowering.reuse import Reused
from axisfold.lowering.schedule import Schedule, Sweep

# The kinds of kernel, in the planner's order, each with its strategy.
KINDS = {
    "streamed": "streamed",
    "columns": "streamed",
    "strided": "streamed",
    "general": "streamed",
    "held": "held",
    "held_long": "held",
    "held_columns": "held",
    "online": "online",
    "shared_vector": "shared_vector",
    "shared_matrix": "shared_matrix",
    "pad": "padding",
}
SHARED_SLOTS = 256  # states that a threadgroup exchanges at once
_MOST_THREADS = 1024


class Spread(NamedTuple):
    """How neighbouring threads, its lanes, share an element's inside. They take runs in turn."""

    lanes: int = 1
    run: int = 1
    places: int = 1  # that each lane has


class Kernel(NamedTuple):
    kind: str
    along: int  # elements of one line in a pack
    across: int  # lines in a pack
    chunk: int  # packs that a thread has at a time
    is_staged: bool = False
    slots: int = SHARED_SLOTS
    band: int = 1  # the most lines that it takes at once,
    shared: int = 0  # if they share these inputs, of which it has a bit for each

    @property
    def name(self) -> str:
        return "padding" if self.kind == "pad" else self.kind

    @property
    def strategy(self) -> str:
        return "staged" if self.is_staged else KINDS[self.kind]

    @property
    def form(self) -> str:
        return "general" if self.kind in ("general", "pad") else "simple"

    @property
    def max_threads(self) -> int:
        """Along rows only one thread of each SIMD group needs a slot."""
        holds_rows = self.strategy in ("held", "online") and self.along > 1
        return _MOST_THREADS if holds_rows else self.slots

    @property
    def launch_bounds(self) -> list[int]:
        """For CUDA. Told of no block count, ptxas spills a few registers to fit one more block."""
        return [self.max_threads] + [1] * (self.max_threads < _MOST_THREADS)


class Tuned(NamedTuple):
    schedule: Schedule
    kernels: list[Kernel]
    words: int  # of the widest state
    kept: Reused | None  # in registers, by held kernels
    online: Online | None
    spread: Spread = Spread()

    @property
    def online_passes(self) -> list[Sweep]:
        return [self.schedule.passes[0], *self.online.shifted] if self.online else []

    @property
    def scores(self) -> list[Node]:
        """What the first online pass keeps for the others, as it takes a fold over inside."""
        return self.online.values if self.online and self.schedule.program.folds_inside else []

    @property
    def steps(self) -> list[Sweep]:
        """The sweeps that threadgroups may share, and that then take dispatches of their own."""
        return [each for each in self.schedule.sweeps if each.folds and each.ranks is None]

    @property
    def emits_apart(self) -> bool:
        """Whether a line's own output may replace an input that the store of some block needs."""
        program = self.schedule.program
        read, written = (
            {spec.dtype.size for spec in specs if not spec.has_axis}
            for specs in (program.inputs, program.outputs)
        )
        return bool(self.schedule.store and read & written)

    @property
    def most_dispatches(self) -> int:
        """A packed call has two parts, and then its padding."""
        steps = len(self.steps)
        for_a_part = (2 * steps if self.schedule.is_staged else steps) + 1 + self.emits_apart
        return 2 * for_a_part + 1 if self.schedule.program.packed else for_a_part


def is_wide(program: Program, sweep: Sweep) -> bool:
    """Whether it has a state for each place in inside."""
    return program.folds_inside and any(fold.varies_inside for fold in sweep.folds)
