"""What each parameter may be."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TypeAlias

import numpy as np


class InvalidParameterError(ValueError, TypeError):
    """Both, like scikit-learn's own."""


@dataclass(frozen=True)
class Rule:
    description: str
    accepts: Callable[[object], bool]

    def __or__(self, other: Rule) -> Rule:
        return Rule(
            f"{self.description} or {other.description}", lambda value: self.accepts(value) or other.accepts(value)
        )


Rules: TypeAlias = Mapping[str, Rule]


def real(interval: str, holds: Callable[[float], bool]) -> Rule:
    return Rule(f"a float in the range {interval}", lambda value: isinstance(value, Real) and holds(float(value)))


def whole_from(least: int) -> Rule:
    return Rule(
        f"an int in the range [{least}, inf)", lambda value: isinstance(value, Integral) and int(value) >= least
    )


def one_of(names: Iterable[str]) -> Rule:
    allowed = sorted(names)
    return Rule(f"a str among {allowed}", lambda value: isinstance(value, str) and value in allowed)


def instance(description: str, *kinds: type) -> Rule:
    return Rule(description, lambda value: isinstance(value, kinds))


NONE = instance("None", type(None))
BOOLEAN = instance("a bool", bool, np.bool_)
WHOLE = instance("an int", Integral)
CALLABLE = Rule("a callable", callable)
ARRAY_LIKE = Rule("an array-like", lambda value: hasattr(value, "__len__") and not isinstance(value, str | dict))
FINITE = real("(-inf, inf)", math.isfinite)
POSITIVE = real("(0.0, inf)", lambda value: 0 < value < math.inf)
POSITIVE_OR_INFINITE = real("(0.0, inf]", lambda value: value > 0)
NON_NEGATIVE = real("[0.0, inf)", lambda value: 0 <= value < math.inf)
SHARE = real("(0.0, 1.0]", lambda value: 0 < value <= 1)
SEED = Rule(
    "an int in the range [0, 4294967295]", lambda value: isinstance(value, Integral) and 0 <= int(value) < 2**32
)
RANDOM_STATE = SEED | instance("a RandomState", np.random.RandomState) | NONE
CLASS_WEIGHT = one_of(["balanced"]) | instance("a dict", dict) | NONE
DEVICE = instance("a str", str) | NONE


def check_parameters(estimator: object, rules: Rules) -> None:
    """A rule applies only if the estimator has that parameter."""
    parameters = vars(estimator)
    for name, rule in rules.items():
        if name in parameters and not rule.accepts(parameters[name]):
            raise InvalidParameterError(
                f"The {name!r} parameter of {type(estimator).__name__} must be {rule.description}. "
                f"Got {parameters[name]!r} instead."
            )
