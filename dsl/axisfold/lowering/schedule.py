"""Orders a graph's work into sweeps along a line. Independent folds share a sweep."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from axisfold.language.graph import Fold, Level, Node, Rule, node, rewrite, substitute, walk
from axisfold.language.program import Program, TensorSpec
from axisfold.lowering import rules
from axisfold.lowering.registers import to_registers

# In 32-bit words for each lane. They keep a tile's working set on the stack.
_MAX_PASS_WORDS = 32
_MAX_HOISTED_WORDS = 128


Written = tuple[tuple[TensorSpec, Node], ...]


@dataclass(frozen=True)
class Stage:
    """The work done once a line: before the first sweep, or after one."""

    saves: tuple[Node, ...] = ()
    outputs: Written = ()


@dataclass(frozen=True, eq=False)
class Sweep:
    """One visit to each element. A pass folds, and the store writes the full outputs.

    The states of a pass's folds sit side by side, one field for each component.
    """

    number: int
    folds: tuple[Node, ...] = ()
    picks: tuple[Node, ...] = ()  # how the rest of the graph refers to each field
    identity: tuple[Node, ...] = ()
    step: tuple[Node, ...] = ()  # from state "a" and an element
    merge: tuple[Node, ...] = ()  # from states "a" and "b"
    stores: Written = ()
    after: Stage = field(default_factory=Stage)

    @property
    def roots(self) -> tuple[Node, ...]:
        """What it computes for each element."""
        return (*self.step, *(value for _, value in self.stores))

    @property
    def rounds(self) -> bool:
        return any(Fold.of(fold).rounds for fold in self.folds)


@dataclass(frozen=True)
class Schedule:
    program: Program
    conditions: tuple[Node, ...]
    uniforms: tuple[Node, ...]  # computed by the host, once a call
    tables: tuple[Node, ...]
    start: Stage
    passes: tuple[Sweep, ...]
    store: Sweep | None
    names: Mapping[Node, str]  # the declaration's own

    @property
    def sweeps(self) -> tuple[Sweep, ...]:
        return (*self.passes, self.store) if self.store else self.passes

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (self.start, *(each.after for each in self.passes))

    @cached_property
    def line_values(self) -> tuple[Node, ...]:
        return tuple(value for stage in self.stages for value in stage.saves)

    @cached_property
    def _ready_made(self) -> set[Node]:
        return {*self.uniforms, *self.tables, *self.line_values}

    def work(self, roots: Iterable[Node], given: Node | None = None) -> list[Node]:
        """The nodes that a sweep evaluates or reads for each element, when it is handed `given`."""
        nodes = walk(roots, stop=lambda n: n in self._ready_made or n is given)
        return [n for n in nodes if n is not given]

    def reads(self, roots: Iterable[Node], given: Node | None = None) -> list[TensorSpec]:
        found = {n.attr for n in self.work(roots, given) if n.op == "input"}
        return [spec for spec in self.program.inputs if spec in found and spec.has_axis]


def words(values: Iterable[Node]) -> int:
    return sum(max(value.dtype.size // 4, 1) for value in values)


def make_schedule(program: Program, *own_rules: Rule) -> Schedule:
    """A backend may bring rewrites of its own."""
    # Named values go through each rewrite beside the results, so that they keep their names.
    lowered = rules.optimise(to_registers([*program.results, *program.names]), own_rules)
    results = lowered[: len(program.results)]
    names = dict(zip(lowered[len(results) :], program.names.values(), strict=True))
    nodes = walk(results, stop=lambda n: n.level <= Level.UNIFORM)
    ready, folds = _order_folds(nodes)
    outputs = list(zip(program.outputs, results, strict=True))
    stores = tuple((spec, value) for spec, value in outputs if spec.is_full)
    reduced = tuple((spec, value) for spec, value in outputs if not spec.is_full)

    # Whatever is constant on a line is computed once, as early as it can be, and saved.
    needed = {value for _, value in stores}
    needed |= {value for _, value in reduced if ready[value] < len(folds)}
    for n in nodes:
        needed |= {arg for arg in n.args if n.level > Level.LINE or ready[arg] < ready[n]}
    saved = [n for n in nodes if n.level == Level.LINE and n in needed and n.op != "fold"]
    if words(saved) > _MAX_HOISTED_WORDS:
        saved = [
            n for n in nodes if n.level == Level.LINE and n.op in ("pick", "input", "position")
        ]
    stages = [
        Stage(tuple(n for n in saved if ready[n] == at), reduced if at == len(folds) else ())
        for at in range(len(folds) + 1)
    ]
    products = rules.lone_products(results)
    passes = [_make_pass(at, folds[at], stages[at], products, names) for at in sorted(folds)]
    host = [n for n in nodes if n.level <= Level.UNIFORM and n.op != "const"]
    return Schedule(
        program,
        conditions=tuple(to_registers(program.conditions)),
        uniforms=tuple(n for n in host if n.op != "table"),
        tables=tuple(n for n in host if n.op == "table"),
        start=stages[0],
        passes=tuple(passes),
        store=Sweep(len(passes) + 1, stores=stores) if stores else None,
        names=names,
    )


def _order_folds(nodes: Sequence[Node]) -> tuple[dict[Node, int], dict[int, list[Node]]]:
    """After which pass each value is known, and the folds of each pass."""
    ready: dict[Node, int] = defaultdict(int)
    folds: dict[int, list[Node]] = {}
    for n in nodes:
        ready[n] = max((ready[arg] for arg in n.args), default=0)
        if n.op == "fold":
            ready[n] += 1
            while ready[n] in folds and _state_words([*folds[ready[n]], n]) > _MAX_PASS_WORDS:
                ready[n] += 1
            folds.setdefault(ready[n], []).append(n)
    return ready, folds


def _state_words(folds: Iterable[Node]) -> int:
    return sum(words(Fold.of(fold).inputs) for fold in folds)


def _make_pass(
    number: int, folds: Sequence[Node], after: Stage, products: set[Node], names: dict[Node, str]
) -> Sweep:
    """Adds to `names` those of the kinds' own values."""
    picks: list[Node] = []
    identity: list[Node] = []
    step: list[Node] = []
    merge: list[Node] = []
    for fold_node in folds:
        fold = rules.fuse_into_accumulators(Fold.of(fold_node), products)
        moved = {
            old: node("state", old.dtype, attr=(side, len(picks) + at), level=Level.STATE)
            for side in "ab"
            for at, old in enumerate(fold.state(side))
        }
        element = dict(zip(fold.state("b"), fold.inputs, strict=True))
        merge += substitute(fold.combine, moved)
        step += substitute(fold.step, moved | element)
        own = [n for n in walk(fold.combine + fold.step) if n.level == Level.STATE and n in names]
        for placed in (moved, moved | element):
            names |= zip(substitute(own, placed), [names[n] for n in own], strict=True)
        identity += fold.identity
        picks += [node("pick", n.dtype, fold_node, attr=at) for at, n in enumerate(fold.inputs)]
    step = rewrite(step, rules.drop_infinite_operands, stop=lambda n: n.level < Level.STATE)
    return Sweep(
        number, tuple(folds), tuple(picks), tuple(identity), tuple(step), tuple(merge), after=after
    )
