"""The losses that score all classes at once. Both have ``beta = cost * (own class - p)`` for a distribution p.

In the compiled functions ``shares`` are in proportion to p, and a ``stiffness`` of 0 means the softmax.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable

import numpy as np
from scipy.special import entr

from widemargin import losses
from widemargin.gram.bands import bands
from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import checkpoint
from widemargin.solvers.linear.loss import TINY, Derivatives, Loss

_FIRST_STIFFNESS = 0.5  # at scores of zero every class then has a share, and so curvature
_SINGULAR = 1e-13  # of the largest singular value: the flows always have one that is zero but for rounding
_MOST_IMBALANCE = 1e-10  # of the largest flow: more is not rounding, and would void the dual bound


@jit
def _fill_derivatives(
    shares: Array, codes: Array, costs: Array, stiffness: float, beta: Array, diagonal: Array, coupling: Array
) -> None:
    for row in range(len(shares)):
        own = codes[row]
        cost = costs[row]
        others = 0.0
        ties = 0
        for c in range(shares.shape[1]):
            others += shares[row, c] if c != own else 0.0
            ties += 1 if shares[row, c] > 0 else 0
        scale = 1 / (others + shares[row, own])
        if stiffness:
            curvature = cost * stiffness if ties > 1 else 0.0
            root = np.sqrt(curvature / ties)
        else:
            curvature = cost
            root = np.sqrt(cost)
        for c in range(shares.shape[1]):
            share = shares[row, c]
            weight = (1.0 if share > 0 else 0.0) if stiffness else share * scale
            beta[row, c] = -cost * scale * share
            diagonal[row, c] = curvature * weight
            coupling[row, c] = root * weight
        beta[row, own] = cost * scale * others  # exact even where its own share is nearly 1


@jit
def _along(shares: Array, codes: Array, costs: Array, stiffness: float, change: Array) -> tuple[float, float]:
    slope = curvature = 0.0
    for row in range(len(shares)):
        total_share = shared_lead = 0.0
        total_weight = first_moment = second_moment = 0.0
        for c in range(shares.shape[1]):
            share = shares[row, c]
            lead = change[row, c] - change[row, codes[row]]
            weight = (1.0 if share > 0 else 0.0) if stiffness else share
            total_share += share
            shared_lead += share * lead
            total_weight += weight
            first_moment += weight * lead
            second_moment += weight * lead * lead
        scatter = second_moment - first_moment * first_moment / total_weight
        slope += costs[row] * shared_lead / total_share
        curvature += costs[row] * (stiffness if stiffness else 1 / total_share) * scatter
    return slope, curvature


@jit
def _below_the_top(points: Array) -> None:
    """Subtract from each row its largest entry."""
    for point in points:
        top = point[0]
        for value in point:
            top = value if value > top else top
        for i in range(len(point)):
            point[i] -= top


class _Joint(Loss):
    stiffness = 0.0

    def __init__(self, codes: Array, costs: Array, classes: int) -> None:
        self.codes = codes
        self.costs = costs
        self.outputs = classes
        self._places = np.arange(len(codes))
        self._bands = list(bands(len(codes), classes))

    @abstractmethod
    def _distribute(self, scores: Array, band: slice) -> Array:
        """Turn a band's scores, in place, into numbers in proportion to p."""

    def _own(self, band: slice) -> tuple[Array, Array]:
        """The index of each row's own class, in an array that holds only the rows of ``band``."""
        return self._places[: band.stop - band.start], self.codes[band]

    def _total(self, each: Callable[[slice], Array]) -> float:
        """The sum of each row's cost times a number, which is computed a band at a time."""
        total = 0.0
        for band in self._bands:
            checkpoint()
            total += float(self.costs[band] @ each(band))
        return total

    def derivatives(self, scores: Array) -> Derivatives:
        beta, diagonal, coupling = np.empty((3, *scores.shape))
        for band in self._bands:
            checkpoint()
            shares = self._distribute(scores[band].copy(), band)
            _fill_derivatives(
                shares, self.codes[band], self.costs[band], self.stiffness, beta[band], diagonal[band], coupling[band]
            )
        return Derivatives(beta, diagonal, coupling)

    def along(self, scores: Array, change: Array, length: float) -> tuple[float, float]:
        slope = curvature = 0.0
        for band in self._bands:
            checkpoint()
            step = change[band]
            moved = length * step
            moved += scores[band]
            shares = self._distribute(moved, band)
            more_slope, more_curvature = _along(shares, self.codes[band], self.costs[band], self.stiffness, step)
            slope += more_slope
            curvature += more_curvature
        return slope, curvature

    def _shares(self, beta: Array, band: slice) -> Array:
        """The distribution p that gives a band of ``beta``."""
        shares = beta[band] / -np.maximum(self.costs[band], TINY)[:, None]
        shares[self._own(band)] += 1
        return np.maximum(shares, 0, out=shares)

    def balanced(self, beta: Array) -> Array:
        """Scale each class's rows so that what flows into each class equals what flows out."""
        flows = np.zeros((self.outputs, self.outputs))
        for band in self._bands:
            checkpoint()
            flows += [np.bincount(self.codes[band], column, self.outputs) for column in beta[band].T]
        excess = np.linalg.lstsq(flows, flows.sum(axis=1), rcond=_SINGULAR)[0]
        scales = (1 - excess).clip(min=0)
        scales /= max(1.0, scales.max())
        if np.abs(flows @ scales).max() > _MOST_IMBALANCE * np.abs(flows).max():
            scales[:] = 0
        return beta * scales[self.codes, None]


class Softmax(_Joint):
    def value(self, scores: Array) -> float:
        def log_loss(band: slice) -> Array:
            own = self._own(band)
            lead = scores[band] - scores[band][own][:, None]
            top = lead.max(axis=1)
            terms = np.exp(lead - top[:, None])
            terms[own] = np.expm1(-top)  # with log1p, this keeps the digits of a tiny loss
            return top + np.log1p(terms.sum(axis=1))

        return self._total(log_loss)

    def dual_value(self, beta: Array) -> float:
        return self._total(lambda band: entr(self._shares(beta, band)).sum(axis=1))

    def _distribute(self, scores: Array, band: slice) -> Array:
        _below_the_top(scores)
        return np.exp(scores, out=scores)


@jit
def _project_onto_simplex(points: Array) -> None:
    """Each row's largest entry must be 0. Each pass drops the entries below the threshold, and raises it."""
    for point in points:
        threshold = -1.0
        count = len(point) + 1
        while count > 1:
            total = 0.0
            above = 0
            for value in point:
                total += value if value > threshold else 0.0
                above += 1 if value > threshold else 0
            if above >= count or above == 0:
                break
            threshold = (total - 1) / above
            count = above
        for i in range(len(point)):
            point[i] = point[i] - threshold if point[i] > threshold else 0.0


class CrammerSinger(_Joint):
    """The hinge on the lead of a row's own class over the best other one."""

    is_smooth = False

    def __init__(self, codes: Array, costs: Array, classes: int) -> None:
        super().__init__(codes, costs, classes)
        self.stiffness = _FIRST_STIFFNESS
        self.centre = np.zeros((len(codes), classes))  # as a distribution
        self.centre[self._places, codes] = 1

    def _band_margins(self, scores: Array, band: slice) -> Array:
        own = self._own(band)
        rivals = scores[band].copy()
        rivals[own] = -np.inf
        return scores[band][own] - rivals.max(axis=1)

    def margins(self, scores: Array) -> Array:
        return np.concatenate([self._band_margins(scores, band) for band in bands(*scores.shape)])

    def hinge_at(self, costs: Array) -> Loss:
        return CrammerSinger(self.codes, costs, self.outputs)

    def value(self, scores: Array) -> float:
        return self._total(lambda band: losses.hinge(self._band_margins(scores, band)))

    def dual_value(self, beta: Array) -> float:
        return float(beta[self._places, self.codes].sum())

    def _distribute(self, scores: Array, band: slice) -> Array:
        scores[self._own(band)] -= 1
        scores *= self.stiffness
        scores += self.centre[band]
        _below_the_top(scores)
        _project_onto_simplex(scores)
        return scores

    def movement(self, beta: Array) -> float:
        def squared_distance(band: slice) -> Array:
            return np.square(self._shares(beta, band) - self.centre[band]).sum(axis=1)

        return self._total(squared_distance) / self.stiffness

    def recentre(self, beta: Array, tightening: float) -> None:
        for band in self._bands:
            checkpoint()
            self.centre[band] = self._shares(beta, band)
        self.stiffness *= tightening
