import pytest

from tests.stress import check


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_random_problems(first):
    endings = [check(seed) for seed in range(first, first + 50)]
    assert endings.count("converged") >= 35
