"""Ridge regression on the distinct rows. Equal rows become one, whose target is their mean."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from widemargin.fitting.distinct import Distinct
from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array
from widemargin.solvers.ridge.problem import Ridge

Proof = TypeVar("Proof", bound=Certificate)

_LARGEST_CANCELLING = 1e6  # times the coefficients: a larger term would cancel only at the cost of six digits


@dataclass(frozen=True)
class RidgeProblems:
    """One problem for each value of alpha."""

    targets: Array  # [row, target]
    weights: Array
    distinct: Distinct
    parts: list[tuple[Array, Ridge]]  # each with the targets that it covers

    @classmethod
    def of(
        cls, targets: Array, weights: Array, distinct: Distinct, alphas: Array, fit_intercept: bool
    ) -> RidgeProblems:
        counts = distinct.weights[:, None]
        means = distinct.gather(targets * weights[:, None]) / counts
        parts = []
        for alpha in np.unique(alphas).tolist():
            columns = np.flatnonzero(alphas == alpha)
            parts.append((columns, Ridge(means[:, columns], counts, alpha, fit_intercept)))
        return cls(targets, weights, distinct, parts)

    def with_scatter(self, proof: Proof) -> Proof:
        """Add to the objectives what merging took out: the spread of equal rows' targets about their mean."""
        if len(self.distinct.rows) == len(self.distinct.members):
            return proof
        mean = self.weights @ self.targets / self.weights.sum()
        between = sum(ridge.sizes(ridge.targets - mean[columns]).sum() for columns, ridge in self.parts)
        scatter = float((self.weights @ (self.targets - mean) ** 2).sum() - between)
        primal = proof.primal_objective + scatter
        return replace(proof, primal_objective=primal, dual_objective=proof.dual_objective + scatter)

    def shared_out(self, merged: Array, columns: Array, ridge: Ridge) -> Array:
        """Give each row its part of its distinct row's coefficient."""
        members = self.distinct.members
        owners = self.distinct.owners()
        weights = self.weights[members, None]
        each = (merged / ridge.weights)[owners]
        deviations = self.targets[np.ix_(members, columns)] - ridge.targets[owners]
        # Rounding leaves a remainder in the mean, which a small alpha would blow up.
        deviations -= (np.add.reduceat(weights * deviations, self.distinct.firsts) / ridge.weights)[owners]
        # The closed form adds a term that cancels in every prediction, unless it is so large that it cannot.
        if np.abs(deviations).max() < _LARGEST_CANCELLING * ridge.alpha * np.abs(each).max():
            each = each + deviations / ridge.alpha
        coefficients = np.zeros((len(self.targets), len(columns)))
        coefficients[members] = weights * each
        return coefficients
