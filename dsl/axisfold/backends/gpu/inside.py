"""Prints the values of an op that folds over inside. Each thread has that loop itself."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from axisfold.backends.gpu.structs import braced
from axisfold.backends.gpu.values import Use, Values
from axisfold.language.graph import Level, Node, walk
from axisfold.language.program import TensorSpec
from axisfold.loops.statements import Assign, Do, Let, Loop, Statement, Statements, const
from axisfold.lowering.schedule import Schedule, Sweep

_RUN = 8  # elements that are folded one after another


def _is_steady(value: Node) -> bool:
    """Whether it can be computed before the loop over inside."""
    return not value.varies_inside and value.level < Level.STATE


class InsideValues(Values):
    """What varies along inside is an array of the largest size, or is computed for each `i`.

    No tensor goes through packs. A step moves `c` to its element, and reaches memory from there.
    """

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule)
        *smaller, self._largest = schedule.program.inside
        self._size = "c.params->inside.size" if smaller else str(self._largest)
        self.known |= {n: f"{text}[i]" for n, text in self.known.items() if n.varies_inside}

    def in_packs(self, spec: TensorSpec) -> bool:
        return False

    def declared(self, values: Iterable[Node], form: str = "{}") -> list[Let]:
        forms = {False: form, True: f"{form}[{self._largest}]"}
        return [let for n in values for let in Values.declared(self, [n], forms[n.varies_inside])]

    def seeking(self, of: Sweep) -> list[Statement]:
        program = self.schedule.program
        used = [program.inputs.index(spec) for spec in self.schedule.reads(of.roots)]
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
            body.append(Loop("uint i = 0", f"i < {self._size}", "i++", loop))
        return body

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
        run = [
            Let(state, "a", identity),
            Loop("uint i = first", f"i < first + {_RUN} && i < {self._size}", "i++", step),
            Do(self.call("push", "c", levels, "a", f"first / {_RUN} + 1")),
        ]
        known |= self.fields.spelled(of.picks, result + ".{name}")
        return [
            Let(f"Cascade<{state}>", levels, braced([identity] * 3)),
            Loop("uint first = 0", f"first < {self._size}", f"first += {_RUN}", run),
            const(state, result, self.call("total", "c", levels)),
        ]

    def _element(self, tensor: int) -> str:
        spec, name = self.schedule.program.tensors[tensor], self.tensor_names[tensor]
        if spec.ranks is not None:
            return super()._element(tensor)
        return f"c.{name}[{self._offset('inside_offset', tensor, 'i') if spec.has_inside else 0}]"

    def _offset(self, helper: str, tensor: int, position: str) -> str:
        return self.call(helper, "c.params", str(tensor), position)
