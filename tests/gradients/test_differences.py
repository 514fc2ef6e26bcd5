import pytest

from random_gradients import agrees, follows_its_loop


@pytest.mark.parametrize(("backend", "seeds"), [("numpy", range(60)), ("c", range(80, 83))])
def test_finite_differences_agree(backend, seeds):
    verdicts = [verdict for seed in seeds if (verdict := agrees(seed, backend)) is not None]
    assert all(verdicts)
    assert len(verdicts) > len(seeds) * 0.7


def test_ties_follow_the_loop():
    assert [seed for seed in range(12) if not follows_its_loop(seed, "numpy")] == []
