"""An op's sweeps as a CPU runs them, in a plain notation."""

from axisfold.backends.cpu.tuning import tune
from axisfold.language.dtypes import DTYPES
from axisfold.language.graph import Fold, Node, Ranks, part, pick, substitute, walk
from axisfold.language.program import Program
from axisfold.loops.statements import Assign, Statements
from axisfold.lowering.schedule import Schedule, Sweep
from axisfold.printing.dialect import Dialect
from axisfold.printing.fields import Fields, title
from axisfold.printing.names import ascii_name
from axisfold.printing.printer import Call, print_code
from axisfold.printing.render import render

_SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "lt": "<",
    "le": "<=",
    "eq": "==",
    "ne": "!=",
}
_PLAIN = Dialect(
    types={name: name for name in DTYPES},
    operators={op: f"{{}} {symbol} {{}}" for op, symbol in _SYMBOLS.items()},
    functions={"cast": "<type>({})", "lookup": "{}[{}]", "take": "take({}, {}, {})"},
    call="<op>",
    long_literal="{value}",
    static="const",
)


def _span(ranks: Ranks) -> str:
    return "for each element" if ranks is None else f"for each of the top {ranks}"


def _over_inside(inner: Node) -> dict[Node, Call]:
    values = Fold.of(inner).inputs
    form = f"{ascii_name(inner.attr).strip('_')}_over_inside({', '.join(['{}'] * len(values))})"
    if len(values) == 1:
        return {pick(inner, 0): Call(form, values, inner.dtype.name)}
    picks = [pick(inner, at) for at in range(len(values))]
    components = {n: Call(f"{{}}[{n.attr}]", [inner], n.dtype.name) for n in picks}
    return {inner: Call(form, values, "state")} | components


def _in_order(schedule: Schedule) -> list[Sweep]:
    """Those that fold, each after the windows that it reads."""
    found = []
    for each in schedule.sweeps:
        work = set(schedule.work(each.roots))
        found += [window for window in schedule.windows if work & {*window.picks}] + [each]
    return [each for each in dict.fromkeys(found) if each.folds]


def list_passes(program: Program) -> str:
    tuned = tune(program)
    schedule, kept = tuned.schedule, tuned.kept
    fields = Fields(schedule, ending="")
    sections: list[tuple[str, Statements]] = []
    known: dict[Node, str] = {}
    called = {n: call for inner in schedule.inners for n, call in _over_inside(inner).items()}

    def section(heading: str, names: list[str], roots: list[Node], states: dict[Node, str]) -> None:
        for n in walk(roots, stop=known.__contains__):
            if n.op in ("position", "extent"):
                known[n] = f"{'index' if n.op == 'position' else 'count'}({n.attr})"
            elif n.op == "whole":
                known[n] = fields[part(n.args[0], n.attr)] if n.args else n.attr.name
            elif not n.args and n.op not in ("const", "constants", "state"):
                known[n] = n.attr.name if n.op == "input" else n.attr or n.op
        code = print_code(roots, known | states, _PLAIN, names=fields.names, called=called)
        pairs = zip(names, code.results, strict=True)
        body = [*code.lets, *(Assign(name, text) for name, text in pairs if name != text)]
        if body:
            sections.append((heading, body))

    def computed(heading: str, values: tuple[Node, ...]) -> None:
        section(heading, [fields[n] for n in values], list(values), {})
        known.update(fields.spelled(values, "{name}"))

    for table in schedule.tables:
        section(
            f"once a call, for {table.attr} entries", [f"{fields[table]}[entry]"], [*table.args], {}
        )
        known[table] = fields[table]
    computed("once a call", schedule.uniforms)
    computed("once a line", schedule.stages[0].saves)
    for each in _in_order(schedule):
        states = {n: text.removeprefix("a.") for n, text in fields.states(each).items()}
        names, roots = [f"next {fields[pick]}" for pick in each.picks], list(each.step)
        heading = f"pass {each.number} ({title(each)})"
        if each.guard:
            heading += f" if {fields[each.guard]}"
        if kept and each is kept.keeper:
            names, roots = [*names, "kept"], [*roots, kept.value]
        if each.kind in ("scan", "window"):
            element = dict(zip(Fold.of(each.folds[0]).state("b"), each.step, strict=True))
            roots = substitute(each.merge, element)
            ways = ["reverse"] * each.order.reverse + ["exclusive"] * each.order.exclusive
            heading = f"{each.kind} ({', '.join([title(each), *ways])})"
        elif each.kind != "fold":
            verb = "takes in" if each.kind == "spread" else "ranked by"
            names = [f"{fields[pick]} {verb}" for pick in each.picks][: len(roots)]
        section(f"{heading}, {_span(each.ranks)}", names, roots, states)
        known.update(fields.spelled(each.picks, "{name}"))
        computed("once a line", each.after.saves)
    known.update({kept.value: "kept"} if kept else {})
    for heading, outputs in (
        ("for each line", schedule.stages[-1].outputs),
        *((_span(each.ranks), each.stores) for each in schedule.ranked_stores),
        (_span(None), schedule.store.stores if schedule.store else ()),
    ):
        section(
            f"store, {heading}", [spec.name for spec, _ in outputs], [n for _, n in outputs], {}
        )
    return render("cpu/passes.j2", program=program, sections=sections)
