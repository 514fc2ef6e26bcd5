"""Counts the GPU kernels' memory traffic in the Metal emulator, as a Markdown table."""

from workloads import CASES

import axisfold as af
from axisfold.cli.traffic import HEADINGS, count_traffic

print("| Case |", " | ".join(heading.capitalize() for heading in HEADINGS), "|")
print("|---|" + "--:|" * len(HEADINGS))
for case in CASES:
    op = af.ops.softmax_qu8 if case.dtype == "u8" else getattr(af.ops, case.op)
    counts = count_traffic(op.select([case.dtype])[0], case.shape, {})
    print(f"| {case.name} |", " | ".join(counts.cells()), "|", flush=True)
