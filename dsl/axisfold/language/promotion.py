"""The type rules: tensor values never promote, and weak values take the dtype they meet."""

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from axisfold.language.context import active_trace, current_trace
from axisfold.language.dtypes import (
    BOOL,
    DTYPES,
    F32,
    I64,
    WEAK_FLOAT,
    WEAK_INT,
    DType,
    find_dtype,
    holding,
)
from axisfold.language.graph import (
    Level,
    Node,
    Rule,
    constant,
    explained,
    node,
    rewrite,
    walk,
    with_args,
)
from axisfold.language.location import mistake
from axisfold.language.primitives import apply

_MUST_FIT = "must fit"  # tells a conversion from the user's own af.cast, which wraps
_is_run_time: WeakKeyDictionary[Node, bool] = WeakKeyDictionary()


def named_dtype(spelling: object) -> DType:
    dtype = find_dtype(spelling)
    if dtype is None or dtype.weak:
        raise mistake(f"{spelling!r} is not a dtype; write one of {', '.join(DTYPES)}")
    return dtype


def cast_advice(*dtypes: DType) -> str:
    """How to bring these to one dtype, and lose no value."""
    if wide := holding(*dtypes):
        return f'convert with af.cast(value, "{wide}")'
    return "no float holds every i64, so use af.cast only where the values are known to fit"


def unify(operands: Sequence[Node]) -> list[Node]:
    """The operands of one operation, all at one dtype."""
    strong = list(dict.fromkeys(n.dtype for n in operands if not n.dtype.weak))
    if len(strong) > 1:
        raise mistake(
            f"cannot mix {strong[0]} and {strong[1]}, as tensor values never promote; "
            f"{cast_advice(*strong)}"
        )
    if strong:
        return [adopt(operand, strong[0]) for operand in operands]
    # af.lowest and af.highest stay as they are until a real dtype gives them a value.
    floats = any(n.dtype.is_float and n.op != "limit" for n in operands)
    return [
        n if n.op == "limit" else adopt(n, WEAK_FLOAT if floats else WEAK_INT) for n in operands
    ]


def unify_numbers(*values: Node) -> list[Node]:
    """For arithmetic: among weak values, the limits are infinities."""
    if all(value.dtype.weak for value in values):
        values = tuple(adopt(v, WEAK_FLOAT) if v.op == "limit" else v for v in values)
    return unify(values)


def adopt(value: Node, dtype: DType, may_wrap: bool = False) -> Node:
    """A weak value at the dtype that it meets. Any other value is returned as it is."""
    if not value.dtype.weak or (value.dtype is dtype and value.op != "limit"):
        return value

    def is_leaf(n: Node) -> bool:
        if not n.dtype.weak or n.level <= Level.ENTRY:
            return True
        return n.op != "where" and n.dtype.kind != dtype.kind

    def retype(old: Node, args: list[Node]) -> Node:
        if not old.dtype.weak:
            return old
        return _adopt_leaf(old, dtype) if is_leaf(old) else with_args(old, args, dtype)

    if is_narrow(dtype) and is_run_time_integer(value):
        value = _rewritten("arms", value, _into_arms, stop=lambda n: not _varies(n))
    # af.where(mask, 1, 0) is weak but varies, so all of it moves to the new dtype.
    return _rewritten(("cast", dtype) if may_wrap else dtype, value, retype, stop=is_leaf)


def _rewritten(purpose: object, value: Node, rule: Rule, stop: Callable[[Node], bool]) -> Node:
    """A rewrite that goes on from what the trace's earlier ones of this purpose have made."""
    trace = active_trace.get()
    made = trace.rewritten.setdefault(purpose, {}) if trace else {}
    for old in walk([value], stop=lambda n: n in made or stop(n)):
        if old not in made:
            made[old] = rule(old, list(old.args) if stop(old) else [made[a] for a in old.args])
    return made[value]


def _varies(value: Node) -> bool:
    return value.dtype.weak and value.level > Level.ENTRY


def is_run_time_integer(value: Node) -> bool:
    for n in walk([value], stop=lambda n: n in _is_run_time or not _varies(n)):
        if not _varies(n):
            _is_run_time[n] = n.dtype.weak and n.op not in ("const", "limit")
        elif n not in _is_run_time:
            _is_run_time[n] = any(_is_run_time[arg] for arg in n.args)
    return value.dtype is WEAK_INT and _is_run_time[value]


def _into_arms(old: Node, args: list[Node]) -> Node:
    """`where(c, n, 0) * 2` becomes `where(c, n * 2, 0 * 2)`, whose arms the host can check."""
    varying = {arg for arg in args if _varies(arg)}
    if not _varies(old) or old.op == "where" or len(varying) != 1:
        return with_args(old, args)
    (choice,) = varying

    def is_arm(n: Node) -> bool:
        return n.op != "where" or not _varies(n)

    def applied(n: Node, arms: list[Node]) -> Node:
        if not is_arm(n):
            return with_args(n, arms)
        return n if n.dtype is BOOL else with_args(old, [n if a is choice else a for a in args])

    if any(n.op == "limit" for n in walk([choice], is_arm)):  # which has no value on the host
        return with_args(old, args)
    return rewrite([choice], applied, stop=is_arm)[0]


def _adopt_leaf(value: Node, dtype: DType) -> Node:
    if value.op == "limit":
        return constant(getattr(dtype, value.attr), dtype)
    if value.dtype.is_float and not dtype.is_float:
        raise mistake(
            f"a float cannot meet {dtype} values; write an integer, or make the values floats: "
            f"{cast_advice(dtype, F32)}"
        )
    if value.op == "const":
        if not dtype.lowest <= value.attr <= dtype.highest and not dtype.is_float:
            raise mistake(f"{value.attr} does not fit in {dtype}; af.cast to a wider dtype first")
        return constant(value.attr, dtype)
    if dtype is BOOL:
        raise mistake("a number cannot meet bool values; compare it first, as in `n != 0`")
    if value.level <= Level.ENTRY and is_narrow(dtype):
        return node("cast", dtype, value, attr=_MUST_FIT)
    return convert(value if value.level <= Level.ENTRY else settle(value), dtype)


def is_narrow(dtype: DType) -> bool:
    """Whether a run-time integer could wrap in it."""
    return dtype.is_integer and dtype.size < I64.size


def is_narrowed(value: Node) -> bool:
    """Whether it is a run-time integer that has taken the narrow dtype that it met."""
    return value.op == "cast" and value.attr == _MUST_FIT


def narrowed_while_varying() -> set[Node]:
    """The trace's weak integers that vary, each at the narrow dtype that it met."""
    return {
        new
        for purpose, made in current_trace().rewritten.items()
        if isinstance(purpose, DType) and is_narrow(purpose)
        for old, new in made.items()
        if _varies(old)
    }


def settle(value: Node) -> Node:
    """A weak value that met no dtype: floats take the op's (or f32), integers take i64."""
    if not value.dtype.is_float:
        return adopt(value, I64)
    own = current_trace().dtype
    return adopt(value, own if own.is_float else F32)


def convert(value: Node, dtype: DType) -> Node:
    return value if value.dtype is dtype else node("cast", dtype, value)


def saturated(integer: Node, dtype: DType) -> Node:
    """A weak integer as the nearest value of the dtype that it meets."""
    if not is_narrow(dtype):
        return adopt(integer, dtype)
    integer = node("maximum", WEAK_INT, integer, constant(dtype.lowest, WEAK_INT))
    integer = node("minimum", WEAK_INT, integer, constant(dtype.highest, WEAK_INT))
    return convert(explained(integer, f"The nearest {dtype}"), dtype)


def cast(value: Node, dtype: DType) -> Node:
    """The user's own conversion. Unlike the others, it rounds to a half there and then."""
    if value.op == "limit":
        return adopt(value, dtype)
    if value.dtype.weak and value.level > Level.ENTRY:
        if value.op == "where":  # each arm meets the dtype, and no other on the way
            condition, *arms = value.args
            return node("where", dtype, condition, *(cast(arm, dtype) for arm in arms))
        parts = walk([value], stop=lambda n: not n.dtype.weak)
        needs_dtype = value.dtype.kind == dtype.kind and any(n.op == "limit" for n in parts)
        takes_dtype = needs_dtype or dtype.is_float
        value = adopt(value, dtype, may_wrap=True) if takes_dtype else settle(value)
    if dtype.is_half and value.dtype is not BOOL:
        if value.op != "const":
            return node(f"round_{dtype}", dtype, value)
        with np.errstate(all="ignore"):
            return constant(float(apply(f"round_{dtype}", np.array(value.attr))), dtype)
    is_literal = value.op == "const" and (
        dtype.is_float or (value.dtype.is_integer and dtype.lowest <= value.attr <= dtype.highest)
    )
    return constant(value.attr, dtype) if is_literal else convert(value, dtype)
