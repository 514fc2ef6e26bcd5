"""Tables of helpers: the types and small functions that kernels are written with.

A table is a template. In it `@` marks the name that each helper defines, and a blank line ends a
helper. One-line helpers need no blank line between them. A helper needs those that its code names.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from axisfold.printing.render import render

_DEFINED = re.compile(r"@(\w+)")
_WORD_OR_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*|(\w+)", re.S)


class Helper(NamedTuple):
    name: str
    text: str
    needs: tuple[str, ...]  # a word that no helper defines is the language's own


Table = Mapping[str, Helper]


def read_table(template: str, /, **context: object) -> dict[str, Helper]:
    """Overloads of one name are one helper."""
    texts: dict[str, list[str]] = {}
    for entry in _entries(render(template, **context)):
        if defined := _DEFINED.search(entry):
            texts.setdefault(defined[1], []).append(entry.replace("@", ""))
    return {name: _helper(name, "\n".join(own)) for name, own in texts.items()}


def _entries(text: str) -> Iterator[str]:
    for paragraph in text.strip().split("\n\n"):
        is_list = len(_DEFINED.findall(paragraph)) > 1
        yield from paragraph.strip().split("\n") if is_list else [paragraph.strip()]


def _helper(name: str, text: str) -> Helper:
    return Helper(name, text, tuple(word for word in words(text) if word != name))


def words(code: str) -> list[str]:
    """Those outside its comments, each once."""
    return [word for word in dict.fromkeys(_WORD_OR_COMMENT.findall(code)) if word]


def reached(table: Table, names: Iterable[str]) -> list[Helper]:
    """The helpers of these names and all that they need, each after its needs."""
    found: dict[str, Helper] = {}
    entered: set[str] = set()

    def reach(name: str) -> None:
        if name in table and name not in entered:
            entered.add(name)
            for need in table[name].needs:
                reach(need)
            found[name] = table[name]

    wanted = set(names)
    for name in table:
        if name in wanted:
            reach(name)
    return [*found.values()]


def joined(helpers: Iterable[Helper]) -> str:
    """With a blank line around each helper of several lines."""
    texts = [f"\n{each.text}\n" if "\n" in each.text else each.text for each in helpers]
    return "\n".join(texts).replace("\n\n\n", "\n\n").strip("\n")
