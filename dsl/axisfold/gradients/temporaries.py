"""A kernel can read only its arguments at any place. So what else a gradient must read so, such as
the result of a scan, is written out by an earlier kernel.
"""

from collections.abc import Callable, Sequence

from axisfold.language.addressing import INDEX, is_source, running_parts
from axisfold.language.dtypes import register_type
from axisfold.language.graph import Fold, Loops, Node, rewrite, walk, with_args
from axisfold.language.program import TensorSpec
from axisfold.language.promotion import convert
from axisfold.language.trace import argument_node

Round = dict[TensorSpec, Node]  # what one kernel writes


def with_temporaries(
    roots: Sequence[Node], fresh: Callable[[str], str]
) -> tuple[list[Node], list[Round]]:
    rounds: list[Round] = []
    specs: dict[Node, TensorSpec] = {}
    sources: dict[Node, Node] = {}
    nodes = walk(roots)
    taken = {n.args[0] for n in nodes if n.op == "take" and not is_source(n.args[0])}
    windowed = {value for n in nodes if n.op == "window" for value in Fold.of(n).inputs}

    def written(value: Node) -> Node:
        if value not in specs:
            specs[value] = TensorSpec(fresh("temporary"), register_type(value.dtype), Loops.ALL)
            read = {n.attr for n in walk([value]) if n.op == "input"}
            after = max((at for at, each in enumerate(rounds, 1) if read & {*each}), default=0)
            if after == len(rounds):
                rounds.append({})
            rounds[after][specs[value]] = convert(value, specs[value].dtype)
        return argument_node(specs[value])

    def rule(old: Node, args: list[Node]) -> Node:
        if old.op == "take" and (source := sources.get(old.args[0])):
            read = source if args[1] is INDEX else with_args(old, [source, args[1]], source.dtype)
            value = convert(read, old.dtype)
        else:
            value = with_args(old, args)
        if old in taken or (old in windowed and running_parts([value])):
            # Every use reads it. Computed again, it might be rounded otherwise, and miss a tie.
            sources[old] = written(value)
            return convert(sources[old], old.dtype)
        return value

    return rewrite(roots, rule), rounds
