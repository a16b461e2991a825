"""``param_grid="auto"``: a coarse grid around the data's own scale, then a climb from its best point.

Points lie on a lattice of powers of two. The climb leaves the coarse grid whenever the best point is on its edge.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from sklearn.base import is_regressor

from widemargin.fitting.scale import scaled_gamma
from widemargin.search.candidates import Candidate
from widemargin.search.folds import as_matrix
from widemargin.search.pipelines import model_of
from widemargin.search.trials import Trials

Point: TypeAlias = tuple[float, ...]  # an exponent for each axis

_KERNELS_WITH_GAMMA = ("rbf", "poly", "sigmoid", "laplacian", "chi2")
_FINENESSES = (1.0, 0.5)  # the climb's steps, in those of the coarse grid
_MOST_MOVES = 10  # at each fineness, which is enough to cross any axis in coarse steps
_NOTICEABLE = 2e-4  # of the score: a smaller gain does not justify going on

_COARSE_SHARE = 0.4  # of the progress bar
_FIRST_MOVE_SHARE = 0.15  # each later move gets half as much, so that the two climbs never overfill the bar

_EARLY_FOLDS = 2  # every candidate runs on these, since one fold can mislead
_MARGIN_DEVIATIONS = 1.5  # of the leader's scores over folds: a smaller lead may be luck
_LEAST_MARGIN = 0.01  # of the score, for a leader whose folds agree by chance
_SMALL_FOLD_ROWS = 500  # on fewer test rows, a score's sampling error exceeds that least margin
_ROW_DEVIATION = 0.3  # of one row's score, relative to the mean: about that of an accuracy of 0.9


@dataclass(frozen=True)
class Axis:
    """The values are ``centre * 2 ** exponent``."""

    name: str
    centre: float
    coarse: tuple[float, ...]
    lowest: float
    highest: float

    def value(self, exponent: float) -> float:
        return self.centre * 2.0**exponent

    def around(self, exponent: float, fineness: float) -> list[float]:
        """The exponent and those of its neighbours that are in range."""
        step = fineness * abs(self.coarse[1] - self.coarse[0])
        return [near for near in (exponent, exponent - step, exponent + step) if self.lowest <= near <= self.highest]


def _axes(trials: Trials) -> list[Axis]:
    model = model_of(trials.estimator)
    parameters = model.get_params()
    rows, targets = trials.first_fold().rows_for_the_model()
    axes = []
    if "C" in parameters:
        scale = float(np.std(np.asarray(targets, np.float64))) if is_regressor(model) else 1.0
        axes.append(Axis("C", scale or 1.0, coarse=(0, 3, 6), lowest=-12, highest=15))
    elif "nu" in parameters:
        axes.append(Axis("nu", 0.5, coarse=(0, -1, -2), lowest=-7, highest=0.5))
    elif "alpha" in parameters:
        axes.append(Axis("alpha", 1.0, coarse=(0, -3, -6), lowest=-18, highest=12))
    if "kernel__gamma" in parameters or parameters.get("kernel") in _KERNELS_WITH_GAMMA:
        name = "kernel__gamma" if "kernel__gamma" in parameters else "gamma"
        X = as_matrix(rows)
        gamma = scaled_gamma(X, np.arange(X.shape[0]), np.ones(X.shape[0]))
        axes.append(Axis(name, gamma, coarse=(0, -2, 2, -4), lowest=-14, highest=12))
    if not axes:
        raise ValueError(f"param_grid='auto' finds nothing to tune in {model!r}. Pass a grid.")
    return axes


class _Lattice:
    """The points that have been tried."""

    def __init__(self, trials: Trials) -> None:
        self.axes = _axes(trials)
        self._trials = trials
        self._tried: dict[Point, Candidate] = {}

    def try_all(self, exponents: Iterable[Iterable[float]], share: float) -> None:
        """Try each new combination of one exponent for each axis."""
        new = {point: self._candidate(point) for point in itertools.product(*exponents) if point not in self._tried}
        self._tried.update(new)
        self._trials.candidates.extend(new.values())
        _race(self._trials, list(new.values()), share)

    def _candidate(self, point: Point) -> Candidate:
        parameters = {
            self._trials.prefix + axis.name: axis.value(exponent)
            for axis, exponent in zip(self.axes, point, strict=True)
        }
        return Candidate.of(self._trials.estimator, parameters)

    def score(self, point: Point) -> float:
        return float(self._trials.scores(self._tried[point], self._trials.data.folds).mean())

    def best(self) -> Point:
        return max(self._tried, key=self.score)


def search_automatically(trials: Trials) -> None:
    lattice = _Lattice(trials)
    lattice.try_all([axis.coarse for axis in lattice.axes], _COARSE_SHARE)
    for fineness in _FINENESSES:
        for move in range(_MOST_MOVES):
            if trials.timetable.is_cut_short:
                return
            centre = lattice.best()
            score = lattice.score(centre)
            nearby = [axis.around(exponent, fineness) for axis, exponent in zip(lattice.axes, centre, strict=True)]
            lattice.try_all(nearby, _FIRST_MOVE_SHARE / 2**move)
            has_gained = lattice.score(lattice.best()) > score + _NOTICEABLE * abs(score)
            if not has_gained:
                break


def _race(trials: Trials, candidates: list[Candidate], share: float) -> None:
    """Try the candidates on the early folds, and only those that could still win on the rest."""
    if not candidates:
        return
    folds = trials.data.folds
    early = folds[:_EARLY_FOLDS]
    late = folds[_EARLY_FOLDS:]
    if not trials.candidates[0].outcomes:  # the default goes first, so that a search that is cut short has its score
        trials.run(candidates[:1], folds, share / len(candidates))
        candidates = candidates[1:]
    if not trials.timetable.is_cut_short:
        trials.run(candidates, early, share / 2)
    if not trials.timetable.is_cut_short:
        least = _least_hopeful_score(trials, early)
        hopeful = [candidate for candidate in candidates if trials.scores(candidate, early).mean() >= least]
        trials.run(hopeful, late, share / 2)


def _least_hopeful_score(trials: Trials, early: range) -> float:
    """The mean on the early folds below which a candidate will hardly catch up with the leader."""
    leader = max(trials.candidates, key=lambda candidate: trials.scores(candidate, early).mean())
    known = trials.scores(leader, leader.outcomes)
    if not np.isfinite(known).all():
        return -math.inf
    size = abs(known.mean())
    margin = max(_MARGIN_DEVIATIONS * known.std(), _LEAST_MARGIN * size)
    test_rows = len(trials.data.splits[0]["test"])
    if test_rows < _SMALL_FOLD_ROWS:
        margin += _ROW_DEVIATION * size / math.sqrt(test_rows)
    return float(trials.scores(leader, early).mean() - margin)
