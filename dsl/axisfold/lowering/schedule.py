"""Orders a graph's work into sweeps along a line. Independent folds share a sweep."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from axisfold.language.dtypes import BOOL
from axisfold.language.graph import (
    Fold,
    Level,
    Node,
    Ranks,
    Rule,
    Scan,
    constant,
    node,
    part,
    pick,
    ranks_of,
    rewrite,
    substitute,
    walk,
    words,
)
from axisfold.language.limits import MAX_BLOCK_FOLDED_WORDS, MAX_BLOCK_STATE_WORDS
from axisfold.language.program import Program, TensorSpec
from axisfold.lowering import rules
from axisfold.lowering.dots import is_dot
from axisfold.lowering.guards import Arms, fold_unscaled_first, guard_of, guarded_folds
from axisfold.lowering.registers import to_registers
from axisfold.lowering.shortcuts import sums_without_zero_tests
from axisfold.lowering.takes import addressed, with_whole_sources
from axisfold.lowering.trust import trusted

# In 32-bit words for each lane. They keep a tile's working set on the stack.
_MAX_PASS_WORDS = 32
_MAX_HOISTED_WORDS = 128
_LISTING = ("top_k", "spread")  # each has a pass to itself, which leaves values and indices
_SELECTING = (*_LISTING, "kth")

Written = tuple[tuple[TensorSpec, Node], ...]


@dataclass(frozen=True)
class Stage:
    """The work done once a line: before the first sweep, or after one."""

    saves: tuple[Node, ...] = ()
    outputs: Written = ()


@dataclass(frozen=True, eq=False)
class Sweep:
    """One visit to each element. A pass folds or selects, a scan runs, and a store writes outputs.

    The states of a pass's folds sit side by side, one field for each component. The `step` of a
    scan or a selection is just its element.
    """

    number: int
    folds: tuple[Node, ...] = ()
    picks: tuple[Node, ...] = ()  # how the rest of the graph refers to each field
    identity: tuple[Node, ...] = ()
    step: tuple[Node, ...] = ()  # from state "a" and an element
    merge: tuple[Node, ...] = ()  # from states "a" and "b"
    stores: Written = ()
    after: Stage = field(default_factory=Stage)
    ranks: Ranks = None  # the axis that it runs along
    arms: Arms = ()  # only lines that take all of these need the pass

    @property
    def guard(self) -> Node | None:
        return guard_of(self.arms) if self.arms else None

    @property
    def is_rare(self) -> bool:
        return any(arm.is_rare for arm in self.arms)

    @property
    def trusted(self) -> Node | None:
        """For a scan that rounds, whether state "a" is as good as an in-order loop's."""
        return self.trust(with_margin=False) if self.kind == "scan" and self.rounds else None

    def trust(self, with_margin: bool) -> Node:
        fold = Fold.of(self.folds[0])
        return constant(True, BOOL) if self.order.restarts else trusted(fold, with_margin)

    @property
    def kind(self) -> str:
        """fold, inner, scan, window, top_k, spread, kth or store."""
        return self.folds[0].op if self.folds else "store"

    @property
    def leaves_parts(self) -> bool:
        """Whether its results lie along an axis."""
        return any(each.op == "part" for each in self.picks)

    @property
    def order(self) -> Scan:
        order: Scan = self.folds[0].attr
        return order

    @property
    def roots(self) -> tuple[Node, ...]:
        """What it computes for each element."""
        return (*self.step, *(value for _, value in self.stores))

    @property
    def varies_inside(self) -> bool:
        return any(root.varies_inside for root in self.roots)

    @property
    def rounds(self) -> bool:
        return self.kind not in _SELECTING and any(Fold.of(fold).rounds for fold in self.folds)


@dataclass(frozen=True)
class Schedule:
    program: Program
    conditions: tuple[Node, ...]
    uniforms: tuple[Node, ...]  # computed by the host, once a call
    tables: tuple[Node, ...]
    start: Stage
    passes: tuple[Sweep, ...]
    scans: tuple[Sweep, ...]  # each after those that it reads
    windows: tuple[Sweep, ...]  # whatever reads one computes it, a chunk at a time
    ranked_stores: tuple[Sweep, ...]
    store: Sweep | None
    names: Mapping[Node, str]  # the declaration's own
    # Each fold over inside, after those that it reads. Whatever reads one computes it.
    inners: Mapping[Node, Sweep]

    @cached_property
    def sweeps(self) -> tuple[Sweep, ...]:
        """In an order that works: each scan comes just before the first sweep that needs it."""
        consumers = (*self.passes, *self.ranked_stores, *filter(None, [self.store]))
        return tuple(dict.fromkeys(s for each in consumers for s in (*self.scans_for(each), each)))

    @property
    def is_staged(self) -> bool:
        """Whether a sweep hands values along an axis to another."""
        return bool(self.scans or self.windows or self.program.ranks)

    def scans_for(self, sweep: Sweep) -> list[Sweep]:
        """Those that it reads, directly or through other scans."""
        reached = set(walk(sweep.roots, stop=lambda n: n.level <= Level.LINE or n.op in _LISTING))
        return [scan for scan in self.scans if scan.folds[0] in reached]

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (self.start, *(each.after for each in self.passes))

    @cached_property
    def line_values(self) -> tuple[Node, ...]:
        return tuple(value for stage in self.stages for value in stage.saves)

    @cached_property
    def sources(self) -> list[Node]:
        """The `whole` inputs and results of top-ks that it reads at any position."""
        roots = [root for each in (*self.sweeps, *self.windows) for root in each.roots]
        roots += [*self.line_values, *(value for _, value in self.stages[-1].outputs)]
        return [n for n in walk(roots) if n.op == "whole"]

    @cached_property
    def _ready_made(self) -> set[Node]:
        return {*self.uniforms, *self.tables, *self.line_values}

    def work(self, roots: Iterable[Node], *given: Node | None) -> list[Node]:
        """The nodes that a sweep evaluates or reads for each element, when it is handed `given`."""

        def is_ready(n: Node) -> bool:
            return n in self._ready_made or n.op in ("part", "whole") or n in given

        nodes = walk(roots, is_ready)
        return [n for n in nodes if n not in given]

    def reads(self, roots: Iterable[Node], given: Node | None = None) -> list[TensorSpec]:
        found = {n.attr for n in self.work(roots, given) if n.op == "input"}
        return [spec for spec in self.program.inputs if spec in found and spec.has_axis]


def make_schedule(
    program: Program, *own_rules: Rule, passes_are_cheap: bool = True, window_words: int = 0
) -> Schedule:
    """A backend may bring rewrites of its own. Unless a pass that few lines take is cheap there,
    it gets needless sums and tests instead. It has loops for windows of up to `window_words`.
    """
    # Named values go through each rewrite beside the results, so that they keep their names.
    lowered = addressed([*program.results, *program.names], window_words)
    lowered = fold_unscaled_first(to_registers(lowered))
    lowered = rules.optimise(lowered, [with_whole_sources, *own_rules])
    if passes_are_cheap and not program.folds_inside:
        lowered = sums_without_zero_tests(lowered)
    results = lowered[: len(program.results)]
    names = dict(zip(lowered[len(results) :], program.names.values(), strict=True))
    arms = guarded_folds(results, speculates=not passes_are_cheap)
    guards = {fold: guard_of(own) for fold, own in arms.items()}

    def awaited(n: Node) -> Sequence[Node]:
        return (guards[n], *n.args) if n in guards else n.args

    nodes = walk(results, stop=lambda n: n.level <= Level.UNIFORM, edges=awaited)
    ready, folds = _order_folds(nodes, guards, program)
    outputs = list(zip(program.outputs, results, strict=True))
    stores = tuple((spec, value) for spec, value in outputs if spec.has_axis)
    reduced = tuple((spec, value) for spec, value in outputs if value.level < Level.ELEMENT)
    ranked = {k: tuple(each for each in outputs if each[0].ranks == k) for k in program.ranks}

    needed = {value for _, value in stores} | {*guards.values()}
    needed |= {value for _, value in reduced if ready[value] < len(folds)}
    saved = _saved(nodes, needed, {*guards.values()}, ready, program)
    stages = [
        Stage(tuple(n for n in saved if ready[n] == at), reduced if at == len(folds) else ())
        for at in range(len(folds) + 1)
    ]
    products = rules.lone_products(results)
    passes = [
        _make_selection(at, folds[at][0], stages[at])
        if folds[at][0].op in _SELECTING
        else _make_pass(at, folds[at], stages[at], products, names, arms.get(folds[at][0], ()))
        for at in sorted(folds)
    ]
    scans, windows = (
        tuple(_make_scan(at, n) for at, n in enumerate((n for n in nodes if n.op == op), 1))
        for op in ("scan", "window")
    )
    host = [n for n in nodes if n.level <= Level.UNIFORM and n.op not in ("const", "constants")]
    return Schedule(
        program,
        conditions=tuple(to_registers(program.conditions)),
        uniforms=tuple(n for n in host if n.op != "table"),
        tables=tuple(n for n in host if n.op == "table"),
        start=stages[0],
        passes=tuple(passes),
        scans=scans,
        windows=windows,
        ranked_stores=tuple(
            Sweep(at, stores=own, ranks=k) for at, (k, own) in enumerate(ranked.items(), 1) if own
        ),
        store=Sweep(len(passes) + 1, stores=stores) if stores else None,
        names=names,
        inners={
            n: _make_pass(at, [n], Stage(), products, names, ())
            for at, n in enumerate((n for n in nodes if n.op == "inner"), 1)
        },
    )


def _saved(
    nodes: Sequence[Node],
    needed: set[Node],
    guards: set[Node],
    ready: Mapping[Node, int],
    program: Program,
) -> list[Node]:
    """Whatever is constant on a line is computed once, as early as it can be, and saved."""

    def is_block(n: Node) -> bool:
        return program.folds_inside and n.varies_inside

    # A block that is made from the inputs alone is read again, which costs less than keeping it.
    # Nor is one kept that a stage folds, as it would have to be written before that stage ends.
    # A product of bytes makes its own from the inputs.
    inners = (n for n in nodes if n.op == "inner")
    folded = set(walk(n for n in inners if n.level == Level.LINE or is_dot(n)))
    derived = (n for n in nodes if is_block(n) and n.level == Level.LINE and n.op != "pick")
    reread = {n for n in derived if not ready[n] or n in folded}
    for n in nodes:
        needed |= {arg for arg in n.args if n.level > Level.LINE or ready[arg] < ready[n]}
        if is_block(n):
            needed |= {n} if n.op == "pick" else {arg for arg in n.args if not is_block(arg)}
    on_line = [n for n in nodes if n.level == Level.LINE and n not in reread]
    saved = [n for n in on_line if n in needed and n.op not in ("fold", "inner")]
    block_words = words(filter(is_block, saved)) * max(program.inside, default=1)
    if words(saved) <= _MAX_HOISTED_WORDS and block_words <= MAX_BLOCK_FOLDED_WORDS:
        return saved
    ranks = {n.args[1] for n in nodes if n.op == "kth"}
    least = ("pick", "inner_pick", "kth", "input", "position")
    return [n for n in on_line if n.op in least or n in guards | ranks]


def _order_folds(
    nodes: Sequence[Node], guards: Mapping[Node, Node], program: Program
) -> tuple[dict[Node, int], dict[int, list[Node]]]:
    """After which pass each value is known, and the folds of each pass."""
    ready: dict[Node, int] = defaultdict(int)
    folds: dict[int, list[Node]] = {}
    for n in nodes:
        ready[n] = max((ready[arg] for arg in n.args), default=0)
        if n in guards:
            ready[n] = max(ready[n], ready[guards[n]])
        if n.op in ("fold", *_SELECTING):
            ready[n] += 1
            while ready[n] in folds and not _share_a_pass([*folds[ready[n]], n], guards, program):
                ready[n] += 1
            folds.setdefault(ready[n], []).append(n)
    return ready, folds


def _share_a_pass(folds: Sequence[Node], guards: Mapping[Node, Node], program: Program) -> bool:
    if any(n.op in _SELECTING for n in folds):
        return False
    if len({(ranks_of(n.args), guards.get(n)) for n in folds}) > 1:
        return False
    state = sum(words(Fold.of(fold).inputs) for fold in folds)
    if program.folds_inside and any(n.varies_inside for n in folds):
        fits = state * program.inside[-1] <= MAX_BLOCK_STATE_WORDS
        if not (fits and all(n.varies_inside for n in folds)):
            return False
    return state <= _MAX_PASS_WORDS


def _make_scan(number: int, scan: Node) -> Sweep:
    fold = Fold.of(scan)
    parts = tuple(part(scan, at) for at in range(len(fold.inputs)))
    return Sweep(number, (scan,), parts, fold.identity, fold.inputs, fold.combine, ranks=scan.ranks)


def _make_selection(number: int, top: Node, after: Stage) -> Sweep:
    if top.op == "kth":
        return Sweep(number, (top,), (top,), step=top.args[:1], after=after)
    parts, step = (part(top, 0), part(top, 1)), top.args[: 1 if top.op == "top_k" else 2]
    return Sweep(number, (top,), parts, step=step, after=after, ranks=ranks_of(step))


def _make_pass(
    number: int,
    folds: Sequence[Node],
    after: Stage,
    products: set[Node],
    names: dict[Node, str],
    arms: Arms,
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
        picks += [pick(fold_node, at) for at in range(len(fold.inputs))]
    step = rewrite(step, rules.drop_infinite_operands, stop=lambda n: n.level < Level.STATE)
    return Sweep(
        number,
        tuple(folds),
        tuple(picks),
        tuple(identity),
        tuple(step),
        tuple(merge),
        after=after,
        ranks=ranks_of(folds[0].args),
        arms=arms,
    )
