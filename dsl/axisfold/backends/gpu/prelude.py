"""The prelude: the helpers that a library's kernels reach, once for all of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from axisfold.backends.gpu.dialect import Spelling
from axisfold.backends.gpu.functions import cuda_functions, metal_functions
from axisfold.backends.gpu.kernel import GpuKernel
from axisfold.printing.helpers import joined, reached, read_table
from axisfold.printing.render import render


def prelude(spelling: Spelling, kernels: Sequence[GpuKernel], context: Mapping[str, Any]) -> str:
    has_f64 = any(each.has_f64 for each in kernels)
    functions = metal_functions() if spelling.name == "metal" else cuda_functions(has_f64)
    table = functions | read_table(
        f"{spelling.name}/helpers.j2",
        sizes=sorted({size for each in kernels for size in each.element_sizes}),
        has_f64=has_f64,
        **context,
    )
    found = reached(table, {name for each in kernels for name in each.needs})
    helpers = reached(table, [each.name for each in found])  # in the table's order
    return render(f"{spelling.name}/prelude.h.j2", helpers=joined(helpers), **context)
