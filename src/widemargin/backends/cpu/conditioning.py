"""How much rounding can harm a kernel's values on given rows, judged from the rows' norms alone."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.backends.enclosure import Lengths, enclose
from widemargin.backends.formula import COSINE, DOT, SQUARED_DISTANCE, Formula, evaluate
from widemargin.backends.lengths import LEAST_SQUARES
from widemargin.runtime.arrays import FLOAT64, Array
from widemargin.runtime.threads import in_turn

_ROUGH_RANGE = 1e25  # float32 serves magnitudes between this and its inverse, with room for sums and weights
_ROUGH_AMPLIFICATION = 5e4  # a float32 value that is off by more epsilons has only two digits left
# What one rounding of two rows' norms may do to a value, as a share of the kernel's size. For the RBF kernel it
# allows gamma |x|^2 up to about 30,000, where an error of 1e-3 in a score would need weights that sum to 1e7.
_LARGEST_CANCELLATION = 1e-10
_SHORT_SQUARES = 2 * LEAST_SQUARES[32]  # with room for rounding the rows to float32
_NUDGE = 1e-7  # the relative step of a finite difference: about float32's rounding, and far above float64's
_WALK_SCALE = 4  # a sum of n terms typically gains sqrt(n) / 4 roundings, as a random walk does
_SECONDS_PER_ROW = 100e-9  # a few evaluations of the formula in NumPy; it only cuts the work into slices


class Conditioning(NamedTuple):
    diagonal: Array
    sensitivity: Array  # see `self_values`
    largest_squares: float  # of any row's sums of squares and of magnitudes
    largest_magnitudes: float
    has_short_rows: bool  # whose lengths the formula divides by, and float32 might not hold

    @classmethod
    def of(cls, formula: Formula, norms: Array, cost: float, direct: bool) -> Conditioning:
        diagonal, sensitivity = self_values(formula, norms, cost, direct)
        squares, magnitudes = norms.T
        largest = np.float64(squares.max(initial=0)), np.float64(magnitudes.max(initial=0))
        has_short_rows = COSINE in formula.primitives and bool(((squares > 0) & (squares < _SHORT_SQUARES)).any())
        return cls(diagonal, sensitivity, *largest, has_short_rows)

    def suits_float32(self, formula: Formula) -> bool:
        """Whether float32 values would be in range, and keep enough digits to guide a solver."""
        scale = np.abs(self.diagonal).max(initial=0)
        numbers = [number for number in formula.numbers if number != 0]
        sizes = [scale, max(self.largest_squares, self.largest_magnitudes), *numbers]
        if self.has_short_rows or not all(1 / _ROUGH_RANGE < abs(float(size)) < _ROUGH_RANGE for size in sizes):
            return False
        return float(self.sensitivity.max(initial=0)) / float(scale) < _ROUGH_AMPLIFICATION

    def cancels(self, formula: Formula) -> bool:
        """Whether a distance that is taken from the two rows' norms could lose too many digits, even in float64."""
        if set(formula.primitives) <= {DOT, COSINE}:
            return False
        lengths = Lengths(0.0, np.sqrt(self.largest_squares), self.largest_magnitudes)
        values = enclose(formula, lengths, lengths, 1, 1, FLOAT64)
        with np.errstate(all="ignore"):
            return not values.error < _LARGEST_CANCELLATION * values.size


def self_values(formula: Formula, norms: Array, cost: float, direct: bool) -> tuple[Array, Array]:
    """Return ``k(x, x)``, and about how many machine epsilons a computed value of that row is off by.

    The second is an estimate, not a bound. ``cost`` stands for the number of terms in a sum over features.
    """
    diagonal = np.empty(len(norms))
    sensitivity = np.empty(len(norms))
    growth = 1 + np.sqrt(cost) / _WALK_SCALE
    for part in in_turn(len(norms), len(norms) * _SECONDS_PER_ROW):
        with np.errstate(all="ignore"):
            values, change = _nudged(formula, norms[part], direct)
            diagonal[part] = values
            sensitivity[part] = np.abs(values) + change * (growth / _NUDGE)
    return diagonal, sensitivity


def _nudged(formula: Formula, norms: Array, direct: bool) -> tuple[Array, Array]:
    """Return ``k(x, x)``, and how far it moves if the primitives are off by `_NUDGE` of the row's norms."""
    squares, magnitudes = norms.T.astype(FLOAT64)
    numbers = np.array(formula.numbers)

    def value(cosine: float, distance: float) -> Array:
        sums = dict.fromkeys(formula.primitives, distance * magnitudes)
        sums[DOT] = cosine * squares
        if COSINE in sums:
            sums[COSINE] = cosine * np.where(squares == 0, 0.0, squares / squares)  # NaN if they overflow
        sums[SQUARED_DISTANCE] = distance * squares
        return evaluate(formula.shape, sums, numbers, np)

    diagonal = value(1.0, 0.0)
    apart = 0.0 if direct else 2 * _NUDGE
    change = np.abs(value(1 + _NUDGE, apart) - diagonal)
    if DOT in formula.primitives or COSINE in formula.primitives:  # a saturating kernel is steepest at zero
        at_zero = np.abs(value(_NUDGE, 0.0) - value(0.0, 0.0))
        change = np.maximum(change, np.where(np.isfinite(at_zero), at_zero, 0.0))
    return diagonal, change
