import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from tests.problems import counts
from widemargin.runtime.matrices import in_columns, is_hollow, minus, used_columns, with_width


@pytest.mark.parametrize("width", [300, 1 << 27])
@pytest.mark.parametrize("columns", [[], [0], [1, 5, 17, 298, 299]])
def test_columns_are_found_and_taken(width, columns):
    narrow = counts(40, 300, 5)
    X = with_width(narrow, width)
    assert is_hollow(X) == (width > 300)
    assert used_columns(X).dtype == np.int64
    assert_array_equal(used_columns(X), np.flatnonzero(narrow.toarray().any(axis=0)))
    taken = in_columns(X, np.array(columns, np.int64))
    assert isinstance(taken, sp.csr_array)
    assert taken.has_canonical_format
    assert_array_equal(taken.toarray(), narrow.toarray()[:, columns])


@pytest.mark.parametrize("rows", [np.asarray, sp.csr_array, sp.csr_matrix])
@pytest.mark.parametrize("form", [np.asarray, lambda offsets: sp.csr_array(offsets[None])])
def test_offsets_may_be_dense_or_one_sparse_row(rows, form):
    X = counts(40, 30, 5).toarray()
    offsets = np.where(np.arange(30) % 7, 0.0, 3.0)
    found = minus(rows(X), form(offsets))
    assert sp.issparse(found) == (rows is not np.asarray)
    assert_array_equal(sp.csr_array(found).toarray(), X - offsets)
