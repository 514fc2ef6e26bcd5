"""What algorithms are written with, beside the public language. Ops cannot use these."""

from collections.abc import Sequence
from typing import NamedTuple

from axisfold.language.bits import bitcast
from axisfold.language.dtypes import F32, F64, I32, I64, DType
from axisfold.language.graph import constant, explained, node
from axisfold.language.promotion import convert, unify_numbers
from axisfold.language.tensor import Operand, Tensor, as_node


class FloatFormat(NamedTuple):
    dtype: DType
    integer: DType  # of the same size
    mantissa: int
    bias: int

    def number(self, value: float) -> Tensor:
        return Tensor(constant(value, self.dtype))

    def in_exponent(self, count: int) -> Tensor:
        """What multiplies a float by 2^count, when it is added to its bits."""
        return Tensor(constant(count, self.integer)) << self.mantissa

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to a whole one, and leaves that in the low bits."""
        return 1.5 * 2**self.mantissa


_FORMATS = (FloatFormat(F32, I32, 23, 127), FloatFormat(F64, I64, 52, 1023))


def format_of(value: Tensor) -> FloatFormat:
    return next(each for each in _FORMATS if each.dtype.size == value.dtype.size)


def _operation(op: str, *operands: Operand, name: str | None = None) -> Tensor:
    args = unify_numbers(*map(as_node, operands))
    return Tensor(node(op, args[0].dtype, *args, attr=name and Name(name)))


def fma(a: Operand, b: Operand, c: Operand) -> Tensor:
    """a * b + c. A processor with no such instruction rounds the product."""
    return _operation("fma", a, b, c)


def fused(a: Operand, b: Operand, c: Operand) -> Tensor:
    """a * b + c in f32, where no processor may round the product."""
    return _operation("fused", a, b, c)


def at_least(value: Tensor, limit: float) -> Tensor:
    return _operation("max_fast", limit, value)


def at_most(value: Tensor, limit: float) -> Tensor:
    return _operation("min_fast", limit, value)


def times(a: Tensor, b: Tensor) -> Tensor:
    """A product of slopes, in which a zero wins."""
    return _operation("times", a, b)


def bits(value: Tensor) -> Tensor:
    return bitcast(value, format_of(value).integer)


def from_bits(value: Tensor) -> Tensor:
    return bitcast(value, format_of(value).dtype)


def to_float(small: Tensor) -> Tensor:
    """An integer below 2^51 as a float of its size. Few processors convert any i64 in vectors."""
    if small.dtype is I64:
        return Tensor(node("from_small", F64, small.node))
    return Tensor(convert(small.node, F32))


def with_sign_of(size: Tensor, value: Tensor) -> Tensor:
    """`size` is not negative."""
    sign = _operation("xor", bits(value), bits(abs(value)), name="sign")
    return from_bits(bits(size) | sign)


def libm(name: str, *operands: Tensor) -> Tensor:
    """The C library's value of a function, a lane at a time."""
    return _operation(f"libm_{name}", *operands)


def usually(condition: Tensor, usual: Tensor, rare: Tensor) -> Tensor:
    """A `where` that ends an algorithm. `rare` is computed only if some lane needs it."""
    return Tensor(node("usually", usual.dtype, condition.node, usual.node, rare.node))


def noted(value: Tensor, comment: str) -> Tensor:
    """The same value, printed below a comment."""
    return Tensor(explained(value.node, comment))


class Name(str):
    """As a node's attribute: the name of its variable."""


class Polynomial(NamedTuple):
    """A minimax fit, highest power first. `tools/fit_polynomials.py` derives the coefficients
    from the three formulas, which it reads with mpmath.
    """

    target: str
    interval: str
    weight: str  # turns the polynomial's error into the function's relative error
    f32: Sequence[float]
    f64: Sequence[float] = ()

    def __call__(self, x: Tensor, scale: float = 1) -> Tensor:
        first, *rest = self.f32 if x.dtype is F32 else self.f64
        value = format_of(x).number(first * scale)
        for done, coefficient in enumerate(rest, 1):
            value = _operation("fma", value, x, coefficient * scale, name=f"p{len(rest) - done}")
        return value
