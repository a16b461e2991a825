"""The explicit feature map of a kernel that is a polynomial in ``x.z``."""

from __future__ import annotations

import math
from collections import Counter
from itertools import combinations_with_replacement
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from widemargin.backends.cpu.pairwise import require_finite
from widemargin.backends.formula import COSINE, DOT, evaluate
from widemargin.runtime.arrays import FLOAT64, Array, UserData
from widemargin.runtime.memory import require_room

if TYPE_CHECKING:
    from widemargin.kernels.base import Kernel

_BYTES_PER_NAME = 400  # a column's monomial, weight and name, as Python objects
_MOST_COUNTED = 10**100  # columns: a larger count could overflow a float, and is no more use in a message
_CURE = "Pass the kernel to an estimator instead, which never builds the map."


class Features(np.ndarray):
    """An array whose columns are named in ``feature_names``. Results computed from it are plain arrays."""

    feature_names: list[str]

    def __array_wrap__(self, array: Array, context: object = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)


def _series(kernel: Kernel) -> Array:
    """The coefficient of each power of ``x.z``."""
    formula = kernel.traced()
    if COSINE in formula.primitives:
        raise ValueError(
            f"{kernel!r} is not a polynomial in x.z. Divide each row by its length, for example with Normalizer, and "
            "use Linear in place of Cosine."
        )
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


def _monomial_name(powers: dict[int, int], weight: float, inputs: Array) -> str:
    root = math.sqrt(weight)
    factors = []
    if root != 1 or not powers:
        factors.append(f"{root:g}" if root.is_integer() else f"sqrt({weight:g})")
    for column, power in powers.items():
        factors.append(inputs[column] if power == 1 else f"{inputs[column]}^{power}")
    return " ".join(factors)


class FeatureMap(TransformerMixin, BaseEstimator):
    """Transforms rows to the weighted monomials whose dot products are a kernel's values.

    Parameters
    ----------
    kernel : Kernel
        Any combination of `Linear`, `Polynomial` and constants.

    Attributes
    ----------
    monomials_ : list of dict
        For each output column, the power of each input column in it.
    weights_ : list of float
        For each output column, the square of the factor on its monomial.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if ``X`` had names that are all strings.

    Examples
    --------
    >>> from widemargin.kernels import FeatureMap, Polynomial
    >>> lift = FeatureMap(Polynomial(degree=2, coef0=1))
    >>> lift.fit_transform([[3.0]]).round(3)
    array([[1.   , 4.243, 9.   ]])
    >>> lift.get_feature_names_out().tolist()
    ['1', 'sqrt(2) x0', 'x0^2']
    """

    n_features_in_: int

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def fit(self, X: UserData, y: object = None) -> Self:
        """List the monomials.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Only its shape and the names of its columns are used.
        y : object, default=None
            Ignored.

        Returns
        -------
        self : FeatureMap
            The fitted map.
        """
        series = _series(self.kernel)
        rows, width = validate_data(self, X, accept_sparse="csr").shape
        degrees = np.flatnonzero(series).tolist()
        self._require_room(rows, sum(math.comb(width + degree - 1, degree) for degree in degrees))
        self.monomials_: list[dict[int, int]] = []
        self.weights_: list[float] = []
        for degree in degrees:
            for powers in sorted(map(Counter, combinations_with_replacement(range(width), degree)), key=len):
                orderings = math.factorial(degree) // math.prod(map(math.factorial, powers.values()))
                self.monomials_.append(dict(powers))
                self.weights_.append(float(series[degree]) * orderings)
        return self

    @staticmethod
    def _require_room(rows: int, columns: int) -> None:
        columns = min(columns, _MOST_COUNTED)
        needed = columns * float(FLOAT64.itemsize * rows + _BYTES_PER_NAME)
        require_room(needed, f"A feature map of {rows:,} rows and {columns:,} columns", _CURE)

    def transform(self, X: UserData) -> Array:
        """Map rows to the kernel's feature space.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to map.

        Returns
        -------
        phi : ndarray of shape (n_samples, n_monomials)
            Dense features, such that ``phi @ phi.T`` is ``kernel(X)``.
        """
        check_is_fitted(self, "monomials_")
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        self._require_room(X.shape[0], len(self.monomials_))
        columns = np.ascontiguousarray(X.T.toarray() if sp.issparse(X) else X.T)
        out = np.empty((len(self.monomials_), X.shape[0]))
        with np.errstate(over="ignore", invalid="ignore"):
            for feature, powers, weight in zip(out, self.monomials_, self.weights_, strict=True):
                feature[:] = math.prod((columns[j] ** p for j, p in powers.items()), start=math.sqrt(weight))
        return require_finite(out.T)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Name each output column by its monomial, such as ``sqrt(2) x0 x1``.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The input columns' names. None means those seen in `fit`, or else ``x0``, ``x1`` and so on.

        Returns
        -------
        names : ndarray of shape (n_monomials,)
            Strings, in an array of objects.
        """
        check_is_fitted(self, "monomials_")
        inputs = self._input_names(input_features)
        monomials = zip(self.monomials_, self.weights_, strict=True)
        return np.array([_monomial_name(powers, weight, inputs) for powers, weight in monomials], dtype=object)

    def _input_names(self, given: ArrayLike | None) -> Array:
        """Follows scikit-learn's rules for ``input_features``, whose checks match on these messages."""
        seen = getattr(self, "feature_names_in_", None)
        if given is None:
            return np.array([f"x{j}" for j in range(self.n_features_in_)], dtype=object) if seen is None else seen
        names = np.asarray(given, dtype=object)
        if seen is not None and not np.array_equal(names, seen):
            raise ValueError("input_features is not equal to feature_names_in_.")
        if len(names) != self.n_features_in_:
            raise ValueError(
                f"input_features should have length equal to the {self.n_features_in_} features, not {len(names)}."
            )
        return names

    def named_features(self, X: UserData) -> Features:
        """Fit, transform, and attach the names of the columns.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to map.

        Returns
        -------
        phi : ndarray of shape (n_samples, n_monomials)
            As from `transform`, with a list of names in its attribute ``feature_names``.
        """
        features = np.asarray(self.fit_transform(X)).view(Features)
        features.feature_names = list(self.get_feature_names_out())
        return features

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
