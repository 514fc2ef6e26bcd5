"""One value for each line."""

import axisfold as af
from axisfold.ops.dtype_sets import ORDERED, SUMMABLE


@af.op(dtypes=SUMMABLE, packed=True)
def sum(x: af.Tensor) -> af.Tensor:
    """The sum of each line. Integers keep their dtype and wrap."""
    return af.sum(x)


@af.op(dtypes=SUMMABLE, packed=True)
def prod(x: af.Tensor) -> af.Tensor:
    """The product of each line. Integers keep their dtype and wrap."""
    return af.prod(x)


@af.op(dtypes=SUMMABLE, packed=True, full_range=True)
def mean(x: af.Tensor) -> af.Tensor:
    """The mean of each line. That of integers is exact, and truncated toward zero."""
    if x.dtype.is_integer:
        af.require(af.count(x) > 0, "an empty axis has no integer mean")
    return af.mean(x)


@af.op(dtypes=ORDERED, packed=True)
def min(x: af.Tensor) -> af.Tensor:
    """The least value of each line, or NaN if it has one."""
    af.require(af.count(x) > 0, "an empty axis has no minimum")
    return af.min(x)


@af.op(dtypes=ORDERED, packed=True)
def max(x: af.Tensor) -> af.Tensor:
    """The greatest value of each line, or NaN if it has one."""
    af.require(af.count(x) > 0, "an empty axis has no maximum")
    return af.max(x)


@af.op(dtypes=[*ORDERED, "bool"], packed=True)
def any(x: af.Tensor) -> af.Tensor:
    """Whether some value of each line is not zero. Negative numbers and NaN are true."""
    return af.any(x)


@af.op(dtypes=[*ORDERED, "bool"], packed=True)
def all(x: af.Tensor) -> af.Tensor:
    """Whether no value of each line is zero. Negative numbers and NaN are true."""
    return af.all(x)
