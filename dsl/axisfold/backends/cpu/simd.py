"""Each target's table of helpers, and the part of it that some code reaches."""

from collections import ChainMap
from functools import cache

from axisfold.backends.cpu.targets import TARGETS, Target
from axisfold.printing.functions import function_table
from axisfold.printing.helpers import Helper, Table, joined, reached, read_table, words


@cache
def _table(target: Target, has_top_k: bool, has_blocks: bool) -> Table:
    """Later layers replace helpers of earlier ones."""
    layers = ["common", *["ranking"] * has_top_k, *["vector"] * (target.lanes > 1)]
    layers += [target.name] * (target.name != "generic")
    layers += ["blocks", "bytes"] * has_blocks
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
    return reached(_table(target, has_top_k, has_blocks), named)


def host_helpers(code: str) -> str:
    """The scalar helpers that code which runs once a call reaches."""
    return joined(helpers_for(code, TARGETS["scalar"]))
