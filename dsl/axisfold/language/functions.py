"""The elementwise functions, constants and positions of the language."""

import builtins
import math

from axisfold.language import comparisons, operations, promotion
from axisfold.language.addressing import length
from axisfold.language.context import current_trace
from axisfold.language.dtypes import I32, WEAK_FLOAT, WEAK_INT
from axisfold.language.graph import Level, node, ranks_of
from axisfold.language.location import mistake
from axisfold.language.program import Requirement
from axisfold.language.tensor import Axis, Inside, Operand, Outside, Tensor, as_node

lowest: Tensor = Tensor(node("limit", WEAK_FLOAT, attr="lowest"))
"""The least value of the dtype it meets: -inf for floats."""

highest: Tensor = Tensor(node("limit", WEAK_FLOAT, attr="highest"))
"""The greatest value of the dtype it meets: inf for floats."""


def _loop(loop: object, function: str) -> str:
    if not (loop is Outside or loop is Axis or loop is Inside):
        also = "one value, " * (function == "count")
        raise mistake(f"af.{function} takes {also}af.Outside, af.Axis or af.Inside, not {loop!r}")
    return loop.__name__.lower()


def index(loop: type = Axis) -> Tensor:
    """Each element's position in a loop, as i32, counted in C order whatever the strides."""
    if loop is Axis:
        return Tensor(node("index", I32, level=Level.ELEMENT))
    return Tensor(node("position", I32, attr=_loop(loop, "index"), level=Level.LINE))


def count(loop: type | Tensor = Axis) -> Tensor:
    """The length of a loop, or of the axis that a value lies along, which may be a top-k's."""
    if loop is Axis or isinstance(loop, Tensor):
        return Tensor(length(ranks_of([loop.node]) if isinstance(loop, Tensor) else None))
    return Tensor(node("extent", WEAK_INT, attr=_loop(loop, "count"), level=Level.UNIFORM))


def require(condition: Operand, message: str, unsupported: bool = False) -> None:
    """Refuses a call unless `condition`, on scalars and af.count(), holds."""
    holds = comparisons.truth(as_node(condition))
    if holds.level > Level.UNIFORM:
        raise mistake(
            "af.require is checked before any tensor is read, so it can use only scalars and "
            "af.count(); to flag bad data, return NaN with af.where"
        )
    current_trace().requirements.setdefault(holds, Requirement(str(message), bool(unsupported)))


def cast(value: Operand, dtype: object) -> Tensor:
    """Converts. Floats truncate and saturate into integers, NaN giving 0; integers wrap."""
    return Tensor(promotion.cast(as_node(value), promotion.named_dtype(dtype)))


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    """`a` where the condition holds, else `b`. The other arm's NaN never leaks."""
    return Tensor(operations.where(as_node(condition), as_node(a), as_node(b)))


def maximum(a: Operand, b: Operand) -> Tensor:
    """The greater value, or NaN if either is NaN."""
    return Tensor(operations.extreme("maximum", as_node(a), as_node(b)))


def minimum(a: Operand, b: Operand) -> Tensor:
    """The lesser value, or NaN if either is NaN."""
    return Tensor(operations.extreme("minimum", as_node(a), as_node(b)))


def sqrt(value: Operand) -> Tensor:
    """The square root."""
    return Tensor(operations.real_function("sqrt", "af.sqrt", as_node(value)))


def rsqrt(value: Operand) -> Tensor:
    """1 / sqrt(value)."""
    return 1.0 / Tensor(operations.real_function("sqrt", "af.rsqrt", as_node(value)))


def sigmoid(value: Operand) -> Tensor:
    """1 / (1 + exp(-value)), accurate in both tails."""
    traced = Tensor(operations.floats("af.sigmoid", as_node(value))[0])
    exponent = where(traced < 0, traced, -traced)  # abs would have no slope at 0
    small: Tensor = Tensor(operations.real_function("exp", "af.sigmoid", exponent.node))
    return where(traced < 0, small, 1) / (1 + small)


def logaddexp(a: Operand, b: Operand) -> Tensor:
    """log(exp(a) + exp(b)), without overflow."""
    x: Tensor
    y: Tensor
    x, y = map(Tensor, operations.floats("af.logaddexp", as_node(a), as_node(b)))
    # One test makes every choice, so the gradient is right at a tie. Equal infinities have no gap.
    rises = x < y
    gap = where((x == y) & isinf(x), 0, where(rises, x - y, y - x))
    return where(rises, y, x) + _real("log1p", _real("exp", gap))


def softplus(value: Operand, beta: Operand = 1, threshold: Operand = 20) -> Tensor:
    """log(1 + exp(beta * value)) / beta, or the value where beta * value is above `threshold`."""
    x: Tensor = Tensor(operations.floats("af.softplus", as_node(value))[0])
    is_plain = isinstance(beta, int | float) and beta == 1
    scaled = x if is_plain else x * beta
    smooth = logaddexp(scaled, 0)
    return where(scaled > threshold, x, smooth if is_plain else smooth / beta)


def xlogy(a: Operand, b: Operand) -> Tensor:
    """a * log(b), which is 0 where a is 0, unless b is NaN."""
    x: Tensor
    y: Tensor
    x, y = map(Tensor, operations.floats("af.xlogy", as_node(a), as_node(b)))
    return where((x == 0) & ((y <= 0) | isinf(y)), 0, x * _real("log", y))


def _real(function: str, value: Tensor) -> Tensor:
    return Tensor(operations.real_function(function, f"af.{function}", value.node))


def stop_gradient(value: Operand) -> Tensor:
    """The same value, through which no gradient passes."""
    given = as_node(value)
    if not given.dtype.is_float or given.level <= Level.ENTRY:
        return Tensor(given)
    return Tensor(node("stop_gradient", given.dtype, given))


def abs(value: Operand) -> Tensor:
    """The magnitude, as Python's own abs gives it."""
    return builtins.abs(Tensor(as_node(value)))


def sign(value: Operand) -> Tensor:
    """-1, 0 or 1, keeping the dtype. A zero or a NaN stays as it is."""
    traced: Tensor = Tensor(as_node(value))
    flat = floor(traced)  # which has no gradient
    below = flat if traced.dtype.lowest == 0 else where(traced < 0, -1, flat)
    return where(traced > 0, 1, below)


def clip(value: Operand, low: "Operand | None" = None, high: "Operand | None" = None) -> Tensor:
    """The value, kept between the limits given. `high` wins if they cross, and NaN is passed on."""
    raised = Tensor(as_node(value)) if low is None else maximum(value, low)
    return raised if high is None else minimum(raised, high)


def ceil(value: Operand) -> Tensor:
    """Rounds up, keeping the dtype."""
    traced: Tensor = Tensor(as_node(value))
    return -floor(-traced) if traced.dtype.is_float else floor(traced)


def trunc(value: Operand) -> Tensor:
    """Rounds toward zero, keeping the dtype."""
    traced: Tensor = Tensor(as_node(value))
    return (
        where(traced < 0, ceil(traced), floor(traced)) if traced.dtype.is_float else floor(traced)
    )


def floor(value: Operand) -> Tensor:
    """Rounds down, keeping the dtype."""
    return Tensor(operations.rounding("floor", as_node(value)))


def round(value: Operand) -> Tensor:
    """Rounds to the nearest whole number, ties to even, keeping the dtype."""
    return Tensor(operations.rounding("round", as_node(value)))


def isnan(value: Operand) -> Tensor:
    """Whether the value is NaN."""
    traced: Tensor = Tensor(as_node(value))
    return traced != traced


def isinf(value: Operand) -> Tensor:
    """Whether the value is infinite."""
    traced: Tensor = Tensor(as_node(value))
    return abs(traced) == math.inf if traced.dtype.is_float else isnan(traced)
