"""A linear problem, and the bounds on its optimum that any solution gives."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from widemargin.gram.design import Design
from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array
from widemargin.runtime.threads import checkpoint
from widemargin.solvers.linear.loss import Loss

_SAFE_MARGIN = 1 + 1e-12  # so that rounding leaves no margin below 1, which a huge C would charge for


@dataclass
class LinearProblem:
    """Its unknowns ``theta`` have a column for each output: the weights, and last the intercept."""

    design: Design
    loss: Loss
    l2: float = 1.0
    l1: float = 0.0
    fit_intercept: bool = True

    def first_theta(self) -> Array:
        theta = np.zeros((self.design.width + 1, self.loss.outputs))
        if self.fit_intercept:
            theta[-1] = self.loss.first_intercept()
        return theta

    def scores(self, theta: Array, design: Design | None = None) -> Array:
        """The score of each row, or of the rows of another ``design``."""
        checkpoint()
        scores = (design or self.design).times(theta[:-1])
        scores += theta[-1]
        return scores

    def pull(self, beta: Array, design: Design | None = None) -> Array:
        """The transpose of `scores`. At the loss's own ``beta`` it is minus the loss's gradient in ``theta``."""
        checkpoint()
        pull = np.empty((self.design.width + 1, beta.shape[1]))
        pull[:-1] = (design or self.design).transposed_times(beta)
        pull[-1] = beta.sum(axis=0) if self.fit_intercept else 0.0
        return pull

    def penalty(self, theta: Array) -> float:
        weights = theta[:-1]
        penalty = self.l2 / 2 * np.vdot(weights, weights)
        if self.l1:
            penalty += self.l1 * np.abs(weights).sum()
        return float(penalty)

    def primal(self, theta: Array, scores: Array) -> float:
        checkpoint()
        return self.penalty(theta) + self.loss.value(scores)

    def separating(self, theta: Array, scores: Array) -> Array | None:
        """For a hinge: ``theta`` scaled to give every row a margin of at least 1, if it separates the classes."""
        margins = self.loss.margins(scores)
        if margins is None:
            return None
        closest = np.min(margins, where=self.loss.costs > 0, initial=np.inf)
        return theta * (_SAFE_MARGIN / closest) if closest > 0 else None

    def dual(self, beta: Array, pull: Array | None = None) -> float:
        """A lower bound on the optimum. Given the ``pull`` of ``beta``, it is only a quick estimate of one."""
        checkpoint()
        if pull is None:
            if self.fit_intercept:
                beta = self.loss.balanced(beta)
            pull = self.pull(beta)
        sizes = np.abs(pull[:-1])
        bound = 0.0
        if self.l2:
            excess = (sizes - self.l1).clip(min=0) if self.l1 else sizes
            bound = max(bound, self.loss.dual_value(beta) - float(np.vdot(excess, excess)) / (2 * self.l2))
        if self.l1:
            feasible = beta * (self.l1 / max(self.l1, sizes.max(initial=0)))  # for the L1 penalty alone
            bound = max(bound, self.loss.dual_value(feasible))
        return bound


def relative_gap(primal: float, dual: float) -> float:
    """What ``tol`` bounds: at most how far the objective is above the optimum, as a share of the latter."""
    if primal <= max(dual, 0):
        return 0.0
    return (primal - dual) / dual if dual > 0 else math.inf


def certificate_of(primal: float, dual: float) -> Certificate:
    """The certificate of a model with this objective, given a lower bound on the optimum."""
    bound = min(primal, dual)  # at the optimum they may cross by a rounding error
    return Certificate(primal, bound, primal - bound, relative_gap(primal, dual), 0.0)
