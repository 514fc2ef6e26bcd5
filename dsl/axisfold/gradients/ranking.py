"""A top-k's gradient spreads values back to their places, and that of a spread gathers them."""

from axisfold.gradients.terms import along, running_sum
from axisfold.language.addressing import length
from axisfold.language.dtypes import I32
from axisfold.language.graph import Level, Node, Ranks, constant, node, part
from axisfold.language.limits import MAX_K
from axisfold.lowering.nodes import make, select, select_or

_RANK_BITS = MAX_K.bit_length()


def spread(values: Node, indices: Node, onto: Ranks) -> Node:
    """The values at these indices of an axis, among zeros."""
    return part(node("spread", values.dtype, values, indices, attr=onto), 0)


def gathered(values: Node, indices: Node) -> Node:
    """The values at these distinct indices.

    Only a top-k takes values off an axis, and it sorts them. So one takes the wanted magnitudes,
    and another takes integers that say, in the same order, each one's sign and where it belongs.
    """
    if values.level < Level.ELEMENT:
        return values

    def top(of: Node) -> Node:
        return node("top_k", of.dtype, of, length(indices.ranks), level=Level.ELEMENT)

    counting = running_sum(along(constant(1, I32), indices))
    belongs = spread(counting, indices, values.ranks)  # from 1, and 0 for those not wanted
    taken = top(select_or(make("lt", 0, belongs), make("abs", values), -1))
    order = spread(make("sub", MAX_K + 1, counting), part(taken, 1), values.ranks)
    place = make("or", make("shl", order, _RANK_BITS), belongs)
    sign = select_or(make("lt", values, 0), constant(1, I32), 0)
    label = part(top(make("or", make("shl", place, 1), sign)), 0)

    magnitude = part(taken, 0)
    signed = select(make("eq", make("and", label, 1), 1), make("neg", magnitude), magnitude)
    rank = make("sub", make("and", make("shr", label, 1), 2**_RANK_BITS - 1), 1)
    return spread(signed, rank, indices.ranks)
