"""The loops of a window, over one chunk of a row and the elements just before it.

Windows double in length up to that of a vector, and the last `size % LANES` elements are put
together on the way. The rest is a window of whole vectors, in which each lane goes by itself: the
end of one block of them, and the start of the next. So no step depends on the size.
"""

from collections.abc import Sequence

from axisfold.backends.cpu import rows
from axisfold.backends.cpu.steps import PARAMS, Steps
from axisfold.backends.cpu.tuning import ADDS_IN_A_RUN, TunedSweep
from axisfold.language.limits import MAX_WINDOW
from axisfold.language.windows import size_of
from axisfold.loops.statements import (
    Assign,
    Comment,
    Do,
    Function,
    If,
    Let,
    Loop,
    Scope,
    Statement,
    const,
    counted,
)
from axisfold.printing.dialect import C_STORAGE

_LANES_LEFT = const("size_t", "n", "af_min(count - i, LANES)")


class Window:
    """`held` has each field of the state: a margin of identities, the halo, and then the chunk."""

    def __init__(self, steps: Steps, loop: TunedSweep, chunk: int) -> None:
        self._steps, self._sweep, self._chunk = steps, loop.sweep, chunk
        name = f"window{loop.sweep.number}"
        self.name = f"{steps.stem}_{name}"
        self._state = steps.state(loop, f"_{name}")
        self._step = steps.step(loop, f"{name}_element", self._state)
        self._results = {steps.fields[p]: steps.views.buffer(p, True) for p in loop.sweep.picks}
        self.uses_line = bool(self._step.line_fields)

    def _held(self, at: str) -> str:
        fields = self._state.fields
        return self._state.literal([f"load_{t}(held_{name} + {at}, LANES)" for name, t in fields])

    def _hold(self, at: str, state: str) -> list[Statement]:
        return [
            Do(f"store_{t}(held_{name} + {at}, {self._state.member(state, name)}, LANES)")
            for name, t in self._state.fields
        ]

    def _before_result(self, state: str, has_result: str) -> list[Statement]:
        """Puts a state before what the result at `i` has so far."""
        fields, views = self._state.fields, self._results
        so_far = self._state.literal([f"load_{t}({views[n].name} + i, n)" for n, t in fields])
        return [
            _LANES_LEFT,
            If(has_result, [Assign(state, self._state.merged(state, so_far))]),
            *(
                Do(f"store_{t}({views[name].name} + i, {self._state.member(state, name)}, n)")
                for name, t in fields
            ),
        ]

    def _fill(self) -> list[Statement]:
        state, place = self._state, rows.place(self._step, "LANES")
        indices = "indices_from(tile->first + j - halo)"
        element = [
            const("vi32", "index", indices),
            Let(state.type, "s", self._step.call(place._replace(indices="index"), "LANES")),
            If(
                "RARELY(j + tile->first < halo)",
                [Assign("s", state.select("lt_i32(index, splat_i32(0))", "identity", "s"))],
            ),
            *self._hold("j", "s"),
        ]
        return [
            counted("j", "start", self._hold("j", "identity"), "LANES"),
            Loop("size_t j = start", "j < end", "j += LANES", element),
        ]

    def _doubling(self) -> Statement:
        state = self._state
        piece = [
            Let(state.type, "s", self._held("halo + i - size % width")),
            *self._before_result("s", "size % width"),
        ]
        double = [
            const(state.type, "s", state.merged(self._held("j - width"), self._held("j"))),
            *self._hold("j", "s"),
        ]
        body = [
            If("size & width", [counted("i", "count", piece, "LANES")]),
            If("size < 2 * width", [Do("break")]),
            Loop("size_t j = end - LANES", "j >= start", "j -= LANES", double),
        ]
        return Loop("size_t width = 1", "width < LANES", "width *= 2", body, unrolled=4)

    def _running(self, loop: Loop, update: Sequence[str], use: list[Statement]) -> list[Statement]:
        """`s` takes in one more vector in each step, before or after it as `update` says."""
        state = self._state

        def merged(own: str, new: str) -> str:
            return state.merged(*({"own": own, "new": new}[each] for each in update))

        if not self._sweep.rounds:
            body = [*loop.body, Assign("s", merged("total", "u")), Assign("total", "s"), *use]
            return [
                state.declared(["total", "s"]),
                Loop(loop.start, loop.condition, loop.step, body),
            ]
        restart = [Assign("total", "s"), Assign("local", "identity")]
        body = [
            *loop.body,
            Assign("local", merged("local", "u")),
            Assign("s", merged("total", "local")),
            If(f"k % {ADDS_IN_A_RUN} == {ADDS_IN_A_RUN - 1}", restart),
            *use,
        ]
        declared = state.declared(["total", "local", "s"])
        return [declared, Loop(loop.start, loop.condition, loop.step, body)]

    def _whole_vectors(self) -> Statement:
        state = self._state
        back = Loop(
            "size_t k = 0, j = at - LANES",
            "k + 1 < vectors",
            "k++, j -= LANES",
            [const(state.type, "u", self._held("j"))],
        )
        forward = Loop(
            "size_t k = 0, i = block",
            "k < vectors && i < count",
            "k++, i += LANES",
            [const(state.type, "u", self._held("at + k * LANES"))],
        )
        earlier = self._held("at - (vectors - 1 - k) * LANES")
        finish = [
            If("k + 1 < vectors", [Assign("s", state.merged(earlier, "s"))]),
            *self._before_result("s", "size % LANES"),
        ]
        body = [
            const("size_t", "at", "halo + block - size % LANES"),
            Scope(
                "The block before, from each place to its end",
                self._running(back, ("new", "own"), self._hold("j", "s")),
            ),
            *self._running(forward, ("own", "new"), finish),
        ]
        return Loop(
            "size_t block = 0", "vectors && block < count", "block += vectors * LANES", body
        )

    def function(self) -> Function:
        steps, state = self._steps, self._state
        size = size_of(self._sweep.folds[0])
        given = str(size.attr) if size.op == "const" else steps.uniform(size)
        room = f"{MAX_WINDOW + self._chunk} + 3 * LANES"
        row = [
            *rows.open_row(self._step, steps.line_type),
            *(each for view in self._results.values() for each in view.open_row()),
            *self._fill(),
            self._doubling(),
            self._whole_vectors(),
        ]
        body = [
            *[PARAMS] * (size.op != "const" or self._step.uses_params or state.uses_params),
            *(Let(C_STORAGE[t], f"held_{name}[{room}]") for name, t in state.fields),
            const(state.type, "identity", state.identity),
            const("size_t", "count", "tile->count"),
            Comment("A window that reaches back past the line's start has no more in it."),
            const("size_t", "size", f"af_min((size_t){given}, tile->first + count)"),
            const("size_t", "vectors", "size / LANES, halo = (vectors + 2) * LANES"),
            const(
                "size_t",
                "start",
                "halo - LANES * af_min(vectors + 1, af_ceil_div(tile->first, LANES))",
            ),
            const("size_t", "end", "halo + LANES * af_ceil_div(count, LANES)"),
            Loop("size_t row = 0", "count && row < tile->lines", "row++", row),
        ]
        parameters = ["const af_tile *tile", *[f"const {steps.line_type} *line"] * self.uses_line]
        return Function("OUTLINE void", self.name, parameters, body)
