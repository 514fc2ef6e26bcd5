import os

import pytest

from axisfold.calling.threads import cpu_quotas
from support import python, write


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="reads /proc")
def test_omp_num_threads_limits_only_the_default():
    script = """
        import os, numpy as np, axisfold as af
        x = np.ones(1 << 22, "f4")
        for threads in (None, None, 3):
            af.ops.sum(x, threads=threads)
            print(len(os.listdir("/proc/self/task")))
    """
    limits = {"OMP_NUM_THREADS": "1,4", "OPENBLAS_NUM_THREADS": 1}
    assert python(script, env=limits).split() == ["1", "1", "3"]


@pytest.mark.parametrize(
    ("membership", "files", "want"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [2]),
        ("0::/pod/job", {"pod/job/cpu.max": "max 100000", "pod/cpu.max": "50000 100000"}, [1]),
        ("0::/pod", {}, []),
        (
            "5:memory:/\n4:cpu,cpuacct:/docker/abc",  # a container sees its own group at the top
            {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"},
            [3],
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_a_containers_quota(membership, files, want, tmp_path):
    for name, text in files.items():
        write(tmp_path / name, f"{text}\n")
    assert [*cpu_quotas(write(tmp_path / "cgroup", membership), tmp_path)] == want
