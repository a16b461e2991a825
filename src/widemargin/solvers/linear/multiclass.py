"""The losses that score all classes at once. Both have ``beta = cost * (own class - p)`` for a distribution p."""

from __future__ import annotations

import numpy as np
from scipy.special import entr

from widemargin.compute.arrays import Array
from widemargin.compute.jit import jit
from widemargin.solvers.linear.loss import Loss, Response


class _Joint(Loss):
    def __init__(self, codes: Array, costs: Array, classes: int) -> None:
        self.codes, self.costs, self.outputs = codes, costs, classes
        self.own = np.arange(len(codes)), codes

    def _beta(self, shares: Array) -> Array:
        beta = shares * -self.costs[:, None]
        beta[self.own] = 0
        beta[self.own] = -np.einsum("ij->i", beta)  # exact where p is nearly 1
        return beta

    def _shares(self, beta: Array) -> Array:
        shares = beta / -np.maximum(self.costs, 1e-300)[:, None]
        shares[self.own] += 1
        return shares.clip(min=0)

    def balanced(self, beta: Array) -> Array:
        """Scale each class's rows so that what flows into each class equals what flows out."""
        flows = np.array([np.bincount(self.codes, column, self.outputs) for column in beta.T])
        scales = (1 - np.linalg.lstsq(flows, flows.sum(axis=1), rcond=1e-13)[0]).clip(min=0)
        scales /= max(1.0, scales.max())
        if np.abs(flows @ scales).max() > 1e-10 * np.abs(flows).max():
            scales[:] = 0
        return beta * scales[self.codes, None]


class Softmax(_Joint):
    def value(self, scores: Array) -> float:
        lead = scores - scores[self.own][:, None]
        top = lead.max(axis=1)
        others = np.exp(lead - top[:, None])
        others[self.own] = np.expm1(-top)
        return float(self.costs @ (top + np.log1p(others.sum(axis=1))))

    def dual_value(self, beta: Array) -> float:
        return float(self.costs @ entr(self._shares(beta)).sum(axis=1))

    def respond(self, scores: Array) -> Response:
        shares = np.exp(scores - scores.max(axis=1, keepdims=True))
        shares /= np.einsum("ij->i", shares)[:, None]
        return Response(self._beta(shares), shares * self.costs[:, None], shares * np.sqrt(self.costs)[:, None])


@jit
def _project_onto_simplex(points: Array) -> None:
    for point in points:
        level, count = -np.inf, len(point) + 1
        while True:  # each pass drops the entries below the level, and raises it
            total, above = 0.0, 0
            for value in point:
                total += value if value > level else 0.0
                above += value > level
            if above >= count or above == 0:
                break
            level, count = (total - 1) / above, above
        for i in range(len(point)):
            point[i] = point[i] - level if point[i] > level else 0.0


class CrammerSinger(_Joint):
    """The hinge on the lead of a row's own class over the best other one."""

    is_smooth = False

    def __init__(self, codes: Array, costs: Array, classes: int) -> None:
        super().__init__(codes, costs, classes)
        self.centre, self.sharpness = self._shares(np.zeros((len(codes), classes))), 0.5

    def _shortfalls(self, scores: Array) -> Array:
        shortfalls = scores - (scores[self.own] - 1)[:, None]
        shortfalls[self.own] = 0
        return shortfalls

    def value(self, scores: Array) -> float:
        return float(self.costs @ self._shortfalls(scores).max(axis=1))

    def dual_value(self, beta: Array) -> float:
        return float(beta[self.own].sum())

    def respond(self, scores: Array) -> Response:
        shares = self.centre + self.sharpness * self._shortfalls(scores)
        _project_onto_simplex(shares)
        tied = shares > 0
        ties = tied.sum(axis=1).clip(min=1)
        stiffness = self.sharpness * self.costs * (ties > 1)
        return Response(self._beta(shares), tied * stiffness[:, None], tied * np.sqrt(stiffness / ties)[:, None])

    def movement(self, beta: Array) -> float:
        return float(self.costs @ np.square(self._shares(beta) - self.centre).sum(axis=1)) / self.sharpness

    def recentre(self, beta: Array, tightening: float) -> None:
        self.centre, self.sharpness = self._shares(beta), self.sharpness * tightening
