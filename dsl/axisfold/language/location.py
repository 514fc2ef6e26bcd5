"""Points a definition error at the user's line."""

import difflib
import inspect
import linecache
import math
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import NamedTuple

import numpy as np

from axisfold.errors import DefinitionError

_OUR_MODULES = ("axisfold.language.", "axisfold.callable_op.", "axisfold.gradients.", "numpy.")


class Location(NamedTuple):
    file: str
    line: int

    def error(self, message: str) -> DefinitionError:
        text = linecache.getline(self.file, self.line).strip()
        quoted = f"\n    {text}" if text else ""
        return DefinitionError(f"{self.file}:{self.line}: {message}{quoted}")


def user_frame(ours: tuple[str, ...] = _OUR_MODULES) -> FrameType:
    """The innermost frame on the stack that is not part of the tracer."""
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and _is_among(frame.f_globals.get("__name__"), ours):
        frame = frame.f_back
    return frame


def _is_among(module: object, ours: tuple[str, ...]) -> bool:
    return module == "axisfold" or f"{module}.".startswith(ours)


def user_location() -> Location:
    frame = user_frame()
    return Location(frame.f_code.co_filename, frame.f_lineno)


def mistake(message: str) -> DefinitionError:
    """One that shows inside a built-in op is that of whoever used the op so."""
    frame = user_frame((*_OUR_MODULES, "axisfold.ops."))
    return Location(frame.f_code.co_filename, frame.f_lineno).error(message)


@contextmanager
def blaming_misused_functions() -> Iterator[None]:
    """Python's complaint about the arguments of an af function becomes a definition error."""
    try:
        yield
    except TypeError as error:
        frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
        name = str(error).partition("() ")[0]
        if (
            name.isidentifier()
            and name in dir(sys.modules["axisfold"])
            and name not in frame.f_globals
        ):
            raise Location(frame.f_code.co_filename, line).error(f"af.{error}") from None
        raise


def no_such_name(name: str, known: Mapping[str, str]) -> AttributeError:
    """`known` spells each name that there is. It is a definition error that `hasattr` accepts."""
    nearest = name if name in known else _misspelled(name, known)
    advice = f"; did you mean {known[nearest]}?" if nearest else ""
    return _MissingName(str(mistake(f"there is no af.{name}{advice}")))


def _misspelled(name: str, known: Mapping[str, str]) -> str | None:
    """Only a slip of the hand: a function that merely sounds alike would change the answer."""
    if hasattr(np, name) or hasattr(math, name):
        return None
    for near in difflib.get_close_matches(name.lower(), known, 3, 0.83):
        has_suffix = name.startswith(near) and name[-1] != near[-1]  # as erfcx has
        if abs(len(name) - len(near)) <= 1 and not has_suffix:
            return near
    return None


class _MissingName(DefinitionError, AttributeError):
    pass
