"""The worst-case bounds on float32 sums must hold on hostile rows, and be tight enough to be of use."""

import numpy as np
import pytest
import scipy.sparse as sp

from tests.problems import KERNELS, counts, rbf
from widemargin.gram.binding import bind
from widemargin.kernels import RBF

RANDOM = np.random.default_rng(0)
NORMAL = abs(RANDOM.normal(size=(600, 6)))
ROWS = {
    "ordinary": NORMAL,
    "nearly equal": 1 + 1e-4 * NORMAL,
    "tiny": 1e-9 * NORMAL,
    "two far clusters": NORMAL + 30 * (np.arange(600) % 2)[:, None],
    "heavy tails": NORMAL * 10.0 ** RANDOM.uniform(-3, 1, (600, 1)),
    "one rounding for all": np.full((600, 90), 0.1) * (1 + (np.arange(600) % 3))[:, None],
    "one rounding for all, nested": np.full((600, 400), 0.03) * (1 + (np.arange(600) % 3))[:, None],
    "one rounding for all, in bands": np.full((600, 1300), 0.02) * (1 + (np.arange(600) % 3))[:, None],
    "sparse": counts(600, 2000, 40),
    "sparse in bands": counts(600, 500, 70).toarray() / 7,
}
WEIGHTS = {
    "equal": np.full(600, 0.1),
    "balanced": np.where(np.arange(600) % 2, 1e5, -1e5),
    "wild": RANDOM.normal(size=600) * 10.0 ** RANDOM.uniform(-50, 5, 600),
    "vanishing": np.full(600, 1e-42),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_float32_sum_is_within_its_bound(name):
    (kernel, reference), everyone, checked = KERNELS[name], np.arange(600), 0
    for X in ROWS.values():
        gram, dense = bind(kernel, X, everyone).rough(), X.toarray() if sp.issparse(X) else X
        if gram.dtype == np.float32:
            checked += 1
            matrix = reference(dense[:40], dense)
            for weights in WEIGHTS.values():
                values, bound, _ = gram.product(everyone[:40], everyone, weights)
                assert (abs(values - matrix @ weights) <= bound).all()
                assert (abs(values - matrix @ weights) <= gram.error_bound(everyone[:40], everyone, weights)).all()
                values, bound = gram.bounded_against(everyone[:40], 1.5 * X, weights)
                assert (abs(values - reference(dense[:40], 1.5 * dense) @ weights) <= bound).all()
    assert checked >= 5


def test_the_bound_is_tens_of_roundings_of_the_terms():
    everyone, weights = np.arange(600), WEIGHTS["balanced"]
    _, bound, _ = bind(RBF(0.3), NORMAL, everyone).rough().product(everyone, everyone, weights)
    assert np.median(bound / (rbf(NORMAL, NORMAL, 0.3) @ abs(weights))) < 100 * 2.0**-24
