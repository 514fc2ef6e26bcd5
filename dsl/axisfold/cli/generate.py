"""axisfold generate"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from axisfold.backends import Language, Options, find_language
from axisfold.backends.cpu.targets import DEFAULT_TARGETS, find_targets
from axisfold.building.cache import generator_files
from axisfold.cli import options
from axisfold.cli.output_folder import Changes, apply, find_changes, with_banner
from axisfold.errors import ArgumentError
from axisfold.printing.declaration import ENTRY_NAMES, Declaration, check_distinct
from axisfold.printing.names import check_library_name
from axisfold.sources import load_source, select
from axisfold.verification.self_test import self_test_source
from axisfold.version import __version__


def generate(
    sources: options.Sources,
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", file_okay=False, help="Where each language's folder goes."),
    ],
    name: Annotated[
        str, typer.Option(help="The start of every file, symbol and kernel name.")
    ] = "af",
    ops: options.Ops = None,
    dtypes: options.Dtypes = None,
    targets: Annotated[
        list[str] | None,
        typer.Option(
            "--targets", "--target", metavar="LIST", help=f"From {','.join(DEFAULT_TARGETS)}."
        ),
    ] = None,
    languages: Annotated[
        list[str] | None,
        typer.Option(
            "--languages",
            "--language",
            metavar="LIST",
            help="From c,metal,cuda; c,metal by default.",
        ),
    ] = None,
    entries: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help=f"From {','.join(ENTRY_NAMES)},pool; all by default."),
    ] = None,
    inside: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help="The only sizes of inside, for ops that do not say."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; fail if DIR is stale.")
    ] = False,
    depfile: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="List what the output depends on."),
    ] = None,
    depfile_target: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The depfile's target, such as a stamp file."),
    ] = None,
    empty_rules: Annotated[
        bool, typer.Option(help="In the depfile, let Make carry on when an input is deleted.")
    ] = True,
    self_test: Annotated[
        bool, typer.Option("--self-test", help="Add a C test program, in test/.")
    ] = False,
    as_single_file: Annotated[
        bool, typer.Option("--single-file", help="Write the C as NAME.h and NAME.c alone.")
    ] = False,
    banner: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", exists=True, dir_okay=False, help="A notice for the top of each file."
        ),
    ] = None,
) -> None:
    """Write ops as C, Metal and CUDA. Only files that changed are rewritten."""
    check_library_name(name)
    wanted = {each: find_language(each) for each in options.listed(languages) or ["c", "metal"]}
    if self_test and "c" not in wanted:
        raise ArgumentError("--self-test tests the C kernels, so --languages must include c")
    if depfile_target and not depfile:
        raise ArgumentError("--depfile-target needs --depfile")
    if as_single_file and "c" not in wanted:
        raise ArgumentError("--single-file joins the C files, so --languages must include c")
    find_targets(options.listed(targets))
    parts = options.listed(entries) or [*ENTRY_NAMES, "pool"]
    layout = Options(options.listed(targets), as_single_file, has_pool="pool" in parts)
    notice = _read_notice(banner) if banner else ""
    loaded = [load_source(source) for source in sources]
    chosen = select(loaded, options.listed(ops), options.listed(dtypes))
    for skipped in sorted({*options.listed(ops)} - {each.op.name for each in chosen}):
        options.console(stderr=True).print(f"{skipped} has none of the chosen dtypes; left out")
    declarations = [op.declaration(p.dtype for p in programs) for op, _, programs in chosen]
    check_distinct(declarations)
    declarations = [each.narrowed(parts, options.sizes(inside)) for each in declarations]

    folders = {}
    for folder, language in wanted.items():
        if supported := _supported(language, declarations, required=len(wanted) == 1):
            folders[folder] = language.files(name, supported, layout)
    first = next(iter(folders.values()))
    header = next(iter(first))  # only this file changes with a new version
    first[header] = f"/* axisfold {__version__} */\n{first[header]}"
    if self_test:
        folders["test"] = {f"{name}_self_test.c": self_test_source(name, declarations)}
    everything = ", ".join(dict.fromkeys(source.label for source in loaded))
    origins = {
        f"{name}_op_{d.name}": source.label
        for d, (_, source, _) in zip(declarations, chosen, strict=True)
    }
    files = {
        f"{folder}/{file}": with_banner(
            f"{folder}/{file}", text, name, origins.get(Path(file).stem, everything), notice
        )
        for folder, contents in folders.items()
        for file, text in contents.items()
    }

    changes = find_changes(out, name, files)
    if check:
        _report_stale(out, changes)
        return
    if depfile:
        outputs = [depfile_target] if depfile_target else [out / file for file in files]
        inputs = [file for source in loaded for file in source.files] + generator_files()
        inputs += [banner] if banner else []
        rule = _make_rule(outputs, inputs, empty_rules)
        changes = Changes(changes.writes | {depfile: rule}, changes.orphans)
    apply(changes)
    written = len(changes.writes.keys() - {depfile})
    unchanged, removed = len(files) - written, len(changes.orphans)
    print(f"{out}: {written} written, {unchanged} unchanged, {removed} removed")


def _read_notice(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig").strip("\n")
    except UnicodeDecodeError as error:
        raise ArgumentError(f"{path} must be UTF-8 text: {error}") from None


def _supported(
    language: Language, declarations: Sequence[Declaration], required: bool
) -> list[Declaration]:
    forms = [d._replace(programs=[*filter(language.supports, d.programs)]) for d in declarations]
    if required and not any(form.programs for form in forms):
        language.listing(declarations[0])  # which says why
    if left_out := sum(
        len(d.programs) - len(f.programs) for d, f in zip(declarations, forms, strict=True)
    ):
        options.console(stderr=True).print(
            f"{language.title} has no f64, so {left_out} kernel(s) are in C only"
        )
    return [form for form in forms if form.programs]


def _report_stale(out: Path, changes: Changes) -> None:
    for path in changes.writes:
        print(f"{'stale' if path.exists() else 'missing'}: {path}")
    for path in changes.orphans:
        print(f"orphan: {path}")
    if changes.writes or changes.orphans:
        raise typer.Exit(1)
    print(f"{out} is up to date")


def _make_rule(outputs: Sequence[Path], inputs: Sequence[Path], empty_rules: bool) -> bytes:
    def escaped(path: Path) -> str:
        return re.sub(r"([ #])", r"\\\1", path.as_posix()).replace("$", "$$")

    names = list(dict.fromkeys(escaped(path.absolute()) for path in inputs))
    rule = " \\\n  ".join([f"{' '.join(map(escaped, outputs))}:", *names])
    return os.fsencode(f"{rule}\n\n" + "".join(f"{name}:\n" for name in names if empty_rules))
