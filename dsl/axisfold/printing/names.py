"""Keeps users' names and text from ever being read as code."""

import itertools
import re
from collections.abc import Collection, Iterable

from axisfold.errors import ArgumentError

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept
    const const_cast consteval constexpr constinit continue co_await co_return co_yield decltype
    default delete do double dynamic_cast else enum explicit export extern false float for friend
    goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq
    private protected public register reinterpret_cast requires restrict return short signed sizeof
    static static_assert static_cast struct switch template this thread_local throw true try typedef
    typeid typename typeof typeof_unqual union unsigned using virtual void volatile while xor xor_eq
"""
_MACROS = "assert complex errno i386 imaginary linux math_errhandling nil stderr stdin stdout unix"
_ENTRY_POINT_NAMES = """
    axes axis count described entry inside limits order outside params plan r rank scratch shape
    stream strides tensors threads width
"""
# NAME.h is on the include path, where it would hide one of these from every file.
_SYSTEM_HEADERS = """
    alloca arm_neon assert complex cpuid ctype endian errno features fenv float inttypes limits
    locale malloc math memory pthread sched setjmp signal stdarg stdatomic stdbool stddef stdint
    stdio stdlib string strings threads time unistd wasm_simd128 wchar winbase windef windows winnt
"""
_RESERVED = {*_KEYWORDS.split(), *_MACROS.split(), *_ENTRY_POINT_NAMES.split()}
# What the kernels' own functions use, and what Metal, CUDA and Windows reserve.
_KERNEL_WORDS = """
    a advanced af atomic b bfloat c constant device element fabs far first floor fma fragment
    generic global half i index j kept kernel line local matrix metal n near packs params precise
    quad rint s shared signgam slab small staged states thread threadgroup tile uchar uint ulong
    ushort v vec vertex w words
"""
_IN_KERNELS = {*_KEYWORDS.split(), *_MACROS.split(), *_KERNEL_WORDS.split()}
_LIKE_OURS = re.compile(
    r"(in|staged)_.*|[vh]?(bf|[fiuh])\d+|[vh]bool|.*_(at|lanes|half|halves|words|register)"
)
# Macros, types, our own functions and temporaries, and the names of strides and outputs.
_MAY_COLLIDE = re.compile(
    r"_.*|[A-Z][A-Z0-9_].*|[A-Z]|af_.*|[te]\d+|out\d*|.*_(t|strides?|[fiu]\d+|bool|op|params|run|loops)"
)


def ascii_name(name: str) -> str:
    """Letters, digits and underscores only: é becomes u00e9."""
    return re.sub(r"[^A-Za-z0-9_]|^[0-9]", lambda match: f"u{ord(match[0]):04x}", name)


def unique_names(names: Iterable[str], prefix: str = "") -> dict[str, str]:
    """A distinct C identifier for each name. With a prefix, no name can be a reserved one."""
    chosen: dict[str, str] = {}
    for name in names:
        spelled = prefix + ascii_name(name)
        if not prefix and (spelled in _RESERVED or _MAY_COLLIDE.fullmatch(spelled)):
            spelled = f"arg_{spelled}_"
        while spelled in chosen.values():
            spelled += "_"
        chosen[name] = spelled
    return chosen


def variable_name(wanted: str, taken: Collection[str]) -> str:
    """A name for a value in a kernel, in any language: the wanted one, or one close to it."""
    spelled = ascii_name(wanted)
    spelled += "_value" * (spelled in _IN_KERNELS)
    if _MAY_COLLIDE.fullmatch(spelled) or _LIKE_OURS.fullmatch(spelled):
        spelled = f"the_{spelled.strip('_')}_"
    numbered = (
        spelled if k == 1 else f"{spelled}_{k}".replace("__", "_") for k in itertools.count(1)
    )
    return next(name for name in numbered if name not in taken)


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
