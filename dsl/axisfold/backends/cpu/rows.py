"""The loops of a tile of rows: one line at a time, with vectors along the axis."""

from collections.abc import Sequence
from typing import NamedTuple

from axisfold.backends.cpu.steps import Place, State, Step
from axisfold.backends.cpu.views import plus_vectors, vectors
from axisfold.loops.statements import (
    Assign,
    Comment,
    Do,
    If,
    Let,
    Loop,
    Statement,
    const,
    counted,
    unrolled,
)
from axisfold.printing.dialect import C_STORAGE

_BELOW_TAIL = "i < count - count % LANES"
_SETTLING_STEPS = 32


class Span(NamedTuple):
    """The part of an axis that a sweep visits."""

    first: str = "tile->first"
    length: str = "tile->count"


def each_row(span: Span, body: Sequence[Statement]) -> list[Statement]:
    return [const("size_t", "count", span.length), counted("row", "tile->lines", body)]


def open_row(step: Step, line_type: str) -> list[Statement]:
    body = [each for view in step.views for each in view.open_row()]
    if step.line_fields:
        lanes = [
            f"    .{name} = line->{name},"
            if dtype.endswith("*")
            else f"    .{name} = lane_{dtype}(&line[row / LANES].{name}, row % LANES),"
            for name, dtype in step.line_fields
        ]
        body.append(const(line_type, "own", "\n".join(["{", *lanes, "}"])))
    return body


def place(step: Step, lanes: str, vector: int = 0) -> Place:
    operands = [view.along_row(vector, lanes) for view in step.views]
    return Place(operands, "index", "&own")


def _start(step: Step, span: Span, line_type: str) -> list[Statement]:
    body = open_row(step, line_type)
    if step.uses_index:
        body.append(Let("vi32", "index", f"indices_from({span.first})"))
    if step.masked:
        body.append(const("size_t", "unmasked", f"elements_up_to({step.bound}, {span.first})"))
    fetched = [*step.prefetched] * step.loop.prefetches_rows + [*step.warmed]
    body += [const("ptrdiff_t", view.ahead, view.member("ahead")) for view in fetched]
    return [*body, Let("size_t", "i", "0")]


def _next_index(step: Step) -> list[Statement]:
    return [Assign("index", "advanced(index)")] * step.uses_index


def _prefetches(step: Step) -> list[Statement]:
    def size(name: str) -> str:
        return f"{vectors(step.loop.steps)} * sizeof({C_STORAGE[name]})"

    body: list[Statement] = []
    for view in step.prefetched if step.loop.prefetches_rows else ():
        fetch = f"prefetch({view.name} + i, {view.ahead}, {size(view.dtype.name)})"
        body.append(If(view.ahead, [Do(fetch)]))
    for view in step.warmed:
        fetch = f"prefetch({view.line('row')} + i, 0, {size(view.dtype.name)})"
        body.append(If(f"{view.ahead} && !tile->first", [Do(fetch)]))
    return body


def _unrolled(step: Step, condition: str, accumulators: Sequence[str] = ()) -> list[Statement]:
    count = step.loop.steps
    states = [accumulators[k % len(accumulators)] for k in range(count)] if accumulators else []
    loops: list[Statement] = []
    for each in filter(None, [step, step.masked]):
        places = [place(each, "LANES", k) for k in range(count)]
        body = _prefetches(step) if each is step else []
        body += each.calls(places, states, "LANES", count % 2 == 0, _next_index(step))
        until = f"{condition} && i < unmasked" if each.masked else condition
        loops.append(Loop("", until, f"i += {vectors(count)}", body))
    return loops


def _rest(step: Step, states: Sequence[str], partial: Sequence[Statement]) -> list[Statement]:
    """What the unrolled loop leaves: whole vectors, and then a part of one."""
    if step.loop.sweep.is_rare:
        lanes = const("size_t", "n", "af_min(count - i, LANES)")
        return [Loop("", "i < count", "i += LANES", [lanes, *partial, *_next_index(step)])]
    whole = Loop(
        "",
        _BELOW_TAIL,
        "i += LANES",
        step.calls([place(step, "LANES")], states, "LANES", after=_next_index(step)),
    )
    return [*[whole] * (step.loop.steps > 1), _tail(partial)]


def _tail(body: Sequence[Statement]) -> Statement:
    return If("count % LANES", [const("size_t", "n", "count % LANES"), *body])


def _masked(step: Step, state: State, at: Place, total: str) -> list[Statement]:
    """Takes in the first n lanes. It is the state that is masked, and never the input."""
    last = f"{total}_next"
    return [
        const(state.type, last, step.call(at, "n", total)),
        Assign(total, state.select("first_lanes(n)", last, total)),
    ]


def _skipping(step: Step, span: Span, end: str) -> list[Statement]:
    if not step.idle:
        return []
    count = step.loop.steps
    indices = [f"indices_from({span.first} + i{plus_vectors(k)})" for k in range(count)]

    def places(own: Step) -> list[Place]:
        return [place(own, "LANES", k)._replace(indices=at) for k, at in enumerate(indices)]

    tests = [step.idle.call(at, "LANES", "total") for at in places(step.idle)]
    body = [
        Let("vbool", "is_idle", tests[0]),
        *(Assign("is_idle", f"and_bool(is_idle, {test})") for test in tests[1:]),
        If("RARELY(!all_lanes(is_idle))", step.calls(places(step), ["total"] * count, "LANES")),
    ]
    return [
        Comment("By now few elements change the state."),
        Loop("", f"i < {end}", f"i += {vectors(count)}", body),
        *[Assign("index", indices[0])] * step.uses_index,
    ]


def _merge_tree(state: State, accumulators: Sequence[str]) -> list[Statement]:
    merges: list[Statement] = []
    while len(accumulators) > 1:
        pairs = zip(accumulators[::2], accumulators[1::2], strict=False)
        merges += [Assign(into, state.merged(into, other)) for into, other in pairs]
        accumulators = accumulators[::2]
    return merges


def fold(step: Step, state: State, span: Span, line_type: str, guard: str) -> list[Statement]:
    """Leaves in `totals[row]` a state whose lanes together come to that row's."""
    loop, stride = step.loop, vectors(step.loop.steps)
    accumulators = [f"s{k}" for k in range(loop.accumulators)]
    run: list[Statement] = [state.declared(accumulators)]
    run += _unrolled(step, "i < end", accumulators) + _merge_tree(state, accumulators)
    whole = f"count - count % ({stride})"
    if loop.sweep.rounds:
        run = [
            Comment("Short runs keep each accumulator small beside what is added to it."),
            const("size_t", "end", f"af_min({whole}, i + {loop.run_steps} * {stride})"),
            *run,
            Assign("total", state.merged("total", "s0")),
        ]
        runs: Statement = Loop("", f"i < {whole}", "", run)
    else:
        end = f"af_min({whole}, {_SETTLING_STEPS} * {stride})" if step.idle else whole
        run = [const("size_t", "end", end), *run, Assign("total", "s0")]
        runs = If(f"count >= {stride}", run + _skipping(step, span, whole))
    partial = _masked(step, state, place(step, "n"), "total")
    body = [*_start(step, span, line_type), runs, *_rest(step, ["total"], partial)]
    if guard:
        body = [If(f"lane_bits(lane_bool(&line[row / LANES].{guard}, row % LANES))", body)]
    body = [Let(state.type, "total", state.identity), *body, Assign("totals[row]", "total")]
    return each_row(span, body)


def _collapse_in_registers(halving: str, state: State) -> Statement:
    """A vector of rows at a time. Past the last row, it takes that one again."""
    load = Assign("own[k]", "totals[af_min(row + k, tile->lines - 1)]")
    body = [
        Let(state.type, "own[LANES]"),
        unrolled("k", "LANES", 16, [load]),
        halved_to_one(halving, "own"),
        Assign("totals[row / LANES]", "own[0]"),
    ]
    return counted("row", "tile->lines", body, "LANES")


def halved_to_one(halving: str, states: str) -> Statement:
    """Merges an array of LANES states into its first, in which each lane is one of them."""
    pair = Assign(f"{states}[k / 2]", halving.format(f"{states}[k]", f"{states}[k + 1]"))
    pairs = Loop("size_t k = 0", "k < left", "k += 2", [pair], unrolled=8)
    return Loop("size_t left = LANES", "left > 1", "left /= 2", [pairs], unrolled=4)


def collapse(halving: str, state: State, is_light: bool) -> list[Statement]:
    """It is much of a light fold's work on short rows, so there it is worth unrolling."""
    alone = Assign("totals[0]", halving.format("totals[0]", "totals[0]"))
    pair = Assign("totals[k / 2]", halving.format("totals[k]", "totals[af_min(k + 1, left - 1)]"))
    one_row = Loop("size_t lanes = LANES", "lanes > 1", "lanes /= 2", [alone])
    in_pairs = Loop(
        "size_t lanes = LANES, left = tile->lines",
        "lanes > 1",
        "lanes /= 2, left = (left + 1) / 2",
        [counted("k", "left", [pair], "2")],
    )
    many = [_collapse_in_registers(halving, state)]
    rest = If("AF_FOR_SPEED && tile->lines >= LANES", many, [in_pairs]) if is_light else in_pairs
    return [
        Comment("Each round halves the lanes that a row occupies, until each lane is a row."),
        If("AF_FOR_SPEED && tile->lines == 1", [one_row], [rest]),
    ]


def store(step: Step, span: Span, line_type: str, tabulates_from: int = 0) -> list[Statement]:
    body = _start(step, span, line_type)
    if tabulates_from:
        body.append(If(f"count >= {tabulates_from}", _tabulated(step)))
    body += _unrolled(step, f"i < count - count % ({vectors(step.loop.steps)})")
    return each_row(span, body + _rest(step, [], step.calls([place(step, "n")], [], "n")))


def _tabulated(step: Step) -> list[Statement]:
    source, target = step.views
    operands = [source.operand(f"({source.type} *)bytes", "LANES"), "table + i"]
    fill = [
        Let("uint8_t", "bytes[LANES]"),
        Do("store_u8(bytes, indices_from(i), LANES)"),
        Do(step.call(Place(operands, "", "&own"), "LANES")),
    ]
    translate = f"translate_{'bytes' if target.dtype.size == 1 else target.dtype.size}"
    return [
        Comment("One byte decides each result, so 256 results serve the row."),
        Let(target.type, "table[256]"),
        Loop("", "i < 256", "i += LANES", fill),
        Do(f"{translate}({target.name}, {source.name}, table, count)"),
        Do("continue"),
    ]
