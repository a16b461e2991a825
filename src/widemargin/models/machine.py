"""A fitted kernel machine: one score for each row, or one for each pair of classes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import _num_samples

from widemargin.backends.cpu.pairwise import require_finite
from widemargin.backends.gpu.device import Device
from widemargin.kernels.base import Kernel
from widemargin.kernels.builtin import is_linear
from widemargin.models.audit import audit
from widemargin.models.expansion import Expansion, RoughSums
from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit
from widemargin.runtime.matrices import minus

_MOST_DOUBT = 0.45  # float32 takes a little under half of float64's time, so with more doubt the screen is a loss
_TRIAL_ROWS = 64  # screened first, to see how much doubt there is
_WORTH_A_TRIAL = 1e7  # kernel values, which take twenty times as long as the trial


@functools.cache
def class_pairs(classes: int) -> tuple[Array, Array]:
    """The first and second class of each pair, in LIBSVM's order. A positive score favours the first."""
    first, second = np.triu_indices(classes, 1)
    return first, second


@jit
def _pair_up(sums: Array, scores: Array) -> None:
    for row in range(len(sums)):
        pair = 0
        for first in range(sums.shape[1]):
            for second in range(first + 1, sums.shape[1]):
                scores[row, pair] = sums[row, first, second - 1] + sums[row, second, first]
                pair += 1


@jit
def _judge_votes(rough: RoughSums, intercepts: Array, scores: Array, in_doubt: Array, votes: Array) -> None:
    """A label is beyond doubt if every pair is, or if one class's sure votes beat all that any other could get."""
    sums, classes = rough.sums, rough.sums.shape[1]
    sure, possible = votes[0], votes[1]
    for row in range(len(sums)):
        rate, floors = rough.rates[rough.bins[row]], rough.floors[rough.bins[row]]
        for c in range(classes):
            sure[c], possible[c] = 0, classes - 1
        pair = open_pairs = 0
        is_finite = True
        for first in range(classes):
            for second in range(first + 1, classes):
                ours, theirs = sums[row, first, second - 1], sums[row, second, first]
                score = ours + theirs + intercepts[pair]
                error = rate * (abs(ours) + abs(theirs)) + floors[first, second - 1] + floors[second, first]
                wins, loses = score > error, score < -error
                sure[first] += wins
                sure[second] += loses
                possible[first] -= loses
                possible[second] -= wins
                open_pairs += not (wins | loses)
                is_finite &= abs(score) < np.inf
                scores[row, pair] = score
                pair += 1
        most_sure = contenders = 0
        for c in range(classes):
            most_sure = max(most_sure, sure[c])
        for c in range(classes):
            contenders += possible[c] >= most_sure
        in_doubt[row] = not is_finite or (open_pairs > 0 and contenders > 1)


@dataclass
class KernelMachine:
    """With many classes the centres are grouped by class, and have one weight for each other class."""

    expansion: Expansion
    intercepts: Array
    planes: Array | None = None  # the linear kernel's weights, where summing them from the centres would lose digits
    origin: Array | None = None  # it cancels from that sum, but its rounding would not

    def on(self, device: Device | None) -> KernelMachine:
        """This machine on a GPU. A linear one stays where it is, as its prediction needs no kernel values."""
        if device is None or is_linear(self.expansion.kernel):
            return self
        return KernelMachine(self.expansion.on(device), self.intercepts)

    def _combine(self, sums: Array) -> Array:
        """From ``[..., segment, output]`` to ``[..., score]``."""
        if sums.shape[-2] == 1:
            return sums[..., 0, :]
        scores = np.empty((*sums.shape[:-2], len(self.intercepts)))
        _pair_up(np.ascontiguousarray(sums).reshape(-1, *sums.shape[-2:]), scores.reshape(-1, len(self.intercepts)))
        return scores

    def weights_by_score(self) -> Any:
        """The sparse matrix ``[score, centre]``."""
        weights, segments = self.expansion.weights, self.expansion.segments
        spread = sp.csr_array(weights.T)
        if len(segments) > 1:
            pair_of = np.zeros((len(segments), len(segments) - 1), np.int64)
            first, second = class_pairs(len(segments))
            pair_of[first, second - 1] = pair_of[second, first] = np.arange(len(first))
            centre, output = weights.nonzero()
            pairs = pair_of[np.repeat(np.arange(len(segments)), segments)[centre], output]
            spread = sp.csr_array((weights[centre, output], (pairs, centre)), (len(first), len(weights)))
        return spread

    @functools.cached_property
    def coefficients(self) -> Any:
        """The weight vector of each score under the linear kernel, sparse if the centres are."""
        return self.summed_coefficients if self.planes is None else self.planes

    @functools.cached_property
    def summed_coefficients(self) -> Any:
        centres = self.expansion.centres
        return self.weights_by_score() @ (centres if self.origin is None else minus(centres, self.origin))

    def audit(self, X: Any) -> None:
        """Check a sample of the kernel values between ``X`` and the centres, and of their sums."""
        expansion = self.expansion
        if isinstance(expansion.kernel, Kernel) and not is_linear(expansion.kernel) and len(expansion.weights):
            audit(
                expansion.kernel,
                X,
                expansion.centres,
                lambda rows: expansion.values(X, rows),
                lambda rows: self._combine(expansion.sums(X, rows)),
                self.weights_by_score().T,
            )

    @functools.cached_property
    def _hyperplanes(self) -> Any:
        planes = self.coefficients.T
        if not sp.issparse(planes):
            return np.ascontiguousarray(planes)
        return planes.toarray(order="C") if np.prod(planes.shape) <= 1 << 25 else planes.tocsr()

    def _scores(self, X: Any, rows: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            if is_linear(self.expansion.kernel):
                scores = (X if len(rows) == X.shape[0] else X[rows]) @ self._hyperplanes
                scores = scores.toarray() if sp.issparse(scores) else scores
            else:
                scores = self._combine(self.expansion.sums(X, rows))
        return require_finite(scores + self.intercepts)

    def _screen(self, X: Any, rows: Array) -> tuple[Array, Array]:
        """Return scores from float32 values, and mark the rows whose label they leave in doubt."""
        with np.errstate(all="ignore"):
            rough = self.expansion.rough_sums(X, rows)
        scores, in_doubt = np.empty((len(rows), len(self.intercepts))), np.empty(len(rows), np.bool_)
        _judge_votes(rough, self.intercepts, scores, in_doubt, np.empty((2, rough.sums.shape[1]), np.int64))
        return scores, in_doubt

    def _batches(self, X: Any) -> list[Array]:
        linear = is_linear(self.expansion.kernel)
        count, size = (
            _num_samples(X),
            (1 << 22) // len(self.intercepts) + 1 if linear else self.expansion.batch_size,
        )
        return [np.arange(first, min(first + size, count)) for first in range(0, count, size)]

    def scores(self, X: Any, finish: Callable[[Array], Array] = np.asarray) -> Array:
        """Return ``finish(scores[row, score])``, which is applied batch by batch to bound the memory."""
        return np.concatenate([finish(self._scores(X, rows)) for rows in self._batches(X)])

    def signs(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        """The same for a ``finish`` that only counts votes, so float32 serves for rows clear of a boundary."""
        count = _num_samples(X)
        if is_linear(self.expansion.kernel) or not self.expansion.is_worth_screening(count):
            return self.scores(X, finish)
        if count > 10 * _TRIAL_ROWS and count * len(self.expansion.weights) > _WORTH_A_TRIAL:
            in_doubt = self._screen(X, np.arange(0, count, count // _TRIAL_ROWS))[1]
            if in_doubt.mean() > _MOST_DOUBT:
                return self.scores(X, finish)
        return np.concatenate([finish(self._screened_scores(X, rows)) for rows in self._batches(X)])

    def _screened_scores(self, X: Any, rows: Array) -> Array:
        scores, in_doubt = self._screen(X, rows)
        if in_doubt.any():
            scores[in_doubt] = self._scores(X, rows[in_doubt])
        return scores
