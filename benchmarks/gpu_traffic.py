"""Counts the GPU kernels' memory traffic in the Metal emulator, as Markdown tables."""

import runpy
from pathlib import Path

from workloads import CASES

import axisfold as af
from axisfold.cli.traffic import HEADINGS, count_traffic

OPS = runpy.run_path(str(Path(__file__).parents[1] / "tests/decoding_ops.py"))
LLAMA = runpy.run_path(str(Path(__file__).parents[1] / "examples/decoder/llama_ops.py"))
MATRICES = [(1536, 576), (49152, 576), (4096, 4096)]
HEADS = {"keys": [1], "values": [1]}
DECODING = [  # an op, its shape, and the dimensions of outside that inputs lack
    *((OPS["matvec"], (*matrix, 1), {"x": [0]}) for matrix in MATRICES),
    (OPS["matvec"], (4, 4096, 4096, 1), {"w": [0], "x": [1]}),
    *((OPS["q8_0"], (rows, length // 32, 32), {}) for rows, length in MATRICES),
    *((OPS["q4_0"], (rows, length // 32, 16), {}) for rows, length in MATRICES),
    (LLAMA["attention_for"](64), (3, 3, 512, 64), HEADS),
    (LLAMA["attention_for"](128), (8, 4, 4096, 128), HEADS),
]


def start_table():
    print("\n| Case |", " | ".join(heading.capitalize() for heading in HEADINGS), "|")
    print("|---|" + "--:|" * len(HEADINGS))


start_table()
for case in CASES:
    op = af.ops.softmax_qu8 if case.dtype == "u8" else getattr(af.ops, case.op)
    counts = count_traffic(op.select([case.dtype])[0], case.shape, {})
    print(f"| {case.name} |", " | ".join(counts.cells()), "|", flush=True)
start_table()
for op, shape, broadcast in DECODING:
    program = op.select()[0]
    cells = count_traffic(program, shape, {}, broadcast=broadcast).cells()
    name = f"{program.name}/{program.dtype}/{'x'.join(map(str, shape))}"
    print(f"| {name} |", " | ".join(cells), "|", flush=True)
