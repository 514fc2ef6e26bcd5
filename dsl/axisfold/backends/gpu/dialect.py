"""How GPU kernels spell values. The functions are helpers, from each language's table."""

from typing import NamedTuple

from axisfold.printing.dialect import SCALAR_OPERATORS, Dialect

_WRAPPING = {"add": 2, "sub": 2, "mul": 2, "shl": 2, "neg": 1, "abs": 1}  # and their operands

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
    functions={"cast": "<type>({})", "lookup": "<type>({}[{}])", "exp_nonpositive": "exp({})"}
    | {"bits": "signed_bits({})"}
    | {f"{op}.int": f"wrapping_{op}({', '.join(['{}'] * n)})" for op, n in _WRAPPING.items()},
    call="<op>",
    long_literal="i64({value})",
    static="AF_STATIC",
)


class Codec(NamedTuple):
    """Memory holds unsigned bits. These take a dtype from those, and back."""

    decode: str
    encode: str
    decoder: str = ""  # the helpers that they call
    encoder: str = ""


CODECS = {
    "f32": Codec("as_f32({})", "bits_of({})", "as_f32", "bits_of"),
    "f64": Codec("as_f64({})", "bits_of({})", "as_f64", "bits_of"),
    "f16": Codec("from_f16({})", "ushort(to_f16({}))", "from_f16", "to_f16"),
    "bf16": Codec("from_bf16({})", "ushort(to_bf16({}))", "from_bf16", "to_bf16"),
    "i32": Codec("int({})", "uint({})"),
    "u32": Codec("{}", "{}"),
    "i64": Codec("i64({})", "u64({})"),
    "u16": Codec("int({})", "ushort({})"),
    "i16": Codec("(int({}) ^ 32768) - 32768", "ushort({})"),
    "u8": Codec("int({})", "uchar({})"),
    "i8": Codec("(int({}) ^ 128) - 128", "uchar({})"),
    "bool": Codec("{} != 0", "uchar({})"),
}
BITS = {1: "uchar", 2: "ushort", 4: "uint", 8: "u64"}


class Spelling(NamedTuple):
    """What the generator needs to know of one GPU language."""

    name: str
    device: str  # the address spaces, each with a space after it if the language has them
    thread: str
    constant: str
    shared: str
    stored: dict[str, str]  # each dtype, in a kernel's signature
    busy_threads: int  # enough to fill a large device
    after_seek: str = ""  # helpers that steer the compiler's use of registers
    before_held_store: str = ""
