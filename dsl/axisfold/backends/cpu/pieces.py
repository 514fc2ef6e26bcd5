"""The printed pieces of a C kernel, as its templates take them."""

from collections.abc import Sequence
from typing import NamedTuple

from axisfold.backends.cpu.loops import View, Visitor
from axisfold.language.graph import Scan
from axisfold.printing.fields import Field


class Function(NamedTuple):
    head: str
    parameters: list[str]
    body: list[str]


class CStage(NamedTuple):
    body: list[str]
    uses_params: bool
    uses_line: bool
    uses_memory: bool


class CStore(NamedTuple):
    sweep: Visitor
    functions: list[Function]


class CPass(NamedTuple):
    """A fold or a scan."""

    number: str
    title: str
    state: str
    fields: list[Field]
    functions: list[Function]
    sweep: Visitor
    finish: CStage | None
    stem: str
    init_uses_params: bool
    merge_uses_params: bool
    results: Sequence[tuple[Field, View]] = ()  # where a scan writes those that are used
    guard: str | None = None  # the line field that says whether a line needs this pass
    selects: int = 0

    @property
    def total(self) -> str:
        return f"{self.stem}_total{self.number}"

    @property
    def rounds(self) -> bool:
        return self.sweep.loop.sweep.rounds

    @property
    def order(self) -> Scan:
        return self.sweep.loop.sweep.order

    @property
    def with_results(self) -> Visitor:
        """All that a scan's loop addresses."""
        views = [*self.sweep.views, *(view for _, view in self.results)]
        return self.sweep._replace(views=views, uses_index=False)

    @property
    def accumulators(self) -> list[str]:
        return [f"s{at}" for at in range(self.sweep.loop.accumulators)]

    def init(self) -> str:
        return f"{self.stem}_init{self.number}({'tile->params' * self.init_uses_params})"

    def merge(self, a: str, b: str) -> str:
        params = ", tile->params" * self.merge_uses_params
        return f"{self.stem}_merge{self.number}({a}, {b}{params})"


class CSelection(NamedTuple):
    """A top-k."""

    number: str
    title: str
    dtype: str
    selects: int  # the axis of its results
    staging: CStore | None  # computes what is ranked, unless that is an input
    source: int | str  # slots in the tile's views
    targets: list[int | str]
    finish: CStage


class CSpread(NamedTuple):
    """Lists values and their indices. The driver has each chunk made from those when it is read."""

    number: str
    title: str
    type: str
    staging: CStore
    slots: list[int | str]  # of the result, the values and the indices
    axes: tuple[int, int]  # of the result, and of the list
    finish: CStage
    selects: int = 0
