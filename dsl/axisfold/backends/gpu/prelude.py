"""The prelude: the helpers that a library's kernels reach, once for all of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from axisfold.backends.gpu.dialect import Spelling
from axisfold.backends.gpu.kernel import GpuKernel
from axisfold.printing.helpers import Helper, joined, reached, read_table
from axisfold.printing.render import render


def prelude(spelling: Spelling, kernels: Sequence[GpuKernel], context: Mapping[str, Any]) -> str:
    table = _functions(spelling) | read_table(
        f"{spelling.name}/helpers.j2",
        sizes={size for each in kernels for size in each.element_sizes},
        has_f64=any(each.has_f64 for each in kernels),
        **context,
    )
    helpers = reached(table, {name for each in kernels for name in each.needs})
    return render(f"{spelling.name}/prelude.h.j2", helpers=joined(helpers), **context)


def _functions(spelling: Spelling) -> dict[str, Helper]:
    """The elementwise functions that the language lacks."""
    own = read_table("metal/functions.j2") if spelling.name == "metal" else {}
    return read_table("gpu/functions.j2") | own
