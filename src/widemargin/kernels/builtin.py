"""The standard kernels. Each formula stands here once, and serves every kind of data."""

from __future__ import annotations

from typing import Any, Self

from widemargin.backends.formula import Pair, Term
from widemargin.kernels.base import Kernel, number


def _gamma(kernel: Any) -> float:
    return number(kernel.gamma, "gamma", least=0)


class Linear(Kernel):
    """``x.z``"""

    def formula(self, pair: Pair) -> Term:
        return pair.dot


class Polynomial(Kernel):
    """``(gamma x.z + coef0) ** degree``"""

    def __init__(self, degree: int = 3, gamma: float = 1, coef0: float = 0) -> None:
        self.degree, self.gamma, self.coef0 = degree, gamma, coef0

    def formula(self, pair: Pair) -> Term:
        degree = number(self.degree, "degree", least=0, whole=True)
        return (_gamma(self) * pair.dot + number(self.coef0, "coef0")) ** degree


class RBF(Kernel):
    """``exp(-gamma |x - z|^2)``. Give ``gamma``, or ``sigma`` for ``gamma = 1 / (2 sigma^2)``; neither means 1."""

    def __init__(self, gamma: float | None = None, sigma: float | None = None) -> None:
        self.gamma, self.sigma = gamma, sigma
        self.rate()

    def set_params(self, **params: Any) -> Self:
        """Setting either width clears the other."""
        return super().set_params(**({"gamma": None, "sigma": None} | params if params else {}))

    def rate(self) -> float:
        if self.sigma is None:
            return 1.0 if self.gamma is None else _gamma(self)
        if self.gamma is not None:
            raise ValueError("Give RBF either gamma or sigma, not both: gamma = 1 / (2 sigma^2).")
        return 0.5 / number(self.sigma, "sigma", least=1e-150) ** 2

    def formula(self, pair: Pair) -> Term:
        return (-self.rate() * pair.squared_distance).exp()


class Sigmoid(Kernel):
    """``tanh(gamma x.z + coef0)``. It is not a valid kernel in general, so a fit ends at a stationary point."""

    def __init__(self, gamma: float = 1, coef0: float = 0) -> None:
        self.gamma, self.coef0 = gamma, coef0

    def formula(self, pair: Pair) -> Term:
        return (_gamma(self) * pair.dot + number(self.coef0, "coef0")).tanh()


class Laplacian(Kernel):
    """``exp(-gamma sum |x - z|)``"""

    def __init__(self, gamma: float = 1) -> None:
        self.gamma = gamma

    def formula(self, pair: Pair) -> Term:
        return (-_gamma(self) * pair.manhattan).exp()


class ChiSquared(Kernel):
    """``exp(-gamma sum (x - z)^2 / (x + z))``, for data with no negative value."""

    def __init__(self, gamma: float = 1) -> None:
        self.gamma = gamma

    def formula(self, pair: Pair) -> Term:
        return (-_gamma(self) * pair.chi_squared).exp()


def is_linear(kernel: object) -> bool:
    """Whether the kernel is ``x.z``, which a subclass of `Linear` with a formula of its own is not."""
    return isinstance(kernel, Linear) and type(kernel).formula is Linear.formula
