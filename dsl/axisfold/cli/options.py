"""Arguments that several commands share."""

from collections.abc import Sequence
from typing import Annotated

import typer
from rich.console import Console

from axisfold.errors import ArgumentError
from axisfold.sources import Choice, load_source, select

SOURCE_HELP = "A .py file, or a module such as axisfold.ops."
Source = Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)]
Sources = Annotated[list[str], typer.Argument(metavar="SOURCE", help=SOURCE_HELP)]
Ops = Annotated[
    list[str] | None, typer.Option("--ops", "--op", metavar="LIST", help="Only these ops: a,b,c.")
]
Dtypes = Annotated[
    list[str] | None, typer.Option("--dtypes", "--dtype", metavar="LIST", help="Only these dtypes.")
]
Scalars = Annotated[
    list[str] | None,
    typer.Option("--scalar", metavar="NAME=VALUE", help="A scalar argument's value."),
]


def console(stderr: bool = False) -> Console:
    """Users' text is never markup, and a pipe gets whole lines."""
    shown = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not shown.is_terminal:
        shown.width = 200
    return shown


def listed(values: Sequence[str] | None) -> list[str]:
    """An option may be repeated, or hold several values with commas between."""
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]


def chosen_ops(
    sources: Sequence[str], ops: Sequence[str] | None, dtypes: Sequence[str] | None
) -> list[Choice]:
    return select([load_source(source) for source in sources], listed(ops), listed(dtypes))


def scalar_values(assignments: Sequence[str] | None, declared: set[str]) -> dict[str, float]:
    values: dict[str, float] = {}
    for assignment in listed(assignments):
        name, _, text = assignment.partition("=")
        if name not in declared:
            raise ArgumentError(f"--scalar {assignment}: no chosen op has a scalar named {name}")
        if text.lower() in ("true", "false"):
            values[name] = text.lower() == "true"
            continue
        try:
            values[name] = int(text) if text.lstrip("+-").isdigit() else float(text)
        except ValueError:
            raise ArgumentError(f"--scalar {assignment}: write NAME=NUMBER, or NAME=true") from None
    return values


def sizes(values: list[str] | None) -> list[int]:
    if wrong := [each for each in listed(values) if not each.isdecimal()]:
        raise ArgumentError(f"--inside takes whole numbers, not {wrong[0]!r}")
    return [int(each) for each in listed(values)]
