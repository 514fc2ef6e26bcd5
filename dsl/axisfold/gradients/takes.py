"""The gradient of a take goes back to the place that it read."""

from axisfold.gradients.ranking import spread
from axisfold.gradients.terms import along, masked, running_sum
from axisfold.language.addressing import INDEX, at, is_within, running_parts
from axisfold.language.dtypes import I32
from axisfold.language.graph import Level, Node, constant, node
from axisfold.language.location import mistake
from axisfold.lowering.nodes import make


def of_source(taken: Node, gradient: Node) -> Node:
    source, position = taken.args
    if position.level < Level.ELEMENT:
        return masked(gradient, make("eq", _places(source), position))
    if position.ranks is not None and _are_distinct(position):
        return spread(gradient, position, source.ranks)
    if source.ranks is None and (reader := _inverse(position, INDEX)):
        return masked(_taken(gradient, reader), is_within(reader))
    raise mistake(
        "af.take has a gradient only if its index is constant on the line, comes from af.top_k, or "
        "is af.index() moved by +, - or ^; wrap what it takes in af.stop_gradient to go without"
    )


def _places(value: Node) -> Node:
    if value.ranks is None:
        return INDEX
    return running_sum(along(constant(1, I32), value), exclusive=True)


def _taken(value: Node, position: Node) -> Node:
    """A take of what is not a source stays whole, until `temporaries.py` makes that one."""
    if running_parts([value]):
        return node("take", value.dtype, value, position)
    return at([value], position)[0]


def _steps_back(position: Node) -> tuple[Node, Node] | None:
    """The operand that varies along the axis and the other, if the step is one to one."""
    if position.op not in ("add", "sub", "xor"):
        return None
    fixed, moving = sorted(position.args, key=lambda n: n.level)
    return (moving, fixed) if fixed.level < Level.ELEMENT else None


def _inverse(position: Node, wanted: Node) -> Node | None:
    """The index at which the position is `wanted`."""
    if position is INDEX:
        return wanted
    if not (operands := _steps_back(position)):
        return None
    moving, fixed = operands
    if position.op == "sub" and moving is position.args[1]:
        return _inverse(moving, make("sub", fixed, wanted))
    undoing = {"add": "sub", "sub": "add", "xor": "xor"}[position.op]
    return _inverse(moving, make(undoing, wanted, fixed))


def _are_distinct(position: Node) -> bool:
    """Whether no two of a top-k's places read the same element."""
    if position.op == "part":
        return position.args[0].op == "top_k" and position.attr == 1
    if position.op == "take":
        return all(map(_are_distinct, position.args))
    if position.op == "where" and position.args[2].op == "const" and position.args[2].attr < 0:
        return _are_distinct(position.args[1])
    operands = _steps_back(position)
    return operands is not None and _are_distinct(operands[0])
