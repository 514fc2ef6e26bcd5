"""What tracing produces: one op at one dtype."""

import hashlib
from collections import namedtuple
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from axisfold.errors import ArgumentError
from axisfold.language.dtypes import DType
from axisfold.language.graph import FlatNode, Level, Loops, Node, Ranks, flatten, unflatten, walk
from axisfold.language.limits import MAX_INSIDE

_TAKING = ("take", "window", "kth")


class TensorSpec(NamedTuple):
    """A tensor argument or an output."""

    name: str
    dtype: DType
    loops: Loops
    default: float | None = None  # for an argument that may be left out
    ranks: Ranks = None  # for a tensor along a top_k's axis, whose loops are those of a line

    @property
    def is_full(self) -> bool:
        return self.loops == Loops.ALL

    @property
    def has_axis(self) -> bool:
        return Loops.AXIS in self.loops

    @property
    def has_inside(self) -> bool:
        return Loops.INSIDE in self.loops


class ScalarSpec(NamedTuple):
    """A run-time scalar. `dtype` is its C type: f32, f64, i64 or bool."""

    name: str
    dtype: DType
    default: float | None
    is_keyword_only: bool = False


def length(ranks: int | str, scalars: Mapping[str, Any], count: int) -> int:
    """Of a top_k's axis. A k out of range will be refused, and has no elements till then."""
    k = int(scalars[ranks] if isinstance(ranks, str) else ranks)
    return k if 0 <= k <= count else 0


def inside_sizes(given: object) -> tuple[int, ...]:
    """What `inside=` means: one size, or several."""
    sizes = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not sizes or not all(type(size) is int and 1 <= size <= MAX_INSIDE for size in sizes):
        raise ArgumentError(
            f"inside must be a whole number from 1 to {MAX_INSIDE}, or several, not {given!r}"
        )
    return tuple(sorted(set(sizes)))


class Requirement(NamedTuple):
    message: str
    unsupported: bool


@dataclass(frozen=True, eq=False)
class Program:
    name: str
    dtype: DType
    arguments: tuple[TensorSpec | ScalarSpec, ...]
    results: tuple[Node, ...]
    returns_tuple: bool
    conditions: tuple[Node, ...]
    requirements: tuple[Requirement, ...]  # one for each condition
    names: Mapping[Node, str]  # for readers; they are no part of the fingerprint or a pickle
    result_names: tuple[str, ...]  # if it returns a NamedTuple
    result_type: Any  # its class, which a pickle leaves behind
    unroll: int | None = None
    packed: bool = False
    full_range: bool = False  # it claims to be right whenever its result fits
    inside: tuple[int, ...] = ()  # the only sizes of inside that it takes, if it says
    # By a kind's combine function, its test of state "a". A pickle leaves these behind too.
    validity: Mapping[tuple[Node, ...], Node] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return tuple(a for a in self.arguments if isinstance(a, TensorSpec))

    @cached_property
    def scalars(self) -> tuple[ScalarSpec, ...]:
        return tuple(a for a in self.arguments if isinstance(a, ScalarSpec))

    @cached_property
    def most_by_position(self) -> int:
        """How many arguments a call may give without their names."""
        places = [self.arguments.index(spec) for spec in self.scalars if spec.is_keyword_only]
        return min(places, default=len(self.arguments))

    @cached_property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return tuple(
            TensorSpec(
                f"out{position}" if len(self.results) > 1 else "out",
                result.dtype,
                self.loops_of(result),
                ranks=result.ranks,
            )
            for position, result in enumerate(self.results)
        )

    def loops_of(self, result: Node) -> Loops:
        """Those that this value would be written over, as an output."""
        loops = Loops.LINE if result.varies_inside or not self.folds_inside else Loops.OUTSIDE
        is_along = result.level == Level.ELEMENT and result.ranks is None
        return loops | Loops.AXIS if is_along else loops

    @cached_property
    def folds_inside(self) -> bool:
        return any(n.op == "inner" for n in walk(self.results))

    @cached_property
    def tensors(self) -> tuple[TensorSpec, ...]:
        return self.inputs + self.outputs

    @property
    def roots(self) -> tuple[Node, ...]:
        return self.results + self.conditions

    @cached_property
    def uses_index(self) -> bool:
        return any(n.op == "index" for n in walk(self.results))

    @cached_property
    def is_ordered(self) -> bool:
        """Whether it can tell in which order the axis is visited."""
        return self.takes or any(n.op in ("index", "scan", "top_k") for n in walk(self.results))

    @cached_property
    def takes(self) -> bool:
        """Whether it reads a line at other places than a sweep has come to."""
        return any(n.op in _TAKING for n in walk(self.results))

    @cached_property
    def has_windows(self) -> bool:
        return any(n.op == "window" for n in walk(self.results))

    @cached_property
    def taken(self) -> list[TensorSpec]:
        """The inputs that it reads so, which an output therefore cannot simply replace."""
        takers = [n for n in walk(self.results) if n.op in _TAKING]
        read = [n for each in takers for n in each.args[: None if each.op == "window" else 1]]
        nodes = walk(read, stop=lambda n: n.level != Level.ELEMENT)
        found = {n.attr for n in nodes if n.op == "input" and n.level == Level.ELEMENT}
        return [spec for spec in self.inputs if spec in found]

    @cached_property
    def ranks(self) -> list[int | str]:
        """The k of each new axis."""
        found = [*(n.ranks for n in walk(self.results)), *(spec.ranks for spec in self.inputs)]
        return [k for k in dict.fromkeys(found) if k is not None]

    def axis_number(self, ranks: Ranks) -> int:
        """0 for the op's own axis."""
        return 0 if ranks is None else 1 + self.ranks.index(ranks)

    @property
    def output_names(self) -> Sequence[str]:
        return self.result_names or [spec.name for spec in self.outputs]

    @cached_property
    def positions(self) -> list[str]:
        """Which of "outside" and "inside" it asks a line's place in."""
        asked = sorted(n.attr for n in walk(self.results) if n.op == "position")
        # A kernel that folds over inside has that loop itself.
        return [loop for loop in asked if loop == "outside" or not self.folds_inside]

    @cached_property
    def fingerprint(self) -> str:
        """Equal for programs that generate the same code."""
        return hashlib.sha256(repr(self.__reduce__()[1]).encode()).hexdigest()

    def takes_inside(self, size: int) -> bool:
        return not self.inside or size in self.inside

    def check_inside(self, size: int, advice: str = "") -> None:
        if not self.takes_inside(size):
            raise ArgumentError(
                f"{self.name} is declared for an inside of {' or '.join(map(str, self.inside))}, "
                f"but this call's is {size} (the product of the dimensions after the axis)"
                + (advice and f". {advice}")
            )

    def returned(self, results: Sequence[Any]) -> Any:
        """One value for each output, held as the op's function returned its own."""
        if self.result_type:
            return self.result_type._make(results)
        return tuple(results) if self.returns_tuple else results[0]

    def with_roots(self, roots: Sequence[Node]) -> "Program":
        split = len(self.results)
        return replace(self, results=tuple(roots[:split]), conditions=tuple(roots[split:]))

    def __reduce__(self) -> tuple[Any, ...]:
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        fields |= {"results": (None,) * len(self.results), "conditions": (), "names": {}}
        fields |= {"result_type": None, "validity": {}}
        return _restore, (fields, *flatten(self.roots))


def _restore(fields: dict[str, Any], rows: list[FlatNode], roots: list[int]) -> Program:
    if fields["result_names"]:
        fields["result_type"] = namedtuple("Results", fields["result_names"], rename=True)
    return Program(**fields).with_roots(unflatten(rows, roots))
