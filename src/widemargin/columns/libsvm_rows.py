"""From the feature numbers and targets of LIBSVM text to an estimator's columns and class codes."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from widemargin.columns.labels import UNSEEN, label_text
from widemargin.runtime.arrays import Array, Matrix


def renumbered(X: Matrix, first_feature: int, least_width: int = 1) -> Matrix:
    """Move ``first_feature`` to column 0. A feature 0 that training never saw goes last, after any other new ones."""
    if first_feature == 0:
        return X
    width = max(X.shape[1] - 1, least_width)
    is_feature_zero = X.indices == 0
    columns = np.where(is_feature_zero, width, X.indices - 1)
    if is_feature_zero.any():
        width += 1
    return sp.csr_array((X.data, columns, X.indptr), shape=(X.shape[0], width))


def coded(y: Array, labels: list[str]) -> Array:
    """Each target's position among the labels, or `UNSEEN`. With no labels, the targets are values and stay."""
    if not labels:
        return y
    positions = {label: position for position, label in enumerate(labels)}
    distinct, which = np.unique(y, return_inverse=True)
    codes = [positions.get(label_text(value), UNSEEN) for value in distinct.tolist()]
    return np.array(codes)[which]
