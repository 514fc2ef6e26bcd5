"""How GPU kernels spell values. Each language's prelude defines the `af::` functions."""

from typing import NamedTuple

from axisfold.language.dtypes import DType
from axisfold.printing.dialect import SCALAR_OPERATORS, Dialect

GPU = Dialect(
    types={
        "f32": "float",
        "f64": "double",
        "i32": "int",
        "u32": "uint",
        "i64": "i64",
        "bool": "bool",
    },
    # A product and a quotient stay calls, which no compiler fuses or approximates.
    operators={k: v for k, v in SCALAR_OPERATORS.items() if k not in ("mul.float", "div")}
    | {"eq": "{} == {}", "ne": "{} != {}", "xor.bool": "{} != {}", "shr": "{} >> {}"}
    | {"and": "{} & {}", "or": "{} | {}", "xor": "{} ^ {}", "not": "~{}"},
    functions={"cast": "<type>({})", "lookup": "<type>({}[{}])", "exp_nonpositive": "af::exp({})"},
    call="af::<op>",
    long_literal="i64({value})",
)

# Memory holds unsigned bits. For each dtype: from those, and back.
_CODECS = {
    "f32": ("af::as_f32({})", "af::bits_of({})"),
    "f64": ("af::as_f64({})", "af::bits_of({})"),
    "f16": ("af::from_f16({})", "ushort(af::to_f16({}))"),
    "bf16": ("af::from_bf16({})", "ushort(af::to_bf16({}))"),
    "i32": ("int({})", "uint({})"),
    "u32": ("{}", "{}"),
    "i64": ("i64({})", "u64({})"),
    "u8": ("int({})", "uchar({})"),
    "i8": ("(int({}) ^ 128) - 128", "uchar({})"),
    "bool": ("{} != 0", "uchar({})"),
}
BITS = {1: "uchar", 2: "ushort", 4: "uint", 8: "u64"}


def decoded(dtype: DType, bits: str) -> str:
    return _CODECS[dtype.name][0].format(bits)


def encoded(dtype: DType, value: str) -> str:
    return _CODECS[dtype.name][1].format(value)


class Spelling(NamedTuple):
    """What the templates need to know of one GPU language."""

    name: str
    device: str  # the address spaces, each with a space after it if the language has them
    thread: str
    constant: str
    shared: str
    stored: dict[str, str]  # each dtype, in a kernel's signature
    busy_threads: int  # enough to fill a large device
