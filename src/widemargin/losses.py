"""Losses as functions of the margin ``y * f(x)`` or the residual ``y - f(x)``, and conversions for ``C``.

The solvers evaluate their objectives with these same functions.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = ["C_from_lambda", "epsilon_insensitive", "hinge", "lambda_from_C", "logistic", "squared_hinge"]


def hinge(margin: ArrayLike) -> NDArray[np.float64]:
    """``max(0, 1 - margin)``. A correct label still costs something inside the margin."""
    return np.maximum(0.0, 1.0 - np.asarray(margin, dtype=np.float64))


def squared_hinge(margin: ArrayLike) -> NDArray[np.float64]:
    """``max(0, 1 - margin) ** 2``."""
    return np.square(hinge(margin))


def logistic(margin: ArrayLike) -> NDArray[np.float64]:
    """``log(1 + exp(-margin))``, without overflow."""
    margins = np.asarray(margin, dtype=np.float64)
    return np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0.0)


def epsilon_insensitive(residual: ArrayLike, epsilon: float = 0.0) -> NDArray[np.float64]:
    """``max(0, |residual| - epsilon)``."""
    return np.maximum(0.0, np.abs(np.asarray(residual, dtype=np.float64)) - epsilon)


def C_from_lambda(strength: float, n_samples: float | None = None) -> float:
    """Return the ``C`` that has the same optimum as a penalty of this strength.

    With ``n_samples``, the objective is ``mean(loss) + lambda |w|^2``, and ``C = 1 / (2 lambda n_samples)``.
    Without, it is ``sum(loss) + lambda |w|^2 / 2``, and ``C = 1 / lambda``.
    """
    if not strength >= 0 or (n_samples is not None and not n_samples > 0):
        raise ValueError(f"Expected a value of at least 0 and a positive n_samples, not {strength} and {n_samples}.")
    return 1 / (strength * (1 if n_samples is None else 2 * n_samples)) if strength else float("inf")


def lambda_from_C(C: float, n_samples: float | None = None) -> float:
    """The inverse of `C_from_lambda`, which is the same formula."""
    return C_from_lambda(C, n_samples)
