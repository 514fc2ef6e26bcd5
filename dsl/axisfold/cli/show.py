"""axisfold show and axisfold list"""

from typing import Annotated

import typer
from rich.syntax import Syntax

from axisfold.backends.cpu.explain import dense_call, explain_call
from axisfold.callable_op import listing
from axisfold.cli import options
from axisfold.cli.workloads import Shapes, parse_shapes, three_loops
from axisfold.errors import ArgumentError
from axisfold.language.program import Program, ScalarSpec, TensorSpec
from axisfold.sources import load_source, select


def show(
    source: options.Source,
    op: Annotated[
        str | None, typer.Argument(metavar="OP", help="Alone, it is a built-in op.")
    ] = None,
    language: Annotated[
        str, typer.Option("--language", "--as", help="passes, c, metal or cuda.")
    ] = "passes",
    dtypes: options.Dtypes = None,
    shapes: Shapes = None,
    threads: Annotated[int, typer.Option(min=1, help="For the plan of a shape.")] = 1,
) -> None:
    """Print an op's passes or its source; with --shape, how a call is planned."""
    if not op and not source.isidentifier():
        names = ", ".join(each.name for each in load_source(source).ops)
        raise ArgumentError(f"name the op to show after {source}: {names}")
    source, op = (source, op) if op else ("axisfold.ops", source)
    chosen = select([load_source(source)], [op], options.listed(dtypes))
    if shapes:
        for program in (program for each in chosen for program in each.programs):
            for shape in parse_shapes(shapes, program):
                print(explain_call(dense_call(program, three_loops(shape), threads), {}))
        return
    text = "\n".join(
        listing(found.declaration(program.dtype for program in programs), language)
        for found, _, programs in chosen
    )
    out = options.console()
    if out.is_terminal:
        out.print(Syntax(text, "cpp", theme="ansi_dark"), soft_wrap=True)
    else:
        print(text, end="")


def list_ops(sources: options.Sources) -> None:
    """Print each op's signature, dtypes and summary."""
    for op, _, programs in select([load_source(source) for source in sources]):
        arguments = [_argument(spec, programs) for spec in programs[0].arguments]
        if programs[0].most_by_position < len(arguments):
            arguments.insert(programs[0].most_by_position, "*")
        outputs = ", ".join(
            name + _argument(spec, programs).removeprefix(spec.name)
            for name, spec in zip(programs[0].output_names, programs[0].outputs, strict=True)
        )
        print(f"{op.name}({', '.join(arguments)}) -> {outputs}")
        print(f"    {' '.join(op.dtypes)}{', packed' if programs[0].packed else ''}")
        if docstring := op.declaration().docstring:
            print(f"    {docstring.splitlines()[0]}")


def _argument(spec: TensorSpec | ScalarSpec, programs: list[Program]) -> str:
    default = "" if spec.default is None else f" = {spec.default}"
    if isinstance(spec, ScalarSpec):
        return f"{spec.name}: {spec.dtype.kind}{default}"
    names = [str(loop.name).lower() for loop in spec.loops]
    if spec.ranks is not None:
        names.insert(1, str(spec.ranks))
    loops = "" if spec.is_full else f"[{', '.join(names)}]"
    follows_op = all(t.dtype is p.dtype for p in programs for t in p.tensors if t.name == spec.name)
    return spec.name + loops + ("" if follows_op else f": {spec.dtype}") + default
