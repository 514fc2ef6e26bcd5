"""Puts the commands together, and turns our errors into one short message."""

import sys
from importlib.resources import files
from typing import Annotated

import typer

from axisfold.cli.bench import bench
from axisfold.cli.check import check
from axisfold.cli.generate import generate
from axisfold.cli.show import list_ops, show
from axisfold.cli.traffic import traffic
from axisfold.errors import Error
from axisfold.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (generate, check, bench, traffic, show):
    app.command()(command)
app.command("list")(list_ops)


@app.callback(invoke_without_command=True)
def options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    cmake_dir: Annotated[
        bool, typer.Option("--cmake-dir", help="Print the value for axisfold_DIR.")
    ] = False,
) -> None:
    """Generate, check and time C, Metal and CUDA reduction kernels that are declared in Python."""
    if version or cmake_dir:
        print(f"axisfold {__version__}" if version else files("axisfold") / "cmake")
        raise typer.Exit


def main() -> None:
    try:
        app(prog_name="axisfold")
    except (Error, MemoryError, OSError) as error:
        print(f"axisfold: error: {error}", file=sys.stderr)
        sys.exit(2)
