"""Reduce kinds: an identity and a combine function, folded along the axis."""

from collections.abc import Callable, Sequence
from functools import update_wrapper
from typing import Any

from axisfold.language.context import current_trace
from axisfold.language.dtypes import DType
from axisfold.language.graph import Fold, Level, Node, pick, state, walk
from axisfold.language.limits import MAX_STATE_WIDTH
from axisfold.language.location import mistake, user_location
from axisfold.language.promotion import adopt, cast, settle
from axisfold.language.tensor import Operand, Tensor, as_node

Combine = Callable[[Any, Any], Any]


class ReduceKind:
    """Call it inside an op to fold its arguments, one for each state component, along the axis."""

    def __init__(
        self, combine: Combine, identity: object, step: Combine | None = None, proven: bool = False
    ) -> None:
        update_wrapper(self, combine)
        self.name = getattr(combine, "__name__", "kind")
        self._combine, self._step, self._proven = combine, step, proven
        self._is_tuple = isinstance(identity, tuple | list)
        parts = identity if isinstance(identity, tuple | list) else [identity]
        self._identity = [as_node(part) for part in parts]
        if not 1 <= len(parts) <= MAX_STATE_WIDTH:
            raise mistake(f"a state has 1 to {MAX_STATE_WIDTH} components, not {len(parts)}")
        if any(part.level > Level.UNIFORM for part in self._identity):
            raise mistake("an identity is made of numbers, af.lowest and af.highest")

    def __call__(self, *values: Operand, **options: object) -> Any:
        trace = current_trace()
        if options:
            raise mistake(f"{self.name} takes no options: each call of the op chooses the axis")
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
        fold = Fold(inputs, identity, combine, step).node(self.name)
        if not self._proven:
            trace.custom_folds.setdefault(fold, user_location())
        results: list[Tensor] = [Tensor(pick(fold, position)) for position in range(len(inputs))]
        return tuple(results) if self._is_tuple else results[0]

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


def _component_inputs(values: list[Node]) -> tuple[Node, ...]:
    """A weak argument takes the dtype of the first tensor argument that it could meet."""
    numbers = [n.dtype for n in values if not n.dtype.weak and n.dtype.kind != "bool"]

    def resolved(value: Node) -> Node:
        needs_float = value.dtype.is_float and value.op != "limit"
        fitting = [dtype for dtype in numbers if dtype.is_float or not needs_float]
        return adopt(value, fitting[0]) if fitting else settle(value)

    return tuple(map(resolved, values))


def _identity_at(part: Node, dtype: DType) -> Node:
    if part.op == "const" and part.dtype.is_float and part.attr.is_integer():
        part = as_node(int(part.attr)) if not dtype.is_float else part
    part = adopt(part, dtype)
    return part if part.dtype is dtype else cast(part, dtype)


def reduce_kind(
    identity: "Operand | Sequence[Operand]", step: Combine | None = None
) -> Callable[[Combine], ReduceKind]:
    """Declares an associative, commutative `combine(a, b)` over a value or a tuple.

    `step` is an optional cheaper combine for when `b` is one element that comes after all of `a`.
    """
    if callable(identity):
        raise mistake("a reduce kind needs its identity: write @af.reduce_kind(identity=...)")
    return lambda combine: ReduceKind(combine, identity, step)
