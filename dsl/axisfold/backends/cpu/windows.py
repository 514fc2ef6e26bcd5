"""What the loops of a window share, in rows and in columns. They fill buffers with one chunk."""

from collections.abc import Callable, Mapping, Sequence

from axisfold.backends.cpu.steps import PARAMS, Steps
from axisfold.backends.cpu.tuning import TunedSweep
from axisfold.backends.cpu.views import View
from axisfold.language.graph import Node
from axisfold.language.windows import size_of
from axisfold.loops.statements import Do, Function, Statement, const


class Window:
    def __init__(self, steps: Steps, loop: TunedSweep) -> None:
        self.steps, self.sweep, own = steps, loop.sweep, f"window{loop.sweep.number}"
        self.name, self.done = f"{steps.stem}_{own}", f"{own}_done"
        self.state = steps.state(loop, f"_{own}")
        self.element = steps.step(loop, f"{own}_element", self.state)
        self.uses_line = bool(self.element.line_fields)

    def buffers(self, key: Callable[[Node], Node] = lambda result: result) -> Mapping[str, View]:
        """For each field of the state."""
        fields, views = self.steps.fields, self.steps.views
        return {fields[result]: views.buffer(key(result), True) for result in self.sweep.picks}

    def load(self, address: Callable[[str], str], lanes: str = "LANES") -> str:
        """A state, from the address of each field."""
        fields = self.state.fields
        return self.state.literal([f"load_{t}({address(name)}, {lanes})" for name, t in fields])

    def store(
        self, address: Callable[[str], str], state: str, lanes: str = "LANES"
    ) -> list[Statement]:
        return [
            Do(f"store_{t}({address(name)}, {self.state.member(state, name)}, {lanes})")
            for name, t in self.state.fields
        ]

    def function(self, strategy: str, body: Sequence[Statement], *more: str) -> Function:
        size = size_of(self.sweep.folds[0])
        given = str(size.attr) if size.op == "const" else self.steps.uniform(size)
        start = [
            *[PARAMS] * (size.op != "const" or self.element.uses_params or self.state.uses_params),
            const(self.state.type, "identity", self.state.identity),
            const("size_t", "count", "tile->count"),
            const("size_t", "wanted", f"(size_t){given}"),
        ]
        line = [f"const {self.steps.line_type} *line"] * self.uses_line
        parameters = ["const af_tile *tile", *line, *more]
        return Function("OUTLINE void", f"{self.name}_{strategy}", parameters, [*start, *body])
