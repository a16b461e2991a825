"""The standard kernels. Each formula stands here once, and serves every kind of data."""

from __future__ import annotations

from typing import Self

from widemargin.backends.formula import Pair, Term
from widemargin.kernels.base import Kernel, number, whole_number

_LEAST_SIGMA = 1e-150  # its square must not underflow


def _gamma(value: object) -> float:
    return number(value, "gamma", least=0)


class Linear(Kernel):
    """The dot product, ``x.z``.

    Examples
    --------
    >>> from widemargin.kernels import Linear
    >>> Linear()([[1.0, 2.0]], [[3.0, 4.0]])
    array([[11.]])
    """

    def formula(self, pair: Pair) -> Term:
        return pair.dot


class Cosine(Kernel):
    """The cosine of the angle between two rows, ``x.z / (|x| |z|)``, and 0 if either is all zeros.

    It is the linear kernel on rows of unit length, which suits text and embeddings.

    Examples
    --------
    >>> from widemargin.kernels import Cosine
    >>> Cosine()([[3.0, 4.0]], [[10.0, 0.0], [0.0, 0.0]]).round(4)
    array([[0.6, 0. ]])
    """

    def formula(self, pair: Pair) -> Term:
        return pair.cosine


class Polynomial(Kernel):
    """The polynomial kernel, ``(gamma x.z + coef0) ** degree``.

    Parameters
    ----------
    degree : int, default=3
        The power, which is at least 0.
    gamma : float, default=1
        The scale of the dot product, which is at least 0.
    coef0 : float, default=0
        The constant that is added to the scaled dot product. If it is positive, lower powers take part too.

    Examples
    --------
    >>> from widemargin.kernels import Polynomial
    >>> Polynomial(degree=2, coef0=1)([[1.0, 2.0]], [[3.0, 4.0]])
    array([[144.]])
    """

    def __init__(self, degree: int = 3, gamma: float = 1, coef0: float = 0) -> None:
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0

    def formula(self, pair: Pair) -> Term:
        degree = whole_number(self.degree, "degree")
        return (_gamma(self.gamma) * pair.dot + number(self.coef0, "coef0")) ** degree


class RBF(Kernel):
    """The Gaussian kernel, ``exp(-gamma |x - z|^2)``.

    Give ``gamma`` or ``sigma``, not both. With neither, ``gamma`` is 1.

    Parameters
    ----------
    gamma : float, default=None
        How fast the value falls with distance. It is at least 0.
    sigma : float, default=None
        The width, which is positive and means ``gamma = 1 / (2 sigma^2)``.

    Examples
    --------
    >>> from widemargin.kernels import RBF
    >>> RBF(gamma=0.5)([[0.0]], [[0.0], [1.0]]).round(4)
    array([[1.    , 0.6065]])
    >>> RBF(sigma=1).rate()
    0.5
    """

    def __init__(self, gamma: float | None = None, sigma: float | None = None) -> None:
        self.gamma = gamma
        self.sigma = sigma
        self.rate()  # raises here, where the mistake was made

    def set_params(self, **params: object) -> Self:
        """Set either width, and clear the other.

        Parameters
        ----------
        **params : dict
            A value for ``gamma`` or for ``sigma``.

        Returns
        -------
        self : RBF
            This kernel.

        Examples
        --------
        >>> from widemargin.kernels import RBF
        >>> RBF(sigma=2).set_params(gamma=0.1)
        RBF(gamma=0.1)
        """
        if params:
            params = {"gamma": None, "sigma": None} | params
        return super().set_params(**params)

    def rate(self) -> float:
        """Return ``gamma``, however the width was given.

        Returns
        -------
        gamma : float
            The factor on the squared distance.

        Examples
        --------
        >>> from widemargin.kernels import RBF
        >>> RBF(sigma=0.5).rate()
        2.0
        """
        if self.sigma is None:
            return 1.0 if self.gamma is None else _gamma(self.gamma)
        if self.gamma is not None:
            raise ValueError("Give RBF either gamma or sigma, not both: gamma = 1 / (2 sigma^2).")
        return 0.5 / number(self.sigma, "sigma", least=_LEAST_SIGMA) ** 2

    def formula(self, pair: Pair) -> Term:
        return (-self.rate() * pair.squared_distance).exp()


class Sigmoid(Kernel):
    """The sigmoid kernel, ``tanh(gamma x.z + coef0)``.

    It is not a valid kernel in general, so a fit ends at a stationary point.

    Parameters
    ----------
    gamma : float, default=1
        The scale of the dot product, which is at least 0.
    coef0 : float, default=0
        The constant that is added to the scaled dot product.

    Examples
    --------
    >>> from widemargin.kernels import Sigmoid
    >>> Sigmoid(gamma=0.5)([[1.0]], [[2.0]]).round(4)
    array([[0.7616]])
    """

    def __init__(self, gamma: float = 1, coef0: float = 0) -> None:
        self.gamma = gamma
        self.coef0 = coef0

    def formula(self, pair: Pair) -> Term:
        return (_gamma(self.gamma) * pair.dot + number(self.coef0, "coef0")).tanh()


class Laplacian(Kernel):
    """The Laplacian kernel, ``exp(-gamma sum |x - z|)``.

    Parameters
    ----------
    gamma : float, default=1
        How fast the value falls with distance. It is at least 0.

    Examples
    --------
    >>> from widemargin.kernels import Laplacian
    >>> Laplacian(gamma=0.5)([[0.0, 0.0]], [[1.0, -1.0]]).round(4)
    array([[0.3679]])
    """

    def __init__(self, gamma: float = 1) -> None:
        self.gamma = gamma

    def formula(self, pair: Pair) -> Term:
        return (-_gamma(self.gamma) * pair.manhattan).exp()


class ChiSquared(Kernel):
    """The chi-squared kernel, ``exp(-gamma sum (x - z)^2 / (x + z))``.

    It is for counts and histograms, and refuses data with a negative value.

    Parameters
    ----------
    gamma : float, default=1
        How fast the value falls with distance. It is at least 0.

    Examples
    --------
    >>> from widemargin.kernels import ChiSquared
    >>> ChiSquared()([[1.0, 0.0]], [[3.0, 0.0]]).round(4)
    array([[0.3679]])
    """

    def __init__(self, gamma: float = 1) -> None:
        self.gamma = gamma

    def formula(self, pair: Pair) -> Term:
        return (-_gamma(self.gamma) * pair.chi_squared).exp()


def is_linear(kernel: object) -> bool:
    """Whether the kernel is ``x.z``, which a subclass of `Linear` with a formula of its own is not."""
    return isinstance(kernel, Linear) and type(kernel).formula is Linear.formula
