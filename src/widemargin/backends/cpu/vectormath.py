"""Elementary functions on vectors, accurate to about one rounding. Numba has none of its own."""

import math

from numpy.polynomial import Chebyshev, Polynomial

from widemargin.backends.cpu.simd import Value, minimum, where
from widemargin.backends.enclosure import EXP_FLUSHED

_MANTISSA = {32: 23, 64: 52}
_BIAS = {32: 127, 64: 1023}
_DEGREE = {32: 5, 64: 10}  # of the polynomial in `_exp_parts`: enough to keep within `enclosure.EXP_ROUNDINGS`
_TAYLOR_TERMS = 20  # of the series that the polynomial is cut from: exact to float64's rounding
_TANH_IS_ONE = 25.0  # from here on, even in float64


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """Return a power of two and a small ``rest`` such that ``exp(x) = power * (1 + rest)``."""
    bits = x.bits
    rounder = 1.5 * 2.0 ** _MANTISSA[bits] + _BIAS[bits]  # adding it leaves the exponent in the low bits
    x = minimum(x, (_BIAS[bits] + 1) * math.log(2))
    rounded = x.apply("fmuladd", 1 / math.log(2), rounder)
    fraction = x.apply("fmuladd", 1 / math.log(2), rounder - rounded)
    power_of_two = (rounded.reinterpreted() << _MANTISSA[bits]).reinterpreted()
    return power_of_two, _slope(fraction, _DEGREE[bits]) * fraction


def _slope(fraction: Value, degree: int) -> Value:
    """``(2^fraction - 1) / fraction``, for fractions within a half of zero."""
    taylor = Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, _TAYLOR_TERMS)])
    series = taylor.convert(kind=Chebyshev, domain=(-0.5, 0.5)).cutdeg(degree)
    highest, *others = reversed(series.convert(kind=Polynomial).coef)
    slope = fraction.like(highest)
    for coefficient in others:
        slope = slope * fraction + coefficient
    return slope


class Decay:
    """``exp(rate * distance)`` in float32, for a negative rate: most of the work of a narrow RBF kernel.

    It cannot overflow, so it takes a third fewer steps than `exp`. A distance may be below zero by its rounding error.
    """

    def __init__(self, rate: Value) -> None:
        self._binary_rate = rate * (1 / math.log(2))
        self._furthest = EXP_FLUSHED[32] / rate

    def __call__(self, distance: Value) -> Value:
        rounder = 1.5 * 2.0 ** _MANTISSA[32]  # adding it leaves the exponent in the low bits
        distance = minimum(distance, self._furthest)
        rounded = distance.apply("fmuladd", self._binary_rate, rounder)
        fraction = distance.apply("fmuladd", self._binary_rate, rounder - rounded)
        mantissa = _slope(fraction, _DEGREE[32] - 1) * fraction + 1.0
        return (mantissa.reinterpreted() + (rounded.reinterpreted() << _MANTISSA[32])).reinterpreted()


def exp(x: Value) -> Value:
    power, rest = _exp_parts(x)
    return where(x < EXP_FLUSHED[x.bits], 0.0, power * (rest + 1))


def tanh(x: Value) -> Value:
    power, rest = _exp_parts(minimum(abs(x), _TANH_IS_ONE) * -2.0)
    less_one = power * rest + (power - 1)  # exp(-2|x|) - 1, without cancellation near zero
    return (less_one / (less_one + 2)).apply("copysign", x)


def sqrt(x: Value) -> Value:
    return x.apply("sqrt")


def power(x: Value, exponent: int) -> Value:
    if exponent == 0:
        return x.like(1)
    if exponent == 1:
        return x
    root = power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root
