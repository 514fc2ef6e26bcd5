"""Reads an op's arguments from its function's signature."""

import inspect
import math
import numbers
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin

import numpy as np

from axisfold.language.dtypes import BOOL, DTYPES, F32, F64, I64, DType, find_dtype
from axisfold.language.graph import Loops
from axisfold.language.location import Location, user_frame
from axisfold.language.program import ScalarSpec, TensorSpec
from axisfold.language.tensor import Axis, Inside, Outside, Tensor

CALL_OPTIONS = ("axis", "keepdims", "out", "backend", "threads")
_SCALARS = {float: (numbers.Real, F32), int: (numbers.Integral, I64), bool: (bool, BOOL)}
_LOOPS = {Outside: Loops.OUTSIDE, Axis: Loops.AXIS, Inside: Loops.INSIDE}


def read_signature(function: Callable[..., Any], at: Location) -> inspect.Signature:
    """Postponed annotations of arguments are evaluated where the op is being declared."""

    def evaluated(parameter: inspect.Parameter) -> inspect.Parameter:
        if not isinstance(parameter.annotation, str):
            return parameter
        names = getattr(inspect.unwrap(function), "__globals__", {})
        annotation = eval(parameter.annotation, names, user_frame().f_locals)
        return parameter.replace(annotation=annotation)

    try:
        signature = inspect.signature(function)
        return signature.replace(parameters=list(map(evaluated, signature.parameters.values())))
    except (AttributeError, NameError, SyntaxError, TypeError, ValueError) as error:
        raise at.error(f"cannot read this function's signature: {error}") from None


def arguments(
    signature: inspect.Signature, dtype: DType, at: Location
) -> tuple[TensorSpec | ScalarSpec, ...]:
    specs = tuple(_argument(parameter, dtype, at) for parameter in signature.parameters.values())
    first = specs[0] if specs else None
    if first is None or first != TensorSpec(first.name, dtype, Loops.ALL):
        raise at.error(
            "an op's first argument is a tensor of the op's dtype over all three loops, "
            "with no default; leave it bare, or annotate it af.Tensor"
        )
    return specs


def _argument(parameter: inspect.Parameter, dtype: DType, at: Location) -> TensorSpec | ScalarSpec:
    name, annotation = parameter.name, parameter.annotation
    default = None if parameter.default is parameter.empty else parameter.default
    if name in CALL_OPTIONS:
        raise at.error(f"`{name}` is an option of every call, so rename this argument")
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise at.error(f"an op cannot take *{name}; name each argument")
    if annotation is parameter.empty:
        annotation = type(default) if type(default) in _SCALARS else Tensor
    if is_double := annotation == Annotated[float, "f64"]:
        annotation = get_args(annotation)[0]
    if annotation in (float, int, bool):
        accepted, scalar_type = _SCALARS[annotation]
        if not isinstance(default, accepted | None):
            raise at.error(f"the default of `{name}` must be of type {annotation.__name__}")
        scalar_type = F64 if is_double or (annotation is float and dtype is F64) else scalar_type
        default = None if default is None else annotation(default)
        return ScalarSpec(name, scalar_type, default, parameter.kind is parameter.KEYWORD_ONLY)
    spec = _tensor(name, annotation, dtype, at)
    return spec if parameter.default is parameter.empty else _with_default(spec, default, at)


def _with_default(spec: TensorSpec, default: Any, at: Location) -> TensorSpec:
    dtype = spec.dtype
    if not isinstance(default, int | float | np.number):
        raise at.error(f"the default of `{spec.name}` must be a number, not {default!r}")
    if not dtype.is_float and not (
        dtype.lowest <= float(default) <= dtype.highest and float(default).is_integer()
    ):
        raise at.error(f"the default of `{spec.name}` is not a value of {dtype}")
    with np.errstate(over="ignore"):
        stored = np.array(default).astype(dtype.numpy).item()
    if (stored == 0, math.isinf(stored)) != (default == 0, math.isinf(default)):
        raise at.error(
            f"the default of `{spec.name}` would be {stored} as {dtype}; "
            'annotate it with a wider dtype, as in Annotated[af.Tensor, "f32"]'
        )
    return spec._replace(default=stored)


def _tensor(name: str, annotation: Any, dtype: DType, at: Location) -> TensorSpec:
    if get_origin(annotation) is Annotated:
        annotation, mark, *_ = get_args(annotation)
        marked = find_dtype(mark)
        if marked is None:
            raise at.error(
                f"{mark!r} is not a dtype; mark `{name}` with one of {', '.join(DTYPES)}"
            )
        dtype = marked
    if annotation is Tensor:
        return TensorSpec(name, dtype, Loops.ALL)
    named = get_args(annotation)
    if get_origin(annotation) is not Tensor or not all(loop in _LOOPS for loop in named):
        raise at.error(
            f'annotate `{name}` as float, Annotated[float, "f64"], int, bool, af.Tensor, or '
            "af.Tensor[...] of af.Outside, af.Axis and af.Inside"
        )
    return TensorSpec(name, dtype, Loops(sum({_LOOPS[loop].value for loop in named})))
