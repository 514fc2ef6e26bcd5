import pytest

from random_gradients import agrees


@pytest.mark.parametrize(
    ("backend", "seeds"), [("numpy", [*range(80), 331, 349]), ("c", range(80, 84))]
)
def test_finite_differences_agree(backend, seeds):
    verdicts = [verdict for seed in seeds if (verdict := agrees(seed, backend)) is not None]
    assert all(verdicts)
    assert len(verdicts) > len(seeds) * 0.7
