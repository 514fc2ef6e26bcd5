"""axisfold check"""

import shlex
from collections.abc import Sequence
from typing import Annotated

import typer
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from axisfold.backends.metal.library import Metal
from axisfold.backends.metal.strict import check_strictly
from axisfold.cli import options
from axisfold.verification.cases import Case
from axisfold.verification.subjects import chosen_subjects
from axisfold.verification.verify import Outcome, Settings, check_ops


def check(
    sources: options.Sources,
    ops: options.Ops = None,
    dtypes: options.Dtypes = None,
    backends: Annotated[
        list[str] | None,
        typer.Option(
            "--backends",
            "--backend",
            metavar="LIST",
            help="Backends or C targets; by default all that run here.",
        ),
    ] = None,
    scalar: options.Scalars = None,
    case: Annotated[str | None, typer.Option(help="Run one case, as a failure names it.")] = None,
    strict_metal: Annotated[
        bool, typer.Option("--strict-metal", help="Also have clang check the Metal text.")
    ] = False,
) -> None:
    """Compare every backend with the interpreter, and that with each op's reference."""
    chosen = options.chosen_ops(sources, ops, dtypes)
    scalars = options.scalar_values(
        scalar, {s.name for *_, programs in chosen for s in programs[0].scalars}
    )
    settings = Settings(
        chosen_subjects(options.listed(backends)), scalars, Case.parse(case) if case else None
    )
    for op, _, programs in chosen if strict_metal else ():
        if supported := [program.dtype for program in programs if Metal().supports(program)]:
            check_strictly(Metal().listing(op.declaration(supported)))

    rows, errors = [], options.console(stderr=True)
    total = sum(len(programs) for *_, programs in chosen)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=errors, transient=True, disable=not errors.is_terminal
    ) as progress:
        task = progress.add_task("checking", total=total)
        for row in check_ops([(programs, op.reference) for op, _, programs in chosen], settings):
            rows += [row] if row else []
            progress.advance(task)
            if row and not errors.is_terminal:
                errors.print(f"[{len(rows)}/{total}] {row[0].program.name} {row[0].program.dtype}")

    out = options.console()
    out.print(_table(rows))
    outcomes = [outcome for row in rows for outcome in row]
    failures = [outcome for outcome in outcomes if outcome.failure]
    for outcome in failures:
        out.print(
            f"\n{outcome.explain()}\nReproduce: {_command(sources, outcome, scalar)}",
            soft_wrap=True,
        )
    for outcome in outcomes:
        if not (case or outcome.failure) and (doubt := outcome.doubt()):
            out.print(f"warning: {outcome.title}: {doubt}", soft_wrap=True)
    if not backends and "metal-emulator" not in settings.subjects:
        out.print("The GPU kernels were not checked: the emulator needs a C++ compiler.")
    out.print(f"\n{len(outcomes) - len(failures)} passed, {len(failures)} failed")
    if failures or not outcomes:
        raise typer.Exit(1)


def _table(rows: Sequence[Sequence[Outcome]]) -> Table:
    subjects = list(dict.fromkeys(outcome.subject for row in rows for outcome in row))
    table = Table(
        "op",
        "dtype",
        *subjects,
        "unjudged",
        box=None,
        caption="(cases; and the largest share of elements that rounding alone decides)",
        caption_justify="left",
    )
    for row in rows:
        cells = {
            each.subject: Text("FAILED", "bold red")
            if each.failure
            else Text(
                f"ok {each.passed}"
                + f" of {each.passed + each.passed_over}" * bool(each.passed_over),
                "green",
            )
            for each in row
        }
        table.add_row(
            row[0].program.name,
            row[0].program.dtype.name,
            *(cells.get(s, "-") for s in subjects),
            f"{max(each.unjudged_share for each in row):.1%}",
        )
    return table


def _command(sources: Sequence[str], outcome: Outcome, scalars: Sequence[str] | None) -> str:
    assert outcome.failure
    program = outcome.program
    words = ["axisfold", "check", *sources, "--ops", program.name, "--dtypes", program.dtype.name]
    words += ["--backends", outcome.backend]
    words += [] if outcome.needs_every_case else ["--case", str(outcome.failure[0].case)]
    own = [
        each
        for each in options.listed(scalars)
        if each.partition("=")[0] in outcome.failure[0].scalars
    ]
    return shlex.join(words + [word for each in own for word in ("--scalar", each)])
