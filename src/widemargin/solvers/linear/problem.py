"""A linear problem, and the bounds on its optimum that any solution gives."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from widemargin.gram.design import Design
from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array
from widemargin.solvers.linear.loss import Loss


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
        theta[-1] = self.loss.first_intercept() * self.fit_intercept
        return theta

    def scores(self, theta: Array, design: Design | None = None) -> Array:
        scores = (design or self.design).times(theta[:-1])
        scores += theta[-1]
        return scores

    def pull(self, beta: Array, design: Design | None = None) -> Array:
        """The transpose of `scores`."""
        pull = np.empty((self.design.width + 1, beta.shape[1]))
        pull[:-1], pull[-1] = (design or self.design).transposed_times(beta), beta.sum(axis=0) * self.fit_intercept
        return pull

    def primal(self, theta: Array, scores: Array) -> float:
        weights = theta[:-1]
        penalty = self.l2 / 2 * np.vdot(weights, weights) + (self.l1 and self.l1 * np.abs(weights).sum())
        return float(penalty + self.loss.value(scores))

    def separating(self, theta: Array, scores: Array) -> Array | None:
        """For a hinge: ``theta`` scaled to give every row a margin of at least 1, if it separates the classes."""
        margins = self.loss.margins(scores)
        closest = 0.0 if margins is None else np.min(margins, where=self.loss.costs > 0, initial=np.inf)
        return theta * ((1 + 1e-12) / closest) if closest > 0 else None

    def dual(self, beta: Array, pull: Array | None = None) -> float:
        """A lower bound on the optimum. Given the ``pull`` of ``beta``, it is only a quick estimate of one."""
        if pull is None:
            beta = self.loss.balanced(beta) if self.fit_intercept else beta
            pull = self.pull(beta)
        sizes, bounds = np.abs(pull[:-1]), [0.0]
        if self.l2:
            excess = (sizes - self.l1).clip(min=0) if self.l1 else sizes
            bounds.append(self.loss.dual_value(beta) - float(np.vdot(excess, excess)) / (2 * self.l2))
        if self.l1:
            bounds.append(self.loss.dual_value(beta * (self.l1 / max(self.l1, sizes.max(initial=0)))))
        return max(bounds)


def relative_gap(primal: float, dual: float) -> float:
    """What ``tol`` bounds: at most how far the objective is above the optimum, as a share of the latter."""
    return 0.0 if primal <= max(dual, 0) else (primal - dual) / dual if dual > 0 else np.inf


@dataclass
class LinearSolution:
    theta: Array
    beta: Array
    primal: float = np.inf
    dual: float = 0.0
    status: str = ""
    iterations: int = 0
    kernel_values: int = 0
    history: list[tuple[int, float]] = field(default_factory=list)

    @property
    def gap(self) -> float:
        return relative_gap(self.primal, self.dual)

    @property
    def certificate(self) -> Certificate:
        dual = min(self.primal, self.dual)  # at the optimum they may cross by a rounding error
        return Certificate(self.primal, dual, self.primal - dual, self.gap, 0.0)

    def offer(self, theta: Array, primal: float, beta: Array | None = None, dual: float = 0.0) -> None:
        """Keep the best of each side."""
        if primal <= self.primal * (1 + 1e-14):
            self.theta, self.primal = theta.copy(), primal
        if beta is not None and dual >= self.dual * (1 - 1e-14):
            self.beta, self.dual = beta, dual
