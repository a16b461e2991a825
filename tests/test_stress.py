import pytest

from tests.stress import check


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_random_problems(first):
    endings = [check(seed) for seed in range(first, first + 50)]
    assert endings.count("converged") >= 35


@pytest.mark.parametrize("seed", [935, 3234, 4053, 4081, 4589, 6836, 8433, 8444, 10064, 11672, 12290, 20197])
def test_problems_at_the_limit_of_float64(seed):
    assert check(seed) in ("converged", "precision_limit")
