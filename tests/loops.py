"""Custom kinds, and the gradients of their in-order loops, by dual numbers."""

import itertools
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

import axisfold as af


class Dual:
    """A number, and its gradient with respect to the whole line."""

    def __init__(self, value, slope=0.0):
        self.value, self.slope = value, slope

    def __add__(self, other):
        return Dual(self.value + other.value, self.slope + other.slope)

    def __gt__(self, other):
        return self.value > other.value

    def __ge__(self, other):
        return self.value >= other.value

    @staticmethod
    def where(condition, a, b):
        return a if condition else b

    @staticmethod
    def maximum(a, b):
        return a if a > b else b if b > a else Dual(a.value, (a.slope + b.slope) / 2)

    @staticmethod
    def minimum(a, b):
        return a if b > a else b if a > b else Dual(a.value, (a.slope + b.slope) / 2)


class Kind(NamedTuple):
    combine: Callable  # takes af or Dual, and two states
    identity: tuple
    takes_x: tuple  # for each component: whether its element is x, or else its identity


def _best_of(width, combine):
    return Kind(combine, (-np.inf,) * width, (True, *[False] * (width - 1)))


def best(width):
    """Merges two sorted lists, so no component depends on a later one."""

    def merged(f, a, b):
        return tuple(
            reduce(f.maximum, [a[k], b[k], *(f.minimum(a[i], b[k - 1 - i]) for i in range(k))])
            for k in range(width)
        )

    return _best_of(width, merged)


def sorted_best(width):
    """Sorts both lists together, so each component depends on all."""

    def bubbled(f, a, b):
        both = [*a, *b]
        for first in range(width):
            for at in range(2 * width - 1, first, -1):
                pair = both[at - 1 : at + 1]
                both[at - 1 : at + 1] = f.maximum(*pair), f.minimum(*pair)
        return tuple(both[:width])

    return _best_of(width, bubbled)


def inserted_best(width):
    def inserted(f, a, b):
        a = list(a)
        for new in b:
            for at, old in enumerate(a):
                a[at], new = f.where(old >= new, old, new), f.where(old >= new, new, old)
        return tuple(a)

    return _best_of(width, inserted)


KINDS = {
    "last greatest": _best_of(1, lambda f, a, b: (f.where(a[0] > b[0], a[0], b[0]),)),
    "range and sum": Kind(
        lambda f, a, b: (f.minimum(a[0], b[0]), f.maximum(a[1], b[1]), a[2] + b[2]),
        (np.inf, -np.inf, 0),
        (True, True, True),
    ),
    "best four": best(4),
    "inserted four": inserted_best(4),
    "sorted three": sorted_best(3),
    "sorted four": sorted_best(4),
}


def declared(kind, x, order):
    """Inside an op: the kind's fold, or its scan with these options."""
    made = af.reduce_kind(identity=kind.identity)(lambda a, b: kind.combine(af, a, b))
    element = [x if takes else e for takes, e in zip(kind.takes_x, kind.identity, strict=True)]
    return made.scan(*element, **order) if order else made(*element)


def in_order_gradient(kind, line, incoming, order):
    """`incoming` has a gradient for each component of the fold, or of the scan."""
    way = slice(None, None, -1 if order and order["reverse"] else 1)
    identity = tuple(map(Dual, kind.identity))
    elements = [
        [Dual(*own) if takes else e for takes, e in zip(kind.takes_x, identity, strict=True)]
        for own in zip(line, np.eye(len(line)), strict=True)
    ]
    states = list(
        itertools.accumulate(elements[way], lambda a, b: kind.combine(Dual, a, b), initial=identity)
    )
    results = (states[:-1] if order["exclusive"] else states[1:])[way] if order else states[-1:]
    weights = np.reshape(incoming, (len(identity), -1)).T
    shares = [
        weight * component.slope
        for state, own in zip(results, weights, strict=True)
        for component, weight in zip(state, own, strict=True)
    ]
    return sum(shares, np.zeros(len(line)))
