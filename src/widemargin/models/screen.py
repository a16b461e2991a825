"""Labels from float32 kernel values, for the rows where a worst-case bound proves that float64 would agree."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from widemargin.backends.cpu.pairwise import by_sign
from widemargin.models.expansion import Packed, TiledExpansion, segment_slices
from widemargin.runtime.arrays import FLOAT32, FLOAT64, Array, Matrix
from widemargin.runtime.jit import jit

_WORTH_SCREENING = 5e-4  # seconds in float64: what the screen's own Python costs
_MOST_DOUBT = 0.45  # float32 takes a little under half of float64's time, so with more doubt the screen is a loss
_TRIAL_ROWS = 64  # screened first, to see how much doubt there is
_WORTH_A_TRIAL = 1e7  # kernel values, which take twenty times as long as the trial


class _Bounds(NamedTuple):
    """For a row of a bin, a sum is within ``rates[bin] * |sum| + floors[bin, segment, column]`` of the truth."""

    rates: Array
    floors: Array


@jit
def _judge(
    sums: Array, bins: Array, bounds: _Bounds, intercepts: Array, scores: Array, doubts: Array, votes: Array
) -> None:
    """A label is beyond doubt if every pair is, or if one class's sure votes beat all that any other could get."""
    classes = sums.shape[1]
    sure, possible = votes[0], votes[1]
    for row in range(len(sums)):
        rate = bounds.rates[bins[row]]
        floors = bounds.floors[bins[row]]
        for c in range(classes):
            sure[c] = 0
            possible[c] = classes - 1
        pair = open_pairs = 0
        is_finite = True
        for first in range(classes):
            for second in range(first + 1, classes):
                ours, theirs = sums[row, first, second - 1], sums[row, second, first]
                score = ours + theirs + intercepts[pair]
                error = rate * (abs(ours) + abs(theirs)) + floors[first, second - 1] + floors[second, first]
                # Counting with the flags is several times faster than branches that cannot be predicted.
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
            most_sure = sure[c] if sure[c] > most_sure else most_sure
        for c in range(classes):
            contenders += possible[c] >= most_sure
        doubts[row] = not is_finite or (open_pairs > 0 and contenders > 1)


class Screen:
    """For a model of one score, or of one for each pair of classes."""

    def __init__(self, expansion: TiledExpansion, intercepts: Array) -> None:
        self._expansion = expansion
        self._intercepts = intercepts
        self._seconds_per_value = expansion.pairwise.seconds_per_value(FLOAT64)

    def pays_for(self, X: Matrix) -> bool:
        count = X.shape[0]
        values = count * len(self._expansion.weights)
        if values * self._seconds_per_value < _WORTH_SCREENING or not self._expansion.pairwise.allows_rough:
            return False
        if values < _WORTH_A_TRIAL or count < 10 * _TRIAL_ROWS:
            return True
        return bool(self.scores(X, np.arange(0, count, count // _TRIAL_ROWS))[1].mean() <= _MOST_DOUBT)

    def scores(self, X: Matrix, rows: Array) -> tuple[Array, Array]:
        """Return the scores of ``X[rows]``, and mark the rows whose label they leave in doubt."""
        pairwise = self._expansion.pairwise
        packed, bounds = self._prepared
        with np.errstate(all="ignore"):
            stream = pairwise.foreign_rows(X, rows, FLOAT32)
            sums = self._expansion.multiply(stream, packed)
        scores = np.empty((len(rows), len(self._intercepts)))
        doubts = np.empty(len(rows), np.bool_)
        votes = np.empty((2, packed.segments), np.int64)
        _judge(sums, pairwise.error_table.bins(stream.norms), bounds, self._intercepts, scores, doubts, votes)
        return scores, doubts

    @functools.cached_property
    def _prepared(self) -> tuple[Packed, _Bounds]:
        expansion = self._expansion
        order = np.arange(len(expansion.weights))
        segments = expansion.segments
        if len(segments) == 1:  # its positive and its negative weights then stand for two classes
            order, segments = by_sign(expansion.weights[:, 0])
        table = expansion.pairwise.error_table
        bins = expansion.pairwise.error_bins[order]
        parts = [(bins[part], expansion.weights[order[part]].T) for part in segment_slices(segments)]
        # Only where a sum's weights have one sign is its size the sum of its terms' sizes.
        is_mixed = any(((weights > 0).any(axis=1) & (weights < 0).any(axis=1)).any() for _, weights in parts)
        rates, rest = (np.zeros(len(table.rates)), table.errors) if is_mixed else (table.rates, table.remainders)
        floors = np.stack([table.by_bin(rest, own, weights) for own, weights in parts], axis=1)
        return expansion.pack(order, segments, FLOAT32), _Bounds(rates, floors)
