"""The built-in reduce kinds: their folds and their scans."""

import operator
from functools import partial, wraps
from typing import Any, Protocol

from axisfold.language import comparisons, functions
from axisfold.language.dtypes import BOOL, I64, WEAK_FLOAT
from axisfold.language.graph import explained
from axisfold.language.kinds import Combine, ReduceKind, length_of
from axisfold.language.location import mistake
from axisfold.language.promotion import adopt, settle
from axisfold.language.rescaling import float_mean, float_product
from axisfold.language.tensor import Axis, Operand, Tensor, as_node
from axisfold.language.widening import refuse_narrow_products, widened


class BuiltInFold(Protocol):
    def __call__(self, value: Operand, *, over: type = Axis) -> Tensor: ...


def takes_one_value(fold: BuiltInFold) -> BuiltInFold:
    """Explains the other arguments that NumPy's or Python's namesake would take."""
    name = getattr(fold, "__name__", "")

    @wraps(fold)
    def checked(*values: Any, over: type = Axis, **options: Any) -> Tensor:
        if len(values) + len(options) == 1 and options.keys() <= {"value"}:
            return fold(*values, over=over, **options)
        pairwise = f"; to compare two values, write af.{name}imum(a, b)" * (name in ("min", "max"))
        raise mistake(
            f"af.{name} takes one value and no options but over=af.Inside: it folds along the "
            f"op's axis, which each call chooses, as in op(x, axis=0){pairwise}"
        )

    return checked


def _kind(name: str, combine: Combine, identity: Operand) -> ReduceKind:
    kind = ReduceKind(combine, identity, proven=True)
    kind.name = name
    return kind


def _fold(name: str, combine: Combine, identity: Operand, value: Operand, over: type) -> Tensor:
    result: Tensor = _kind(name, combine, identity)(value, over=over)
    return result


def _scan(kind: ReduceKind, value: Operand, reverse: bool, exclusive: bool) -> Tensor:
    result: Tensor = kind.scan(value, reverse=reverse, exclusive=exclusive)
    return result


def _wide(name: str, value: Operand) -> Tensor:
    return Tensor(widened(name, settle(as_node(value))))


@takes_one_value
def sum(value: Operand, *, over: type = Axis) -> Tensor:
    """The sum along the axis, or `over=af.Inside`. That of bool or a narrow integer is i32."""
    return _fold("sum", operator.add, 0, _wide("sum", value), over)


@takes_one_value
def prod(value: Operand, *, over: type = Axis) -> Tensor:
    """The product along the axis. That of bool or a narrow integer is i32."""
    factor = _wide("prod", value)
    product = _fold("prod", operator.mul, 1, factor, over)
    return float_product(factor, product, over) if factor.dtype.is_float else product


@takes_one_value
def max(value: Operand, *, over: type = Axis) -> Tensor:
    """The greatest value along the axis, or NaN if there is one."""
    return _fold("max", functions.maximum, functions.lowest, value, over)


@takes_one_value
def min(value: Operand, *, over: type = Axis) -> Tensor:
    """The least value along the axis, or NaN if there is one."""
    return _fold("min", functions.minimum, functions.highest, value, over)


@takes_one_value
def any(value: Operand, *, over: type = Axis) -> Tensor:
    """Whether some value along the axis is not equal to zero."""
    return _fold("any", operator.or_, False, Tensor(comparisons.truth(as_node(value))), over)


@takes_one_value
def all(value: Operand, *, over: type = Axis) -> Tensor:
    """Whether no value along the axis is equal to zero."""
    return _fold("all", operator.and_, True, Tensor(comparisons.truth(as_node(value))), over)


@takes_one_value
def mean(value: Operand, *, over: type = Axis) -> Tensor:
    """The mean along the axis. That of integers is exact, and truncated toward zero."""
    # Weak whole numbers, as from af.where(mask, 1, 0), are wanted as a fraction.
    value = Tensor(settle(adopt(as_node(value), WEAK_FLOAT)))
    if value.dtype is BOOL:
        raise mistake('af.mean does not work on bool; convert with af.cast(value, "f32")')
    refuse_narrow_products("mean", value.node)
    total, count = partial(sum, over=over), length_of(value.node, over)
    if value.dtype.is_float:
        return float_mean(value, total, count)
    wide = functions.cast(value, I64)
    # Long division. The sums may wrap, but what is left of each after the digits before it fits.
    shifts = (42, 21) if value.dtype is I64 else ()
    why = "The leading bits, whose sum tells how often the whole sum wrapped"
    leading, *others = *(Tensor(explained((wide >> by).node, why)) for by in shifts), wide
    floored = total(leading) // count
    for part in others:
        floored = Tensor(explained((floored << 21).node, "Long division, 21 bits at a time"))
        floored = floored + (total(part) - floored * count) // count
    inexact_below_zero = (floored < 0) & (total(wide) != floored * count)
    return functions.cast(functions.where(inexact_below_zero, floored + 1, floored), value.dtype)


def cumsum(value: Operand, reverse: bool = False, exclusive: bool = False) -> Tensor:
    """The running sum along the axis."""
    return _scan(_kind("cumsum", operator.add, 0), _wide("cumsum", value), reverse, exclusive)


def cumprod(value: Operand, reverse: bool = False, exclusive: bool = False) -> Tensor:
    """The running product along the axis."""
    return _scan(_kind("cumprod", operator.mul, 1), _wide("cumprod", value), reverse, exclusive)


def cummax(value: Operand, reverse: bool = False, exclusive: bool = False) -> Tensor:
    """The greatest value so far, or NaN from the first NaN on."""
    return _scan(_kind("cummax", functions.maximum, functions.lowest), value, reverse, exclusive)


def cummin(value: Operand, reverse: bool = False, exclusive: bool = False) -> Tensor:
    """The least value so far, or NaN from the first NaN on."""
    return _scan(_kind("cummin", functions.minimum, functions.highest), value, reverse, exclusive)


def _window(kind: ReduceKind, value: Operand, size: Operand) -> Tensor:
    result: Tensor = kind.window(value, size=size)
    return result


def moving_sum(value: Operand, size: Operand) -> Tensor:
    """The sum of the last `size` elements, or of fewer at the start."""
    return _window(_kind("moving_sum", operator.add, 0), _wide("moving_sum", value), size)


def moving_max(value: Operand, size: Operand) -> Tensor:
    """The greatest of the last `size` elements, or NaN if one is."""
    return _window(_kind("moving_max", functions.maximum, functions.lowest), value, size)


def moving_min(value: Operand, size: Operand) -> Tensor:
    """The least of the last `size` elements, or NaN if one is."""
    return _window(_kind("moving_min", functions.minimum, functions.highest), value, size)
