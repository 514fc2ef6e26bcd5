import pytest

from axisfold.backends.cpu.jit import runnable_targets
from random_programs import failures
from rotation import share_of


@pytest.mark.parametrize("batch", share_of(range(2), 2))
def test_c_agrees_with_the_interpreter(batch):
    targets = runnable_targets()
    assert list(failures(range(10 * batch, 10 * batch + 10), targets[batch % len(targets)])) == []


@pytest.mark.parametrize(("first", "subject"), [(102, "metal-emulator"), (107, "cuda-emulator")])
def test_the_gpu_loops_agree_with_the_interpreter(first, subject):
    assert list(failures(range(first, first + 3), subject)) == []
