"""The things that can be checked: each C target, and each other backend."""

from collections.abc import Sequence

from axisfold.backends import BACKENDS, Backend, Run, available_backends, find_backend
from axisfold.errors import ArgumentError
from axisfold.language.program import Program
from axisfold.verification.bounds import Liberties


def _subject(name: str) -> Backend:
    return find_backend(name) if name in BACKENDS else find_backend("c").subjects("c")[name]


def _usual(backend: str) -> list[str]:
    """`generic` stands in for the sixteen-lane target where that cannot run."""
    names = list(find_backend(backend).subjects(backend))
    return [name for name in names if name != "generic" or "avx512" not in names]


def chosen_subjects(names: Sequence[str] | None) -> list[str]:
    """`names` may be targets and backends. By default, all that run here."""
    known = [
        "c",
        *find_backend("c").subjects("c"),
        *(n for n in BACKENDS if n not in ("c", "numpy")),
    ]
    if unknown := [name for name in names or () if name not in known]:
        raise ArgumentError(f"cannot check {unknown[0]!r} here; choose from {', '.join(known)}")
    found = (_usual(name) if name in BACKENDS else [name] for name in names or available_backends())
    return list(dict.fromkeys(subject for each in found for subject in each))


def liberties_of(subject: str) -> Liberties:
    return Liberties(flushes=_subject(subject).flushes_subnormals)


def prepare(programs: Sequence[Program], subject: str) -> dict[Program, Run]:
    """Compiles those dtypes of one op that the subject supports."""
    return _subject(subject).watched_runners(programs)
