"""How an elementary function is defined: its meaning, its slope and its algorithm, in one place."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, overload

from axisfold.language import operations
from axisfold.language.context import Trace, active_trace
from axisfold.language.dtypes import F32, F64, DType
from axisfold.language.graph import Node
from axisfold.language.location import mistake
from axisfold.language.primitives import PRIMITIVES, Array, Primitive
from axisfold.language.tensor import Operand, Tensor, as_node

Formula: TypeAlias = Callable[..., Tensor]


class Algorithm(NamedTuple):
    """What is printed as one function of a library."""

    formula: Formula
    dtypes: Sequence[DType] = (F32, F64)
    without_fma: Formula | None = None
    libm: str | None = None  # None for a part
    metal: str | None = None

    @property
    def parameters(self) -> list[str]:
        return [*inspect.signature(self.formula).parameters]


ALGORITHMS: dict[str, Algorithm] = {}
SLOPES: dict[str, Callable[..., Sequence[Any]]] = {}


@dataclass(frozen=True, kw_only=True)
class function:
    """Decorates an algorithm, and gives the function that ops call, which is one node of a graph.

    The first paragraph of the docstring is for users, and the rest explains the printed code.
    """

    meaning: Callable[..., Array] | None  # None if only lowering writes the function
    # From the result's gradient, the result and the arguments, what each argument gets.
    slope: Callable[..., Sequence[Any]] | None
    cost: int
    ulps: int
    oscillates: bool = False
    libm: str  # the C library's function, which scalar C and CUDA call instead
    metal: str | None = None  # and the one in metal::precise, if there is one

    @overload
    def __call__(self, formula: Callable[[Tensor], Tensor]) -> Callable[[Operand], Tensor]: ...

    @overload
    def __call__(
        self, formula: Callable[[Tensor, Tensor], Tensor]
    ) -> Callable[[Operand, Operand], Tensor]: ...

    def __call__(self, formula: Formula) -> Formula:
        name = formula.__name__
        PRIMITIVES[name] = Primitive(
            self.meaning, self.cost, ulps=self.ulps, oscillates=self.oscillates
        )
        ALGORITHMS[name] = Algorithm(formula, libm=self.libm, metal=self.metal)
        if self.slope:
            SLOPES[name] = self.slope
        return _one_node(formula)


def part(*dtypes: DType, without_fma: Formula | None = None) -> Callable[[Formula], Formula]:
    """Decorates a step that algorithms share, or that an instruction set replaces."""

    def define(formula: Formula) -> Formula:
        ALGORITHMS[formula.__name__] = Algorithm(formula, dtypes, without_fma)
        return _one_node(formula)

    return define


def _one_node(formula: Formula) -> Formula:
    name, own = formula.__name__, [*inspect.signature(formula).parameters]
    names = own if len(own) > 1 else ["value"]  # as in the rest of the language
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(each, kind) for each in names])

    @functools.wraps(formula)
    def call(*args: Operand, **kwargs: Operand) -> Tensor:
        try:
            operands = signature.bind(*args, **kwargs).args
        except TypeError:
            takes = f"takes {len(names)} argument{'s' * (len(names) > 1)}"
            raise mistake(f"af.{name}() {takes}, as in af.{name}{signature}") from None
        return Tensor(operations.real_function(name, f"af.{name}", *map(as_node, operands)))

    call.__doc__ = (formula.__doc__ or "").partition("\n\n")[0]
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


class Run(NamedTuple):
    returned: Any
    trace: Trace


def traced(formula: Callable[..., Any], *arguments: Node) -> Run:
    """Runs a formula on nodes, outside any op."""
    recording = Trace(arguments[0].dtype)
    token = active_trace.set(recording)
    try:
        return Run(formula(*map(Tensor, arguments)), recording)
    finally:
        active_trace.reset(token)
