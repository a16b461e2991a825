"""The private names of scikit-learn that the search needs, since no public one does their work.

They are looked up only when used. If a release drops one, `missing` says so and scikit-learn's own search runs.
"""

from __future__ import annotations

import copy
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from sklearn.model_selection import GridSearchCV

Table: TypeAlias = dict[str, Any]  # cv_results_: arrays, and the list of the user's parameters
Record: TypeAlias = Mapping[str, object]  # one fit's scores, times and error, under scikit-learn's keys


@dataclass(frozen=True)
class Private:
    module: str
    path: str

    def find(self) -> Callable[..., Any]:
        found: Any = importlib.import_module(self.module)
        for name in self.path.split("."):
            found = getattr(found, name)
        return found


NAMES = {
    "validate": Private("sklearn.model_selection", "GridSearchCV._validate_params"),
    "route": Private("sklearn.model_selection", "GridSearchCV._get_routed_params_for_fit"),
    "tabulate": Private("sklearn.model_selection", "GridSearchCV._format_results"),
    "report_failures": Private("sklearn.model_selection._validation", "_warn_or_raise_about_fit_failures"),
}


def missing() -> list[str]:
    """The names that this release of scikit-learn lacks."""
    lost = []
    for name in NAMES.values():
        try:
            name.find()
        except (ImportError, AttributeError):
            lost.append(name.path)
    return lost


def validate(search: GridSearchCV, param_grid: object) -> None:
    """Check the parameters that scikit-learn's search has too, with this grid in place of the search's own."""
    stand_in = copy.copy(search)
    stand_in.param_grid = param_grid
    NAMES["validate"].find()(stand_in)


@dataclass(frozen=True)
class Routed:
    """The keyword arguments of the search's ``fit``, by who gets them."""

    fit: Mapping[str, object]
    split: Mapping[str, object]
    score: Mapping[str, object]


def route(search: GridSearchCV, arguments: Mapping[str, object]) -> Routed:
    """Share out the arguments. Only a scorer can say whether it takes weights, and it says so in private."""
    routed = NAMES["route"].find()(search, arguments)
    return Routed(routed.estimator.fit, routed.splitter.split, routed.scorer.score)


def tabulate(
    search: GridSearchCV, parameters: Sequence[Mapping[str, object]], fold_count: int, records: Sequence[Record]
) -> Table:
    """Build ``cv_results_`` from one record for each fold of each candidate in turn."""
    return NAMES["tabulate"].find()(search, parameters, fold_count, records)


def report_failures(errors: Sequence[str | None], error_score: float | str) -> None:
    """Warn if some fits failed, and raise if all did. Each fit has a traceback or None."""
    NAMES["report_failures"].find()([{"fit_error": error} for error in errors], error_score)
