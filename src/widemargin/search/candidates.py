"""The points of a grid, what came of them, and the chains in which each starts from the last one's solution."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import cast

from sklearn.base import clone

from widemargin.search.folds import Side
from widemargin.search.pipelines import Tunable
from widemargin.search.scoring import Scores

# The first of these that varies is the one along which a chain runs, in rising order.
_PATH_NAMES = ("C", "nu", "epsilon", "gamma")


@dataclass(frozen=True)
class Outcome:
    """The result of a trial, which is one candidate on one fold."""

    scores: Mapping[Side, Scores]
    fit_seconds: float = 0.0
    score_seconds: float = 0.0
    error: str | None = None  # the traceback of a fit that failed


@dataclass(eq=False)
class Candidate:
    parameters: Mapping[str, object]
    estimator: Tunable
    outcomes: dict[int, Outcome] = field(default_factory=dict)  # by fold

    @classmethod
    def of(cls, estimator: Tunable, parameters: Mapping[str, object]) -> Candidate:
        """The parameters are cloned too, since they may be estimators."""
        return cls(parameters, clone(estimator).set_params(**clone(parameters, safe=False)))

    def untried(self) -> Candidate:
        return Candidate(self.parameters, self.estimator)

    @property
    def fitted_folds(self) -> frozenset[int]:
        return frozenset(fold for fold, outcome in self.outcomes.items() if outcome.error is None)

    def identity(self, names: Iterable[str]) -> Hashable:
        """A key that is equal for candidates that agree in these parameters."""
        key = []
        for name in sorted(names):
            value = self.parameters[name]
            is_plain = value is None or isinstance(value, str | Real)
            # The type counts, as scikit-learn often takes 1 for a count and 1.0 for a share.
            key.append((name, type(value), value if is_plain else id(value)))
        return tuple(key)


def chains(candidates: Sequence[Candidate], prefix: str) -> list[list[Candidate]]:
    """Group the candidates that differ in one number alone. ``prefix`` starts the names of the model's parameters."""
    path = _path(candidates, prefix)
    groups = collections.defaultdict(list)
    for candidate in candidates:
        is_on_path = isinstance(candidate.parameters.get(path), Real)
        key = candidate.identity(candidate.parameters.keys() - {path}) if is_on_path else candidate
        groups[key].append(candidate)
    for chain in groups.values():
        if len(chain) > 1:
            chain.sort(key=lambda candidate: cast(float, candidate.parameters[path]))
    return list(groups.values())


def _path(candidates: Sequence[Candidate], prefix: str) -> str:
    for name in _PATH_NAMES:
        values = (candidate.parameters.get(prefix + name) for candidate in candidates)
        if len({value for value in values if isinstance(value, Real)}) > 1:
            return prefix + name
    return ""
