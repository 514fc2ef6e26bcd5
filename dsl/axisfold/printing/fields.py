"""Names for a schedule's values: the declaration's own, wherever it has one."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from axisfold.language.graph import Fold, Level, Node, kind_name, node, walk
from axisfold.lowering.schedule import Schedule, Sweep
from axisfold.printing.declaration import stem
from axisfold.printing.names import Identifiers, ascii_name

_NOUNS = {"add": "plus", "sub": "less", "mul": "scaled", "div": "divided", "where": "chosen"}


class Field(NamedTuple):
    name: str
    dtype: str


class Fields:
    """Each value that crosses from one generated function to another has a name here."""

    def __init__(self, schedule: Schedule, ending: str = "_") -> None:
        program = schedule.program
        self.stem = stem(program)
        self._identifiers = Identifiers(ending)
        self.tensors = {s.name: self._identifiers.new(s.name) for s in program.inputs}
        self.outputs = [self._identifiers.new(name) for name in program.output_names]
        self.names: dict[Node, str] = {}
        self._wanted = dict(schedule.names)
        for value, name in schedule.names.items():  # a fold's result, less its check for NaN
            if value.op == "where" and value.attr and value.args[1].op == "pick":
                self._wanted.setdefault(value.args[1], f"running_{name}")
        for each in schedule.passes:
            if each.guard:
                self._wanted.setdefault(each.guard, f"needs_pass{each.number}")
        inners = tuple(schedule.inners.values())
        folding = schedule.passes + schedule.scans + schedule.windows + inners
        picks = [pick for each in folding for pick in each.picks]
        crossing = (*schedule.tables, *schedule.uniforms, *picks, *schedule.line_values)
        sweeps = schedule.sweeps + schedule.windows + inners
        roots = [root for each in sweeps for root in each.roots + each.merge]
        used = set(walk([*crossing, *roots]))
        for value in (
            *(n for n in schedule.names if n in used and n.level == Level.LINE),
            *crossing,
        ):
            self._name(value)
        self.staged = cache(self._staged)
        # Locals may share a name, as a kind's do in its step and its merge.
        local_name = cache(self._identifiers.new)
        for value in (n for n in schedule.names if n in used and n.args and n not in self.names):
            self.names[value] = local_name(schedule.names[value])

    def _staged(self, value: Node) -> str:
        """Of a buffer or a parameter that hands the value on."""
        return self._identifiers.new(f"staged_{self.names.get(value) or self._word(value)}")

    def _name(self, value: Node) -> None:
        if value.op == "input":
            self.names[value] = self.tensors[value.attr.name]
        elif value not in self.names:
            self.names[value] = self._identifiers.new(self._word(value) or value.op)

    def _word(self, value: Node, depth: int = 2) -> str:
        if value in self._wanted:
            return self._wanted[value]
        if value.op in ("pick", "inner_pick"):
            folded = Fold.of(value.args[0]).inputs[value.attr]
            is_flag = folded.op == "eq" and folded.args[0] is folded.args[1]
            return (
                "no_nan" if is_flag else ascii_name(value.args[0].attr).lower().strip("_") or "fold"
            )
        if value.op == "part":
            is_indices = value.args[0].op == "top_k" and value.attr
            return (
                "indices" if is_indices else ascii_name(kind_name(value.args[0])).lower().strip("_")
            )
        if value.op in ("kth", "take"):
            return {"take": "taken"}.get(value.op, value.op)
        if value.op in ("position", "extent"):
            return f"{value.attr}_{'index' if value.op == 'position' else 'count'}"
        if value.op in ("scalar", "input", "count", "table"):
            return {"scalar": value.attr, "input": getattr(value.attr, "name", "")}.get(
                value.op, value.op
            )
        operands = [arg for arg in value.args[value.op == "where" :] if arg.op != "const"]
        if not operands or not depth:
            return value.op * bool(depth)
        if value.op == "div" and self._word(operands[-1]) == "count" != self._word(operands[0]):
            return f"mean_{self._word(operands[0], 0)}".removesuffix("sum").strip("_")
        if value.op == "cast":
            return self._word(operands[0], depth).removeprefix("running_")
        if value.op == "where" and value.attr:  # the same value, but for an edge case
            plain = self._word(operands[0], depth).removeprefix("running_")
            return f"{plain.removesuffix('_value')}_value"
        inner = self._word(operands[0], depth - 1)
        is_inverse = value.op == "div" and value.args[0].op == "const"
        return f"{'inverse' if is_inverse else _NOUNS.get(value.op, value.op)}_{inner}".strip("_")

    def __getitem__(self, value: Node) -> str:
        return self.names[value]

    def of(self, values: Iterable[Node]) -> list[Field]:
        return [Field(self[value], value.dtype.name) for value in values]

    def spelled(self, values: Iterable[Node], form: str) -> dict[Node, str]:
        return {value: form.format(name=self[value], t=value.dtype) for value in values}

    def states(self, of: Sweep) -> dict[Node, str]:
        """How a pass's step and merge refer to their arguments `a` and `b`."""
        return {
            node("state", pick.dtype, attr=(side, at), level=Level.STATE): f"{side}.{self[pick]}"
            for side in "ab"
            for at, pick in enumerate(of.picks)
        }


def title(of: Sweep) -> str:
    return ", ".join(ascii_name(kind_name(fold)).strip("_") for fold in of.folds)
