"""Windows, shifts and medians, beside the fastest of bottleneck and NumPy.

python benchmarks/series.py        (one thread)
"""

from functools import partial

import bottleneck as bn
import numpy as np
from timing import ROUNDS, best_microseconds, summary, use_processors

import axisfold as af


@af.op()
def moving_max(x, size: int):
    return af.moving_max(x, size)


@af.op()
def moving_nanmean(x, size: int):
    seen = ~af.isnan(x)
    return af.moving_sum(af.where(seen, x, 0), size) / af.moving_sum(af.cast(seen, "f32"), size)


@af.op()
def difference(x):
    return x - af.shift(x, 1, fill=0)


MOVE_MEAN = partial(bn.move_mean, min_count=1)
CASES = [  # our op, its peers, and its scalars
    (af.ops.moving_mean, [MOVE_MEAN], [20]),
    (af.ops.moving_mean, [MOVE_MEAN], [1000]),
    (moving_nanmean, [MOVE_MEAN], [20]),
    (moving_max, [partial(bn.move_max, min_count=1)], [20]),
    (difference, [partial(np.diff, prepend=np.float32(0))], []),
    (af.ops.median, [bn.median, np.median], []),
    (af.ops.nanstd, [bn.nanstd, np.nanstd], []),
]


def measure(op, peers, scalars, x, axis):
    runs = [partial(each, x, *scalars, axis=axis) for each in (*peers, partial(op, threads=1))]
    np.testing.assert_allclose(runs[-1](), runs[0](), atol=1e-4)
    *theirs, ours = np.min([[best_microseconds(run) for run in runs] for _ in range(ROUNDS)], 0)
    return ours, min(theirs)


if __name__ == "__main__":
    use_processors(1)
    ratios = {}
    print("| Case | µs | Fastest peer | Ratio |\n|---|--:|--:|--:|")
    for op, peers, scalars in CASES:
        for way, shape, axis in [("rows", (500, 2000), 1), ("columns", (2000, 500), 0)]:
            x = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
            ours, theirs = measure(op, peers, scalars, x, axis)
            name = "/".join([op.__name__, *map(str, scalars), way])
            ratios[name] = theirs / ours
            print(f"| {name} | {ours:.0f} | {theirs:.0f} | {ratios[name]:.2f} |")
    print(summary(ratios))
