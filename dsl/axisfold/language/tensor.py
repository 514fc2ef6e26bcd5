"""The symbolic value that an op's function computes with."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeAlias, Unpack, cast

import numpy as np

from axisfold.language import comparisons, operations
from axisfold.language.context import active_trace
from axisfold.language.dtypes import BF16, BOOL, WEAK_FLOAT, WEAK_INT, DType, find_dtype
from axisfold.language.graph import Node, constant
from axisfold.language.location import mistake

if TYPE_CHECKING:
    from typing_extensions import TypeVarTuple

    _Loops = TypeVarTuple("_Loops", default=Unpack[tuple[Any, ...]])
else:
    from typing import TypeVarTuple

    _Loops = TypeVarTuple("_Loops")

Operand: TypeAlias = "Tensor | float"
_Operator: TypeAlias = "Callable[[Tensor, Operand], Tensor]"


class Outside:
    """The loop over the dimensions before the axis."""


class Axis:
    """The loop along a line."""


class Inside:
    """The loop over the dimensions after the axis."""


def _operators(build: Callable[[Node, Node], Node]) -> tuple[_Operator, _Operator]:
    """An operator method and its reflected twin."""
    return (
        lambda self, other: Tensor(build(self.node, as_node(other))),
        lambda self, other: Tensor(build(as_node(other), self.node)),
    )


class Tensor(Generic[*_Loops]):
    """A traced value. As an annotation, `Tensor[Axis]` names the loops an argument varies over."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node
        if trace := active_trace.get():
            trace.record(node)

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    __add__, __radd__ = _operators(partial(operations.arithmetic, "add", "+"))
    __sub__, __rsub__ = _operators(partial(operations.arithmetic, "sub", "-"))
    __mul__, __rmul__ = _operators(partial(operations.arithmetic, "mul", "*"))
    __truediv__, __rtruediv__ = _operators(partial(operations.real_function, "div", "/"))
    __floordiv__, __rfloordiv__ = _operators(partial(operations.floor_division, "floordiv", "//"))
    __mod__, __rmod__ = _operators(partial(operations.floor_division, "mod", "%"))
    __pow__, __rpow__ = _operators(operations.power)
    __and__, __rand__ = _operators(partial(operations.bitwise, "and", "&"))
    __or__, __ror__ = _operators(partial(operations.bitwise, "or", "|"))
    __xor__, __rxor__ = _operators(partial(operations.bitwise, "xor", "^"))
    __lshift__, __rlshift__ = _operators(partial(operations.shift, "shl", "<<"))
    __rshift__, __rrshift__ = _operators(partial(operations.shift, "shr", ">>"))
    __lt__, __gt__ = _operators(partial(comparisons.compare, "lt"))
    __le__, __ge__ = _operators(partial(comparisons.compare, "le"))

    def __eq__(self, other: Operand) -> "Tensor":  # type: ignore[override]
        return Tensor(comparisons.compare("eq", self.node, as_node(other)))

    def __ne__(self, other: Operand) -> "Tensor":  # type: ignore[override]
        return Tensor(comparisons.compare("ne", self.node, as_node(other)))

    def __neg__(self) -> "Tensor":
        return Tensor(operations.arithmetic("neg", "-", self.node))

    def __pos__(self) -> "Tensor":
        return self

    def __abs__(self) -> "Tensor":
        return Tensor(operations.arithmetic("abs", "abs", self.node))

    def __invert__(self) -> "Tensor":
        return Tensor(operations.bitwise("not", "~", self.node))

    def __repr__(self) -> str:
        return f"<traced {self.dtype} value>"

    def __matmul__(self, _: object) -> NoReturn:
        raise mistake(
            "`@` has no meaning in an op, which says what happens to one line; write "
            "af.sum(a * b), or af.sum(a * b, over=af.Inside) for a product within each block"
        )

    __rmatmul__ = __matmul__

    def __bool__(self) -> NoReturn:
        raise mistake(
            "a traced value has no truth while the op is being traced, so `if`, `and`, `or`, "
            "`not`, `min` and `max` cannot use it; write af.where(condition, a, b), "
            "the operators & | ~, or af.minimum and af.maximum"
        )

    def __float__(self) -> NoReturn:
        raise mistake(
            "a traced value is not a Python number; use af.exp, af.sqrt, af.round, af.cast "
            "and so on in place of the math module, round(), int() and float()"
        )

    __round__ = __float__

    def __index__(self) -> NoReturn:
        raise mistake(
            "a traced value is not known while the op is being traced, so range() and Python's "
            "lists cannot use it; loop over a literal, mask with af.index() < n, or write "
            "af.take(x, n), af.table(values, dtype)[n] or a window such as af.moving_sum(x, n)"
        )

    def _refuse_elements(self, *_: object) -> NoReturn:
        raise mistake(
            "a traced value cannot be indexed, measured or iterated; read it with af.take or "
            "af.shift, fold it with af.sum, af.max or a reduce kind, and use af.index() and "
            "af.count() for position and length"
        )

    __getitem__ = __iter__ = __len__ = _refuse_elements

    if not TYPE_CHECKING:  # a type checker should flag these attributes itself

        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("_") or not hasattr(np.ndarray, name):
                raise AttributeError(f"a traced value has no attribute {name!r}")
            raise mistake(
                f"a traced value is not an array and has no .{name}; "
                "write af.sum(x), af.max(x), af.cast(x, dtype), af.count() and so on"
            )

    def __array_ufunc__(self, ufunc: np.ufunc, _: str, *inputs: Any, **__: Any) -> Any:
        # `np.float32(2) * x` arrives here too, and is as good as `2.0 * x`.
        reflected = _REFLECTED.get(ufunc.__name__)
        if reflected and isinstance(inputs[0], np.generic | np.ndarray) and not inputs[0].ndim:
            return getattr(self, reflected)(inputs[0].item())
        self.__array_function__(ufunc)

    def __array_function__(self, function: Callable[..., Any], *_: Any) -> NoReturn:
        name = function.__name__
        raise mistake(
            f"np.{name} cannot take a traced value; "
            f"use Python's operators and axisfold's functions, as in af.{name}"
            if name in _SHARED_NAMES
            else f"np.{name} cannot take a traced value; use Python's operators and af functions"
        )

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        self.__array_function__(np.array)


_REFLECTED = {
    "add": "__radd__",
    "subtract": "__rsub__",
    "multiply": "__rmul__",
    "divide": "__rtruediv__",
    "floor_divide": "__rfloordiv__",
    "remainder": "__rmod__",
    "power": "__rpow__",
    "bitwise_and": "__rand__",
    "bitwise_or": "__ror__",
    "bitwise_xor": "__rxor__",
    "left_shift": "__rlshift__",
    "right_shift": "__rrshift__",
    "less": "__gt__",
    "less_equal": "__ge__",
    "greater": "__lt__",
    "greater_equal": "__le__",
    "equal": "__eq__",
    "not_equal": "__ne__",
}
_SHARED_NAMES = {
    *("where", "maximum", "minimum", "exp", "log", "log1p", "sqrt", "tanh", "floor", "round"),
    *("isnan", "isinf", "sum", "prod", "min", "max", "any", "all", "mean"),
    *("exp2", "expm1", "log2", "sin", "cos", "sign", "clip", "ceil", "trunc", "cumsum", "cumprod"),
    *("take", "logaddexp"),
}


def as_node(value: object) -> Node:
    if isinstance(value, Tensor):
        return value.node
    if isinstance(value, bool | np.bool_):
        return constant(bool(value), BOOL)
    if isinstance(value, int | np.integer):
        if not WEAK_INT.lowest <= int(value) <= WEAK_INT.highest:
            raise mistake(f"{value} does not fit in 64 bits; write it as a float")
        return constant(int(value), WEAK_INT)
    if isinstance(value, float | np.floating) or find_dtype(type(value)) is BF16:
        return constant(float(cast(float, value)), WEAK_FLOAT)
    raise mistake(
        f"expected a traced value or a number, not {type(value).__name__}; "
        "pass arrays to the op as arguments"
    )
