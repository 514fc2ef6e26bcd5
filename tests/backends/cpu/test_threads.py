import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from axisfold import ops
from axisfold.verification.guard import Guarded
from support import normal, python, run, write

SHAPES = [(1, 300001, 1), (3, 100003, 1), (1, 50021, 3), (1, 3001, 70), (700, 300, 1), (9, 5, 4099)]


@pytest.mark.parametrize("op", [ops.sum, ops.softmax, ops.var], ids=repr)
@pytest.mark.parametrize("shape", SHAPES)
def test_the_same_bits_for_any_threads_outside_and_alignment(op, shape):
    x = normal(*shape)
    want = op(x, axis=1, threads=1)
    for threads in (2, 3, 5, 16):
        assert op(x, axis=1, threads=threads).tobytes() == want.tobytes()
    assert op(x[-1:], axis=1).tobytes() == want[-1:].tobytes()
    assert op(Guarded(x, gap=1).array, axis=1).tobytes() == want.tobytes()


def test_python_threads_share_the_pool():
    def totals(k):
        x = np.full((64, 4096), k, "f4")
        return {total for _ in range(50) for total in ops.sum(x, threads=2).tolist()}

    with ThreadPoolExecutor(6) as callers:
        assert list(callers.map(totals, range(6))) == [{4096 * k} for k in range(6)]


def in_a_new_process(code):
    opening = """
        import os, time
        import numpy as np
        from axisfold import ops

        def threads():
            return len(os.listdir("/proc/self/task"))

        x = np.ones(1 << 22, "f4")
    """
    return python(opening + code, env={"OPENBLAS_NUM_THREADS": 1}).split()


linux_only = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="reads /proc")


@linux_only
def test_small_work_stays_on_the_caller_and_the_pool_survives_fork():
    printed = in_a_new_process("""
        ops.sum(x[:4096], threads=3)
        print(threads())
        ops.sum(x, threads=3)
        print(threads(), flush=True)
        if os.fork() == 0:
            print(int(ops.sum(x, threads=3)), threads(), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert printed == ["1", "3", "4194304", "3"]


@linux_only
def test_affinity_limits_the_threads():
    printed = in_a_new_process("""
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(int(ops.sum(x)), threads())
    """)
    assert printed == ["4194304", "1"]


@linux_only
def test_an_idle_worker_sleeps():
    printed = in_a_new_process("""
        ops.sum(x, threads=2)
        (worker,) = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
        for _ in range(1000):
            time.sleep(0.01)
            if (state := open(f"/proc/self/task/{worker}/stat").read().split()[2]) == "S":
                break
        print(state)
    """)
    assert printed == ["S"]


@pytest.mark.parametrize("inside", [2, 3, 4, 6, 7, 12, 19])
@pytest.mark.parametrize("axis", [5, 100, 5003])
def test_a_lines_bits_do_not_depend_on_its_place(axis, inside):
    x = normal(axis, 1).repeat(inside, 1)
    for op in (ops.sum, ops.softmax, ops.var):
        result = op(x, axis=0)
        assert (result == result[..., :1]).all()


@linux_only
def test_every_thread_count_shares_one_set_of_workers():
    printed = in_a_new_process("""
        rows = x.reshape(1024, -1)
        print(*{int(ops.sum(rows, threads=count).sum()) for count in range(1, 21)}, threads())
    """)
    assert printed == ["4194304", "20"]


def test_workers_take_the_callers_floating_point_mode(tmp_path):
    source = write(tmp_path / "mode.c", """
        void flush_to_zero(void) {
        #ifdef __x86_64__
            __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
        #else
            __asm__ volatile("msr fpcr, %0" : : "r"(1ul << 24));
        #endif
        }
    """)  # fmt: skip
    run("cc", "-shared", "-fPIC", source, "-o", tmp_path / "mode.so")
    printed = in_a_new_process(f"""
        import ctypes
        x = np.full((2000, 1000), 1e-40, "f4")
        print(ops.sum(x, threads=2).all())
        ctypes.CDLL({str(tmp_path / "mode.so")!r}).flush_to_zero()
        print(any(ops.sum(x, threads=2).view("u4").any() for _ in range(30)))
    """)
    assert printed == ["True", "False"]
