"""The work that is done once a line, before pass 1 or after a pass."""

from collections.abc import Sequence

from axisfold.backends.cpu.steps import State, Steps
from axisfold.backends.cpu.views import View, along_inside
from axisfold.language.graph import Loops, Node, walk
from axisfold.loops.statements import Assign, Do, Function, Let, Loop, Statement, const, counted
from axisfold.lowering.schedule import Written
from axisfold.printing.printer import Code


def each_vector(body: Sequence[Statement]) -> Loop:
    """Of the tile's lines."""
    return Loop("size_t v = 0", "v * LANES < tile->lines", "v++", body)


def line_gap(view: View) -> str:
    """Between the lanes of vector `v` of the tile's lines."""
    if Loops.OUTSIDE not in view.loops:
        return "0"
    return f"af_line_gap(tile, v) * {view.member('line_stride')}"


def stage(steps: Steps, number: int, state: State | None = None) -> list[Statement]:
    """Calls that do it. `state` is that of the `totals` which the pass has left, if it has any."""
    own = steps.schedule.stages[number]
    name = f"{steps.stem}_{f'finish{number}' if number else 'start'}"
    saves = [n for n in own.saves if not steps.is_block(n)]
    outputs = tuple(each for each in own.outputs if not steps.is_block(each[1]))
    block_saves = [n for n in own.saves if n not in saves and n.op != "pick"]
    block_outputs = tuple(each for each in own.outputs if each not in outputs)
    picks = steps.schedule.passes[number - 1].picks if state else ()
    return [
        *_for_lines(steps, name, saves, outputs, picks, state),
        *_for_blocks(steps, f"{name}_blocks", block_saves, block_outputs),
    ]


def _work(steps: Steps, roots: Sequence[Node], fresh: Sequence[Node]) -> list[Node]:
    """What the roots are made from, as far back as the line values that are not `fresh`."""
    schedule = steps.schedule
    ready = {*schedule.line_values, *steps.params} - {*fresh}
    return walk(roots, stop=lambda n: n in ready or n.op in ("pick", "part", "whole", "kth"))


def _for_lines(
    steps: Steps,
    name: str,
    saves: Sequence[Node],
    outputs: Written,
    picks: Sequence[Node],
    state: State | None,
) -> list[Statement]:
    views, roots = steps.views, [*saves, *(value for _, value in outputs)]
    nodes = _work(steps, roots, saves)
    earlier = [n for n in nodes if n in steps.schedule.line_values and n not in saves]
    known = steps.on_line(earlier, "line[v].")
    known |= {n: state.member("totals[v]", steps.fields[n]) for n in picks if state}
    loads: list[Statement] = []
    for n in (n for n in nodes if n.op in ("input", "position") and n not in known):
        view = views.input(n.attr) if n.op == "input" else views.position(n)
        known[n], address = view.name, view.line("first")
        if view.has_blocks:
            loads.append(Let(f"{view.type} *", view.name, address))
            loads.append(const("ptrdiff_t", view.gap, line_gap(view)))
        else:
            value = (
                view.apart(address, line_gap(view), "n")
                if steps.inside
                else view.operand(address, "n")
            )
            loads.append(const(view.vector_type, view.name, value))
    for n in (n for n in nodes if n.op == "whole"):
        known[n] = f"&{views.source(n).name}, 0"
        loads.append(views.source(n).open_source("first", is_row=False))
    code = steps.print(roots, known)
    results = iter(code.results)
    body = [*loads, *code.lets]
    body += [Assign(f"line[v].{steps.fields[value]}", next(results)) for value in saves]
    for view in (views.output(spec) for spec, _ in outputs):
        how = f"scatter_{view.dtype}" if steps.inside else f"store_{view.dtype}"
        where = [view.line("first"), *[line_gap(view)] * bool(steps.inside)]
        body.append(Do(f"{how}({', '.join(where)}, {next(results)}, n)"))
    if loads or outputs or any(n.op == "inner" for n in nodes):
        first = const(
            "size_t", "first", "af_first_line(tile, v, LANES)" if steps.inside else "v * LANES"
        )
        lanes = const("size_t", "n", "af_min(LANES, tile->lines - v * LANES)")
        body = [*[first] * bool(loads or outputs), lanes, *body]
    parameters = {"tile": "const af_tile *tile"}
    if saves or earlier:
        parameters["line"] = f"{steps.line_type} *line"
    if state and not code.reads.isdisjoint(picks):
        parameters["totals"] = f"const {state.type} *totals"
    return _defined(steps, name, parameters, code, each_vector(body)) if roots else []


def _for_blocks(
    steps: Steps, name: str, saves: Sequence[Node], outputs: Written
) -> list[Statement]:
    views, roots = steps.views, [*saves, *(value for _, value in outputs)]
    nodes = _work(steps, roots, saves)
    earlier = [n for n in nodes if n in steps.schedule.line_values and n not in saves]
    read = {
        n: along_inside(views.input(n.attr)) for n in nodes if n.op == "input" and n not in earlier
    }
    code = steps.print(
        roots, steps.on_line(earlier, "line->") | {n: v.name for n, v in read.items()}
    )
    results = iter(code.results)
    lanes = const("size_t", "n", f"af_min({steps.inside} - column, LANES)")
    body: list[Statement] = [lanes if read or outputs else Do("(void)tile")]
    body += [const(v.vector_type, v.name, v.operand(v.column(), "n")) for v in read.values()]
    body += code.lets
    body += [Assign(steps.on_line(saves, "line->")[value], next(results)) for value in saves]
    for view in (views.output(spec) for spec, _ in outputs):
        body.append(Do(f"store_{view.dtype}({view.column()}, {next(results)}, n)"))
    parameters = {"tile": "const af_tile *tile"}
    if saves or earlier:
        parameters["line"] = f"{steps.line_type} *line"
    loop = counted("column", str(steps.inside), body, "LANES")
    return _defined(steps, name, parameters, code, loop) if roots else []


def _defined(
    steps: Steps, name: str, parameters: dict[str, str], code: Code, loop: Loop
) -> list[Statement]:
    params = [Let(steps.params_type, "params", "tile->params")] * len(steps.params_parameter(code))
    steps.definitions.append(Function("HELPER void", name, [*parameters.values()], [*params, loop]))
    return [Do(f"{name}({', '.join(parameters)})")]
