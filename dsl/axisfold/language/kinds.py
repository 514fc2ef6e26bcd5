"""Reduce kinds: an identity and a combine function, folded or scanned along the axis."""

import inspect
from collections.abc import Callable, Sequence
from functools import update_wrapper
from typing import Any

from axisfold.language import functions
from axisfold.language.addressing import running_parts
from axisfold.language.comparisons import truth
from axisfold.language.context import current_trace
from axisfold.language.dtypes import I32, DType
from axisfold.language.graph import Fold, Level, Node, Scan, part, pick, ranks_of, state, walk
from axisfold.language.limits import MAX_STATE_WIDTH, MAX_WINDOW
from axisfold.language.location import mistake, user_location
from axisfold.language.promotion import adopt, cast, settle
from axisfold.language.tensor import Axis, Inside, Operand, Outside, Tensor, as_node

Combine = Callable[[Any, Any], Any]


class ReduceKind:
    """Call it inside an op to fold its arguments, one for each component of its state."""

    def __init__(
        self,
        combine: Combine,
        identity: object,
        step: Combine | None = None,
        proven: bool = False,
        commutative: bool = True,
        valid: Callable[[Any], Operand] | None = None,
    ) -> None:
        update_wrapper(self, combine)
        self.name = getattr(combine, "__name__", "kind")
        self._combine, self._step, self._proven = combine, step, proven
        self._commutative, self._valid = bool(commutative), valid
        self._is_tuple = isinstance(identity, tuple | list)
        parts = identity if isinstance(identity, tuple | list) else [identity]
        self._identity = [as_node(each) for each in parts]
        if not 1 <= len(parts) <= MAX_STATE_WIDTH:
            raise mistake(f"a state has 1 to {MAX_STATE_WIDTH} components, not {len(parts)}")
        if valid is not None and not _takes_one_argument(valid):
            raise mistake("valid= is a function of one state, as in lambda state: state[0] > 0")
        if any(each.level > Level.UNIFORM for each in self._identity):
            raise mistake("an identity is made of numbers, af.lowest and af.highest")

    def __call__(self, *values: Operand, over: type = Axis, **options: object) -> Any:
        if options:
            raise mistake(
                f"{self.name} takes no options but over=af.Inside: each call of the op chooses "
                "the axis"
            )
        fold, is_inner = self._applied(values), is_over_inside(over)
        if is_inner and not self._commutative:
            raise mistake(f"{self.name} is not commutative, so it cannot fold over=af.Inside")
        if self._commutative:
            made = self._checked(fold.over_inside(self.name) if is_inner else fold.node(self.name))
            return self._returned([Tensor(pick(made, at)) for at in range(len(values))])
        made = self._checked(fold.node(Scan(self.name, False, False, False)))
        return self._returned([_last(part(made, at), e) for at, e in enumerate(fold.identity)])

    def scan(self, *values: Operand, reverse: bool = False, exclusive: bool = False) -> Any:
        """At each place, the fold of the elements up to it, or if `exclusive` before it."""
        if not (isinstance(reverse, bool) and isinstance(exclusive, bool)):
            raise mistake("a scan's `reverse` and `exclusive` are True or False, fixed in the op")
        order = Scan(self.name, reverse, exclusive, self._commutative)
        made = self._checked(self._applied(values).node(order))
        return self._returned([Tensor(part(made, at)) for at in range(len(values))])

    def window(self, *values: Operand, size: "Operand | None" = None) -> Any:
        """At each place, the fold of the last `size` elements, or of fewer at the start."""
        if size is None:
            raise mistake(f"a window's size goes by name, as in {self.name}.window(x, size=20)")
        fold, order = self._applied(values), Scan(self.name, False, False, self._commutative)
        if ranks_of(fold.inputs) is not None:
            raise mistake("a window moves along the op's own axis, and not along af.top_k's")
        if _runs_backward(fold):
            raise mistake(
                "a window cannot read the result of a reverse scan; return that from one op and "
                "pass it to another"
            )
        made = self._checked(fold.window(order, _window_size(size)))
        return self._returned([Tensor(part(made, at)) for at in range(len(values))])

    def _checked(self, made: Node) -> Node:
        if self._valid:
            fold = Fold.of(made)
            a: list[Tensor] = [*map(Tensor, fold.state("a"))]
            holds = truth(as_node(self._valid(self._returned(a))))
            if any(n.level in (Level.LINE, Level.ELEMENT) for n in walk([holds])):
                raise mistake(f"{self.name}'s valid= may use only a state, scalars and af.count()")
            current_trace().validity[fold.combine] = holds
        if not self._proven:
            current_trace().custom_folds.setdefault(made, user_location())
        return made

    def _returned(self, results: list[Tensor]) -> Any:
        return tuple(results) if self._is_tuple else results[0]

    def _applied(self, values: Sequence[Operand]) -> Fold:
        current_trace()
        if len(values) != len(self._identity):
            raise mistake(
                f"{self.name} folds {len(self._identity)} value(s), one for each component "
                f"of its identity, but got {len(values)}"
            )
        inputs = _component_inputs([as_node(value) for value in values])
        if any(n.level in (Level.ENTRY, Level.STATE) for n in inputs):
            raise mistake(
                "a combine or table function cannot fold; "
                "for the greater or lesser of two values write af.maximum or af.minimum"
            )
        dtypes = [n.dtype for n in inputs]
        combine = self._trace(self._combine, dtypes)
        step = self._trace(self._step, dtypes) if self._step else combine
        identity = tuple(map(_identity_at, self._identity, dtypes))
        return Fold(inputs, identity, combine, step)

    def _trace(self, function: Combine, dtypes: list[DType]) -> tuple[Node, ...]:
        a: tuple[Tensor, ...] = tuple(map(Tensor, state("a", dtypes)))
        b: tuple[Tensor, ...] = tuple(map(Tensor, state("b", dtypes)))
        returned = function(a, b) if self._is_tuple else function(a[0], b[0])
        parts = returned if isinstance(returned, tuple | list) else [returned]
        if returned is None or len(parts) != len(dtypes):
            raise mistake(f"{self.name} must return {len(dtypes)} value(s), like its identity")
        results = tuple(adopt(as_node(p), dtype) for p, dtype in zip(parts, dtypes, strict=True))
        for position, (result, dtype) in enumerate(zip(results, dtypes, strict=True)):
            if result.dtype is not dtype:
                raise mistake(
                    f"{self.name} returns {result.dtype} for component {position}, which is "
                    f"{dtype} in this call; af.cast the result, or the value that is folded"
                )
        if any(n.level in (Level.LINE, Level.ELEMENT) for n in walk(results)):
            raise mistake(
                f"{self.name} may use only its two states, scalars and af.count(); "
                "pass other values, af.index() too, as components of the state"
            )
        return results


def _takes_one_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    return True


def _runs_backward(fold: Fold) -> bool:
    earlier = [result.args[0] for result in running_parts(fold.inputs)]
    return any(each.attr.reverse or _runs_backward(Fold.of(each)) for each in earlier)


def _window_size(size: Operand) -> Node:
    given = as_node(size)
    if not given.dtype.is_integer or given.level > Level.UNIFORM:
        raise mistake(
            "a window's size is a whole number or an `int` argument, as in def op(x, size: int)"
        )
    if given.op == "const":
        if not 1 <= given.attr <= MAX_WINDOW:
            raise mistake(f"a window's size must be from 1 to {MAX_WINDOW}, not {given.attr}")
    else:
        called = f"`{given.attr}`" if given.op == "scalar" else "its size"
        wanted: Tensor = Tensor(given)
        functions.require(wanted >= 1, f"a window needs {called} to be at least 1")
        too_long = f"a window needs {called} to be at most {MAX_WINDOW}"
        functions.require(wanted <= MAX_WINDOW, too_long, unsupported=True)
    message = "positions are i32, so the axis must be shorter than 2**31"
    functions.require(functions.count() < 2**31, message, unsupported=True)
    return cast(given, I32)


def is_over_inside(over: object) -> bool:
    """What a fold's `over=` says."""
    if over is not Axis and over is not Inside:
        given = "af.Outside" if over is Outside else repr(over)
        raise mistake(
            f"a fold is over=af.Axis or over=af.Inside, not over={given}; each call chooses "
            "which dimensions those are, as in op(x, axis=1)"
        )
    if over is Inside:
        current_trace().require_inside()
    return over is Inside


def length_of(value: Node, over: type = Axis) -> Tensor:
    """Of inside, or of the axis that a value lies along."""
    return functions.count(Inside if over is Inside else Tensor(value))


def _last(running: Node, identity: Node) -> Tensor:
    """A fold in order is where its scan ends. A maximum picks that out, and changes no bit."""
    count, position = length_of(running), functions.index()
    if running.ranks is not None:
        ones = functions.cast(functions.where(Tensor(running), 1, 1), "i32")
        position = ReduceKind(_sum, 0, proven=True).scan(ones, exclusive=True)
    only_last = functions.where(position == count - 1, Tensor(running), functions.lowest)
    last = ReduceKind(_last_one, functions.lowest, proven=True)(only_last)
    return functions.where(count > 0, last, Tensor(identity))


def _sum(a: Tensor, b: Tensor) -> Tensor:
    return a + b


def _last_one(a: Tensor, b: Tensor) -> Tensor:
    return functions.maximum(a, b)


def _component_inputs(values: list[Node]) -> tuple[Node, ...]:
    """A weak argument takes the dtype of the first tensor argument that it could meet."""
    numbers = [n.dtype for n in values if not n.dtype.weak and n.dtype.kind != "bool"]

    def resolved(value: Node) -> Node:
        needs_float = value.dtype.is_float and value.op != "limit"
        fitting = [dtype for dtype in numbers if dtype.is_float or not needs_float]
        return adopt(value, fitting[0]) if fitting else settle(value)

    return tuple(map(resolved, values))


def _identity_at(start: Node, dtype: DType) -> Node:
    if start.op == "const" and start.dtype.is_float and start.attr.is_integer():
        start = as_node(int(start.attr)) if not dtype.is_float else start
    start = adopt(start, dtype)
    return start if start.dtype is dtype else cast(start, dtype)


def reduce_kind(
    identity: "Operand | Sequence[Operand]",
    step: Combine | None = None,
    commutative: bool = True,
    valid: Callable[[Any], Operand] | None = None,
) -> Callable[[Combine], ReduceKind]:
    """Declares an associative `combine(a, b)` over a value or a tuple.

    `step` is an optional cheaper combine for when `b` is one element that comes after all of `a`.
    Unless it is `commutative`, `a` is always the part of the line that is visited first.
    `valid` says which states can occur, if the laws hold only for those.
    """
    if callable(identity):
        raise mistake("a reduce kind needs its identity: write @af.reduce_kind(identity=...)")
    return lambda combine: ReduceKind(combine, identity, step, commutative=commutative, valid=valid)
