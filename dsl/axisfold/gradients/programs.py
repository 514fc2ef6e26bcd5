"""A program's gradient, as the programs that compute it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from axisfold.gradients.inside import folding_inside
from axisfold.gradients.kinds import has_own_gradient
from axisfold.gradients.reverse import gradients
from axisfold.gradients.temporaries import with_temporaries
from axisfold.gradients.terms import along, summed, varying_like
from axisfold.gradients.totals import with_plain_totals
from axisfold.language.dtypes import I32, I64, register_type
from axisfold.language.graph import (
    Fold,
    Level,
    Loops,
    Node,
    constant,
    rewrite,
    walk,
    with_args,
    without_redoing,
)
from axisfold.language.limits import MAX_STATE_WIDTH, MAX_TOP_KS
from axisfold.language.location import mistake, user_location
from axisfold.language.program import Program, ScalarSpec, TensorSpec
from axisfold.language.promotion import convert
from axisfold.language.trace import argument_node, check_graph
from axisfold.language.windows import as_scans


class Across(NamedTuple):
    """Sums, over the lines, the gradients of arguments that run along the axis and these loops."""

    loops: Loops
    program: Program
    supplied: dict[str, Loops]  # arguments that are a loop's indices, or if scalars its length


class Derived(NamedTuple):
    signature: Program  # takes the gradient's arguments
    results: dict[str, str]  # the name of each wanted argument's gradient, among the outputs
    loops: dict[str, Loops]  # that each of those is written over. A caller sums it over any others
    earlier: list[Program]  # each writes temporaries, which later kernels read at any place
    lines: Program | None  # works along the op's own axis, and saves what the others need
    across: list[Across]

    @property
    def along_lines(self) -> list[Program]:
        return [*self.earlier, *filter(None, [self.lines])]


def _fresh(name: str, taken: Collection[str]) -> str:
    return _fresh(f"{name}_", taken) if name in taken else name


def derive(program: Program, wanted: Sequence[str], name: str) -> Derived:
    program = _for_ordinary_lines(program)
    taken = [spec.name for spec in program.arguments]

    def fresh(word: str) -> str:
        taken.append(_fresh(word, taken))
        return taken[-1]

    outputs = zip(program.outputs, program.output_names, program.results, strict=True)
    seeds = [(r, s._replace(name=fresh(f"d{own}"))) for s, own, r in outputs if s.dtype.is_float]
    specs = {spec.name: spec for spec in program.inputs if spec.name in wanted}
    leaves = {own: argument_node(specs[own]) for own in wanted}
    sizes = program.inside if program.folds_inside else ()
    found = gradients([(r, argument_node(spec)) for r, spec in seeds], [*leaves.values()], sizes)
    names = {found[n]: f"d{own}" for n, own in program.names.items() if n in found}
    signature = replace(
        program,
        name=name,
        arguments=(*program.inputs, *(spec for _, spec in seeds), *program.scalars),
        packed=False,
        full_range=False,
        names={n: own for n, own in (names | dict(program.names)).items() if n.args},
    )
    results = {own: fresh(f"d{own}") for own in wanted}
    values = {own: found.get(leaf) or constant(0, leaf.dtype) for own, leaf in leaves.items()}
    rewritten, rounds = with_temporaries([*values.values()], fresh)
    values = dict(zip(values, rewritten, strict=True))
    earlier = []
    for at, written in enumerate(rounds, 1):
        temporaries = {spec.name: value for spec, value in written.items()}
        given = _reading(replace(signature, name=f"{name}_part{at}"), temporaries)
        earlier.append(_returning(given, temporaries))
    shared = [own for own in wanted if _is_summed_across(specs[own], program)]
    own_results = {
        results[own]: _shaped_like(values[own], leaves[own], program)
        for own in wanted
        if own not in shared
    }
    saved: dict[Node, TensorSpec] = {}
    for n in walk((values[own] for own in shared), stop=_needs_its_line):
        if _needs_its_line(n):
            word = fresh(f"saved_{signature.names.get(n, len(saved))}")
            saved[n] = TensorSpec(word, register_type(n.dtype), program.loops_of(n))
            own_results[word] = convert(n, saved[n].dtype)
    across: list[Across] = []
    for loops in dict.fromkeys(specs[own].loops for own in shared):
        group = [own for own in shared if specs[own].loops == loops]
        terms = {results[own]: values[own] for own in group}
        across.append(
            _across(
                replace(signature, name=f"{name}_across{len(across) + 1 if across else ''}"),
                loops,
                terms,
                saved,
                taken,
            )
        )
    loops_written = {
        own: specs[own].loops if own in shared else program.loops_of(leaves[own]) for own in wanted
    }
    lines = _lines(_reading(signature, own_results), own_results) if own_results else None
    return Derived(signature, results, loops_written, earlier, lines, across)


def _is_summed_across(spec: TensorSpec, program: Program) -> bool:
    """What has been summed over inside is small enough to be written for each line."""
    return spec.has_axis and not spec.is_full and (spec.has_inside or not program.folds_inside)


def _shaped_like(gradient: Node, leaf: Node, program: Program) -> Node:
    if program.folds_inside and leaf.varies_inside and not gradient.varies_inside:
        return varying_like(gradient, leaf)
    return gradient if leaf.level == Level.LINE else along(gradient, leaf)


def _reading(signature: Program, results: dict[str, Node]) -> Program:
    """It also takes the temporaries that these read."""
    read = [n.attr for n in walk(results.values()) if n.op == "input"]
    inputs = dict.fromkeys([*signature.inputs, *read])
    return replace(signature, arguments=(*inputs, *signature.scalars))


def _lines(signature: Program, results: dict[str, Node]) -> Program:
    """It folds over inside if the op does, so that its results have shapes by the same rule."""
    if signature.folds_inside and not any(n.op == "inner" for n in walk(results.values())):
        name, first = next(iter(results.items()))
        results = results | {name: folding_inside(first)}
    return _returning(signature, results)


def _for_ordinary_lines(program: Program) -> Program:
    """A mean or a product has the same slopes however it was found, and so need not be found."""
    plain = without_redoing(with_plain_totals([*program.results, *program.names]))
    plain = as_scans(plain, stays=has_own_gradient, restarts=False)
    count = len(program.results)
    names = dict(zip(plain[count:], program.names.values(), strict=True))
    return replace(program, results=tuple(plain[:count]), names=names)


def _needs_its_line(n: Node) -> bool:
    return n.op in ("part", "inner_pick", "take") or (n.level == Level.LINE and n.op != "input")


def _returning(program: Program, results: dict[str, Node]) -> Program:
    made = replace(
        program,
        results=tuple(results.values()),
        returns_tuple=len(results) > 1,
        result_names=tuple(results),
        result_type=None,
    )
    used = set(walk(made.results))
    made = replace(made, names={n: own for n, own in made.names.items() if n in used})
    check_graph(made, user_location())
    _check_room(used)
    return made


def _check_room(nodes: Collection[Node]) -> None:
    """The limits that no declaration can reach, but its gradient can."""
    widest = max((len(Fold.of(n).inputs) for n in nodes if n.op == "scan"), default=0)
    if widest > MAX_STATE_WIDTH:
        raise mistake(
            f"a state may have at most {MAX_STATE_WIDTH} components, "
            f"and this gradient scans one of {widest}"
        )
    spreads = [n for n in nodes if n.op == "spread"]
    lists = len(spreads) + sum(n.op == "top_k" for n in nodes)
    if lists > 2 * MAX_TOP_KS or sum(n.ranks is None for n in spreads) > MAX_TOP_KS:
        raise mistake(f"a gradient may go back through af.top_k at most {MAX_TOP_KS} times")


def _across(
    signature: Program,
    loops: Loops,
    terms: dict[str, Node],
    saved: dict[Node, TensorSpec],
    taken: Collection[str],
) -> Across:
    """Its axis is the loops that the arguments lack, so each tensor's loops mean others there."""
    roles = {~loops: Loops.AXIS, loops: Loops.LINE}
    first = signature.inputs[0]
    tensors, scalars, supplied, replacements = [first], [], {}, {}
    for n in walk(terms.values(), stop=saved.__contains__):
        spec = saved.get(n) or (n.attr if n.op == "input" else None)
        if n.op == "index":
            spec = TensorSpec(_fresh("index", taken), I32, Loops.AXIS)
            supplied[spec.name] = Loops.AXIS
        if spec and spec != first:
            tensors.append(spec._replace(loops=roles.get(spec.loops, Loops.ALL)))
            replacements[n] = convert(argument_node(tensors[-1]), n.dtype)
        elif n.op in ("count", "extent"):
            scalars.append(ScalarSpec(_fresh(f"{n.attr or 'axis'}_length", taken), I64, None))
            supplied[scalars[-1].name] = Loops[(n.attr or "axis").upper()]
            replacements[n] = argument_node(scalars[-1])
    used = {n.attr for n in walk(terms.values(), stop=saved.__contains__) if n.op == "scalar"}
    scalars += [spec for spec in signature.scalars if spec.name in used]
    moved = rewrite(
        [*terms.values()],
        lambda old, args: replacements.get(old) or with_args(old, args),
        stop=replacements.__contains__,  # what a saved value came from has no meaning here
    )
    sums = dict(zip(terms, map(summed, moved), strict=True))
    blank = replace(
        signature, arguments=(*tensors, *scalars), conditions=(), requirements=(), names={}
    )
    blank = replace(blank, inside=())  # its inside is another loop than the op's
    return Across(loops, _returning(blank, sums), supplied)
