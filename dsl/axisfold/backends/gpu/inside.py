"""Prints the values of an op that folds over inside. Each lane has a loop over its own places."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from axisfold.backends.gpu.kinds import Spread
from axisfold.backends.gpu.structs import braced
from axisfold.backends.gpu.values import Use, Values
from axisfold.language.graph import Level, Loops, Node, walk
from axisfold.language.program import TensorSpec
from axisfold.loops.statements import Assign, Do, If, Let, Loop, Statement, Statements, const
from axisfold.lowering.schedule import Schedule, Sweep

_RUN = 8  # elements that are folded one after another


def _is_steady(value: Node) -> bool:
    """Whether it can be computed before the loop over inside."""
    return not value.varies_inside and value.level < Level.STATE


class InsideValues(Values):
    """What varies along inside is an array of a lane's places, or is computed for each `i`.

    Outputs do not go through packs, nor does any tensor of a staged op, whose packs would be long.
    For those a step moves `c` to its element, and reaches memory from there.
    """

    def __init__(self, schedule: Schedule, spread: Spread) -> None:
        super().__init__(schedule)
        *smaller, largest = schedule.program.inside
        self._spread, self._hint = spread, "" if schedule.is_staged else "AF_UNROLLED"
        self._form = f"{spread.lanes}, {spread.run}"
        self._has_gaps = bool(smaller) or spread.lanes * spread.places > largest
        self._size = "c.params->inside.size" if smaller else str(largest)
        self.known |= {n: f"{text}[i]" for n, text in self.known.items() if n.varies_inside}

    def in_packs(self, spec: TensorSpec) -> bool:
        is_loaded = spec in self.schedule.program.inputs and (spec.has_axis or spec.has_inside)
        return is_loaded and not self.schedule.is_staged

    def fetching(self, tensor: int) -> Statement:
        spec, name = self.schedule.program.inputs[tensor], self.tensor_names[tensor]
        if spec.has_inside:
            where = "c.params->launch", f"c.params->steps[{tensor}]", "at", "first"
            offset = self.call("element_offset", *where, of="S")
            return self._loading(tensor, f"c.{name} + {offset}")
        if self._is_loaded_once(spec):
            moved = f"packs.{name}", f"c.{name}", "c", str(tensor), "at", "first"
            return Do(self.call("load_once", *moved, of="S"))
        return super().fetching(tensor)

    def _is_loaded_once(self, spec: TensorSpec) -> bool:
        """As a block's scale is. What all lines share is in the cache anyway."""
        is_own = spec.loops == Loops.OUTSIDE | Loops.AXIS and spec.dtype.size <= 4
        return is_own and self._spread.lanes > 1

    def _loading(self, tensor: int, element: str) -> Statement:
        pack = f"packs.{self.tensor_names[tensor]}"
        return Do(self.call("load_places", pack, element, "c", str(tensor), of=self._form))

    def in_any_lane(self, bits: str) -> str:
        lanes = self._spread.lanes
        return self.call("any_lane", bits, of=str(lanes)) if lanes > 1 else bits

    def stage(self, number: int, picks: Mapping[Node, str] = {}) -> list[Statement]:
        inputs, saves = self.schedule.program.inputs, self.schedule.stages[number].saves
        held = [inputs.index(n.attr) for n in saves if n.op == "input" and self.in_packs(n.attr)]
        loads = [self._loading(at, f"c.{self.tensor_names[at]}") for at in held]
        return [*[Let("Packs<1>", "packs")] * bool(held), *loads, *super().stage(number, picks)]

    def declared(self, values: Iterable[Node], form: str = "{}") -> list[Let]:
        forms = {False: form, True: f"{form}[{self._spread.places}]"}
        return [let for n in values for let in Values.declared(self, [n], forms[n.varies_inside])]

    def seeking(self, of: Sweep) -> list[Statement]:
        program = self.schedule.program
        used = [
            program.inputs.index(spec)
            for spec in self.schedule.reads(of.roots)
            if not self.in_packs(spec)
        ]
        used += [self._output(spec) for spec, _ in of.stores if spec.has_axis]
        return [
            Do(f"c.{self.tensor_names[at]} += {self._offset('axis_offset', at, 'index')}")
            for at in used
        ]

    def using(
        self, uses: Sequence[Use], extra: Mapping[Node, str] = {}, fresh: Sequence[Node] = ()
    ) -> list[Statement]:
        """The folds over inside and all that is steady, then one loop for the rest."""
        known = self._known(extra, fresh)
        body = self._steady([root for use in uses for root in use.roots], known, fresh)
        body += super().using([use for use in uses if not use.is_wide], known, fresh)
        if wide := [use for use in uses if use.is_wide]:
            loop = super().using(wide, known, fresh)
            body.append(self._each_place("0", str(self._spread.places), loop))
        return body

    def _place(self) -> str:
        has_lanes = self._spread.lanes > 1
        return self.call("place_of", "c.lane", "i", of=self._form) if has_lanes else "i"

    def _each_place(self, first: str, end: str, body: Statements) -> Loop:
        if self._has_gaps:
            body = [If(f"{self._place()} >= {self._size}", [Do("break")]), *body]
        return Loop(f"uint i = {first}", f"i < {end}", "i++", body, hint=self._hint)

    def _steady(
        self, roots: Sequence[Node], known: dict[Node, str], fresh: Sequence[Node]
    ) -> list[Statement]:
        """Names the steady values, in `known` too, but for those that only one other reads."""
        inners = self.schedule.inners

        def operands(n: Node) -> Sequence[Node]:
            return inners[n].step if n in inners else n.args

        order = [n for n in walk(roots, known.__contains__, operands) if n not in known]
        readers = Counter([*roots, *(operand for n in order for operand in operands(n))])
        inlined = {a for n in filter(_is_steady, order) for a in n.args if readers[a] == 1}
        inlined -= {*self.fields.names, *(a for n in order if n in inners for a in n.args)}
        body: list[Statement] = []
        for n in filter(_is_steady, order):
            if n in inners:
                body += self._fold(inners[n], known, fresh)
            elif (n.args or n.op == "input") and n not in known and n not in inlined:
                # A value with two readers gets a name.
                lets, (known[n], _) = self.print([n, n], known, fresh, f"s{len(body)}_")
                body += lets
        return body

    def _fold(self, of: Sweep, known: dict[Node, str], fresh: Sequence[Node]) -> Statements:
        state, levels, result = (f"{word}{of.number}" for word in ("Inner", "levels", "inner"))
        identity = f"{state}::init(c)"
        step, results = self.print(of.step, known | self.fields.states(of), fresh)
        step.append(Assign("a", state + braced(results)))
        lanes, _, places = self._spread
        end = f"first + {_RUN}" + f" && i < {places}" * bool(places % _RUN)
        run = [
            Let(state, "a", identity),
            self._each_place("first", end, step),
            Do(self.call("push", "c", levels, "a", f"first / {_RUN} + 1")),
        ]
        known |= self.fields.spelled(of.picks, result + ".{name}")
        total = self.call("total", "c", levels)
        if lanes > 1:
            total = self.call("merge_places", "c", total, of=str(lanes))
        return [
            Let(f"Cascade<{state}>", levels, braced([identity] * 3)),
            Loop("uint first = 0", f"first < {places}", f"first += {_RUN}", run, hint=self._hint),
            const(state, result, total),
        ]

    def _read(self, spec: TensorSpec) -> str:
        pack = f"packs.{self.fields.tensors[spec.name]}"
        if self._is_loaded_once(spec):
            return self.decoded(spec.dtype, self.in_any_lane(f"{pack}.words[0]"))
        if self.in_packs(spec) and spec.has_inside:
            return self.decoded(spec.dtype, self.call("get", pack, "i"))
        return super()._read(spec)

    def _write(self, spec: TensorSpec, value: str) -> Statements:
        written, lanes = super()._write(spec, value), self._spread.lanes
        if spec.has_inside or lanes == 1:
            return written
        return [If(self.call("leads", "c.lane", of=str(lanes)), written)]

    def _element(self, tensor: int) -> str:
        spec, name = self.schedule.program.tensors[tensor], self.tensor_names[tensor]
        if spec.ranks is not None:
            return super()._element(tensor)
        offset = self._offset("inside_offset", tensor, self._place()) if spec.has_inside else 0
        return f"c.{name}[{offset}]"

    def _offset(self, helper: str, tensor: int, position: str) -> str:
        return self.call(helper, "c.params", str(tensor), position)
