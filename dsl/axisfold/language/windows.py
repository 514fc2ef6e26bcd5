"""A window as two scans, within blocks of its size (van Herk; Gil and Werman).

A window is the end of one block and the start of the next. Nothing is subtracted, so nothing
drifts, and a NaN leaves with its window.
"""

from collections.abc import Callable, Sequence

from axisfold.language.addressing import INDEX, at, is_within, length
from axisfold.language.dtypes import BOOL, I32
from axisfold.language.graph import (
    Fold,
    Node,
    Scan,
    constant,
    node,
    part,
    rewrite,
    state,
    substitute,
    with_args,
)
from axisfold.language.promotion import convert


def size_of(window: Node) -> Node:
    return window.args[-1]


def as_scans(
    roots: Sequence[Node], stays: Callable[[Node], bool] = lambda _: False, restarts: bool = True
) -> list[Node]:
    """Without any window but those that `stays`. The scans are marked with `restarts`."""

    def goes(n: Node) -> bool:
        return n.op == "part" and n.args[0].op == "window" and not stays(n.args[0])

    def rule(old: Node, args: list[Node]) -> Node:
        if not goes(old):
            return with_args(old, args)
        # From the outside in, as a window that this one reads can be moved only as a whole.
        return as_scans([_from_scans(old.args[0], restarts)[old.attr]], stays, restarts)[0]

    return rewrite(roots, rule, stop=goes)


def _choose(condition: Node, chosen: Sequence[Node], others: Sequence[Node]) -> list[Node]:
    return [node("where", a.dtype, condition, a, b) for a, b in zip(chosen, others, strict=True)]


def _combined(fold: Fold, a: Sequence[Node], b: Sequence[Node]) -> list[Node]:
    given = dict(zip(fold.state("a") + fold.state("b"), [*a, *b], strict=True))
    return substitute(fold.combine, given)


def _from_scans(window: Node, restarts: bool) -> list[Node]:
    """The last block ends with the line, so that no element is needed from beyond it."""
    fold, size, order = Fold.of(window), size_of(window), window.attr._replace(restarts=restarts)
    last = node("sub", I32, convert(length(None), I32), constant(1, I32))
    to_come = INDEX if order.reverse else node("sub", I32, last, INDEX)
    left_in_block = node("mod", I32, to_come, size)
    starts = node("eq", BOOL, left_in_block, node("sub", I32, size, constant(1, I32)))
    ends = node("eq", BOOL, left_in_block, constant(0, I32))
    near = _in_blocks(fold, starts, order, is_swapped=False)

    a_block_ago = _moved(fold, node("add" if order.reverse else "sub", I32, INDEX, size))
    back = order._replace(reverse=not order.reverse, exclusive=True)
    far = _in_blocks(a_block_ago, ends, back, is_swapped=True)
    return _choose(ends, near, _combined(fold, far, near))


def _moved(fold: Fold, position: Node) -> Fold:
    """A scan or a window that it reads runs the same way, and so can be moved with it."""

    def moved(result: Node) -> Node:
        run = result.args[0]
        own = _moved(Fold.of(run), position)
        again = own.window(run.attr, size_of(run)) if run.op == "window" else own.node(run.attr)
        return part(again, result.attr)

    inputs = _choose(is_within(position), at(fold.inputs, position, moved), fold.identity)
    return fold._replace(inputs=tuple(inputs))


def _in_blocks(fold: Fold, restart: Node, order: Scan, is_swapped: bool) -> list[Node]:
    """A scan whose state has one more component: whether it has restarted."""
    dtypes = [*(value.dtype for value in fold.inputs), BOOL]
    (*a, a_restarted), (*b, b_restarted) = state("a", dtypes), state("b", dtypes)
    both = _combined(fold, b, a) if is_swapped else fold.combine
    combine = (*_choose(b_restarted, b, both), node("or", BOOL, a_restarted, b_restarted))
    whole = Fold((*fold.inputs, restart), (*fold.identity, constant(False, BOOL)), combine, combine)
    scan = whole.node(order._replace(commutative=False))
    return [part(scan, component) for component in range(len(fold.inputs))]
