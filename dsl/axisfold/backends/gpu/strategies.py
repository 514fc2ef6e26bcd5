"""The body of each strategy: what a thread does with one item of work. Kernels share these."""

from collections.abc import Callable
from functools import partial

from axisfold.backends.gpu.dialect import Spelling
from axisfold.backends.gpu.kinds import Tuned, is_wide
from axisfold.backends.gpu.structs import static
from axisfold.backends.gpu.sweeps import LISTING, name_of
from axisfold.backends.gpu.values import Values
from axisfold.loops.statements import Assign, Comment, Do, Function, If, Let, Loop, Statement
from axisfold.lowering.schedule import Sweep


class Strategies:
    def __init__(self, tuned: Tuned, values: Values, spelling: Spelling) -> None:
        self._tuned, self._schedule = tuned, tuned.schedule
        self._values, self._call, self._spelling = values, values.call, spelling

    def methods(self) -> list[Function]:
        strategies: dict[str, tuple[Callable[[], list[Statement]], str]] = {
            "streamed": (self._streamed, "Reads a line from device memory in each pass."),
            "held": (self._held, "Reads a line once, into registers."),
            "online": (
                self._online,
                "Folds the first passes over one block of a line, into scratch memory.",
            ),
            "shared_vector": (
                partial(self._band, "shared_vector"),
                "Takes rows that share a vector.",
            ),
            "shared_matrix": (
                partial(self._band, "shared_matrix"),
                "Takes vectors that share a row.",
            ),
            "staged": (self._staged, "Takes a block of a line through each step, in registers."),
            "padding": (self._padding, "Zeroes the lanes that pad packed channels."),
        }
        parameters, template = ["Context c", "Thread self", "i64 item"], "typename S"
        if self._tuned.words:
            parameters, template = [*parameters, "Shared shared"], "typename S, typename Shared"
        used = {kernel.strategy for kernel in self._tuned.kernels}
        return [
            Function(static("void"), name, parameters, body(), comment, template)
            for name, (body, comment) in strategies.items()
            if name in used
        ]

    def _streamed(self) -> list[Statement]:
        body = self._begin()
        for each in self._schedule.passes:
            goes_on = self._sweep(f"{each.kind}_streamed", each, "work", "shared")
            body.append(If(f"!{goes_on}", [Do("return")]))
        if self._schedule.store:
            body.append(Do(self._call("store_streamed", "work", of="Store")))
        return body + self._emit()

    def _held(self) -> list[Statement]:
        body = [*self._begin(), self._load()]
        for each in self._schedule.passes:
            if each.kind == "kth":
                body.append(Do(self._sweep("kth_streamed", each, "work", "shared")))
            else:
                body.append(Do(self._sweep("fold_held", each, "work", "chunk", "shared")))
        if self._schedule.store:
            if hint := self._spelling.before_held_store:
                body.append(Do(self._call(hint, "work")))
            body.append(self._store("HeldStore" if self._tuned.kept else "Store"))
        return body + self._emit()

    def _online(self) -> list[Statement]:
        first, *later = passes = self._tuned.online_passes

        def fold(of: Sweep) -> str:
            return self._call("fold_online", "work", "chunk", "shared", of=self._name(of))

        load = self._load(" | ".join(f"{name_of(each)}::inputs" for each in passes))
        body = [
            Do(f"Pass1::finish_block(work.c, work.lines[0], {fold(first)}, work.at.length)"),
            *[Assign("work.c.has_kept", "true")] * bool(self._tuned.scores),
            *(Do(fold(each)) for each in later),
        ]
        if not self._schedule.program.folds_inside:
            return [*self._begin(), load, *body]
        body = [*self._start("work"), Assign("work.c.has_kept", "false"), *body]
        body.append(Assign("work", self._call("next_line", "work")))
        lines = Loop(
            "uint j = 0", "j == 0 || j < c.params->launch.band", "j++", body, hint="AF_ROLLED"
        )
        return [self._work("begin"), load, lines]

    def _band(self, kind: str) -> list[Statement]:
        (kernel,) = (each for each in self._tuned.kernels if each.kind == kind)

        def each_line(body: list[Statement]) -> Loop:
            return Loop("uint j = 0", f"j < {kernel.band}", "j++", body, hint="AF_UNROLLED")

        # Vectors stay in the cache, so only one that is shared is loaded ahead.
        ahead = "Pass1::inputs" if kind == "shared_vector" else kernel.shared
        form = f"Pass1, {kernel.band}, {kernel.shared}, {ahead}"
        first = self._call("begin", "c", "self", "item", of="Op, S")
        line = Assign("band[j]", f"j ? {self._call('next_line', 'band[j - 1]')} : {first}")
        return [
            Let("Work<Op, S>", f"band[{kernel.band}]"),
            each_line([line, *self._start("band[j]")]),
            If(f"!{self._call('fold_band', '&band[0]', 'shared', of=form)}", [Do("return")]),
            each_line(self._emit("band[j]")),
        ]

    def _staged(self) -> list[Statement]:
        body = [*self._begin("begin_block", "walk"), self._load()]
        for each in self._schedule.sweeps:
            if each is self._schedule.store:
                body.append(self._store("Store"))
            elif each.kind == "store":
                body += self._once_a_line(self._sweep("store_ranks", each, "work", "chunk"))
            else:
                goes_on = self._sweep(f"{each.kind}_block", each, "work", "chunk", "shared", "walk")
                body.append(If(f"!{goes_on}", [Do("continue")]))
            if each.kind in LISTING and each.after.saves:
                body.append(Do(f"{name_of(each)}::finish(work.c, work.lines[0])"))
        goes_on, next_round = "!walk.has_begun || walk.is_walking", "walk.has_begun = true"
        return [Loop("Walk walk = {}", goes_on, next_round, body + self._emit())]

    def _padding(self) -> list[Statement]:
        put = Do("put<S>(work.c, zeros, work.at, lane)")
        return [
            self._work("begin"),
            Let("Packs<1>", "zeros", "{}"),
            Loop("int lane = 0", "lane < work.at.length", "lane++", [put]),
        ]

    def _work(self, helper: str, *extra: str) -> Statement:
        return Let(
            "Work<Op, S>", "work", self._call(helper, "c", "self", "item", *extra, of="Op, S")
        )

    def _begin(self, helper: str = "begin", *extra: str) -> list[Statement]:
        return [self._work(helper, *extra), *self._start("work")]

    def _start(self, work: str) -> list[Statement]:
        return [Do(self._call("start_lines", work))] if self._schedule.start.saves else []

    def _load(self, inputs: str = "full_inputs") -> Statement:
        return Let("Chunk<Op, S>", "chunk", self._call("load_chunk", "work", "0", of=inputs))

    def _name(self, of: Sweep) -> str:
        if not is_wide(self._schedule.program, of):
            return name_of(of)
        self._values.calls.add("Wide")
        return f"Wide<{name_of(of)}, {self._tuned.spread.places}>"

    def _sweep(self, helper: str, of: Sweep, *arguments: str) -> str:
        name = self._name(of)
        if of.guard:
            arguments += (self._call("any_line_needs", "work", of=name),)
        return self._call(helper, *arguments, of=name)

    def _store(self, name: str) -> Statement:
        return Do(self._call("store_chunk", "work", "chunk", "0", of=name))

    def _emit(self, work: str = "work") -> list[Statement]:
        if not self._schedule.stages[-1].outputs:
            return []
        return self._once_a_line(self._call("emit_lines", work))

    def _once_a_line(self, write: str) -> list[Statement]:
        if not self._tuned.emits_apart:
            return [Do(write)]
        self._values.calls.add("AF_BARRIER")
        why = Comment(
            "This may replace an input, so all of the line's threads must have read that."
        )
        return [why, Do("AF_BARRIER"), If("c.params->launch.blocks == 1", [Do(write)])]
