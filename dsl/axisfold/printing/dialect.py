"""How each language spells types, literals and operations."""

import math
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from axisfold.language.dtypes import BOOL, F32, I64, U32, DType
from axisfold.language.graph import Node
from axisfold.language.primitives import primitive
from axisfold.loops.statements import Let

C_STORAGE = {
    "f32": "float",
    "f64": "double",
    "f16": "uint16_t",
    "bf16": "uint16_t",
    "bool": "uint8_t",
}
C_STORAGE |= {
    "i32": "int32_t",
    "i64": "int64_t",
    "u32": "uint32_t",
    "i16": "int16_t",
    "u16": "uint16_t",
    "u8": "uint8_t",
    "i8": "int8_t",
}
C_PARAMS = C_STORAGE | {"bool": "int32_t"}


@dataclass(frozen=True)
class Dialect:
    """Forms are looked up as "op.dtype", "op.kind", then "op". Any other operation is a call."""

    types: Mapping[str, str]
    operators: Mapping[str, str]  # forms that need parentheses inside one another
    functions: Mapping[str, str]
    call: str
    literal: str = "{value}"
    long_literal: str = "INT64_C({value})"
    static: str = "static const"  # what a table of constants is declared as
    entry_types: Mapping[str, str] | None = None  # of its entries, if not `types`

    def form(self, n: Node) -> tuple[str, bool]:
        """The format string for a node, and whether it is an operator."""
        dtype = n.args[0].dtype if primitive(n.op).compares else n.dtype
        names = {"op": n.op, "t": dtype, "type": self.types[n.dtype.name], "from": n.args[0].dtype}
        names["attr"] = n.attr
        if n.op == "lookup":
            table = n.args[0]
            names["size"] = len(table.attr) if table.op == "constants" else table.attr
        form, is_operator = self.call + f"({', '.join(['{}'] * len(n.args))})", False
        for key in (n.op, f"{n.op}.{dtype.kind}", f"{n.op}.{dtype}"):
            if key in self.operators or key in self.functions:
                form, is_operator = {**self.operators, **self.functions}[key], key in self.operators
        for name, value in names.items():
            form = form.replace(f"<{name}>", str(value))
        return form, is_operator

    def constant(self, n: Node) -> str:
        return self.literal.format(t=n.dtype, value=self.number(n.attr, n.dtype))

    def table(self, n: Node, name: str) -> Let:
        entries = ", ".join(self.number(value, n.dtype) for value in n.attr)
        entries = "\n    ".join(textwrap.wrap(entries, 64, break_on_hyphens=False))
        entry_type = (self.entry_types or self.types)[n.dtype.name]
        return Let(f"{self.static} {entry_type}", f"{name}[]", f"{{{entries}}}")

    def number(self, value: float, dtype: DType) -> str:
        if dtype is BOOL:
            return "true" if value else "false"
        if dtype.is_float:
            if not math.isfinite(value):
                name = "NAN" if math.isnan(value) else "INFINITY"
                return "-" * (value < 0) + "(double)" * (dtype is not F32) + name
            return f"{np.float32(value)!s}f" if dtype is F32 else repr(float(value))
        if value == dtype.lowest < 0:  # its magnitude has no literal of this type
            return f"({self.number(value + 1, dtype)} - 1)"
        if dtype is I64:
            return self.long_literal.format(value=value)
        return f"{value}u" if dtype is U32 else str(value)


# Signed integers wrap, which C and Metal leave undefined, so their arithmetic stays a call.
SCALAR_OPERATORS = {
    "add.float": "{} + {}",
    "sub.float": "{} - {}",
    "mul.float": "{} * {}",
    "neg.float": "-{}",
    "div": "{} / {}",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "where": "{} ? {} : {}",
    "not.bool": "!{}",
    "and.bool": "{} && {}",
    "or.bool": "{} || {}",
}

VECTOR_C = Dialect(
    types={name: f"v{name}" for name in ("f32", "f64", "i32", "u32", "i64", "bool")},
    operators={
        "add.f32": "{} + {}",
        "sub.f32": "{} - {}",
        "mul.f32": "{} * {}",
        "div.f32": "{} / {}",
    },
    functions={
        "where": "select_<t>({}, {}, {})",
        "cast": "<t>_from_<from>({})",
        "bits": "bits_<from>({})",
        "lookup": "lookup_<t>({}, <size>, {})",
        "take": "take_<attr>({}, {}, {}, n)",
        "without_nan": "without_nan({}, {}, pair)",
    },
    call="<op>_<t>",
    literal="splat_{t}({value})",
    entry_types=C_PARAMS,
)
HOST_C = Dialect(
    types=C_STORAGE | {"bool": "bool"},
    # Comparisons stay calls: compilers warn about `n < 0` on an unsigned n, and about `n == n`.
    operators={k: v for k, v in SCALAR_OPERATORS.items() if not primitive(k).compares}
    | {"cast": "(<type>){}"},
    functions={"bits": "bits_<from>({})", "lookup": "{}[{}]"},
    call="<op>_<t>",
)
