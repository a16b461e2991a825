"""The fast input check accepts only what scikit-learn's does, and makes the same of it."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.utils import check_array

from tests.problems import noisy
from widemargin import SVC
from widemargin.estimators.plain_input import plain_rows, plain_targets
from widemargin.runtime.matrices import MATRIX_FORMAT

X, y = noisy(20)
FRAME = pd.DataFrame(X, columns=list("abcd"))


def with_last(value, size):
    rows = np.ones((size, 4))
    rows[-1, -1] = value
    return rows


@pytest.mark.parametrize(
    "given",
    [
        X[::2, ::-1],
        X > 0,
        X.astype(np.int8),
        np.asfortranarray(X, np.float32),
        np.full((20_000, 4), 1e308),
        sp.csr_matrix(X, dtype=np.float32),
        FRAME,
        FRAME.astype(int),
        FRAME.astype(np.float32),
        FRAME.astype({"a": int, "b": np.float32}),
    ],
)
def test_plain_rows_are_what_validation_gives(given):
    found, expected = plain_rows(given).X, check_array(given, **MATRIX_FORMAT)
    assert (type(found), found.dtype) == (type(expected), expected.dtype)
    assert (found != expected).sum() == 0
    assert sp.issparse(found) or found.flags.c_contiguous


@pytest.mark.parametrize(
    "given",
    [
        *(with_last(value, size) for value in (np.nan, -np.inf) for size in (3, 20_000)),
        sp.csr_array(with_last(np.nan, 3)),
        X[:0],
        X[0],
        X.astype(complex),
        X.astype(">f8"),
        np.ma.array(X),
        FRAME.astype("Float64"),
        FRAME.astype(pd.SparseDtype(float)),
        FRAME.set_axis(list("aabc"), axis=1),
        FRAME.set_axis(["a", 1, "b", "c"], axis=1),
    ],
)
def test_all_else_is_left_to_validation(given):
    assert plain_rows(given) is None


@pytest.mark.parametrize("given", [None, y[:, None], y * np.nan, y.astype(object), pd.Series(y, dtype="Int64")])
def test_so_are_unusual_targets(given):
    assert plain_targets(given) is None


def test_names_are_kept_and_checked():
    model = SVC().fit(FRAME, pd.Series(y))
    assert_array_equal(model.feature_names_in_, np.array(list("abcd"), object), strict=True)
    with pytest.raises(ValueError, match="same order"):
        model.predict(FRAME[list("bacd")])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    with pytest.warns(UserWarning, match="fitted without feature names"):
        model.fit(X, y).predict(FRAME)
