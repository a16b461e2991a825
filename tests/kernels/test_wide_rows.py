"""Memory follows the stored values, however many columns there are."""

import resource
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from tests.problems import counts
from widemargin.backends.cpu.layout import Layout
from widemargin.backends.cpu.pairwise import Pairwise
from widemargin.kernels import RBF
from widemargin.kernels.reference import reference_values
from widemargin.runtime.matrices import canonical, minus

ROWS = 2000
NARROW = 1 << 15
STRETCH = 1 << 12  # to 2^27 columns
EXTRA_COLUMNS = {
    "indexed": np.zeros(ROWS),
    "centred": 1.7e9 + np.arange(ROWS) % 3,
    "merged": (1.7e9 + np.arange(ROWS) % 5) * (np.arange(ROWS) % 3 == 0),
}


def narrow_rows(name, seed):
    return canonical(sp.hstack([counts(ROWS, NARROW - 1, 10, seed), EXTRA_COLUMNS[name][:, None]], "csr"))


def stretched(X):
    return sp.csr_array((X.data, X.indices * STRETCH, X.indptr), shape=(X.shape[0], X.shape[1] * STRETCH))


def peak_resident_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@pytest.mark.parametrize("name", EXTRA_COLUMNS)
def test_empty_columns_cost_nothing_and_change_nothing(name):
    kernel = RBF(0.1)
    X = narrow_rows(name, seed=0)
    foreign = narrow_rows(name, seed=1)[:50]  # with columns that X never uses
    expected = kernel(foreign, X)
    wide = stretched(X)

    resident = peak_resident_bytes()
    tracemalloc.start()
    try:
        pairwise = Pairwise(kernel.traced(), wide, np.arange(ROWS))
        found = kernel(stretched(foreign), wide)
        reference, _ = reference_values(kernel, stretched(foreign)[[3]], wide)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20e6
    assert peak_resident_bytes() - resident < 200e6  # SciPy's C++ allocates where tracemalloc cannot see

    assert pairwise.tiling.merged == (name == "merged")
    assert (pairwise.layout.origin is not None) == (name == "centred")
    assert_array_equal(found, expected)
    assert_allclose(found[3], reference, atol=1e-13)


def test_wide_rows_with_no_entry():
    empty = sp.csr_array((5, NARROW * STRETCH))
    foreign = stretched(counts(3, NARROW, 10))
    expected = np.exp(-(foreign**2).sum(axis=1))
    assert_allclose(RBF(1)(foreign, empty), np.tile(expected[:, None], 5))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_origin_is_what_a_layout_subtracts(form):
    X = form(np.column_stack([counts(200, 2000, 5).toarray(), 2000.0 + np.arange(200) % 3]))
    everyone = np.arange(200)
    assert Layout.choose(X, everyone, centre=False).origin is None
    layout = Layout.centred_sparse(X, everyone) if sp.issparse(X) else Layout.choose(X, everyone, centre=True)
    squares = layout.rows(X, everyone, np.dtype(float)).norms[:, 0]
    assert squares.max() < 100
    assert_allclose(squares, (minus(X, layout.origin) ** 2).sum(axis=1))
