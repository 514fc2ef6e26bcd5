"""Prints a schedule as small C functions, which the templates' loops then call."""

from collections.abc import Mapping, Sequence
from typing import Any

from axisfold.backends.cpu.description import Description
from axisfold.backends.cpu.loops import View, Visitor
from axisfold.backends.cpu.pieces import CPass, CSelection, CSpread, CStage, CStore, Function
from axisfold.backends.cpu.staging import staged_buffers
from axisfold.backends.cpu.tuning import Tuned, TunedSweep
from axisfold.language.graph import Node, walk
from axisfold.language.program import Loops, TensorSpec
from axisfold.printing.dialect import C_STORAGE, VECTOR_C
from axisfold.printing.fields import Fields, title
from axisfold.printing.printer import Code, print_code, returning


class CKernel:
    """One op at one dtype. The same text serves every target."""

    def __init__(self, tuned: Tuned, fields: Fields) -> None:
        schedule = self._schedule = tuned.schedule
        self._fields = fields
        self._params = fields.spelled(schedule.uniforms, "splat_{t}(params->{name})")
        self._params |= fields.spelled(schedule.tables, "params->{name}")
        self.stem, self.dtype = fields.stem, schedule.program.dtype.name
        self.line_fields = fields.of(schedule.line_values)
        self.weaves = tuned.weaves
        self.start = self._stage(0, {}) if schedule.start.saves or schedule.start.outputs else None
        self._buffers, self.selects = staged_buffers(schedule), bool(schedule.program.ranks)
        loops = dict(zip(schedule.sweeps, tuned.loops, strict=True))
        self.scans = [self._pass(loops[each]) for each in schedule.scans]
        printers = {"fold": self._pass, "top_k": self._selection, "spread": self._spread}
        self.passes: list[Any] = [printers[each.kind](loops[each]) for each in schedule.passes]
        self.ranked_stores = [
            self._store(f"ranked{each.number}", loops[each]) for each in schedule.ranked_stores
        ]
        self.store = schedule.store and self._store("store", loops[schedule.store])
        self.description = Description(tuned, self.stem, self.scans, self.passes)

    def _print(self, roots: Sequence[Node], known: Mapping[Node, str]) -> Code:
        return print_code(roots, known, VECTOR_C, names=self._fields.names)

    def _view(self, spec: TensorSpec, is_written: bool) -> View:
        program = self._schedule.program
        if is_written:
            index = len(program.inputs) + program.outputs.index(spec)
            return View(spec.name, index, spec.dtype, spec.loops, True)
        name = self._fields.tensors[spec.name]
        return View(name, program.inputs.index(spec), spec.dtype, spec.loops, False)

    def _staged(self, value: Node, is_written: bool) -> View:
        at = [*self._buffers].index(value)
        name = self._fields.staged[value] if value.op == "part" else "staged"
        return View(name, f"AF_STAGED + {at}", self._buffers[value].dtype, Loops.ALL, is_written)

    def _stage(self, number: int, picks: Mapping[Node, str]) -> CStage:
        def address(view: View) -> str:
            return f"AF_SLAB({view.type}, tile->views[{view.slot}], slab) + c"

        stage = self._schedule.stages[number]
        earlier = [value for before in self._schedule.stages[:number] for value in before.saves]
        roots = [*stage.saves, *(value for _, value in stage.outputs)]
        known = {**self._params, **self._fields.spelled(earlier, "line->{name}"), **picks}
        loads = []
        for n in walk(roots, stop=known.__contains__):
            if n.op == "input" and n not in known:
                view = self._view(n.attr, False)
                known[n] = view.name
                loads.append(
                    f"const v{n.dtype} {view.name} = load_{view.dtype}({address(view)}, n);"
                )
            elif n.op == "position" and n not in known:
                known[n], at = f"af_{n.attr}", self._schedule.program.positions.index(n.attr)
                listed = (
                    f"af_positions((int32_t[LANES]){{0}}, LANES, tile->positions[{at}], slab, c)"
                )
                loads.append(f"const vi32 {known[n]} = load_i32({listed}, n);")
        code = self._print(roots, known)
        saves, outputs = code.results[: len(stage.saves)], code.results[len(stage.saves) :]
        body = loads + code.statements
        for value, text in zip(stage.saves, saves, strict=True):
            body.append(f"line->{self._fields[value]} = {text};")
        for (spec, _), text in zip(stage.outputs, outputs, strict=True):
            body.append(f"store_{spec.dtype}({address(self._view(spec, True))}, {text}, n);")
        uses_line = bool(stage.saves) or code.mentions("line")
        return CStage(body, code.mentions("params"), uses_line, bool(loads or stage.outputs))

    def _visitor(self, function: str, loop: TunedSweep) -> tuple[Visitor, list[str], Code]:
        """How to call a function of one vector of elements, its parameters, and its code."""
        schedule, fields, given = self._schedule, self._fields, loop.given
        roots = [*loop.sweep.roots, *filter(None, [loop.keeps])]
        written = {spec: self._view(spec, True) for spec, _ in loop.sweep.stores}
        staging = {"top_k": loop.sweep.folds, "spread": (*loop.sweep.folds, *loop.sweep.picks[1:])}
        staged = staging.get(loop.sweep.kind, ())
        kept = View(
            "kept", "AF_KEPT", (loop.keeps or given or roots[0]).dtype, Loops.ALL, not given
        )
        nodes = schedule.work(roots, given)
        line_values = [n for n in nodes if n in schedule.line_values]
        read = [self._view(spec, False) for spec in schedule.reads(roots, given)] + [kept] * bool(
            given
        )
        read += [
            self._view(n.attr, False) for n in nodes if n.op == "input" and n.ranks is not None
        ]
        parts = {n: self._staged(n, False) for n in nodes if n.op == "part"}
        read += parts.values()
        known = (
            self._params
            | {n: view.name for n, view in parts.items()}
            | fields.spelled(line_values, "line->{name}")
            | fields.states(loop.sweep)
        )
        known |= {n: "index" for n in nodes if n.op == "index"} | ({given: "kept"} if given else {})
        known |= {
            n: fields.tensors[n.attr.name] for n in nodes if n.op == "input" and n not in known
        }
        code = self._print(roots, known)
        targets = [*written.values(), *[kept] * bool(loop.keeps)]
        targets += [self._staged(value, True) for value in staged]
        fetched = [self._view(spec, False) for spec in loop.prefetched]
        fetched += [written[spec] if spec else kept for spec in loop.prefetches_written]
        uses_index = any(n.op == "index" for n in nodes)
        visitor = Visitor(
            function,
            read + targets,
            fields.of(line_values),
            code.mentions("params"),
            uses_index,
            loop,
            fetched,
            warmed=[self._view(spec, True) for spec in loop.warmed],
            watches=any(n.op == "without_nan" for n in nodes),
        )
        parameters = self._params_parameter(code)
        parameters += [f"const {self.stem}_line *line"] * bool(line_values)
        parameters += ["vi32 index"] * uses_index
        parameters += [f"{view.vector_type} {view.name}" for view in read]
        parameters += [f"{C_STORAGE[view.dtype.name]} *{view.name}" for view in targets]
        parameters += ["af_pair *pair"] * visitor.watches
        stored = zip(targets, code.results[0 if staged else len(loop.sweep.step) :], strict=True)
        code.statements.extend(
            f"store_{view.dtype}({view.name}, {text}, n);" for view, text in stored
        )
        return visitor, parameters + ["size_t n"] * bool(targets), code

    def _params_parameter(self, code: Code) -> list[str]:
        return [f"const {self.stem}_params *params"] * code.mentions("params")

    def _pass(self, loop: TunedSweep) -> CPass:
        of, stem, fields = loop.sweep, self.stem, self._fields
        is_scan = of.kind == "scan"
        number = f"_scan{of.number}" if is_scan else str(of.number)
        state = f"{stem}_state{number}"

        def function(name: str, parameters: list[str], code: Code, is_inlined: bool) -> Function:
            unused = [
                f"(void){s};" for s in "ab" if f"{state} {s}" in parameters and not code.mentions(s)
            ]
            body = [
                *unused,
                *code.statements,
                *returning(f"({state})", code.results[: len(of.picks)]),
            ]
            return Function(
                f"{_linkage(is_inlined)} {state} {stem}_{name}{number}",
                parameters or ["void"],
                body,
            )

        visitor, parameters, step = self._visitor(f"{stem}_step{number}", loop)
        init = self._print(of.identity, self._params)
        init.statements.insert(0, "/* The identity. */")
        merge = self._print(of.merge, self._params | fields.states(of))
        pair = [f"{state} a", f"{state} b"]
        functions = [
            function("init", self._params_parameter(init), init, True),
            function(
                "step", parameters if is_scan else [pair[0], *parameters], step, loop.is_inlined
            ),
            function("merge", pair + self._params_parameter(merge), merge, loop.inlines_merge),
        ]
        if loop.masked:
            masked, parameters, step = self._visitor(f"{stem}_masked{of.number}", loop.masked)
            visitor = self._bounded(visitor, masked)
            functions.append(function("masked", [pair[0], *parameters], step, loop.is_inlined))
        if of.trusted:
            test = self._print([of.trusted], fields.states(of))
            head = f"INLINE vbool {stem}_trusted{number}"
            functions.append(
                Function(head, pair[:1], [*test.statements, f"return {test.results[0]};"])
            )
        finish = None if is_scan else self._stage(of.number, fields.spelled(of.picks, "s->{name}"))
        used = [part for part in of.picks if part in self._buffers]
        results = [*zip(fields.of(used), (self._staged(part, True) for part in used), strict=True)]
        return CPass(
            number, title(of), state, fields.of(of.picks), functions, visitor, finish,
            stem, init.mentions("params"), merge.mentions("params"), results,
            fields[of.guard] if of.guard else None,
        )  # fmt: skip

    def _selection(self, loop: TunedSweep) -> CSelection:
        of = loop.sweep
        (top,), (value,) = of.folds, of.step
        is_staged = top in self._buffers
        return CSelection(
            str(of.number),
            title(of),
            value.dtype.name,
            self._schedule.program.axis_number(top.ranks),
            self._store(f"stage{of.number}", loop) if is_staged else None,
            (self._staged(top, False) if is_staged else self._view(value.attr, False)).slot,
            [self._staged(part, True).slot for part in of.picks],
            self._stage(of.number, {}),
        )

    def _spread(self, loop: TunedSweep) -> CSpread:
        of, axis_number = loop.sweep, self._schedule.program.axis_number
        return CSpread(
            str(of.number),
            title(of),
            C_STORAGE[of.folds[0].dtype.name],
            self._store(f"stage{of.number}", loop),
            [self._staged(n, True).slot for n in (of.picks[0], of.folds[0], of.picks[1])],
            (axis_number(of.folds[0].ranks), axis_number(of.ranks)),
            self._stage(of.number, {}),
        )

    def _store(self, name: str, loop: TunedSweep) -> CStore:
        def printed(name: str, of: TunedSweep) -> tuple[Visitor, Function]:
            visitor, parameters, code = self._visitor(f"{self.stem}_{name}", of)
            head = f"{_linkage(of.is_inlined)} void {visitor.function}"
            return visitor, Function(head, parameters, code.statements)

        visitor, function = printed(name, loop)
        if not loop.masked:
            return CStore(visitor, [function])
        masked, other = printed(f"{name}_masked", loop.masked)
        return CStore(self._bounded(visitor, masked), [function, other])

    def _bounded(self, visitor: Visitor, masked: Visitor) -> Visitor:
        bound = visitor.loop.bound
        assert bound
        if bound.op == "const":
            text = VECTOR_C.constant(bound)
        elif bound in self._schedule.uniforms:
            text = f"splat_i32(((const {self.stem}_params *)tile->params)->{self._fields[bound]})"
        else:
            text = f"line.{self._fields[bound]}"
        return visitor._replace(bound=text, masked=masked)


def _linkage(is_inlined: bool) -> str:
    return "INLINE" if is_inlined else "OUTLINE"
