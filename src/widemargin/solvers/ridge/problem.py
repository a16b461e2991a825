"""Ridge regression: minimise ``sum(weights * (y - f)^2) + alpha |w|^2``, for several targets at once.

In the dual that is ``(K + alpha / weights) a + b = y``, and ``sum(a) = 0`` if there is an intercept ``b``.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array

_LEAST_SPREAD = 1e-16  # of a target's size: a constant target's spread is nothing but rounding


@dataclass
class Ridge:
    targets: Array  # a column for each
    weights: Array  # one column
    alpha: float
    fit_intercept: bool

    def mean(self, values: Array) -> Array:
        """What an intercept takes out of each column: its weighted mean, or 0 if there is no intercept."""
        if not self.fit_intercept:
            return np.zeros(values.shape[1:])
        return (self.weights * values).sum(axis=0) / self.weights.sum()

    def sizes(self, values: Array) -> Array:
        """Each column's weighted sum of squares."""
        return (self.weights * values * values).sum(axis=0)

    def certificate(self, fitted: Array, squared_norm: float, gaps: Array) -> Certificate:
        """``gaps`` bound each target's distance from the optimum. Their relative roots are the residual."""
        primal = float(self.sizes(self.targets - fitted).sum() + self.alpha * squared_norm)
        gap = float(gaps.sum())
        spread = self.sizes(self.targets - self.mean(self.targets)) + _LEAST_SPREAD * self.sizes(self.targets) + 1e-300
        residual = float((gaps / spread).max() ** 0.5)
        return Certificate(primal, primal - gap, gap, residual, 0.0)

    def dual_certificate(self, coefficients: Array, scores: Array, intercept: Array) -> Certificate:
        """The certificate of dual ``coefficients``, whose product with the kernel matrix is ``scores``."""
        residual = self.targets - intercept - scores - self.alpha * coefficients / self.weights
        return self.certificate(scores + intercept, float(np.vdot(coefficients, scores)), self.sizes(residual))
