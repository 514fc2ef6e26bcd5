"""Sums a gradient along an axis, in as early a pass as it can."""

import itertools
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

from axisfold.gradients.terms import (
    added,
    is_reordered,
    length,
    masked,
    negated,
    over,
    summed,
    times,
)
from axisfold.language.dtypes import BOOL
from axisfold.language.graph import Level, Node, Ranks, constant, walk
from axisfold.language.promotion import convert

_MOST_PRODUCTS = 8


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


def _factored_total(product: _Product, one: Node, ranks: Ranks) -> Node:
    """With the constant factors outside the sum."""
    each = reduce(lambda value, factor: factor.applied_to(value), product.varying, one)
    total = _plain_total(each, ranks)
    for factor in (factor for factor in product.factors if factor not in product.varying):
        total = factor.applied_to(total)
    return total if product.sign > 0 else negated(total)


class Totals:
    def __init__(self) -> None:
        self.own_sums: set[Node] = set()  # of gradients; a declaration's are not multiplied out
        self._passes: dict[Node, int] = {}
        self._products: dict[Node, list[_Product]] = {}

    def total(self, term: Node, ranks: Ranks) -> Node:
        """What is constant on the line moves out of the sum, if the sum would wait for it."""
        plain, products = _plain_total(term, ranks), self._expanded(term)
        passes = [self._passes_before(f.value) for each in products for f in each.varying]
        if term.level < Level.ELEMENT or max(passes, default=0) >= self._passes_before(term):
            return plain
        return added([_factored_total(each, constant(1, term.dtype), ranks) for each in products])

    def _passes_before(self, value: Node) -> int:
        for n in walk([value], stop=self._passes.__contains__):
            if n not in self._passes:
                own = n.op in ("fold", "top_k", "spread")
                self._passes[n] = max((self._passes[arg] for arg in n.args), default=0) + own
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


def _corrects_a_centre(n: Node) -> bool:
    """In (x - a) - b the two sides' sums cannot dwarf their difference, as they may in x - a."""

    def centres(each: Node) -> bool:
        return each.op == "sub" and each.args[1].level == Level.LINE

    return centres(n) and centres(n.args[0])
