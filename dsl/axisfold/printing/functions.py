"""Prints the elementary functions, as tables of helpers."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from axisfold.language.definitions import ALGORITHMS, Algorithm, Formula, traced
from axisfold.language.dtypes import F32, DType
from axisfold.language.graph import Level, Node, node, walk
from axisfold.language.machine import Name
from axisfold.language.trace import variable_names
from axisfold.loops.statements import Assign, Do, Function, If, Let, Statement, counted
from axisfold.printing.dialect import C_STORAGE, VECTOR_C, Dialect
from axisfold.printing.helpers import Helper, Table, read_table
from axisfold.printing.printer import print_code
from axisfold.printing.render import render


class Style(NamedTuple):
    """How a language writes a function."""

    dialect: Dialect
    linkage: str
    all_lanes: str | None  # the test of a vector of bools, where there are vectors
    has_fma: bool = True


class LazyTable(Mapping[str, Helper]):
    """Tracing and printing every function would slow an op's first call."""

    def __init__(self, makers: Mapping[str, Callable[[], Helper]]) -> None:
        self._makers = {name: cache(make) for name, make in makers.items()}

    def __getitem__(self, name: str) -> Helper:
        return self._makers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)


_C = replace(VECTOR_C, functions={**VECTOR_C.functions, "from_small": "f64_from_small({})"})


@cache
def function_table(target: str) -> Table:
    """`exp_f32` and the like for a CPU target, with their parts."""
    part = Style(_C, "INLINE", "all_lanes", has_fma=target != "vector128")
    whole = part._replace(linkage="HELPER")  # which the compiler may choose not to inline
    makers: dict[str, Callable[[], Helper]] = {}
    for stem, algorithm in ALGORITHMS.items():
        for dtype in algorithm.dtypes:
            name = f"{stem}_{dtype}"
            if target == "scalar":
                if algorithm.libm:
                    makers[name] = partial(_libm_call, name, algorithm, dtype)
            elif algorithm.libm:
                makers[name] = partial(printed, name, algorithm, dtype, whole)
                makers[f"libm_{name}"] = partial(_lane_by_lane, f"libm_{name}", algorithm, dtype)
            else:
                makers[name] = partial(printed, name, algorithm, dtype, part)
    if target == "avx512":
        own = read_table("functions/avx512.j2")
        makers |= {name: partial(own.__getitem__, name) for name in own}
    return LazyTable(makers)


def printed(name: str, algorithm: Algorithm, dtype: DType, style: Style) -> Helper:
    """A function that follows the algorithm."""
    formula = algorithm.formula if style.has_fma else algorithm.without_fma or algorithm.formula
    parameters = {
        node("parameter", dtype, attr=each, level=Level.ELEMENT): each
        for each in algorithm.parameters
    }
    result, names = _trace(formula, [*parameters])
    nodes = walk([result])
    names |= {n: n.attr for n in nodes if isinstance(n.attr, Name)}
    body, calls = _body(result, parameters, names, style)
    types = style.dialect.types
    function = Function(
        f"{style.linkage} {types[dtype.name]}",
        name,
        [f"{types[dtype.name]} {each}" for each in algorithm.parameters],
        body,
        "" if result.op.startswith("libm_") else _comment(formula),
    )
    return _as_helper(
        function, style.linkage, *(types[n.dtype.name] for n in nodes), *sorted(calls)
    )


def _trace(formula: Formula, parameters: list[Node]) -> tuple[Node, dict[Node, str]]:
    """The result, and the names of the formula's variables."""
    run = traced(formula, *parameters)
    return run.returned.node, variable_names(run.trace, (run.returned.node,))


def _body(
    result: Node, known: Mapping[Node, str], names: Mapping[Node, str], style: Style
) -> tuple[list[Statement], frozenset[str]]:
    """The statements, and the functions that they call."""

    def as_written(*values: Node) -> list[Node]:
        """The variables behind some values, in the order of the algorithm's own lines."""
        needed = set(walk(values))
        return [n for n in names if n in needed]

    if result.op != "usually":
        code = print_code([*as_written(result), result], known, style.dialect, names=names)
        return [*code.lets, Do(f"return {code.results[-1]}")], code.calls
    condition, usual, rare = result.args
    last = node("where", result.dtype, condition, usual, rare) if style.all_lanes else rare
    # Listed twice, the condition and the usual value are sure to be variables.
    roots = [*as_written(condition, usual), *[condition, usual] * 2, last]
    code = print_code(roots, known, style.dialect, names=names)
    *_, holds, early, late = code.results
    declared = [each.name if isinstance(each, Let) else None for each in code.lets]
    ready = 1 + max(declared.index(holds), declared.index(early))
    test = f"{style.all_lanes}({holds})" if style.all_lanes else holds
    shortcut = If(test, [Do(f"return {early}")])
    body = [*code.lets[:ready], shortcut, *code.lets[ready:], Do(f"return {late}")]
    return body, code.calls | {style.all_lanes or ""}


def _comment(formula: Formula) -> str:
    """The docstring's last paragraph."""
    return (inspect.getdoc(formula) or "").rpartition("\n\n")[2].replace("\n", "\n * ")


def _libm(algorithm: Algorithm, dtype: DType, element: str = "") -> str:
    arguments = ", ".join(each + element for each in algorithm.parameters)
    return f"{algorithm.libm}{'f' if dtype is F32 else ''}({arguments})"


def _libm_call(name: str, algorithm: Algorithm, dtype: DType) -> Helper:
    number = C_STORAGE[dtype.name]
    parameters = ", ".join(f"{number} {each}" for each in algorithm.parameters)
    text = f"HELPER {number} {name}({parameters}) {{ return {_libm(algorithm, dtype)}; }}"
    return Helper(name, text, ("HELPER",))


def _lane_by_lane(name: str, algorithm: Algorithm, dtype: DType) -> Helper:
    vector = _C.types[dtype.name]
    lanes, elements = ("LANES", ["[k]"]) if dtype is F32 else ("LANES / 2", [".low[k]", ".high[k]"])
    body: list[Statement] = [
        Let(vector, "result", algorithm.parameters[0]),
        counted(
            "k", lanes, [Assign(f"result{at}", _libm(algorithm, dtype, at)) for at in elements]
        ),
        Do("return result"),
    ]
    parameters = [f"{vector} {each}" for each in algorithm.parameters]
    return _as_helper(
        Function(f"HELPER {vector}", name, parameters, body), "HELPER", "LANES", vector
    )


def _as_helper(function: Function, *needs: str) -> Helper:
    text = render("functions/function.j2", printed=function).strip()
    return Helper(function.name, text, tuple(dict.fromkeys(needs)))
