"""Spells out the macros that write the SIMD layer, so that each name in it can be read and changed.

This knows only what the layer uses: macros that paste or define functions, and tests of the layer's
own macros. What depends on the compiler is left to it.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_DEFINITION = re.compile(r"#define (\w+)(?:\(([^)]*)\))? ?(.*)", re.S)
_WRITES_CODE = re.compile(r"##|\b(INLINE|HELPER)\b")


class _Macro(NamedTuple):
    parameters: list[str]
    body: str


def spelled_out(text: str) -> str:
    lines = list(_decided(re.split(r"(?<!\\)\n", text)))
    found = {
        match[1]: _Macro(
            re.findall(r"\w+", match[2]), " ".join(match[3].replace("\\\n", "").split())
        )
        for line in lines
        if (match := _DEFINITION.match(line)) and match[2] is not None
    }
    macros = {name: macro for name, macro in found.items() if _WRITES_CODE.search(macro.body)}
    for _ in range(2):  # and those that use them
        macros |= {
            n: m
            for n, m in found.items()
            if not macros.keys().isdisjoint(re.findall(r"\w+", m.body))
        }
    kept = [
        line for line in lines if not ((match := _DEFINITION.match(line)) and match[1] in macros)
    ]
    expanded = _expanded("\n".join(kept), macros)
    return re.sub(r"(?<=\}) +(?=INLINE|HELPER)", "\n", expanded)


def _decided(lines: list[str]) -> Iterator[str]:
    values: dict[str, str | None] = {}  # None where a definition depends on the compiler
    states: list[bool | None] = []  # of each open conditional: taken, not taken, or left open
    for line in lines:
        word, _, rest = line.partition(" ")
        is_live = False not in states
        if word in ("#if", "#ifdef", "#ifndef"):
            states.append(_truth(word, rest, values))
        if word in ("#if", "#ifdef", "#ifndef", "#elif", "#else", "#endif"):
            state = states.pop() if word == "#endif" else states[-1]
            if state is None and False not in states:
                yield line
            elif state is not None and word in ("#elif", "#else"):
                states[-1] = not state if word == "#else" else _truth(word, rest, values)
        elif is_live:
            if match := _DEFINITION.match(line):
                values[match[1]] = None if None in states else match[3]
            yield line


def _truth(word: str, test: str, values: dict[str, str | None]) -> bool | None:
    if word in ("#if", "#elif"):
        name, _, value = test.partition(" == ")
        return values[name] == value if name in values else None
    name = test.split()[0]
    if name.startswith("_") or values.get(name, "") is None:
        return None
    return (name in values) == (word == "#ifdef")


def _expanded(text: str, macros: dict[str, _Macro]) -> str:
    call = re.compile(rf"/\*.*?\*/|\b({'|'.join(macros)})\(", re.S)
    pieces, at = [], 0
    while match := call.search(text, at):
        pieces.append(text[at : match.start() if match[1] else match.end()])
        at = match.end()
        if match[1]:
            arguments, at = _arguments(text, at)
            pieces.append(_expanded(_applied(macros[match[1]], arguments), macros))
    return "".join(pieces) + text[at:]


def _arguments(text: str, start: int) -> tuple[list[str], int]:
    found: list[str] = []
    depth, at = 0, start
    while depth >= 0:
        depth += (text[at] == "(") - (text[at] == ")")
        if depth < 0 or (text[at] == "," and not depth):
            found, start = [*found, text[start:at].strip()], at + 1
        at += 1
    return found, at


def _applied(macro: _Macro, arguments: list[str]) -> str:
    given = dict(zip(macro.parameters, arguments, strict=True))
    return re.sub(r"\w+", lambda word: given.get(word[0], word[0]), macro.body).replace("##", "")
