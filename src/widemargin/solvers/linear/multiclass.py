"""The losses that score all classes at once. Both have ``beta = cost * (own class - p)`` for a distribution p."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np
from scipy.special import entr

from widemargin import losses
from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit
from widemargin.solvers.linear.loss import Loss, Response


@jit
def _fill_response(shares: Array, codes: Array, costs: Array, sharpness: float, response: Any) -> None:
    """``sharpness`` is 0 for the softmax, whose ``shares`` need not yet sum to 1."""
    beta, diagonal, coupling = response
    for row in range(len(shares)):
        own, cost, others, ties = codes[row], costs[row], 0.0, 0
        for c in range(shares.shape[1]):
            others += shares[row, c] * (c != own)
            ties += shares[row, c] > 0
        scale = 1 / (others + shares[row, own])
        stiffness = cost * sharpness * (ties > 1) if sharpness else cost
        root = np.sqrt(stiffness / ties if sharpness else stiffness)
        for c in range(shares.shape[1]):
            weight = np.float64(shares[row, c] > 0) if sharpness else shares[row, c] * scale
            beta[row, c], diagonal[row, c], coupling[row, c] = (
                -cost * scale * shares[row, c],
                stiffness * weight,
                root * weight,
            )
        beta[row, own] = cost * scale * others  # exact even where its own share is nearly 1


@jit
def _derivatives(shares: Array, codes: Array, costs: Array, sharpness: float, change: Array) -> tuple[float, float]:
    slope = curvature = 0.0
    for row in range(len(shares)):
        total = mean = count = first = second = 0.0
        for c in range(shares.shape[1]):
            share, lead = shares[row, c], change[row, c] - change[row, codes[row]]
            weight = np.float64(share > 0) if sharpness else share
            total, mean = total + share, mean + share * lead
            count, first, second = count + weight, first + weight * lead, second + weight * lead * lead
        slope += costs[row] * mean / total
        curvature += costs[row] * (sharpness if sharpness else 1 / total) * (second - first * first / count)
    return slope, curvature


@jit
def _below_the_top(points: Array) -> None:
    for point in points:
        top = point[0]
        for value in point:
            top = value if value > top else top
        for i in range(len(point)):
            point[i] -= top


class _Joint(Loss):
    sharpness = 0.0

    def __init__(self, codes: Array, costs: Array, classes: int) -> None:
        self.codes, self.costs, self.outputs = codes, costs, classes
        self.own = np.arange(len(codes)), codes

    @abstractmethod
    def _distribute(self, scores: Array) -> Array:
        """Turn scores, in place, into numbers in proportion to p."""

    def respond(self, scores: Array) -> Response:
        response = Response(*np.empty((3, *scores.shape)))
        _fill_response(self._distribute(scores.copy()), self.codes, self.costs, self.sharpness, response)
        return response

    def along(self, scores: Array, change: Array, length: float) -> tuple[float, float]:
        moved = length * change
        moved += scores
        return _derivatives(self._distribute(moved), self.codes, self.costs, self.sharpness, change)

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

    def _distribute(self, scores: Array) -> Array:
        _below_the_top(scores)
        return np.exp(scores, out=scores)


@jit
def _project_onto_simplex(points: Array) -> None:
    """Each row's largest entry must be 0. Each pass drops the entries below the level, and raises it."""
    for point in points:
        level, count = -1.0, len(point) + 1
        while count > 1:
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

    def margins(self, scores: Array) -> Array:
        rivals = scores.copy()
        rivals[self.own] = -np.inf
        return scores[self.own] - rivals.max(axis=1)

    def hinge_at(self, costs: Array) -> Loss:
        return CrammerSinger(self.codes, costs, self.outputs)

    def value(self, scores: Array) -> float:
        return float(self.costs @ losses.hinge(self.margins(scores)))

    def dual_value(self, beta: Array) -> float:
        return float(beta[self.own].sum())

    def _distribute(self, scores: Array) -> Array:
        scores[self.own] -= 1
        scores *= self.sharpness
        scores += self.centre
        _below_the_top(scores)
        _project_onto_simplex(scores)
        return scores

    def movement(self, beta: Array) -> float:
        return float(self.costs @ np.square(self._shares(beta) - self.centre).sum(axis=1)) / self.sharpness

    def recentre(self, beta: Array, tightening: float) -> None:
        self.centre, self.sharpness = self._shares(beta), self.sharpness * tightening
