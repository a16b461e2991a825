"""What a kernel is, and how kernels combine."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from widemargin.backends.cpu.pairwise import Pairwise, require_finite
from widemargin.backends.formula import Formula, Pair, Term
from widemargin.kernels.features import FeatureMap
from widemargin.runtime import threads
from widemargin.runtime.arrays import FLOAT64, Array
from widemargin.runtime.matrices import MATRIX_FORMAT, canonical
from widemargin.runtime.memory import require_room


def number(value: Any, name: str, *, least: float = -math.inf, whole: bool = False) -> Any:
    """Return a kernel's parameter, or say what is wrong with it."""
    if not (isinstance(value, Integral if whole else Real) and least <= float(value) and math.isfinite(value)):
        kind = "a whole number" if whole else "a finite number"
        bound = f" of at least {least:g}" if least > -math.inf else ""
        raise ValueError(f"A kernel's {name} must be {kind}{bound}, not {value!r}.")
    return int(value) if whole else float(value)  # type: ignore[call-overload]


class Kernel(BaseEstimator, ABC):
    """A similarity between rows. A new kernel needs only its parameters and a `formula`.

    Kernels combine with ``+``, ``*``, whole powers and positive constants. ``k(X)`` and ``k(X, Z)`` give
    the matrix of values.
    """

    __array_ufunc__ = None  # makes NumPy scalars defer to the operators below

    @abstractmethod
    def formula(self, pair: Pair) -> Term | float:
        """The kernel's value, from arithmetic on the primitives of ``pair`` and ``exp``, ``tanh``, ``sqrt``."""

    def traced(self) -> Formula:
        return Formula.of(self.formula(Pair()))

    def __call__(self, X: Any, Z: Any = None) -> Array:
        """Return the values between the rows of ``X`` and those of ``Z``, or of ``X`` itself."""
        X = canonical(check_array(X, input_name="X", **MATRIX_FORMAT))
        Z = X if Z is None else canonical(check_array(Z, input_name="Z", **MATRIX_FORMAT))
        if X.shape[1] != Z.shape[1]:
            raise ValueError(f"X has {X.shape[1]} features, but Z has {Z.shape[1]}.")
        require_room(16.0 * X.shape[0] * Z.shape[0], "This kernel matrix", "Ask for it in blocks of rows.")
        rows, columns = np.arange(X.shape[0]), np.arange(Z.shape[0])
        with threads.using(None):
            pairwise = Pairwise(self.traced(), Z, columns)
            stream = pairwise.rows(FLOAT64) if X is Z else pairwise.foreign_rows(X, rows, FLOAT64)
            values = pairwise.store(stream, rows, pairwise.panel(columns, FLOAT64)[0])
        return require_finite(np.ascontiguousarray(values[:, : len(columns)]))

    def feature_map(self, X: Any = None) -> Any:
        """Return ``phi`` such that ``phi @ phi.T`` is ``self(X)``, with its columns' ``feature_names``.

        Without ``X``, return the map itself, as the scikit-learn transformer `FeatureMap`.
        """
        return FeatureMap(self) if X is None else FeatureMap(self).named_features(X)

    def __add__(self, other: Kernel | float) -> Kernel:
        return Sum(self, _operand(other))

    def __radd__(self, other: float) -> Kernel:
        return self if other == 0 else Sum(_operand(other), self)  # the built-in sum starts from 0

    def __mul__(self, other: Kernel | float) -> Kernel:
        return Product(self, _operand(other))

    def __rmul__(self, other: float) -> Kernel:
        return Product(_operand(other), self)

    def __pow__(self, exponent: int) -> Kernel:
        return Power(self, number(exponent, "exponent", least=0, whole=True))


def _operand(other: Any) -> Kernel:
    if isinstance(other, Kernel):
        return other
    if not isinstance(other, Real):
        raise TypeError(f"A kernel combines with another kernel or a positive number, not with {other!r}.")
    if not 0 < float(other) < math.inf:
        raise ValueError(f"Only a positive constant keeps a kernel valid, and {other!r} is not one.")
    return Constant(float(other))


class Constant(Kernel):
    """The same value for every pair of rows."""

    def __init__(self, value: float = 1.0) -> None:
        self.value = value

    def formula(self, pair: Pair) -> Term | float:
        return number(self.value, "constant", least=0)


class _Combination(Kernel):
    def __init__(self, left: Kernel, right: Kernel) -> None:
        self.left, self.right = left, right


class Sum(_Combination):
    """``left + right``."""

    def formula(self, pair: Pair) -> Term | float:
        return self.left.formula(pair) + self.right.formula(pair)


class Product(_Combination):
    """``left * right``."""

    def formula(self, pair: Pair) -> Term | float:
        return self.left.formula(pair) * self.right.formula(pair)


class Power(Kernel):
    """``base ** exponent``."""

    def __init__(self, base: Kernel, exponent: int) -> None:
        self.base, self.exponent = base, exponent

    def formula(self, pair: Pair) -> Term | float:
        return self.base.formula(pair) ** number(self.exponent, "exponent", least=0, whole=True)
