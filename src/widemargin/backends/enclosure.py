"""Interval arithmetic that also carries rounding error, so that any formula has a worst-case bound.

The model is the standard one (Higham, "Accuracy and Stability of Numerical Algorithms", chapters 2 and 3): each
operation is off by at most one unit roundoff, and a sum of ``n`` terms by ``n`` of them times the terms' sizes.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from widemargin.backends.formula import CHI_SQUARED, COSINE, DOT, MANHATTAN, SQUARED_DISTANCE, Formula, evaluate
from widemargin.backends.lengths import LEAST_SQUARES
from widemargin.runtime.arrays import Array

Numbers: TypeAlias = Array | float

# The error of `vectormath`'s functions, in unit roundoffs. The tests hold them to these.
EXP_ROUNDINGS = 6.0
EXP_ROUNDINGS_PER_UNIT = 1.3  # more for each unit of the argument, from the change to base 2
TANH_ROUNDINGS = 12.0
EXP_FLUSHED = {32: -60.0, 64: -600.0}  # below these, exp gives zero: denormal products are slow on some processors
# Roundings in a primitive besides those of its sum: of the rows, of their norms, and in the arithmetic of one term.
_OTHER_ROUNDINGS = {MANHATTAN: 8, CHI_SQUARED: 20}
# In dividing by one length: the row, half each for its squares and their guard, the root, quotient and product.
_LENGTH_ROUNDINGS = 5


class Precision(NamedTuple):
    roundoff: float
    smallest: float  # an operation that underflows is off by at most this
    largest: float
    flushed: float  # the largest result of exp that becomes zero
    least_squares: float  # of a row that a cosine is computed for, unless it is all zeros

    @staticmethod
    @functools.cache
    def of(dtype: np.dtype) -> Precision:
        info = np.finfo(dtype)
        flushed = float(np.exp(EXP_FLUSHED[info.bits] + 1))
        return Precision(float(info.eps) / 2, float(info.tiny), float(info.max) / 4, flushed, LEAST_SQUARES[info.bits])


@dataclass(slots=True)
class Enclosure:
    """A true value lies in ``[low, high]``, and the computed one is within ``absolute + relative * |value|`` of it.

    An error of infinity or NaN means that nothing is known.
    """

    low: Numbers
    high: Numbers
    absolute: Numbers
    relative: Numbers
    precision: Precision

    @property
    def size(self) -> Numbers:
        return np.maximum(-self.low, self.high)

    @property
    def error(self) -> Numbers:
        return self.absolute + self.relative * self.size

    def _result(self, low: Numbers, high: Numbers, absolute: Numbers, relative: Numbers, roundings: float) -> Enclosure:
        """The result of an operation whose operands' errors are given, and which rounds so many times itself."""
        own = roundings * self.precision.roundoff
        overflows = np.maximum(-low, high) * (1 + relative) + absolute > self.precision.largest
        absolute = np.where(overflows, np.inf, absolute * (1 + own) + roundings * self.precision.smallest)
        return Enclosure(low, high, absolute, relative * (1 + own) + own, self.precision)

    def __neg__(self) -> Enclosure:
        return Enclosure(-self.high, -self.low, self.absolute, self.relative, self.precision)

    def __add__(self, other: Enclosure) -> Enclosure:
        # Relative errors stay relative only where nothing can cancel.
        same_sign = ((self.low >= 0) & (other.low >= 0)) | ((self.high <= 0) & (other.high <= 0))
        absolute = np.where(same_sign, self.absolute + other.absolute, self.error + other.error)
        relative = np.where(same_sign, np.maximum(self.relative, other.relative), 0.0)
        return self._result(self.low + other.low, self.high + other.high, absolute, relative, 1)

    def __sub__(self, other: Enclosure) -> Enclosure:
        return self + -other

    def __mul__(self, other: Enclosure) -> Enclosure:
        corners = [mine * theirs for mine in (self.low, self.high) for theirs in (other.low, other.high)]
        absolute = self.absolute * (other.size + other.error) + other.absolute * self.size * (1 + self.relative)
        relative = self.relative + other.relative + self.relative * other.relative
        low = functools.reduce(np.minimum, corners)
        high = functools.reduce(np.maximum, corners)
        return self._result(low, high, absolute, relative, 1)

    def __truediv__(self, other: Enclosure) -> Enclosure:
        nearest_zero = np.maximum(np.maximum(other.low, -other.high), 0.0)
        share = other.relative + other.absolute / nearest_zero
        relative = np.where(share < 1, share / (1 - share), np.inf)
        return self * Enclosure(np.divide(1, other.high), np.divide(1, other.low), 0.0, relative, self.precision)

    def power(self, exponent: int) -> Enclosure:
        if exponent == 0:
            return Enclosure(1.0, 1.0, 0.0, 0.0, self.precision)
        if exponent % 2:
            low = np.power(self.low, exponent)
            high = np.power(self.high, exponent)
        else:
            low = np.power(np.maximum(np.maximum(self.low, -self.high), 0.0), exponent)
            high = np.power(self.size, exponent)
        absolute = exponent * self.absolute * np.power(self.size + self.error, exponent - 1)
        relative = np.expm1(exponent * np.log1p(self.relative))
        return self._result(low, high, absolute, relative, exponent)

    def exp(self) -> Enclosure:
        shift = self.error + EXP_ROUNDINGS_PER_UNIT * self.precision.roundoff * (self.size + self.error)
        relative = np.expm1(shift)
        absolute = self.precision.flushed * (1 + relative)
        return self._result(np.exp(self.low), np.exp(self.high), absolute, relative, EXP_ROUNDINGS)

    def tanh(self) -> Enclosure:
        return self._result(np.tanh(self.low), np.tanh(self.high), self.error, 0.0, TANH_ROUNDINGS)

    def sqrt(self) -> Enclosure:
        low = np.sqrt(np.maximum(self.low, 0.0))
        absolute = np.fmin(np.sqrt(self.absolute), self.absolute / low)
        return self._result(low, np.sqrt(self.high), absolute, self.relative, 1)


class Lengths(NamedTuple):
    """The range of some rows' lengths: Euclidean, and as sums of magnitudes."""

    shortest: Numbers
    longest: Numbers
    largest_sum: Numbers


def _primitive(name: str, x: Lengths, z: Lengths, terms: int, width: int, precision: Precision) -> Enclosure:
    """A primitive as the tiles compute it: from rounded rows, and a distance through the two rows' norms."""
    roundoff = precision.roundoff
    product = x.longest * z.longest
    reach = x.longest + z.longest
    gap = np.maximum(np.maximum(x.shortest - z.longest, z.shortest - x.longest), 0.0)
    underflow = width * precision.smallest * (4 + 2 * reach)
    norm_error = width * 2.0**-53  # norms are summed in float64
    relative = roundoff
    low: Numbers
    high: Numbers
    absolute: Numbers
    if name == COSINE:  # the lengths cancel from the dot product's error, so one bound serves rows of any length
        low = -1.0
        high = 1.0
        relative = (2 * _LENGTH_ROUNDINGS + 1) * roundoff + norm_error
        absolute = (terms + 2) * roundoff * (1 + relative)
        underflow = 8 * width * precision.smallest / precision.least_squares
    elif name == DOT:
        low = -product
        high = product
        absolute = (terms + 2) * roundoff * product
    elif name == SQUARED_DISTANCE:
        low = gap * gap
        high = reach * reach
        from_dot = 2 * terms * roundoff * product
        from_norms = (2 * roundoff + norm_error) * (x.longest * x.longest + z.longest * z.longest)
        from_rounded_rows = 2 * roundoff * high
        absolute = from_dot + from_norms + from_rounded_rows
    else:
        low = gap if name == MANHATTAN else 0.0
        high = x.largest_sum + z.largest_sum
        absolute = ((terms + _OTHER_ROUNDINGS[name]) * roundoff + norm_error) * high
        underflow = width * precision.smallest**0.5  # chi-squared squares each difference
    overflows = reach * reach > precision.largest
    return Enclosure(low, high, np.where(overflows, np.inf, absolute + underflow), relative, precision)


def enclose(formula: Formula, x: Lengths, z: Lengths, terms: int, width: int, dtype: np.dtype) -> Enclosure:
    """The kernel's values between rows of these lengths and ``width`` features, ``terms`` of which both can have."""
    precision = Precision.of(dtype)

    def rounded(number: float) -> Enclosure:
        absolute = precision.smallest if abs(number) < precision.largest else np.inf
        return Enclosure(number, number, absolute, precision.roundoff, precision)

    with np.errstate(all="ignore"):
        primitives = {name: _primitive(name, x, z, terms, width, precision) for name in formula.primitives}
        return evaluate(formula.shape, primitives, list(map(rounded, formula.numbers)), Enclosure)
