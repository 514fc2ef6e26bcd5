"""What a trace in progress has collected, beside the values that the op returns."""

from collections.abc import Collection
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType

from axisfold.language.dtypes import DType
from axisfold.language.graph import Node
from axisfold.language.limits import MAX_NODES
from axisfold.language.location import Location, mistake, user_frame
from axisfold.language.program import Requirement


@dataclass
class Trace:
    dtype: DType
    inside: tuple[int, ...] = ()
    f32_scalars: Collection[str] = ()
    requirements: dict[Node, Requirement] = field(default_factory=dict)
    custom_folds: dict[Node, Location] = field(default_factory=dict)
    validity: dict[tuple[Node, ...], Node] = field(default_factory=dict)
    nodes: set[Node] = field(default_factory=set)
    # What each rewrite of weak values has made so far, so that a long chain is walked once.
    rewritten: dict[object, dict[Node, Node]] = field(default_factory=dict)

    frames: dict[FrameType, None] = field(default_factory=dict)  # whose variables name values

    def require_inside(self) -> None:
        if not self.inside:
            raise mistake(
                "an op that folds over=af.Inside is compiled for its size of inside, so state "
                'that, as in @af.op(dtypes=["f32"], inside=32)'
            )

    def record(self, node: Node) -> None:
        self.frames[user_frame()] = None
        self.nodes.add(node)
        if len(self.nodes) > MAX_NODES:
            raise mistake(f"an op may have at most {MAX_NODES} operations; split this one")


active_trace: ContextVar[Trace | None] = ContextVar("axisfold trace", default=None)


def current_trace() -> Trace:
    trace = active_trace.get()
    if trace is None:
        raise mistake(
            "this works only inside a function decorated with @af.op; "
            "to reduce an array, call an op, such as af.ops.sum(array)"
        )
    return trace
