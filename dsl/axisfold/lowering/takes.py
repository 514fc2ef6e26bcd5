"""Makes takes, windows and af.kth into what a kernel can do: read a source at a position."""

from collections.abc import Sequence

from axisfold.language.addressing import INDEX, at, is_within, running_parts
from axisfold.language.dtypes import I32, U32, register_type
from axisfold.language.graph import (
    Fold,
    Level,
    Node,
    constant,
    node,
    rewrite,
    substitute,
    with_args,
    words,
)
from axisfold.language.promotion import convert
from axisfold.language.ranking import flipped_if_negative, sort_key
from axisfold.language.windows import as_scans, size_of
from axisfold.lowering.nodes import make
from axisfold.lowering.registers import to_registers


def addressed(roots: Sequence[Node], window_words: int) -> list[Node]:
    """Windows and selections get loops of their own, so their values are read at `index` by takes.

    A selection ranks signed integers. A window stays one only if its state is so small.
    """

    def stays(window: Node) -> bool:
        inputs = Fold.of(window).inputs
        is_plain = not window.attr.reverse and not running_parts(inputs)
        return is_plain and words(inputs) <= window_words

    def rule(old: Node, args: list[Node]) -> Node:
        new = with_args(old, args)
        if old.op == "window":
            fold = Fold.of(new)
            return fold._replace(inputs=tuple(at(fold.inputs, INDEX))).window(
                old.attr, size_of(new)
            )
        return _by_keys(at(args[:1], INDEX)[0], args[1:]) if old.op == "kth" else new

    return rewrite(as_scans(roots, stays), rule)


def _by_keys(value: Node, rank_and_count: Sequence[Node]) -> Node:
    def kth(key: Node) -> Node:
        return node("kth", key.dtype, key, *rank_and_count)

    if value.dtype.is_float:
        bits = flipped_if_negative(kth(sort_key(value)))
        return convert(node("from_bits", register_type(value.dtype), bits), value.dtype)
    if value.dtype is U32:
        return convert(
            make("xor", kth(make("xor", convert(value, I32), I32.lowest)), I32.lowest), U32
        )
    return kth(value)


def with_whole_sources(old: Node, args: list[Node]) -> Node:
    """A take reads a `whole` line, where a sweep reads an element of the same input or list."""
    if old.op != "take":
        return with_args(old, args)
    source, position = args
    whole = node("whole", source.dtype, *source.args, attr=source.attr, level=Level.ELEMENT)
    stored = source.attr.dtype if source.op == "input" else source.dtype
    return node("take", old.dtype, whole, position, attr=stored.name)


def for_vectors(old: Node, args: list[Node]) -> Node:
    """Gives a take the value for lanes that are out of range, and says what it need not test:
    that its positions follow each other, or do so in pairs.
    """
    if old.op == "where" and old.args[1].op == "take" and args[2].level <= Level.UNIFORM:
        source, position, _ = args[1].args
        if _tests_range(args[0], position, source):
            return with_args(args[1], [source, position, args[2]])
    if old.op != "take":
        return with_args(old, args)
    position = args[1]
    operands = position.args if position.op == "xor" else ()
    flipped = [n for n in operands if n is not constant(1, I32)]
    is_paired = len(flipped) == 1 and _is_run(flipped[0])
    pattern = "run_" if _is_run(position) else "pairs_" if is_paired else ""
    return node("take", old.dtype, *args, constant(0, old.dtype), attr=pattern + old.attr)


def _tests_range(condition: Node, position: Node, source: Node) -> bool:
    (within,) = to_registers([is_within(INDEX, source.ranks)])
    return condition is substitute([within], {INDEX: position})[0]


def _is_run(position: Node) -> bool:
    """Whether it is the index plus what is the same in every line."""
    if position.op not in ("add", "sub"):
        return position is INDEX
    orders = [position.args, position.args[::-1]][: 1 + (position.op == "add")]
    return any(_is_run(run) and offset.level <= Level.UNIFORM for run, offset in orders)
