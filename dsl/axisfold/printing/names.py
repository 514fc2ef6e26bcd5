"""Keeps users' names and text from ever being read as code."""

import re
from collections import Counter

from axisfold.errors import ArgumentError

# A library's NAME.h is on the include path, where it would hide one of these from every file.
_SYSTEM_HEADERS = """
    alloca arm_neon assert complex cpuid ctype endian errno features fenv float inttypes limits
    locale malloc math memory pthread sched setjmp signal stdarg stdatomic stdbool stddef stdint
    stdio stdlib string strings threads time unistd wasm_simd128 wchar winbase windef windows winnt
"""


def ascii_name(name: str) -> str:
    """Letters, digits and underscores only: é becomes u00e9."""
    return re.sub(r"[^A-Za-z0-9_]|^[0-9]", lambda match: f"u{ord(match[0]):04x}", name)


class Identifiers:
    """Hands out distinct identifiers for the names that a declaration gives.

    Each starts with a letter and ends in one underscore. No keyword, standard name or identifier
    in a template does both, so no name needs to be avoided.
    """

    def __init__(self, ending: str = "_") -> None:
        self._ending = ending
        self._taken: set[str] = set()
        self._tries: Counter[str] = Counter()

    def new(self, wanted: str) -> str:
        # C and C++ reserve leading and doubled underscores.
        word = ascii_name("_".join(re.findall("[^_]+", wanted))) or "value"
        name = word
        while name in self._taken:
            self._tries[word] += 1
            name = f"{word}_{self._tries[word] + 1}"
        self._taken.add(name)
        return name + self._ending


def check_library_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ArgumentError(
            f"the name {name!r} starts every C symbol, so it must be an ASCII letter followed by "
            "letters, digits and underscores"
        )
    if name.lower() in _SYSTEM_HEADERS.split() or name.lower().endswith("intrin"):
        raise ArgumentError(f"{name}.h would hide the system's header; choose another name")


def comment_lines(text: str) -> list[str]:
    """Text that is safe between /* and */: it cannot end the comment, nest one or join lines."""
    printable = "".join(c if c.isprintable() or c == "\n" else " " for c in text)
    spaced = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable)
    return [re.sub(r"\\$", r"\\ .", line.rstrip()) for line in spaced.split("\n")]


def string_literal(text: str) -> str:
    plain = {ord('"'): r"\"", ord("\\"): r"\\", ord("\n"): r"\n"}
    escaped = "".join(
        plain.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}")
        for byte in text.encode()
    )
    return '"' + re.sub(r"(?<=\?)\?", r"\\?", escaped) + '"'
