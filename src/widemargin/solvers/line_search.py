"""A nearly exact line search on a convex function, from its first two derivatives."""

import math
from collections.abc import Callable

_MOST_TRIALS = 200  # enough to halve the bracket down to float64's last digit
_FLAT = 0.05  # the search ends where the slope is this share of the first
_NARROWEST_BRACKET = 1e-15  # of the length: float64 has hardly a number inside
_MOST_GROWTH = 4  # of a trial before there is a bracket, as the curvature may vanish
_SECANT_SHARES = 0.01, 0.9  # of the bracket: a secant step stays off its ends, so that it shrinks


def line_search(derivatives: Callable[[float], tuple[float, float]], first_slope: float) -> float:
    """Return the step length at the minimum. ``derivatives`` gives the slope and the curvature at a length.

    A row far larger than the rest puts a wall in the way, which Newton's guesses approach only slowly. So the
    bracket is bisected whenever two trials have failed to halve it.
    """
    low, low_slope = 0.0, first_slope
    high, high_slope = math.inf, math.inf
    last_width = width_before_last = math.inf
    length = 1.0
    for _ in range(_MOST_TRIALS):
        slope, curvature = derivatives(length)
        if abs(slope) <= -_FLAT * first_slope:
            return length
        if slope < 0:
            low, low_slope = length, slope
        else:
            high, high_slope = length, slope
        width = high - low
        if width <= _NARROWEST_BRACKET * low:
            break
        guess = length - slope / curvature if curvature > 0 else math.nan
        if high == math.inf:
            furthest = _MOST_GROWTH * length
            length = min(guess, furthest) if guess > length else furthest
        elif width > width_before_last / 2:
            length = low + width / 2
        elif low < guess < high:
            length = guess
        else:
            share = low_slope / (low_slope - high_slope) if math.isfinite(high_slope) else 0.0
            least, most = _SECANT_SHARES
            length = low + width * min(max(share, least), most)
        width_before_last = last_width
        last_width = width
    # Short of the wall the next step would not feel it, and would be this one again. So end on it, if that is safe.
    return high if (high - low) * high_slope < -first_slope * low else low
