"""Each target's table of helpers, and the part of it that some code reaches."""

from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from axisfold.backends.cpu.targets import TARGETS, Target
from axisfold.printing.functions import function_table
from axisfold.printing.helpers import Helper, Table, joined, reached, read_table, words

Sharers = tuple[Target, ...]


@cache
def _table(target: Target, has_top_k: bool, has_blocks: bool, takes: bool) -> Table:
    """Later layers replace helpers of earlier ones."""
    layers = ["common", *["ranking"] * has_top_k, *["vector"] * (target.lanes > 1)]
    layers += [target.name] * (target.name != "generic")
    layers += ["blocks"] * (has_blocks or takes) + ["bytes"] * has_blocks + ["takes"] * takes
    context = {
        "target": target.name,
        "lanes": target.lanes,
        "shuffles_bytes": target.shuffles_bytes,
    }
    tables = [read_table(f"cpu/simd/{layer}.h.j2", **context) for layer in layers]
    return ChainMap({}, function_table(target.name), *tables[::-1])  # type: ignore[arg-type]


def helpers_for(code: str, target: Target, has_blocks: bool = False) -> list[Helper]:
    named = words(code)
    has_top_k = any(word.startswith("rank_") for word in named)
    takes = any(word in ("af_source", "kth_i32", "kth_i64") for word in named)
    return reached(_table(target, has_top_k, has_blocks, takes), named)


def shared_among(helpers: Mapping[Target, Sequence[Helper]]) -> dict[Sharers, list[Helper]]:
    """Those that several targets spell alike, and that can follow each target's own.

    A helper stays each target's own if one that is printed before it needs it.
    """
    sharers: dict[Helper, list[Target]] = defaultdict(list)
    for target, own in helpers.items():
        for helper in own:
            sharers[helper].append(target)
    named = {target: {each.name: each for each in own} for target, own in helpers.items()}
    pending = [*sharers]
    while pending:
        helper = pending.pop()
        for target in (target for target in helpers if named[target].get(helper.name) == helper):
            for need in (named[target][name] for name in helper.needs if name in named[target]):
                is_ready = len(sharers[helper]) > 1 and {*sharers[helper]} <= {*sharers[need]}
                if len(sharers[need]) > 1 and not is_ready:
                    sharers[need] = []
                    pending.append(need)
    groups: dict[Sharers, list[Helper]] = defaultdict(list)
    for helper, targets in sorted(sharers.items(), key=lambda each: -len(each[1])):
        if len(targets) > 1:
            groups[tuple(targets)].append(helper)
    return groups


def host_helpers(code: str) -> str:
    """The scalar helpers that code which runs once a call reaches."""
    return joined(helpers_for(code, TARGETS["scalar"]))
