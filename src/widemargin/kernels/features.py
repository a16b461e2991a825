"""The explicit feature map of a kernel that is a polynomial in ``x.z``."""

from __future__ import annotations

import math
from collections import Counter
from itertools import combinations_with_replacement
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.polynomial import Polynomial
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from widemargin.backends.cpu.pairwise import require_finite
from widemargin.backends.formula import DOT, evaluate
from widemargin.runtime.arrays import Array
from widemargin.runtime.memory import require_room

_BYTES_PER_NAME = 400
_CURE = "Pass the kernel to an estimator instead, which never builds the map."


class Features(np.ndarray):
    """An array whose columns are named in ``feature_names``. Results computed from it are plain arrays."""

    feature_names: list[str]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)


def _series(kernel: Any) -> Array:
    """The coefficient of each power of ``x.z``."""
    formula = kernel.traced()
    polynomials_only = SimpleNamespace(power=lambda base, exponent: math.prod([base] * exponent))
    try:
        series = evaluate(formula.shape, {DOT: Polynomial([0, 1])}, formula.numbers, polynomials_only)
    except (KeyError, AttributeError, TypeError):
        raise ValueError(
            f"{kernel!r} has no finite feature map: it is not a polynomial in x.z, so its feature space has "
            f"infinite dimension. {_CURE}"
        ) from None
    coefficients = (series + Polynomial([0])).coef
    if coefficients.min() < 0:
        raise ValueError(f"{kernel!r} has no real feature map: a power of x.z has a negative coefficient.")
    return coefficients


class FeatureMap(TransformerMixin, BaseEstimator):
    """Transforms rows to the weighted monomials whose dot products are a kernel's values.

    Parameters
    ----------
    kernel : Kernel
        Any combination of `Linear`, `Polynomial` and constants.
    """

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel

    def fit(self, X: Any, y: Any = None) -> Self:
        series = _series(self.kernel)
        rows, width = validate_data(self, X, accept_sparse="csr").shape
        degrees = np.flatnonzero(series).tolist()
        self._require_room(rows, sum(math.comb(width + degree - 1, degree) for degree in degrees))
        self.monomials_, self.weights_ = [], []
        for degree in degrees:
            for powers in sorted(map(Counter, combinations_with_replacement(range(width), degree)), key=len):
                orderings = math.factorial(degree) // math.prod(map(math.factorial, powers.values()))
                self.monomials_.append(dict(powers))
                self.weights_.append(float(series[degree]) * orderings)
        return self

    @staticmethod
    def _require_room(rows: int, columns: int) -> None:
        needed = min(columns, 10**100) * (8.0 * rows + _BYTES_PER_NAME)
        require_room(needed, f"A feature map of {rows:,} rows and {min(columns, 10**100):,} columns", _CURE)

    def transform(self, X: Any) -> Array:
        check_is_fitted(self, "monomials_")
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        self._require_room(X.shape[0], len(self.monomials_))
        columns = np.ascontiguousarray(X.T.toarray() if sp.issparse(X) else X.T)
        out = np.empty((len(self.monomials_), X.shape[0]))
        with np.errstate(over="ignore", invalid="ignore"):
            for feature, powers, weight in zip(out, self.monomials_, self.weights_, strict=True):
                feature[:] = math.prod((columns[j] ** p for j, p in powers.items()), start=math.sqrt(weight))
        return require_finite(out.T)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        check_is_fitted(self, "monomials_")
        inputs, names = _check_feature_names_in(self, input_features), []
        for powers, weight in zip(self.monomials_, self.weights_, strict=True):
            root = math.sqrt(weight)
            factor = [] if root == 1 and powers else [f"{root:g}" if root.is_integer() else f"sqrt({weight:g})"]
            names.append(" ".join(factor + [inputs[j] + f"^{p}" * (p > 1) for j, p in powers.items()]))
        return np.array(names, dtype=object)

    def named_features(self, X: Any) -> Features:
        features = np.asarray(self.fit_transform(X)).view(Features)
        features.feature_names = list(self.get_feature_names_out())
        return features

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
