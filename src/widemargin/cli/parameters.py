"""From the options of ``widemargin train`` to an estimator with those parameters."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import click

import widemargin

if TYPE_CHECKING:
    from widemargin.estimators.base import Estimator

_WORDS = {"true": True, "false": False, "none": None}
# The estimators follow scikit-learn, whose defaults differ among them. The command gives them all the same.
_DEFAULTS = {"kernel": "rbf", "gamma": "scale", "fit_intercept": True}


def parse_value(text: str) -> object:
    """A Python literal, a float such as inf, true, false or none in any letter case, or else the text itself."""
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    with contextlib.suppress(ValueError):
        return float(text)
    return _WORDS.get(text.lower(), text)


def given_parameters(options: Mapping[str, object], settings: Iterable[str]) -> dict[str, object]:
    """The options that were given, overruled by any ``--set NAME=VALUE``."""
    parameters = dict(options)
    for setting in settings:
        name, _, text = setting.partition("=")
        parameters[name.strip()] = parse_value(text.strip())
    return {name: value for name, value in parameters.items() if value is not None}


def build_estimator(class_name: str, seed: int, given: Mapping[str, object]) -> Estimator:
    estimator: Estimator = getattr(widemargin, class_name)()
    known = estimator.get_params()
    unknown = given.keys() - known.keys()
    if hasattr(estimator, "predict_proba"):  # it has what --probability asks for already
        unknown.discard("probability")
    if unknown:
        raise click.UsageError(f"{class_name} has no parameter {min(unknown)!r}. It has {', '.join(known)}.")
    wanted = {**_DEFAULTS, "random_state": seed, **given}
    estimator.set_params(**{name: value for name, value in wanted.items() if name in known})
    estimator._validate_params()  # now, and not in the middle of a search
    return estimator
