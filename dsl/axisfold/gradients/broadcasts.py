"""Broadcast arguments. The gradient of a half is summed in f32, and only then rounded."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from axisfold import ops
from axisfold.callable_op import Op, op
from axisfold.language import folds, functions
from axisfold.language.dtypes import F32, DType
from axisfold.language.program import Program
from axisfold.language.promotion import convert
from axisfold.language.tensor import Tensor


def stretched(array: Any, shape: tuple[int, ...]) -> Any:
    """Of any library. NumPy hands CuPy's arrays to CuPy, but not PyTorch's to PyTorch."""
    return array.expand(shape) if hasattr(array, "expand") else np.broadcast_to(array, shape)


def unrounded(program: Program, names: Collection[str]) -> Program:
    """The same kernel, with those of these results that are halves left as f32."""
    results = tuple(
        convert(result, F32) if name in names and result.dtype.is_half else result
        for name, result in zip(program.result_names, program.results, strict=True)
    )
    if results == program.results:
        return program
    return replace(program, name=f"{program.name}_unrounded", results=results)


@cache
def sum_to(dtype: DType) -> Op:
    """Sums the unrounded gradient of an argument of this dtype."""

    def rounded_sum(shares: Tensor) -> Tensor:
        return functions.cast(folds.sum(shares), dtype)

    return op([F32])(rounded_sum) if dtype.is_half else ops.sum
