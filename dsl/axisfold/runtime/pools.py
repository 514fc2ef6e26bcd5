"""The thread pools that Python's calls share."""

import os
from typing import Any

from axisfold.runtime.jit import Kernel
from axisfold.runtime.native import ffi

# Below this many elements no op is worth even asking how many processors there are.
SMALL = 1 << 13
_MOST_THREADS = 256
_pools: dict[frozenset[int], Any] = {}


def allowed_processors() -> frozenset[int]:
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def pool_for(kernel: Kernel, threads: int | None) -> Any:
    """An af_threads pointer. Workers inherit their creator's affinity, so the key has it too."""
    if threads == 1:
        return ffi.NULL
    allowed = allowed_processors()
    if allowed not in _pools:
        _pools.setdefault(allowed, (kernel.pool_part, kernel.pool_create(_MOST_THREADS)))
    part, pool = _pools[allowed]
    return part(pool, min(threads or len(allowed), _MOST_THREADS))
