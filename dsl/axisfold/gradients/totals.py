"""Sums a gradient along an axis, in as early a pass as it can."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

from axisfold.gradients.terms import (
    added,
    is_finite,
    is_reordered,
    masked,
    negated,
    over,
    summed,
    times,
    tiny,
)
from axisfold.language.addressing import length
from axisfold.language.dtypes import BOOL
from axisfold.language.graph import (
    REDONE,
    Level,
    Node,
    Ranks,
    constant,
    explained,
    redone,
    rewrite,
    walk,
    with_args,
)
from axisfold.language.promotion import convert
from axisfold.lowering.nodes import make

_MOST_PRODUCTS = 8
_HEADROOM = 2.0**20  # a sum this far above the least normal number loses nothing to underflow
_IN_RANGE = "Whether the sum stayed in range with its constant factors taken outside"


class _Factor(NamedTuple):
    value: Node  # if bool, a mask
    divides: bool = False

    def applied_to(self, other: Node) -> Node:
        apply = masked if self.value.dtype is BOOL else over if self.divides else times
        return apply(other, self.value)


class _Product(NamedTuple):
    sign: int
    factors: tuple[_Factor, ...]

    @property
    def varying(self) -> list[_Factor]:
        return [each for each in self.factors if each.value.level == Level.ELEMENT]


def _whole(value: Node) -> _Product:
    return _Product(1, (_Factor(value),))


def _plain_total(term: Node, ranks: Ranks) -> Node:
    if term.op == "neg":
        return negated(_plain_total(term.args[0], ranks))
    if term.level == Level.ELEMENT:
        return summed(term)
    return times(term, convert(length(ranks), term.dtype))


def _factored_total(product: _Product, term: Node, ranks: Ranks) -> tuple[Node, list[Node]]:
    """With the constant factors outside the sum, and what must hold for nothing to underflow."""
    one = constant(1, term.dtype)
    each = reduce(lambda value, factor: factor.applied_to(value), product.varying, one)
    total = inner = _plain_total(each, ranks)
    # If the term has this product already, the plain sum would underflow as much.
    is_new = bool(product.varying) and each not in walk([term])
    zeros = [] if is_new else [make("eq", inner, 0)]  # what makes the total truly 0
    checks = []
    for factor in (factor for factor in product.factors if factor not in product.varying):
        if is_new or total is not inner:
            is_large = make("le", tiny(term.dtype) * _HEADROOM, make("abs", total))
            checks.append(reduce(partial(make, "or"), zeros, is_large))
        total = factor.applied_to(total)
        if factor.value.dtype is not BOOL and not factor.divides:
            zeros.append(make("eq", factor.value, 0))
    return total if product.sign > 0 else negated(total), checks


class Totals:
    def __init__(self) -> None:
        self.own_sums: set[Node] = set()  # of gradients; a declaration's are not multiplied out
        self._passes: dict[Node, int] = {}
        self._products: dict[Node, list[_Product]] = {}

    def total(self, term: Node, ranks: Ranks) -> Node:
        """What is constant on the line moves out of the sum, if the sum would wait for it.

        That reorders a product, so a line on which it leaves the range takes the plain sum.
        """
        plain, products = _plain_total(term, ranks), self._expanded(term)
        passes = [self._passes_before(f.value) for each in products for f in each.varying]
        if term.level < Level.ELEMENT or max(passes, default=0) >= self._passes_before(term):
            return plain
        found = [_factored_total(each, term, ranks) for each in products]
        early = added([total for total, _ in found])
        checks = dict.fromkeys(check for _, own in found for check in own)
        fits = reduce(partial(make, "and"), checks, is_finite(early))
        return redone(explained(fits, _IN_RANGE), early, plain)

    def _passes_before(self, value: Node) -> int:
        for n in walk([value], stop=self._passes.__contains__):
            if n not in self._passes:
                own = n.op in ("fold", "top_k", "spread", "kth")
                usual = n.args[:2] if n.attr == REDONE else n.args
                self._passes[n] = max((self._passes[arg] for arg in usual), default=0) + own
        return self._passes[value]

    def _parts(self, n: Node) -> tuple[Node, ...]:
        if n.level != Level.ELEMENT:
            return ()
        if n.op == "where":
            return n.args[1:2] if is_reordered(n) or n.args[2] is constant(0, n.dtype) else ()
        if n.op in ("div", "over"):
            return n.args[:1] if n.args[1].level < Level.ELEMENT else ()
        is_sum = n.op in ("add", "sub") and (n in self.own_sums or _corrects_a_centre(n))
        return n.args if is_sum or n.op in ("times", "neg") else ()

    def _expanded(self, value: Node) -> list[_Product]:
        for n in walk([value], self._products.__contains__, self._parts):
            if n not in self._products:
                found = list(self._multiplied_out(n))
                self._products[n] = found if len(found) <= _MOST_PRODUCTS else [_whole(n)]
        return self._products[value]

    def _multiplied_out(self, n: Node) -> Iterator[_Product]:
        parts = [self._products[part] for part in self._parts(n)]
        if not parts:
            yield _whole(n)
        elif is_reordered(n):
            yield from parts[0]
        elif n.op == "times":
            for a, b in itertools.product(*parts):
                yield _Product(a.sign * b.sign, a.factors + b.factors)
        elif n.op in ("where", "div", "over"):
            last = _Factor(n.args[0]) if n.op == "where" else _Factor(n.args[1], divides=True)
            yield from (_Product(sign, (*factors, last)) for sign, factors in parts[0])
        else:
            signs = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}[n.op]
            for own, part in zip(signs, parts, strict=True):
                yield from (_Product(own * sign, factors) for sign, factors in part)

    def gathered(self, terms: list[Node]) -> Node:
        term = added(terms)
        given = {*terms, *(each.args[0] for each in terms if each.op == "neg")}
        self.own_sums.update(set(walk([term], stop=given.__contains__)) - given)
        return term


def with_plain_totals(roots: Sequence[Node]) -> list[Node]:
    """The same values with every factor back in its sum, where their slopes stay in range too."""

    def rule(old: Node, args: list[Node]) -> Node:
        is_early = old.attr == REDONE and old.args[0].attr == _IN_RANGE
        return args[2] if is_early else with_args(old, args)

    return rewrite(roots, rule)


def _corrects_a_centre(n: Node) -> bool:
    """In (x - a) - b the two sides' sums cannot dwarf their difference, as they may in x - a."""

    def centres(each: Node) -> bool:
        return each.op == "sub" and each.args[1].level == Level.LINE

    return centres(n) and centres(n.args[0])
