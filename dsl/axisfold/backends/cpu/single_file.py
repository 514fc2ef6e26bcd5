"""Joins a generated library into one .c file, with only what its ops use of each target's layer."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from axisfold.backends import Files
from axisfold.backends.cpu.targets import Target
from axisfold.printing.macros import spelled_out
from axisfold.printing.render import render

_COMMENT = re.compile(r"/\*.*?\*/", re.S)
_DRIVER = ("dispatch", "plan", "execute", "copy", "shape", "pool")
_DEFINES = re.compile(
    r"#define (\w+)|typedef.*?(\w+);$|(?:INLINE|HELPER|OUTLINE|static)[^(=\[]*?(\w+) ?[(=\[]", re.S
)


class _Item(NamedTuple):
    """A definition or a directive, with the comments and blank lines above it."""

    text: str
    name: str | None
    words: set[str]


def single_file(name: str, files: Files, targets: Sequence[Target]) -> Files:
    seen = {f"{name}.h"}
    shared = _included(f"{name}_params.h", files, seen)

    def layer(target: str) -> str:
        unit = files.get(f"{name}_{target}.c", "")
        wanted = re.findall(r'#include "(\w+\.inc)"', unit)
        own = set(seen)
        simd = spelled_out(_included(f"{name}_simd_{target}.h", files, own))
        kernels = "\n".join(_included(file, files, own) for file in wanted)
        return (
            simd
            + "\n"
            + re.sub(r"^(const af_kernel )KERNEL\((\w+)\)", rf"\1\2_{target}", kernels, flags=re.M)
        )

    entries = _included(f"{name}.c", files, {*seen, f"{name}_simd_scalar.h"})
    regions = {
        each: _renamed(_used(layer(each.name)), each.name)
        for each in targets
        if each.name != "scalar"
    }
    scalar = "".join(item.text for item in _used(f"{layer('scalar')}\n{entries}"))
    driver = "\n".join(_included(f"{name}_{part}.c", files, seen) for part in _DRIVER)
    text = render(
        "cpu/single_file.c.j2",
        name=name,
        shared=shared,
        regions=regions,
        scalar=scalar,
        driver=driver,
    )
    return {f"{name}.h": files[f"{name}.h"], f"{name}.c": _tidied(text)}


def standing_alone(test: str, name: str, files: Files) -> str:
    """The self-test, with the headers that a single file does not have beside it."""
    return _tidied(_included("test", files | {"test": test}, {f"{name}.h"}, f"{name}.h"))


def _included(file: str, files: Files, seen: set[str], kept: str = "") -> str:
    def contents(match: re.Match[str]) -> str:
        if match[1] is None or match[1] == kept:
            return match[0]
        return "" if match[1] in seen else _included(match[1], files, seen, kept)

    seen.add(file)
    text = files[file].replace("#pragma once\n", "")
    return re.sub(r'/\*.*?\*/|^#include "(\S+)"\n', contents, text, flags=re.S | re.M)


def _items(text: str) -> Iterator[_Item]:
    masked = _COMMENT.sub(lambda comment: " " * len(comment[0]), text)
    start = 0
    for line_end in re.finditer(r"(?<!\\)\n", masked + "\n"):
        code = masked[start : line_end.start()].strip()
        is_whole = code.startswith("#") or (
            code.endswith(("}", ";")) and code.count("{") == code.count("}")
        )
        if is_whole:
            match = _DEFINES.match(code)
            name = match and next(filter(None, match.groups()))
            yield _Item(
                text[start : line_end.end()],
                name,
                set() if code.startswith(("#if", "#el")) else set(re.findall(r"\w+", code)),
            )
            start = line_end.end()


def _used(text: str) -> list[_Item]:
    """Whatever has no name is for others to use, or is a directive."""
    items = list(_items(text))
    words = {w for item in items if not item.name for w in item.words}
    pending = [item for item in items if item.name]
    while reached := [item for item in pending if item.name in words]:
        pending = [item for item in pending if item.name not in words]
        words.update(*(item.words for item in reached))
    return [item for item in items if not item.name or item.name in words]


def _renamed(items: list[_Item], target: str) -> str:
    """Each target's types and functions take its name."""
    names = {item.name for item in items}
    return re.sub(
        r"/\*.*?\*/|\w+",
        lambda word: f"{word[0]}_{target}" if word[0] in names else word[0],
        "".join(item.text for item in items),
        flags=re.S,
    )


def _tidied(text: str) -> str:
    emptied = re.sub(r"^#if.*\n(\n|#el.*\n)*#endif\n", "", text, flags=re.M)
    return re.sub(r"\n{3,}", "\n\n", emptied)
