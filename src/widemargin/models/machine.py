"""A fitted kernel machine: one score for each row, or one for each pair of classes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import _num_samples

from widemargin.compute.arrays import Array
from widemargin.compute.device import Device
from widemargin.compute.jit import jit
from widemargin.compute.pairwise import require_finite
from widemargin.kernels.builtin import Linear
from widemargin.models.expansion import Expansion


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


@dataclass
class KernelMachine:
    """With many classes the centres are grouped by class, and have one weight for each other class."""

    expansion: Expansion
    intercepts: Array

    def on(self, device: Device | None) -> KernelMachine:
        """This machine on a GPU. A linear one stays where it is, as its prediction needs no kernel values."""
        if device is None or isinstance(self.expansion.kernel, Linear):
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
        return self.weights_by_score() @ self.expansion.centres

    @functools.cached_property
    def _hyperplanes(self) -> Any:
        planes = self.coefficients.T
        if not sp.issparse(planes):
            return np.ascontiguousarray(planes)
        return planes.toarray(order="C") if np.prod(planes.shape) <= 1 << 25 else planes.tocsr()

    def _scores(self, X: Any, rows: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            if isinstance(self.expansion.kernel, Linear):
                scores = (X if len(rows) == X.shape[0] else X[rows]) @ self._hyperplanes
                scores = scores.toarray() if sp.issparse(scores) else scores
            else:
                scores = self._combine(self.expansion.sums(X, rows))
        return require_finite(scores + self.intercepts)

    def _screened_scores(self, X: Any, rows: Array) -> Array:
        with np.errstate(all="ignore"):
            sums, by_row, by_sum = self.expansion.rough_sums(X, rows)
            scores, error = self._combine(sums) + self.intercepts, by_row[:, None] * self._combine(by_sum)
            unsure = ~(np.abs(scores) > error) | np.isinf(scores)
        doubtful = np.flatnonzero(unsure.any(axis=1))
        if len(doubtful):
            scores[doubtful] = self._scores(X, rows[doubtful])
        return scores

    def _batches(self, X: Any) -> list[Array]:
        linear = isinstance(self.expansion.kernel, Linear)
        count, size = (
            _num_samples(X),
            (1 << 22) // len(self.intercepts) + 1 if linear else self.expansion.batch_size,
        )
        return [np.arange(first, min(first + size, count)) for first in range(0, count, size)]

    def scores(self, X: Any, finish: Callable[[Array], Array] = np.asarray) -> Array:
        """Return ``finish(scores[row, score])``, which is applied batch by batch to bound the memory."""
        return np.concatenate([finish(self._scores(X, rows)) for rows in self._batches(X)])

    def signs(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        """The same for a ``finish`` that reads only signs, so float32 serves for rows clear of a boundary."""
        batches = self._batches(X)
        if isinstance(self.expansion.kernel, Linear) or not self.expansion.is_worth_screening(len(batches[0])):
            return self.scores(X, finish)
        return np.concatenate([finish(self._screened_scores(X, rows)) for rows in batches])
