"""A quick sample of what `make stress` checks."""

import pytest

from tests.stress import midsize, small


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_small_problems_converge_or_have_a_true_reason_not_to(first):
    for seed in range(first, first + 50):
        small.check(seed)


@pytest.mark.parametrize("seed", [413, 935, 1017, 3234, 4053, 4081, 4589, 6836, 8433, 8444, 10064, 11672, 12290, 20197])
def test_problems_at_the_limit_of_float64(seed):
    assert small.check(seed) in ("converged", "precision_limit")


@pytest.mark.parametrize("seed", [*range(10), 131, 2035])
def test_midsize_problems_agree_with_the_oracle(seed):
    midsize.check(seed)
