"""LIBSVM's text format for data: a target, then ``index:value`` for each feature that is not zero."""

from __future__ import annotations

import copy
import io
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.datasets import load_svmlight_file

from widemargin.compute.arrays import Array
from widemargin.compute.inputs import canonical


def _parse(lines: list[str]) -> tuple[Any, Array]:
    X, y = load_svmlight_file(io.BytesIO("".join(lines).encode()), zero_based=True)
    if not (np.isfinite(X.data).all() and np.isfinite(y).all()):
        raise ValueError("a value is NaN or infinite")
    return canonical(sp.csr_array(X)), y


def read_libsvm(path: Path) -> tuple[Any, Array]:
    """Return the rows, with feature ``i`` in column ``i``, and the targets."""
    with open(path, encoding="utf-8-sig") as stream:
        lines = stream.readlines()
    try:
        X, y = _parse(lines)
    except (ValueError, OverflowError):
        raise _first_fault(path, lines) from None
    if not len(y):
        raise ValueError(f"{path} has no rows.")
    return X, y


def _first_fault(path: Path, lines: list[str]) -> ValueError:
    """The parser does not say where it failed, so halve the lines until one is left."""
    first, last, cause = 0, len(lines), ""
    while first < last:
        middle = (first + last + 1) // 2
        try:
            _parse(lines[first:middle])
            first = middle
        except (ValueError, OverflowError) as error:
            last, cause = middle, str(error)
            if last - first == 1:
                break
    return ValueError(
        f"{path}, line {first + 1}: {cause.rstrip('.')}. Expected 'target index:value index:value ...' with "
        f"rising indices, but found {lines[first].strip()[:60]!r}."
    )


class LibsvmModel(BaseEstimator):
    """A model of LIBSVM data, which remembers how the training file numbered its features.

    They count from 1 unless that file has a feature 0. Any other file is then read the same way.
    """

    def __init__(self, model: Any) -> None:
        self.model = model

    def fit(self, X: Any, y: Array) -> Self:
        self.first_feature_ = 0 if X.shape[1] == 1 or X.indices.min(initial=1) == 0 else 1
        self.model.fit(X[:, self.first_feature_ :], y)
        return self

    def predict(self, X: Any) -> Array:
        """A feature that training never saw still counts in a distance, as it does in LIBSVM."""
        width = max(X.shape[1] - self.first_feature_, self.model.n_features_in_)
        X = sp.csr_array(X, shape=(X.shape[0], width + self.first_feature_))
        X = sp.hstack([X[:, self.first_feature_ :], X[:, : self.first_feature_]], format="csr")
        wider = copy.copy(self.model)
        wider.n_features_in_ = X.shape[1]
        vectors = sp.csr_array(wider.support_vectors_)
        wider.support_vectors_ = sp.csr_array(
            (vectors.data, vectors.indices, vectors.indptr), (vectors.shape[0], X.shape[1])
        )
        wider._restore()
        return wider.predict(X)
