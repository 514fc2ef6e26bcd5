"""The interpreter on ranges: it bounds every result that the numerical rules allow.

Plain arithmetic leaves a backend no freedom, so a range stays one value until a function or a
rounding fold widens it.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from axisfold.interpreter import Interpreter
from axisfold.language.dtypes import BOOL, F32, register_type
from axisfold.language.graph import REDONE, Fold, Level, Node
from axisfold.language.primitives import Array, primitive
from axisfold.verification import ranges
from axisfold.verification.fold_ranges import (
    RUNNING,
    SUM_ERROR,
    WHOLE,
    Reach,
    product_range,
    sum_range,
    window_reach,
)
from axisfold.verification.rank_ranges import any_of, between_ranks, sorted_ends, top_ranges
from axisfold.verification.witness import Witness

_SPREADS = 4  # how far beyond its sampled orders the fold of a custom kind may lie
_FOLD_ULPS = 16
_F64_SUM_ERROR = 1.5 * SUM_ERROR * 2.0**-29  # the same in ulps, and the error of our own sum


class Liberties(NamedTuple):
    flushes: bool = False  # subnormal f32 numbers, as a GPU may
    reformulates: bool = False  # a reference: it rounds at other places, and rounds no literal


class Bounder(Interpreter):
    """`samples` is how many orders of folding are tried for a custom kind that rounds."""

    def __init__(
        self,
        shape: tuple[int, int, int],
        arguments: Mapping[str, Any],
        liberties: Liberties,
        samples: int,
    ) -> None:
        super().__init__(shape, arguments)
        self._liberties, self._samples = liberties, samples
        self._plain = Witness(shape, arguments, 0, may_flush=False)
        self.sampled: set[Fold] = set()  # shared with the copies that take other shapes

    def compute(self, n: Node, operands: list[Any]) -> Array:
        if n.op in ("pick", "inner_pick", "part"):
            result: Array = operands[0][n.attr]
        elif n.op == "table":
            result = self.table(n, ranges.hull([np.arange(n.attr)]))
        else:
            result = self._elementwise(n, operands)
        if not n.dtype.is_float:
            return result
        if primitive(n.op).ulps:
            result = _approximated(n, result, operands[0])
        elif self._liberties.reformulates and (primitive(n.op).rounds or n.op in ("const", "cast")):
            low, eps = result["low"], float(np.finfo(result["low"].dtype).eps)
            is_whole = ranges.is_certain(result) & (low == np.rint(low)) & (abs(low) * eps < 1)
            result = ranges.widened(result, np.where(is_whole, 0, 2 * eps))
        is_flushed = self._liberties.flushes and register_type(n.dtype) is F32
        return ranges.flushed(result) if is_flushed else result

    def _elementwise(self, n: Node, operands: list[Array]) -> Array:
        def plain(*values: Array) -> Array:
            return self._plain.compute(n, list(values))

        if n.attr == REDONE:  # the usual value is taken only where it is finite
            fits, usual, careful = operands
            return self._either(fits, ranges.finite_part(usual), careful)
        if n.op == "where":
            return self._either(*operands)
        if n.op == "lookup":
            table, index = operands
            ends = ranges.between(np.fmin.reduce(table["low"]), np.fmax.reduce(table["high"]))
            ends["nan"] = table["nan"].any()
            return np.where(ranges.is_certain(index), table[index["low"]], ends)
        turns = [-1] if n.op == "log1p" else []
        probes = [ranges.probes(each, *turns) for each in operands]
        if n.op in ("eq", "ne"):
            probes = [ranges.probes(a, b["low"]) for a, b in (operands, operands[::-1])]
        if len(set(n.args)) < len(n.args):  # both operands are one value
            result = ranges.hull(
                [plain(p, p) for p in ranges.probes(operands[0], *[1, -1] * n.dtype.is_float)]
            )
        elif n.op in ("maximum", "minimum") and n.dtype.is_float:  # either zero may win a tie
            orders = [
                ranges.mapped(partial(_first_on_ties, plain), *p) for p in (probes, probes[::-1])
            ]
            result = ranges.hull([*ranges.probes(orders[0]), *ranges.probes(orders[1])])
        else:
            result = ranges.mapped(plain, *probes)
        if n.op == "bits":  # a NaN may have any sign and payload
            result = np.where(operands[0]["nan"], ranges.anything(result), result)
        if all(len(each) == 1 for each in probes):
            return result
        if primitive(n.op).oscillates:  # it strays only so far from the line between the ends
            span = operands[0]["high"].astype(np.float64) - operands[0]["low"]
            return ranges.widened(result, 0, np.fmin(span * span / 8, 2))
        is_certain = np.all(np.broadcast_arrays(*map(ranges.is_certain, operands)), axis=0)
        return np.where(is_certain | _is_monotonic(n, operands), result, ranges.anything(result))

    @staticmethod
    def _either(condition: Array, a: Array, b: Array) -> Array:
        arms = [np.where(condition[end], a, b) for end in ("low", "high")]
        if ranges.is_certain(condition).all():
            return arms[0]
        return ranges.hull([probe for arm in arms for probe in ranges.probes(arm)])

    def fold(self, fold: Fold, parts: list[Array]) -> list[Array]:
        return self._combined(fold, parts, WHOLE)

    def running(self, fold: Fold, parts: list[Array]) -> list[Array]:
        found = self._combined(fold, parts, RUNNING)
        if not fold.rounds or all(ranges.is_finite(each).all() for each in found):
            return found
        stays = zip(found, self._stay_finite(fold, parts), strict=True)
        return [np.where(holds, ranges.finite_part(each), each) for each, holds in stays]

    def _stay_finite(self, fold: Fold, parts: list[Array]) -> list[Array]:
        """Where a loop stays well within range, in the op's precision and in float64."""
        is_certain = np.all([ranges.is_certain(part) for part in parts], axis=0)
        own = [part["low"] for part in parts]
        wide = [v.astype(np.float64) if v.dtype.kind == "f" else v for v in own]
        plain = self._plain.with_shape(self.shape)
        exact = Interpreter(self._counts, self.arguments).with_shape(self.shape)
        runs = zip(plain.running(fold, own), exact.running(fold, wide), strict=True)
        found = []
        for value, precise in runs:
            most = np.finfo(value.dtype).max / 4 if value.dtype.kind == "f" else 0
            found.append(~RUNNING.some(~(is_certain & (abs(value) < most) & (abs(precise) < most))))
        return found

    def _blocked(self, fold: Fold, parts: list[Array]) -> list[Array]:
        return self.blocked(fold, self.identity(fold), parts)

    def window(self, fold: Fold, parts: list[Array], size: int) -> list[Array]:
        return self._combined(fold, parts, window_reach(size))

    def take(self, values: Array, positions: Array) -> Array:
        found = super().take(values, positions["low"])
        if not values.shape[1] or ranges.is_certain(positions).all():
            return found
        return np.where(ranges.is_certain(positions), found, any_of(values))

    def kth(self, values: Array, k: Array) -> Array:
        low, high = sorted_ends(values)
        return between_ranks(super().take(low, k["low"]), super().take(high, k["high"]))

    def top_k(self, values: Array, k: int) -> list[Array]:
        return top_ranges(values, k)

    def spread(self, values: Array, indices: Array, shape: tuple[int, int, int]) -> Array:
        result = super().spread(values, indices["low"].clip(0, shape[1] - 1), shape)
        return np.where(
            ranges.is_certain(indices).all(axis=1, keepdims=True), result, ranges.anything(result)
        )

    def _combined(self, fold: Fold, parts: list[Array], reach: Reach) -> list[Array]:
        plain = super().fold if reach is WHOLE else self._blocked
        plain = partial(super().window, size=reach.size) if reach.size else plain
        operators = [fold.operator(at) for at in range(len(parts))]
        if not fold.rounds:  # every order gives the same
            return plain(fold, parts)
        if not fold.is_plain or (reach.size and "mul" in operators):
            return self._sampled(fold, parts, reach)
        results = list(plain(fold, parts)) if len(parts) > 1 else [parts[0]]
        for at, (operator, terms) in enumerate(zip(operators, parts, strict=True)):
            if fold.inputs[at].dtype.is_float and operator == "mul":
                results[at] = product_range(terms, reach)
            elif fold.inputs[at].dtype.is_float and operator == "add":
                is_f32 = terms["low"].itemsize == 4
                most = SUM_ERROR if is_f32 or self._liberties.reformulates else _F64_SUM_ERROR
                may_fuse = fold.inputs[at].op == "mul" and fold.inputs[at].level == Level.ELEMENT
                flushes = self._liberties.flushes and is_f32
                results[at] = sum_range(terms, reach, most, may_fuse and reach is WHOLE, flushes)
        return results

    def _sampled(self, fold: Fold, parts: list[Array], reach: Reach) -> list[Array]:
        """No rule bounds a custom kind's rounding, so this measures it."""
        self.sampled.add(fold)
        runs = []
        for run in range(self._samples):
            random = np.random.default_rng(run)
            chance = (0, 1, 0.5)[run // 2 % 3]
            values = [
                part["low"] if ranges.is_certain(part).all()
                else np.where(random.random(part.shape) < chance, part["high"], part["low"])
                for part in parts
            ]  # fmt: skip
            witness = Witness(self._counts, self.arguments, run, self._liberties.flushes)
            witness = witness.with_shape(self.shape)
            plain = witness.fold if reach is WHOLE else witness.running
            runs.append(
                witness.window(fold, values, reach.size) if reach.size else plain(fold, values)
            )
        found = [ranges.hull(component) for component in zip(*runs, strict=True)]
        may_be_nan = reach.some(np.any([part["nan"] for part in parts], axis=0))
        has_nan = [reach.some(part["low"] != part["low"]) for part in parts]
        for at, result in enumerate(found):
            if fold.inputs[at].dtype.is_float and fold.operator(at) in (None, "add", "mul"):
                low, high, width = result["low"], result["high"], np.finfo(result["low"].dtype)
                least = _SPREADS * np.where(low == high, 0, high - low)
                floats = [part for part in parts if part["low"].dtype.kind == "f"]
                sizes = [abs(part[end]) for part in floats for end in ("low", "high")]
                underflows = np.any([(size > 0) & (size < width.tiny) for size in sizes], axis=0)
                least = least + width.tiny * reach.some(underflows)
                found[at] = ranges.widened(result, _FOLD_ULPS * float(width.eps), least)
                # A formula such as Welford's is associative on finite values only.
                # Another component's NaN need not reach one that has an infinity of its own.
                is_infinite = reach.some(np.isinf(parts[at]["low"]))
                must_be_nan = has_nan[at] | (np.any(has_nan, axis=0) & ~is_infinite)
                is_lost = ~np.isfinite(low + high) & ~must_be_nan & (fold.operator(at) is None)
                is_lost &= result["nan"] | (low != high)
                is_lost = reach.some(is_lost | (result["nan"] & ~may_be_nan)) & ~must_be_nan
                found[at] = np.where(is_lost, ranges.anything(result), ranges.flushed(found[at]))
            found[at]["nan"] |= may_be_nan & fold.inputs[at].dtype.is_float
        return found


def _approximated(n: Node, result: Array, argument: Array) -> Array:
    """A function is exact only at zero and the infinities."""
    width, at = np.finfo(result["low"].dtype), argument["low"]
    ulps = primitive(n.op).ulps + 1  # for the error of our own value
    is_exact = ranges.is_certain(argument) & ((at == 0) | np.isinf(at))
    is_zero = (result["low"] == 0) & (result["high"] == 0)
    least = np.where(is_exact | is_zero, 0, ulps * float(width.smallest_subnormal))
    wider = ranges.widened(result, np.where(is_exact, 0, ulps * float(width.eps)), least)
    for end in ("low", "high"):  # an error changes no sign
        keeps_sign = np.signbit(wider[end]) == np.signbit(result[end])
        wider[end] = np.where(keeps_sign, wider[end], result[end] * 0)
    return wider


def _first_on_ties(function: Any, a: Array, b: Array) -> Array:
    return np.where(a == b, a, function(a, b))


def _is_monotonic(n: Node, operands: list[Array]) -> Any:
    """Where the operands' probes are enough to find the result's range."""
    if n.op == "fmod":
        quotients = ranges.mapped(lambda a, b: np.trunc(a / b), *map(ranges.probes, operands))
        return (quotients["low"] == quotients["high"]) & (abs(quotients["low"]) < 2**20)
    if n.op == "pow":
        return ~np.signbit(operands[0]["low"]) | ranges.is_certain(operands[1])
    if n.dtype is BOOL or not n.dtype.is_integer:
        return n.op != "from_bits"
    if not primitive(n.op).monotonic:
        return False
    if n.args[0].dtype.is_float or not (primitive(n.op).wraps or n.op == "cast"):
        return True
    wide = [[probe.astype(np.float64) for probe in ranges.probes(each)] for each in operands]
    unwrapped = ranges.mapped(primitive(n.op).meaning or np.positive, *wide)
    slack = 2048 * (n.dtype.size == 8)  # what float64 cannot tell apart near 2^63
    return (n.dtype.lowest + slack <= unwrapped["low"]) & (
        unwrapped["high"] <= n.dtype.highest - slack
    )
