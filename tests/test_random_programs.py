import pytest

from axisfold.backends.cpu.jit import runnable_targets
from random_programs import failures


@pytest.mark.parametrize("batch", range(4))
def test_c_agrees_with_the_interpreter(batch):
    targets = runnable_targets()
    assert list(failures(range(10 * batch, 10 * batch + 10), targets[batch % len(targets)])) == []


def test_metal_agrees_with_the_interpreter():
    assert list(failures(range(100, 112), "metal-emulator")) == []
