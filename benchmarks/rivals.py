"""Times a wrapped op beside PyTorch's own and torch.compile's."""

from collections.abc import Callable, Mapping

import torch
from timing import ROUNDS, best_microseconds, summary, use_processors

Runs = Mapping[str, Callable[[], object]]


def compare(cases: Mapping[str, Callable[[], Runs]]) -> None:
    """Each case makes its contenders, ours last. They must agree, and run on one thread."""
    use_processors(1)
    torch.set_num_threads(1)
    ratios = {}
    print("| Case | µs | Fastest rival | Ratio |\n|---|--:|---|--:|")
    for name, make in cases.items():
        torch.compiler.reset()
        runs = make()
        first, *others = (run() for run in runs.values())
        for other in others:
            torch.testing.assert_close(other, first, rtol=1e-3, atol=1e-3, check_dtype=False)
        rounds = [{n: best_microseconds(run) for n, run in runs.items()} for _ in range(ROUNDS)]
        *rivals, (ours, _) = ((min(times[n] for times in rounds), n) for n in runs)
        theirs, rival = min(rivals)
        ratios[name] = theirs / ours
        print(f"| {name} | {ours:.1f} | {rival} {theirs:.1f} | {ratios[name]:.2f} |", flush=True)
    print(summary(ratios))
