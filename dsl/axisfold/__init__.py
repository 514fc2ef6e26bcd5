"""Declare a reduction once; get vectorised C and Metal, checked against a NumPy interpreter."""

import typing

from axisfold.callable_op import Op, op
from axisfold.errors import (
    ArgumentError,
    BuildError,
    DefinitionError,
    DeviceError,
    Error,
    VerificationError,
)
from axisfold.extension import ffi_builder, use_extension
from axisfold.language.folds import all, any, max, mean, min, prod, sum
from axisfold.language.functions import (
    cast,
    count,
    exp,
    floor,
    highest,
    index,
    isinf,
    isnan,
    log,
    log1p,
    lowest,
    maximum,
    minimum,
    require,
    round,
    rsqrt,
    sqrt,
    tanh,
    where,
)
from axisfold.language.kinds import ReduceKind, reduce_kind
from axisfold.language.location import no_such_name
from axisfold.language.tables import table
from axisfold.language.tensor import Axis, Inside, Outside, Tensor
from axisfold.runtime.metal.emulator import MetalEmulator
from axisfold.runtime.packed import Packed, pack
from axisfold.verification.verify import verify
from axisfold.version import __version__

# Last, because the built-in ops are written with the names above.
from axisfold import ops  # isort: skip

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
    "all",
    "any",
    "cast",
    "count",
    "exp",
    "ffi_builder",
    "floor",
    "highest",
    "index",
    "isinf",
    "isnan",
    "log",
    "log1p",
    "lowest",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "op",
    "ops",
    "pack",
    "prod",
    "reduce_kind",
    "require",
    "round",
    "rsqrt",
    "sqrt",
    "sum",
    "table",
    "tanh",
    "use_extension",
    "verify",
    "where",
]


if not typing.TYPE_CHECKING:  # a type checker should flag a missing name itself

    def __getattr__(name: str) -> typing.NoReturn:
        known = {"abs": "abs", "pow": "**"} | {each: f"af.ops.{each}" for each in ops.__all__}
        raise no_such_name(name, known | {each: f"af.{each}" for each in __all__})
