"""The limits that a process's surroundings put on its threads."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

MOST_THREADS = 256


@cache
def thread_limit() -> int:
    """For `threads=None`. The pool lowers it to the processors that the caller may run on."""
    limits = [MOST_THREADS, *cpu_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))]
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost):
        limits.append(int(outermost))
    return min(limits)


def cpu_quotas(membership: Path, mount: Path) -> Iterator[int]:
    """In processors, for each of Linux's control groups that holds this process."""
    for line in _lines(membership):
        _, controllers, group = line.split(":", 2)
        if not controllers:  # version 2
            top, files = mount, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            top, files = mount / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            words = " ".join(text for file in files for text in _lines(top / folder / file)).split()
            if len(words) == 2 and words[0].isdecimal():  # no quota is "max" or -1
                yield math.ceil(int(words[0]) / int(words[1]))


def _lines(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text(errors="replace").splitlines()
    return []
