"""Declare a reduction once; get vectorised C, Metal and CUDA, checked by a NumPy interpreter."""

import importlib
import typing

from axisfold import ops
from axisfold.backends import available_backends
from axisfold.callable_op import Op, op
from axisfold.calling.packed import Packed, pack
from axisfold.elementary.error_function import erf, erfc
from axisfold.elementary.exponentials import exp, exp2, expm1, tanh
from axisfold.elementary.logarithms import log, log1p, log2
from axisfold.elementary.trigonometry import cos, sin
from axisfold.errors import (
    ArgumentError,
    BuildError,
    DefinitionError,
    DeviceError,
    Error,
    VerificationError,
)
from axisfold.language.bits import bitcast, popcount
from axisfold.language.folds import (
    all,
    any,
    cummax,
    cummin,
    cumprod,
    cumsum,
    max,
    mean,
    min,
    moving_max,
    moving_min,
    moving_sum,
    prod,
    sum,
)
from axisfold.language.functions import (
    abs,
    cast,
    ceil,
    clip,
    count,
    floor,
    highest,
    index,
    isinf,
    isnan,
    logaddexp,
    lowest,
    maximum,
    minimum,
    require,
    round,
    rsqrt,
    sigmoid,
    sign,
    softplus,
    sqrt,
    stop_gradient,
    trunc,
    where,
    xlogy,
)
from axisfold.language.kinds import ReduceKind, reduce_kind
from axisfold.language.location import no_such_name
from axisfold.language.neighbours import kth, shift, take
from axisfold.language.ranking import top_k
from axisfold.language.tables import table
from axisfold.language.tensor import Axis, Inside, Outside, Tensor
from axisfold.version import __version__

__all__ = [
    "ArgumentError",
    "Axis",
    "BuildError",
    "DefinitionError",
    "DeviceError",
    "Error",
    "Inside",
    "MetalEmulator",
    "Op",
    "Outside",
    "Packed",
    "ReduceKind",
    "Tensor",
    "VerificationError",
    "__version__",
    "abs",
    "all",
    "any",
    "available_backends",
    "bitcast",
    "cast",
    "ceil",
    "clip",
    "cos",
    "count",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "ffi_builder",
    "floor",
    "grad",
    "highest",
    "index",
    "isinf",
    "isnan",
    "kth",
    "log",
    "log1p",
    "log2",
    "logaddexp",
    "lowest",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "moving_max",
    "moving_min",
    "moving_sum",
    "op",
    "ops",
    "pack",
    "popcount",
    "prod",
    "reduce_kind",
    "require",
    "round",
    "rsqrt",
    "shift",
    "sigmoid",
    "sign",
    "sin",
    "softplus",
    "sqrt",
    "stop_gradient",
    "sum",
    "table",
    "take",
    "tanh",
    "top_k",
    "trunc",
    "use_extension",
    "verify",
    "where",
    "xlogy",
]


# Most programs need none of these, and Jinja and cffi take longer to import than all the rest.
_ON_FIRST_USE = {
    "MetalEmulator": "backends.metal.emulator",
    "ffi_builder": "extension",
    "grad": "gradients.op",
    "use_extension": "extension",
    "verify": "verification.verify",
}
# Other libraries' names, and what says the same here.
_ELSEWHERE = {
    "pow": "**",
    "gather": "af.take",
    "take_along_axis": "af.take",
    "topk": "af.top_k",
    "kthvalue": "af.kth(x, k - 1)",
    "percentile": "af.ops.quantile(x, q / 100)",
    "relu": "af.maximum(x, 0)",
    "nansum": "af.sum(af.where(af.isnan(x), 0, x))",
    "detach": "af.stop_gradient",
    "nanmax": "af.max(af.where(af.isnan(x), af.lowest, x))",
    "nanmin": "af.min(af.where(af.isnan(x), af.highest, x))",
    "isfinite": "abs(x) < math.inf",
    "log_sigmoid": "-af.softplus(-x)",
    "lag": "af.shift",
    "diff": "x - af.shift(x, 1)",
    "roll": "af.take(x, (af.index() - by) % af.count())",
    "flip": "af.take(x, af.count() - 1 - af.index())",
    "partition": "af.kth",
    "window": "kind.window(x, size=n), or af.moving_sum",
    **dict.fromkeys(["rolling_mean", "move_mean", "moving_average"], "af.ops.moving_mean"),
}

if typing.TYPE_CHECKING:
    from axisfold.backends.metal.emulator import MetalEmulator
    from axisfold.extension import ffi_builder, use_extension
    from axisfold.gradients.op import grad
    from axisfold.verification.verify import verify
else:

    def __getattr__(name: str) -> object:
        if name in _ON_FIRST_USE:
            return getattr(importlib.import_module(f"axisfold.{_ON_FIRST_USE[name]}"), name)
        known = _ELSEWHERE | {each: f"af.ops.{each}" for each in ops.__all__}
        raise no_such_name(name, known | {each: f"af.{each}" for each in __all__})

    def __dir__() -> list[str]:
        return [*globals(), *_ON_FIRST_USE]
