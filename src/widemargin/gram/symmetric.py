"""The product of a square of kernel values with a vector, in which each value also serves its mirror image."""

from __future__ import annotations

import threading

import numpy as np

from widemargin.backends.cpu.pairwise import Pairwise, by_sign, lane_weights
from widemargin.backends.cpu.tiles import WIDEST_STRIP
from widemargin.runtime.arrays import Array, round_up
from widemargin.runtime.threads import parallel_map

_BANDS = 16  # the diagonal blocks are computed whole, which then wastes a sixteenth
_WIDEST_BAND = 512  # columns, whose panel stays in the cache
_BAND_SECONDS = 3e-4  # of Python, for each band and for setting out
_LEAST_SHARE = 0.05  # of a product's rows, that must be columns too: fewer would save under 3% of its values


def _band(rows: int) -> int:
    return min(round_up(1 + rows // _BANDS, WIDEST_STRIP), _WIDEST_BAND)


def is_worth_it(pairwise: Pairwise, dtype: np.dtype, rows: int) -> bool:
    saved_seconds = rows * (rows - _band(rows)) / 2 * pairwise.seconds_per_value(dtype)
    return saved_seconds > _BAND_SECONDS * (2 + rows / _band(rows))


def shared(pairwise: Pairwise, dtype: np.dtype, rows: Array, columns: Array) -> tuple[Array, Array]:
    """The positions, in each list, of the rows that are in both. They are empty if symmetry would not pay."""
    nothing = rows[:0], columns[:0]
    if len(columns) < _LEAST_SHARE * len(rows) or not is_worth_it(pairwise, dtype, min(len(rows), len(columns))):
        return nothing
    as_row, as_column = np.full((2, len(pairwise.chosen)), -1)
    as_row[rows] = np.arange(len(rows))
    as_column[columns] = np.arange(len(columns))
    both = np.flatnonzero((as_row >= 0) & (as_column >= 0))
    both = both[: pairwise.holds_at_once(len(both), dtype)]
    return (as_row[both], as_column[both]) if is_worth_it(pairwise, dtype, len(both)) else nothing


class _Total:
    """Adds the bands' parts in their own order, whichever thread ends first, so that the sum repeats to the bit."""

    def __init__(self, rows: int) -> None:
        self.sums = np.zeros((2, rows))
        self._lock = threading.Lock()
        self._waiting: dict[int, Array] = {}
        self._turn = 0

    def add(self, turn: int, part: Array) -> None:
        """``part`` is for the last rows."""
        with self._lock:
            self._waiting[turn] = part
            while self._turn in self._waiting:
                part = self._waiting.pop(self._turn)
                self.sums[:, -part.shape[1] :] += part
                self._turn += 1


def signed_sums(pairwise: Pairwise, dtype: np.dtype, rows: Array, weights: Array) -> tuple[Array, int]:
    """Return ``K[rows][:, rows] @ weights`` as ``[row, sign of the weights]``, and how many values that took."""
    order, (positives, _) = by_sign(weights)
    stream, positions = pairwise.some_rows(rows[order], dtype)
    weights = weights[order].astype(dtype)
    width = _band(len(rows))
    segments = (0, positives), (positives, len(rows))
    bands = [
        (sign, left, min(left + width, stop))
        for sign, (start, stop) in enumerate(segments)
        for left in range(start, stop, width)
    ]
    total = _Total(len(rows))

    def sweep(turn: int) -> None:
        sign, left, right = bands[turn]
        panel, lanes = pairwise.pack(stream, positions[left:right])
        spread = lane_weights(weights[left:right], panel, lanes)
        part = np.zeros((2, len(rows) - left))
        part[sign, : right - left] = pairwise.multiply(stream, positions[left:right], panel, spread).ravel()
        for other_sign, (start, stop) in enumerate(segments):
            top = max(start, right)
            if top < stop:
                below = slice(top, stop)
                by_row, by_lane = pairwise.multiply_both_ways(stream, positions[below], panel, spread, weights[below])
                part[sign, top - left : stop - left] = by_row
                part[other_sign, : right - left] += by_lane[lanes]
        total.add(turn, part)

    parallel_map(sweep, range(len(bands)))
    sums = np.empty((len(rows), 2))
    sums[order] = total.sums.T
    return sums, sum((len(rows) - left) * (right - left) for _, left, right in bands)
