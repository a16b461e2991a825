"""Estimates of rounding error. They steer a solve, and say when float64 itself is not enough."""

from __future__ import annotations

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit

ROUNDOFF_32 = 2.0**-24
ROUNDOFF_64 = 2.0**-53
# The squared distance between the classes, as a share of the kernel's size, that float64 cannot tell from zero.
VANISHING = 1e-13


@jit
def weighted_squares(beta: Array, sensitivity: Array) -> float:
    """A score's likely error is the unit roundoff times the root of this times its own row's sensitivity.

    A row's twin variables count apart: where they cancel, their rounding errors do not.
    """
    total = 0.0
    for offset in range(0, len(beta), len(sensitivity)):
        for row in range(len(sensitivity)):
            total += beta[offset + row] * beta[offset + row] * sensitivity[row]
    return total


@jit
def relative_distance(beta: Array, scores: Array, diagonal: Array, total: float) -> float:
    """The squared distance between two groups' weighted means, as a share of the kernel's size on their rows."""
    squared_norm = size = 0.0
    for row in range(len(beta)):
        squared_norm += beta[row] * scores[row]
        size += abs(beta[row] * diagonal[row]) * total
    return squared_norm / size if size > 0 else -np.inf
