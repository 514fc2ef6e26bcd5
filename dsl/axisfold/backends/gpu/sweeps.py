"""Each sweep as a struct, which the GPU loops take as a template argument.

The struct's fields are the sweep's state. It has only what the loops of its kind ask for.
One that varies along inside is the state of one place there, and the loops take a `Wide` of it.
"""

from collections.abc import Mapping, Sequence
from functools import partial

from axisfold.backends.gpu.dialect import BITS, GPU, Spelling
from axisfold.backends.gpu.kinds import Tuned, is_wide
from axisfold.backends.gpu.structs import Struct, braced, static
from axisfold.backends.gpu.values import Use, Values
from axisfold.language.dtypes import BOOL
from axisfold.language.graph import Fold, Node, state, words
from axisfold.loops.statements import Assign, Do, Function, If, Let, Statement, Statements
from axisfold.lowering.online import BLOCK_LENGTH, Online
from axisfold.lowering.schedule import Schedule, Sweep
from axisfold.printing.fields import title

LISTING = ("top_k", "spread")  # their state is a value and its index
_OPTIONAL_CONSTANTS = ("is_symmetric", "reverse", "exclusive", "ranks")


def name_of(sweep: Sweep) -> str:
    if sweep.kind == "store":
        return "Store" if sweep.ranks is None else f"RankedStore{sweep.number}"
    return f"{sweep.kind.title() if sweep.kind in ('scan', 'inner') else 'Pass'}{sweep.number}"


def read_line(schedule: Schedule, spelling: Spelling) -> str:
    """As a parameter. One with arrays is too large to copy."""
    has_arrays = schedule.program.folds_inside or any(n.args for n in schedule.sources)
    return f"{spelling.thread}const Line &line" if has_arrays else "Line line"


def _returning(value: str) -> Do:
    return Do(f"return {value}")


def _assigning(target: str, value: str) -> Statements:
    return [Assign(target, value)]


class Sweeps:
    def __init__(self, tuned: Tuned, values: Values, spelling: Spelling) -> None:
        self._tuned, self._values, self._spelling = tuned, values, spelling
        self._line = f"{spelling.thread}Line &line"
        self._packs = f"{spelling.thread}Packs<N> &packs"
        self._read_line = read_line(tuned.schedule, spelling)
        self._wide = {s for s in tuned.schedule.sweeps if is_wide(tuned.schedule.program, s)}

    def structs(self) -> list[Struct]:
        schedule, kept = self._tuned.schedule, self._tuned.kept
        found = [*map(self._inner, schedule.inners.values())] + [
            self._pass(each) if each.folds else self._store(each, name_of(each))
            for each in schedule.sweeps
        ]
        if schedule.store and kept:
            held = self._store(schedule.store, "HeldStore", kept.value)
            found.append(held._replace(comment="The store, from what a pass kept in registers"))
        return found

    def _store(self, of: Sweep, name: str, given: Node | None = None) -> Struct:
        constants = {"inputs": self._values.input_bits(of.roots, given)}
        if of.ranks is not None:
            constants["ranks"] = self._tuned.schedule.program.axis_number(of.ranks)
        return Struct(name, [], constants, [self._step(of, name, given)])

    def _inner(self, of: Sweep) -> Struct:
        own = [Let(GPU.types[p.dtype.name], self._values.fields[p]) for p in of.picks]
        methods, constants = [self._init(of), self._merge(of)], {"rounds": int(of.rounds)}
        if self._tuned.spread.lanes > 1:
            # Lanes must agree on every bit, and an extreme of two zeros may be either.
            has_zeros = any(p.dtype.is_float for p in of.picks) and not of.rounds
            is_symmetric = Fold.of(of.folds[0]).is_plain and len(of.picks) == 1 and not has_zeros
            constants |= {"words": words(of.picks), "is_symmetric": is_symmetric}
            methods += self._as_words(of, [each.name for each in own])
        return Struct(name_of(of), own, constants, methods, comment=f"{title(of)}, over inside")

    def _pass(self, of: Sweep) -> Struct:
        if of.kind == "kth":
            return self._kth(of)
        fields = self._values.fields
        names = ["value", "index"] if of.kind in LISTING else [fields[pick] for pick in of.picks]
        methods = [self._init(of), self._step(of, name_of(of)), self._merge(of)]
        methods += self._results(of, names) + self._as_words(of, names)
        if listed := [result for result in of.picks if result in self._values.listed]:
            body = [Assign(f"line.{fields[n]}listed[rank]", f"s.{names[n.attr]}") for n in listed]
            parameters = [self._line, "uint rank", f"{name_of(of)} s"]
            methods.append(Function("friend AF_FUNCTION void", "note_rank", parameters, body))
        if of.guard:
            guard = self._values.known[of.guard]
            needed = [_returning(self._values.in_any_lane(guard) if of in self._wide else guard)]
            parameters = [self._read_line] + ["uint i"] * (of in self._wide)
            methods.append(Function(static("bool"), "is_needed", parameters, needed))
        online = self._tuned.online
        if of.trusted:
            methods.append(self._test(of, "is_trusted", of.trusted))
            methods.append(self._test(of, "has_margin", of.trust(with_margin=True)))
        elif online and of in online.lost:
            methods.append(self._test(of, "is_trusted", online.lost[of], is_of_failure=True))
        if online and of in self._tuned.online_passes:
            methods.append(self._online(of, online))
        own = [Let(GPU.types[p.dtype.name], name) for p, name in zip(of.picks, names, strict=True)]
        return Struct(name_of(of), own, self._constants(of), methods, comment=title(of))

    def _test(self, of: Sweep, name: str, test: Node, is_of_failure: bool = False) -> Function:
        values = self._values
        lets, (text,) = values.print([test], values.fields.states(of))
        body = [*lets, _returning(f"!{values.in_any_lane(text)}" if is_of_failure else text)]
        return Function("friend AF_FUNCTION bool", name, [f"{name_of(of)} a"], body)

    def _kth(self, of: Sweep) -> Struct:
        """Its state is the key that it has found."""
        (found,), values, name = of.picks, self._values, name_of(of)
        key, field = GPU.types[found.dtype.name], values.fields[found]

        def computing(function: str, value: Node, *parameters: str) -> Function:
            lets, (text,) = values.print([value])
            result = static(GPU.types[value.dtype.name])
            return Function(result, function, ["Context c", *parameters], [*lets, _returning(text)])

        methods = [
            Function(static(name), "of", ["Bits bits"], [_returning(f"{{{key}(bits)}}")]),
            computing("key", found.args[0], self._read_line, "int index"),
            computing("rank", found.args[1], self._read_line),
            computing("count", found.args[2]),
            *self._results(of, [field]),
            *self._as_words(of, [field]),
        ]
        constants = {"number": self._tuned.steps.index(of) + 1, "words": words([found]), "ranks": 0}
        own = [Let(f"typedef {BITS[found.dtype.size]}", "Bits"), Let(key, field)]
        return Struct(name, own, constants, methods, comment="kth")

    def _constants(self, of: Sweep) -> dict[str, int]:
        program, steps = self._tuned.schedule.program, self._tuned.steps
        constants = {
            "number": steps.index(of) + 1 if of in steps else 0,
            "inputs": self._values.input_bits(of.roots),
            "words": words(of.picks),
        }
        if of.kind in LISTING:
            constants |= {"is_symmetric": True, "selects": program.axis_number(of.folds[0].ranks)}
        elif of.kind == "scan":
            order = of.order
            constants |= {"rounds": of.rounds, "reverse": order.reverse}
            constants |= {"exclusive": order.exclusive}
        else:
            is_symmetric = all(Fold.of(fold).is_plain for fold in of.folds)
            constants |= {"rounds": of.rounds, "is_symmetric": is_symmetric}
        if self._tuned.schedule.is_staged:
            constants["ranks"] = program.axis_number(of.ranks)
        if of in self._wide:  # `Wide` passes on those of every kind
            constants |= {name: 0 for name in _OPTIONAL_CONSTANTS if name not in constants}
        return constants

    def _state(self, roots: Sequence[Node], known: Mapping[Node, str]) -> list[Statement]:
        lets, results = self._values.print(roots, known)
        return [*lets, _returning(braced(results))]

    def _init(self, of: Sweep) -> Function:
        body = [_returning("{0, -1}")] if of.kind in LISTING else self._state(of.identity, {})
        return Function(static(name_of(of)), "init", ["Context c"], body)

    def _merge(self, of: Sweep) -> Function:
        name = name_of(of)
        body: Sequence[Statement]
        if of.kind == "top_k":
            body = [_returning(f"{self._values.call('outranks', 'b', 'a')} ? b : a")]
        elif of.kind == "spread":
            body = [_returning("b.index >= 0 ? b : a")]
        else:
            body = self._state(of.merge, self._values.fields.states(of))
        return Function(static(name), "merge", ["Context c", f"{name} a", f"{name} b"], body)

    def _step(self, of: Sweep, name: str, given: Node | None = None) -> Function:
        """`given` is a value that an earlier pass has kept."""
        values, kept = self._values, self._tuned.kept
        keeps = [kept.value] if kept and of is kept.keeper else []
        known = {given: "packs.kept[v]"} if given else {}
        target, own = ("a[i]", "*a") if of in self._wide else ("a", "&a" if of.folds else "&")

        def update(*results: str) -> Statements:
            new = [*results[: len(of.roots)], *["index"] * (of.kind == "top_k")]
            keeping = [Assign("packs.kept[v]", text) for text in results[len(of.roots) :]]
            return [*keeping, Assign(target, name + braced(new))]

        body = values.seeking(of)
        if self._tuned.scores and of in self._tuned.online_passes:
            known = {n: f"packs.kept{at}" for at, n in enumerate(self._tuned.scores, 1)}
            saves = [Use([n], partial(_assigning, own), False) for n, own in known.items()]
            body.append(If("!c.has_kept", values.using(saves)))
        if of.folds:
            states = zip(state("a", [p.dtype for p in of.picks]), of.picks, strict=True)
            known |= {n: f"{target}.{values.fields[pick]}" for n, pick in states}
            body += values.using([Use([*of.roots, *keeps], update, of in self._wide)], known)
        else:
            body += values.writing(of.stores, known)
        own = f"{self._spelling.thread}{name} {own}"
        parameters = ["Context c", self._read_line, own, self._packs, "uint v", "int index"]
        return Function(static("void"), "step", parameters, body, template="uint N")

    def _results(self, of: Sweep, names: Sequence[str]) -> list[Function]:
        """How a sweep leaves its results for later ones: in the line, or beside each element."""
        values, own = self._values, f"{name_of(of)} s"
        if not of.leaves_parts:
            form = "s.{name}"
            if of in self._wide:
                own, form = f"{self._spelling.thread}const {name_of(of)} *s", "s[i].{name}"
            body = values.stage(of.number, values.fields.spelled(of.picks, form))
            return [Function(static("void"), "finish", ["Context c", self._line, own], body)]
        kept = [Assign(values.known[p], f"s.{n}") for p, n in zip(of.picks, names, strict=True)]
        parameters = [self._packs, "uint v", own] + ["uint i"] * (of in self._wide)
        methods = [Function(static("void"), "keep", parameters, kept, template="uint N")]
        if of.kind in LISTING and of.after.saves:
            stage = values.stage(of.number)
            methods.append(Function(static("void"), "finish", ["Context c", self._line], stage))
        return methods

    def _as_words(self, of: Sweep, names: Sequence[str]) -> list[Function]:
        values = self._values
        packed: list[str] = []
        unpacked: list[str] = []
        for pick, name in zip(of.picks, names, strict=True):
            at, own = len(packed), f"s.{name}"
            bits = f"uint({own})" if pick.dtype is BOOL else values.encoded(pick.dtype, own)
            if words([pick]) == 2:
                packed += [f"uint({bits})", f"uint({bits} >> 32)"]
                word = values.call("joined", f"w.words[{at}]", f"w.words[{at + 1}]")
            else:
                packed.append(bits)
                word = f"w.words[{at}]"
            unpacked.append(values.decoded(pick.dtype, word))
        name, as_words = name_of(of), "Pack<uint, words>"
        return [
            Function(
                static(as_words), "pack", [f"{name} s"], [_returning(f"{{{braced(packed)}}}")]
            ),
            Function(static(name), "unpack", [f"{as_words} w"], [_returning(braced(unpacked))]),
        ]

    def _online(self, of: Sweep, online: Online) -> Function:
        """What the first passes need to be folded block by block. `b` is a block's pass 1."""
        values, first = self._values, self._tuned.schedule.passes[0]
        block = zip(state("b", [p.dtype for p in first.picks]), first.picks, strict=True)
        known = values.fields.states(of) | {n: f"b.{values.fields[p]}" for n, p in block}
        known[BLOCK_LENGTH] = "n"
        if of is first:
            parameters = ["Context c", self._line, "Pass1 b", "int n"]
            body = values.saving(online.local, known)
            return Function(static("void"), "finish_block", parameters, body)
        return Function(
            f"friend AF_FUNCTION {name_of(of)}",
            "rescaled",
            ["Context c", "Line line", f"{name_of(of)} a", "Pass1 b", "int n"],
            self._state(online.shifted[of], known),
        )
