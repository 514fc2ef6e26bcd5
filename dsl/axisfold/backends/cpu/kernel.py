"""Prints a schedule as small C functions, which the templates' loops then call."""

from collections.abc import Mapping, Sequence
from typing import Any

from axisfold.backends.cpu.loops import View, Visitor
from axisfold.backends.cpu.pieces import CPass, CSelection, CSpread, CStage, CStore, Function
from axisfold.backends.cpu.staging import feeds_against, is_backward, staged_buffers
from axisfold.backends.cpu.tuning import Tuned, TunedSweep
from axisfold.language.dtypes import register_type
from axisfold.language.graph import Node, walk
from axisfold.language.limits import MAX_TENSORS
from axisfold.language.program import Loops, TensorSpec
from axisfold.lowering.schedule import Sweep
from axisfold.printing.dialect import C_STORAGE, VECTOR_C
from axisfold.printing.fields import Fields, title
from axisfold.printing.printer import Code, print_code, returning


class CKernel:
    """One op at one dtype. The same text serves every target."""

    def __init__(self, tuned: Tuned, fields: Fields) -> None:
        schedule = self._schedule = tuned.schedule
        self._tuned, self._fields = tuned, fields
        self._params = fields.spelled(schedule.uniforms, "splat_{t}(params->{name})")
        self._params |= fields.spelled(schedule.tables, "params->{name}")
        self.stem, self.dtype = fields.stem, schedule.program.dtype.name
        self.line_fields = fields.of(schedule.line_values)
        self.weaves = tuned.weaves
        self.start = self._stage(0, {}) if schedule.start.saves or schedule.start.outputs else None
        self._buffers, self.selects = staged_buffers(schedule), bool(schedule.program.ranks)
        loops = self._loops = dict(zip(schedule.sweeps, tuned.loops, strict=True))
        self.scans = [self._pass(loops[each]) for each in schedule.scans]
        printers = {"fold": self._pass, "top_k": self._selection, "spread": self._spread}
        self.passes: list[Any] = [printers[each.kind](loops[each]) for each in schedule.passes]
        self._spreads = [
            s for s in schedule.passes if s.kind == "spread" and s.folds[0].ranks is None
        ]
        self.ranked_stores = [
            self._store(f"ranked{each.number}", loops[each]) for each in schedule.ranked_stores
        ]
        self.store = schedule.store and self._store("store", loops[schedule.store])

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
        name = f"staged_{self._fields[value]}" if value.op == "part" else "staged"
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
        finish = None if is_scan else self._stage(of.number, fields.spelled(of.picks, "s->{name}"))
        used = [part for part in of.picks if part in self._buffers]
        results = [*zip(fields.of(used), (self._staged(part, True) for part in used), strict=True)]
        return CPass(
            number, title(of), state, fields.of(of.picks), functions, visitor, finish,
            stem, init.mentions("params"), merge.mentions("params"), results,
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

    def _needs(self, sweep: Sweep) -> str:
        """Its af_sweep."""
        schedule, program = self._schedule, self._schedule.program
        given = self._loops[sweep].given
        reads = sum(1 << program.inputs.index(s) for s in schedule.reads(sweep.roots, given))
        work = schedule.work(sweep.roots, given)
        reads += sum(
            1 << MAX_TENSORS + at for at, s in enumerate(self._spreads) if s.picks[0] in work
        )
        scans = sum(1 << schedule.scans.index(scan) for scan in schedule.scans_for(sweep))
        backward = str(is_backward(schedule, sweep)).lower()
        return f"{{{reads:#x}, {scans:#x}, {program.axis_number(sweep.ranks)}, {backward}}}"

    def _directions(self, name: str) -> str:
        """`name` has a gap for the direction."""
        columns = "NULL" if self.selects else f"{self.stem}_{name.format('columns')}"
        return f"{{{self.stem}_{name.format('rows')}, {columns}}}"

    @property
    def tables(self) -> list[tuple[str, str, list[list[str]]]]:
        """The type, the name and the rows of each array that the af_kernel points to."""
        schedule, stem = self._schedule, self.stem
        scans = [
            [self._needs(of), f"sizeof({each.state})", self._directions("{}" + each.number),
             f"{stem}_merge_all{each.number}"]
            for of, each in zip(schedule.scans, self.scans, strict=True)
        ]  # fmt: skip
        passes = []
        for of, each in zip(schedule.passes, self.passes, strict=True):
            if isinstance(each, CSpread):
                ends = [f"{stem}_{step}{each.number}" for step in ("collapse", "finish")]
                rows = self._directions("{}" + each.number)
                passes.append([self._needs(of), "0", "0", rows, "NULL", *ends, "NULL", "NULL"])
                continue
            held = each.state if isinstance(each, CPass) else C_STORAGE[each.dtype]
            steps = ["merge_all", "collapse", "finish", *["merge_part", "unweave"] * self.weaves]
            passes.append(
                [self._needs(of), str(each.selects), f"sizeof({held})",
                 self._directions("{}" + each.number),
                 *(f"{stem}_{step}{each.number}" for step in steps), *["NULL"] * (5 - len(steps))]
            )  # fmt: skip
        stores = [
            [self._needs(of), self._directions(f"ranked{of.number}_{{}}")]
            for of in schedule.ranked_stores
        ]
        return [
            ("af_scan", "scans", scans),
            ("af_pass", "passes", passes),
            ("af_store", "ranked", stores),
        ]

    @property
    def description(self) -> dict[str, object]:
        """The fields of this kernel's af_kernel that are not zero."""
        tuned, stem, kept = self._tuned, self.stem, self._tuned.kept
        schedule, store = self._schedule, self._schedule.store
        staged = [
            f"{{{each.dtype.size}, {schedule.program.axis_number(each.ranks)}}}"
            for each in self._buffers.values()
        ]
        directions = {scan.order.reverse for scan in schedule.scans_for(store)} if store else set()
        fields = {
            "lanes": "LANES",
            "line_size": self.line_fields and f"sizeof({stem}_line)",
            "cost": tuned.cost,
            "row_chunk": f"{tuned.chunk_vectors} * LANES",
            "turn": f"{max(loop.steps for loop in tuned.loops)} * LANES" if tuned.loops else 0,
            "start": self.start and f"{stem}_start",
            "pass_count": len(self.passes),
            "passes": self.passes and f"{stem}_passes",
            "store": store and f"{{{self._needs(store)}, {self._directions('store_{}')}}}",
            "scan_count": len(self.scans),
            "ranked_store_count": len(self.ranked_stores),
            "staged_count": len(staged),
            "scans": self.scans and f"{stem}_scans",
            "ranked_stores": self.ranked_stores and f"{stem}_ranked",
            "staged": staged and f"{{{', '.join(staged)}}}",
            "spread": self._spreads
            and f"{{{', '.join(f'{stem}_spread{s.number}' for s in self._spreads)}}}",
            "selects": self.selects and "true",
            "scans_both_ways": len(directions) > 1 and "true",
            "rereads": store
            and all(feeds_against(schedule, store, way) for way in (False, True))
            and "true",
            "kept_size": kept and register_type(kept.value.dtype).size,
            "kept_holder": kept and kept.holder and self._view(kept.holder, True).slot,
            "can_weave": self.weaves and "true",
            "weave": self.weaves and self.line_fields and f"{stem}_weave",
            "translate": tuned.tabulates and "translate_bytes",
        }
        return {name: value for name, value in fields.items() if value}


def _linkage(is_inlined: bool) -> str:
    return "INLINE" if is_inlined else "OUTLINE"
