"""Losses as functions of the margin ``y * f(x)`` or the residual ``y - f(x)``, and conversions for ``C``.

The solvers evaluate their objectives with these same functions.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = ["C_from_lambda", "epsilon_insensitive", "hinge", "lambda_from_C", "logistic", "squared_hinge"]


def hinge(margin: ArrayLike) -> NDArray[np.float64]:
    """The hinge loss, ``max(0, 1 - margin)``. A correct label still costs something inside the margin.

    Parameters
    ----------
    margin : array-like
        ``y * f(x)``, for labels ``y`` of -1 and 1.

    Returns
    -------
    loss : ndarray
        One loss for each margin, in float64.

    Examples
    --------
    >>> from widemargin.losses import hinge
    >>> hinge([-1.0, 0.5, 2.0])
    array([2. , 0.5, 0. ])
    """
    return np.maximum(0.0, 1.0 - np.asarray(margin, dtype=np.float64))


def squared_hinge(margin: ArrayLike) -> NDArray[np.float64]:
    """The squared hinge loss, ``max(0, 1 - margin) ** 2``.

    Parameters
    ----------
    margin : array-like
        ``y * f(x)``, for labels ``y`` of -1 and 1.

    Returns
    -------
    loss : ndarray
        One loss for each margin, in float64.

    Examples
    --------
    >>> from widemargin.losses import squared_hinge
    >>> squared_hinge([-1.0, 0.5, 2.0])
    array([4.  , 0.25, 0.  ])
    """
    return np.square(hinge(margin))


def logistic(margin: ArrayLike) -> NDArray[np.float64]:
    """The logistic loss, ``log(1 + exp(-margin))``, without overflow.

    Parameters
    ----------
    margin : array-like
        ``y * f(x)``, for labels ``y`` of -1 and 1.

    Returns
    -------
    loss : ndarray
        One loss for each margin, in float64.

    Examples
    --------
    >>> from widemargin.losses import logistic
    >>> logistic([-1000.0, 0.0]).round(3).tolist()
    [1000.0, 0.693]
    """
    margins = np.asarray(margin, dtype=np.float64)
    return np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0.0)


def epsilon_insensitive(residual: ArrayLike, epsilon: float = 0.0) -> NDArray[np.float64]:
    """The loss of support vector regression, ``max(0, |residual| - epsilon)``.

    Parameters
    ----------
    residual : array-like
        ``y - f(x)``.
    epsilon : float, default=0.0
        The largest error that costs nothing.

    Returns
    -------
    loss : ndarray
        One loss for each residual, in float64.

    Examples
    --------
    >>> from widemargin.losses import epsilon_insensitive
    >>> epsilon_insensitive([-2.0, 0.25, 1.0], epsilon=0.5)
    array([1.5, 0. , 0.5])
    """
    return np.maximum(0.0, np.abs(np.asarray(residual, dtype=np.float64)) - epsilon)


def C_from_lambda(strength: float, n_samples: float | None = None) -> float:
    """Return the ``C`` that has the same optimum as a penalty of this strength.

    With ``n_samples``, the objective is ``mean(loss) + lambda |w|^2``, and ``C = 1 / (2 lambda n_samples)``.
    Without, it is ``sum(loss) + lambda |w|^2 / 2``, and ``C = 1 / lambda``.

    Parameters
    ----------
    strength : float
        The penalty's ``lambda``, which is at least 0.
    n_samples : float, default=None
        The number of rows, or their total weight, if the objective takes the mean loss.

    Returns
    -------
    C : float
        Infinite if the strength is 0.

    Examples
    --------
    >>> from widemargin.losses import C_from_lambda
    >>> C_from_lambda(0.25), C_from_lambda(0.25, n_samples=100)
    (4.0, 0.02)
    """
    if not strength >= 0 or (n_samples is not None and not n_samples > 0):
        raise ValueError(f"Expected a value of at least 0 and a positive n_samples, not {strength} and {n_samples}.")
    if strength == 0:
        return float("inf")
    if n_samples is None:
        return 1 / strength
    return 1 / (strength * (2 * n_samples))


def lambda_from_C(C: float, n_samples: float | None = None) -> float:
    """Return the strength of the penalty that has the same optimum as this ``C``.

    It is the inverse of `C_from_lambda`, which gives the two objectives, and is the same formula.

    Parameters
    ----------
    C : float
        The weight of the loss, which is at least 0.
    n_samples : float, default=None
        The number of rows, or their total weight, if the objective takes the mean loss.

    Returns
    -------
    strength : float
        The penalty's ``lambda``. It is 0 if ``C`` is infinite.

    Examples
    --------
    >>> from widemargin.losses import lambda_from_C
    >>> lambda_from_C(4.0), lambda_from_C(0.02, n_samples=100)
    (0.25, 0.25)
    """
    return C_from_lambda(C, n_samples)
