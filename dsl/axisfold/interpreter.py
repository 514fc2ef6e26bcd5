"""What a graph means: vectorised NumPy, with floats in float64."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np

from axisfold.language.dtypes import BOOL, F32, DType, register_type
from axisfold.language.graph import Fold, Level, Node, Ranks, ranks_of, walk
from axisfold.language.primitives import Array, apply, primitive
from axisfold.language.program import Program, Requirement, length
from axisfold.language.windows import size_of


def _cast(value: Array, source: DType, target: DType) -> Array:
    if target is BOOL:
        return np.not_equal(value, 0)
    if target.is_float:
        narrows = register_type(target) is F32 and register_type(source) is not F32
        return value.astype(np.float32) if narrows else value
    if not source.is_float:
        return value.astype(target.numpy)
    above, below = value >= float(target.highest), value <= float(target.lowest)
    whole = np.where(above | below | np.isnan(value), 0, value).astype(target.numpy)
    return np.where(above, target.highest, np.where(below, target.lowest, whole))


class Interpreter:
    """Evaluates nodes over arrays that broadcast to (outside, axis, inside)."""

    def __init__(self, shape: tuple[int, int, int], arguments: Mapping[str, Any]) -> None:
        self.shape, self.arguments = shape, arguments
        self._counts = shape  # what af.count() gives, whatever the shape becomes
        self._orders: dict[tuple[Node, ...], tuple[list[Node], Counter[Node]]] = {}

    @staticmethod
    def held_in(dtype: DType) -> np.dtype[Any]:
        return np.dtype(np.float64) if dtype.is_float else dtype.numpy

    def evaluate(self, roots: Sequence[Node], bound: Mapping[Node, Array] = {}) -> list[Array]:
        """The roots' values. `bound` gives the placeholders of a combine or table function."""
        if (key := tuple(roots)) not in self._orders:  # a fold evaluates the same ones many times
            order = walk(roots, edges=_operands)
            uses = Counter(arg for n in order for arg in _operands(n)) + Counter(roots)
            self._orders[key] = order, uses
        order, readers = self._orders[key][0], dict(self._orders[key][1])
        values: dict[Node, Any] = {}
        with np.errstate(all="ignore"):
            for n in order:
                operands = [values[arg] for arg in _operands(n)]
                values[n] = bound[n] if n in bound else self._value(n, operands)
                for arg in _operands(n):  # free each temporary after its last use
                    readers[arg] -= 1
                    if not readers[arg]:
                        del values[arg]
        return [values[root] for root in roots]

    def shape_along(self, ranks: Ranks) -> tuple[int, int, int]:
        outside, count, inside = self.shape
        return outside, count if ranks is None else length(ranks, self.arguments, count), inside

    def turned(self, inner: Node, operands: list[Any]) -> tuple[Self, list[Array]]:
        """An interpreter whose axis is this one's inside, and a fold's operands for it."""
        outside, length, inside = self.shape_along(inner.ranks)
        length = length if inner.level == Level.ELEMENT else 1
        parts = [np.broadcast_to(v, (outside, length, inside)).swapaxes(1, 2) for v in operands]
        return self.with_shape((outside, inside, length)), parts

    def with_shape(self, shape: tuple[int, int, int]) -> Self:
        """For a part of the same call."""
        other = copy(self)
        other.shape = shape
        return other

    def _value(self, n: Node, operands: list[Any]) -> Any:
        if n.op == "inner":
            turned, parts = self.turned(n, operands)
            return [result.swapaxes(1, 2) for result in turned.fold(Fold.of(n), parts)]
        if n.op not in ("fold", "scan", "window", "top_k", "spread", "take", "kth"):
            return self.compute(n, operands)
        if self.shape[2] > 1 and not n.varies_inside:
            return self.with_shape((*self.shape[:2], 1))._value(n, operands)
        if n.op in ("take", "kth"):
            lines = np.broadcast_to(operands[0], self.shape_along(n.args[0].ranks))
            return (self.take if n.op == "take" else self.kth)(lines, operands[1])
        parts = [np.broadcast_to(v, self.shape_along(ranks_of(n.args))) for v in operands]
        if n.op == "top_k":
            return self.top_k(parts[0], self.shape_along(n.ranks)[1])
        if n.op == "window":
            order = slice(None, None, -1 if n.attr.reverse else 1)
            size = int(Interpreter(self._counts, self.arguments).evaluate([size_of(n)])[0])
            found = self.window(Fold.of(n), [part[:, order] for part in parts], size)
            return [part[:, order] for part in found]
        if n.op == "spread":
            return [self.spread(parts[0], parts[1], self.shape_along(n.ranks))]
        return self.fold(Fold.of(n), parts) if n.op == "fold" else self._scan(n, parts)

    def compute(self, n: Node, operands: list[Any]) -> Array:
        match n.op:
            case "const" | "constants":
                value = n.attr
            case "input":
                value = self.arguments[n.attr.name]
            case "scalar":
                value = self.arguments[n.attr]
            case "count":
                value = self._counts[1]
            case "index":
                value = np.arange(self.shape[1]).reshape(1, -1, 1)
            case "extent":
                value = self._counts[0 if n.attr == "outside" else 2]
            case "position" if n.attr == "outside":
                value = np.arange(self.shape[0]).reshape(-1, 1, 1)
            case "position":
                value = np.arange(self.shape[2]).reshape(1, 1, -1)
            case "pick" | "inner_pick" | "part":
                value = operands[0][n.attr]
            case "cast":
                value = _cast(operands[0], n.args[0].dtype, n.dtype)
            case "bits" | "from_bits":
                value = operands[0].astype(n.args[0].dtype.numpy).view(n.dtype.numpy)
            case "table":
                value = self.table(n, np.arange(n.attr))
            case _:
                value = apply(n.op, *operands)
        return np.asarray(value, self.held_in(n.dtype))

    def table(self, n: Node, positions: Array) -> Array:
        entries = {e: positions for e in walk(n.args) if e.op == "entry"}
        return np.broadcast_to(self.evaluate(n.args, entries)[0], n.attr)

    def combine(
        self, fold: Fold, a: Sequence[Array], b: Sequence[Array], stepping: bool = False
    ) -> list[Array]:
        bound = dict(zip(fold.state("a") + fold.state("b"), [*a, *b], strict=True))
        shape = np.broadcast_shapes(a[0].shape, b[0].shape)
        results = self.evaluate(fold.step if stepping else fold.combine, bound)
        return [np.broadcast_to(result, shape) for result in results]

    def identity(self, fold: Fold) -> list[Array]:
        line = (self.shape[0], 1, self.shape[2])
        return [np.broadcast_to(value, line) for value in self.evaluate(fold.identity)]

    def fold(self, fold: Fold, parts: list[Array]) -> list[Array]:
        """Combines neighbours, halving the axis each round; an odd one out joins the result."""
        result = self.identity(fold)
        while count := parts[0].shape[1]:
            if count % 2:
                result = self.combine(fold, [part[:, -1:] for part in parts], result)
            evens = [part[:, : count - 1 : 2] for part in parts]
            parts = self.combine(fold, evens, [part[:, 1::2] for part in parts])
        return result

    def running(self, fold: Fold, parts: list[Array]) -> list[Array]:
        """The forward, inclusive scan, as a loop that starts from the identity would find it."""
        if fold.is_plain and fold.rounds:
            return [_accumulated(fold.operator(at), part) for at, part in enumerate(parts)]
        state, runs, done = self.identity(fold), [[part[:, :0] for part in parts]], 0
        size = count = parts[0].shape[1]
        while done < count:
            run = self.blocked(fold, state, [part[:, done : done + size] for part in parts])
            if size > 1 and fold.rounds and _leaves_the_numbers(state, run):
                size //= 2  # a block may overflow by itself, where the running state does not
                continue
            runs.append(run)
            state, done, size = [part[:, -1:] for part in run], done + size, 2 * size
        return [np.concatenate(pieces, axis=1) for pieces in zip(*runs, strict=True)]

    def blocked(self, fold: Fold, start: list[Array], parts: list[Array]) -> list[Array]:
        """A scan that combines neighbours first."""
        return self.combine(fold, start, prefixes(partial(self.combine, fold), parts))

    def _scan(self, n: Node, parts: list[Array]) -> list[Array]:
        fold, order = Fold.of(n), slice(None, None, -1 if n.attr.reverse else 1)
        found = self.running(fold, [part[:, order] for part in parts])
        if n.attr.exclusive:
            pairs = zip(self.identity(fold), found, strict=True)
            found = [np.concatenate(pair, axis=1)[:, :-1] for pair in pairs]
        return [part[:, order] for part in found]

    def window(self, fold: Fold, parts: list[Array], size: int) -> list[Array]:
        """What lies before the line is the identity, which may spread the first element's NaN."""
        found = windows(partial(self.combine, fold), parts, size)
        return self.combine(fold, self.identity(fold), found) if size > 1 else found

    def take(self, values: Array, positions: Array) -> Array:
        """A position that is out of range gives some value, which the graph does not use."""
        outside, count, inside = values.shape
        positions = np.broadcast_to(
            positions, np.broadcast_shapes(positions.shape, (outside, 1, inside))
        )
        if not count:
            return np.zeros(positions.shape, values.dtype)
        return np.take_along_axis(values, positions.clip(0, count - 1), axis=1)

    def kth(self, values: Array, k: Array) -> Array:
        return self.take(ascending(values), k)

    def top_k(self, values: Array, k: int) -> list[Array]:
        indices = descending(values)[:, :k]
        return [np.take_along_axis(values, indices, axis=1), indices]

    def spread(self, values: Array, indices: Array, shape: tuple[int, int, int]) -> Array:
        outside, count, inside = shape
        result = np.zeros((outside, count + 1, inside), values.dtype)
        np.put_along_axis(result, np.where(indices < 0, count, indices.clip(0, count)), values, 1)
        return result[:, :count]


def _accumulated(operator: str | None, values: Array) -> Array:
    function: Any = primitive(str(operator)).meaning
    return function.accumulate(values, axis=1, dtype=values.dtype)


def _leaves_the_numbers(before: list[Array], after: list[Array]) -> bool:
    """Whether a component turns infinite, or NaN, that was not."""
    pairs = zip(before, after, strict=True)
    return any(
        ((np.isfinite(a) & ~np.isfinite(b)) | (~np.isnan(a) & np.isnan(b))).any() for a, b in pairs
    )


def descending(values: Array) -> Array:
    """Indices that sort each line: NaN first, and ties by their index."""
    return values.shape[1] - 1 - np.argsort(values[:, ::-1], axis=1, kind="stable")[:, ::-1]


def ascending(values: Array) -> Array:
    """Each line sorted, with -0 before 0 and NaN last."""
    return np.take_along_axis(values, np.lexsort((~np.signbit(values), values), axis=1), axis=1)


def windows(
    combine: Callable[[list[Array], list[Array]], list[Array]], parts: list[Array], size: int
) -> list[Array]:
    """Windows double in length, and take in one more element wherever `size` has a bit."""
    found, width = parts, 1
    for bit in f"{size:b}"[1:]:
        found, width = joined_windows(combine, found, found, width), 2 * width
        if bit == "1":
            found, width = joined_windows(combine, found, parts, 1), width + 1
    return found


def joined_windows(
    combine: Callable[[list[Array], list[Array]], list[Array]],
    earlier: list[Array],
    later: list[Array],
    later_size: int,
) -> list[Array]:
    both = combine([p[:, :-later_size] for p in earlier], [p[:, later_size:] for p in later])
    return [
        np.concatenate([p[:, :later_size], q], axis=1) for p, q in zip(later, both, strict=True)
    ]


def prefixes(
    combine: Callable[[list[Array], list[Array]], list[Array]], parts: list[Array]
) -> list[Array]:
    """Scans neighbouring pairs, and then fills in the places between them."""
    count = parts[0].shape[1]
    if count < 2:
        return parts
    pairs = combine([p[:, : count - 1 : 2] for p in parts], [p[:, 1::2] for p in parts])
    odds = prefixes(combine, pairs)
    evens = combine([p[:, : (count - 1) // 2] for p in odds], [p[:, 2::2] for p in parts])
    results = [part.copy() for part in parts]
    for result, odd, even in zip(results, odds, evens, strict=True):
        result[:, 1::2], result[:, 2::2] = odd, even
    return results


def _operands(n: Node) -> tuple[Node, ...]:
    """The arguments that are computed before a node; the rest are functions that it calls."""
    if n.op in ("fold", "scan", "window", "inner"):
        return Fold.of(n).inputs
    return () if n.op == "table" else n.args[:1] if n.op == "top_k" else n.args


def unmet_requirement(
    program: Program, shape: tuple[int, int, int], scalars: Mapping[str, float]
) -> Requirement | None:
    held = Interpreter(shape, scalars).evaluate(program.conditions)
    return next((r for r, holds in zip(program.requirements, held, strict=True) if not holds), None)
