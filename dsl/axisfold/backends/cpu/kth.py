"""Hands a line's keys to the selection in `simd/takes.h`, in either strategy."""

from axisfold.backends.cpu import rows
from axisfold.backends.cpu.stages import each_vector
from axisfold.backends.cpu.steps import PARAMS, State, Steps
from axisfold.backends.cpu.tuning import TunedSweep
from axisfold.language.graph import Level, Node
from axisfold.loops.statements import Assign, Do, Function, Let, Statement, const, counted, stacked
from axisfold.printing.dialect import C_STORAGE


def each_line(steps: Steps, loop: TunedSweep, state: State) -> list[Statement]:
    """Leaves in each lane of `totals` the key that its line has at its rank."""
    (selection,) = loop.sweep.folds
    _, rank, count = selection.args

    def number(value: Node) -> str:
        if value.level == Level.LINE:
            return f"first_lane(lane_i32(&line[v].{steps.fields[value]}, lane))"
        return str(value.attr) if value.op == "const" else steps.uniform(value)

    line = "line" if steps.schedule.line_values else "NULL"
    arguments = [_key_writer(steps, loop, state), "tile", line, "v * LANES + lane"]
    arguments += [f"(size_t){number(count)}", f"(size_t){number(rank)}"]
    select = Assign("found[lane]", stacked(f"kth_{selection.dtype}", arguments))
    vector = [
        Let(C_STORAGE[selection.dtype.name], "found[LANES]", "{0}"),
        counted("lane", "af_min(LANES, tile->lines - v * LANES)", [select]),
        Assign("totals[v]", f"load_{selection.dtype}(found, LANES)"),
    ]
    return [*[PARAMS] * (rank in steps.params or count in steps.params), each_vector(vector)]


def _key_writer(steps: Steps, loop: TunedSweep, state: State) -> str:
    dtype, name = loop.sweep.picks[0].dtype, f"{steps.stem}_keys{loop.sweep.number}"
    step = steps.step(loop, f"key{loop.sweep.number}", state)
    place = rows.place(step, "LANES")._replace(indices="indices_from(first + i)")
    store = Do(f"store_{dtype}(keys + i, {step.call(place, 'LANES')}, LANES)")
    line = const(f"{steps.line_type} *", "line", "line_values")
    body = [
        Do("(void)tile, (void)line_values, (void)row, (void)first"),
        *[PARAMS] * step.uses_params,
        *[line] * bool(step.line_fields),
        *rows.open_row(step, steps.line_type),
        counted("i", "count", [store], "LANES"),
    ]
    parameters = ["const af_tile *tile", "const void *line_values", "size_t row", "size_t first"]
    parameters += ["size_t count", f"{C_STORAGE[dtype.name]} *keys"]
    steps.definitions.append(Function("static void", name, parameters, body))
    return name
