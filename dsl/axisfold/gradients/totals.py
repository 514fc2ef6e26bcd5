"""Sums a gradient along an axis, in as early a pass as it can."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from axisfold.gradients.terms import Term, added, length, plain_fold
from axisfold.language.graph import Level, Node, Ranks, constant, pick, walk

_MOST_PRODUCTS = 8


class _Product(NamedTuple):
    scale: float
    factors: tuple[Node, ...]


class Totals:
    def __init__(self) -> None:
        self.own_sums: set[Node] = set()  # of gradients; a declaration's are not multiplied out
        self._passes: dict[Node, int] = {}
        self._products: dict[Node, list[_Product]] = {}

    def total(self, term: Term, ranks: Ranks) -> list[Term]:
        """What is constant on the line moves out of the sum, so the sum need not wait for it."""
        products = self._expanded(term.value)
        varying = [f for each in products for f in each.factors if f.level == Level.ELEMENT]
        latest = max(map(self._passes_before, varying), default=-1)
        if len(products) > 1 and latest >= self._passes_before(term.value):
            products = [_Product(1, (term.value,))]
        return [self._summed(each, term, ranks) for each in products]

    @staticmethod
    def _summed(product: _Product, term: Term, ranks: Ranks) -> Term:
        dtype = term.value.dtype
        varying = [factor for factor in product.factors if factor.level == Level.ELEMENT]
        each, scale = Term(constant(1, dtype), term.scale * product.scale).times(*varying)
        total = pick(plain_fold("add", 0, each).node("sum"), 0) if varying else length(ranks, dtype)
        return Term(total, scale).times(*(f for f in product.factors if f.level < Level.ELEMENT))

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
            return n.args[1:2] if n.args[2] is constant(0, n.dtype) else ()
        is_sum = n.op in ("add", "sub") and (n in self.own_sums or _corrects_a_centre(n))
        return n.args if is_sum or n.op in ("times", "neg") else ()

    def _expanded(self, value: Node) -> list[_Product]:
        for n in walk([value], self._products.__contains__, self._parts):
            if n not in self._products:
                found = list(self._multiplied_out(n))
                self._products[n] = found if len(found) <= _MOST_PRODUCTS else [_Product(1, (n,))]
        return self._products[value]

    def _multiplied_out(self, n: Node) -> Iterator[_Product]:
        parts = [self._products[part] for part in self._parts(n)]
        if not parts:
            yield _Product(1, (n,))
        elif n.op == "times":
            for a, b in itertools.product(*parts):
                yield _Product(a.scale * b.scale, a.factors + b.factors)
        elif n.op == "where":
            yield from (_Product(scale, (*factors, n.args[0])) for scale, factors in parts[0])
        else:
            signs = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}[n.op]
            for sign, part in zip(signs, parts, strict=True):
                yield from (_Product(sign * scale, factors) for scale, factors in part)

    def gathered(self, terms: list[Term]) -> Term:
        term, given = added(terms), {each.value for each in terms}
        self.own_sums.update(set(walk([term.value], stop=given.__contains__)) - given)
        return term


def _corrects_a_centre(n: Node) -> bool:
    """In (x - a) - b the two sides' sums cannot dwarf their difference, as they may in x - a."""

    def centres(each: Node) -> bool:
        return each.op == "sub" and each.args[1].level == Level.LINE

    return centres(n) and centres(n.args[0])
