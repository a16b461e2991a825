"""``param_grid="auto"``: a coarse grid around the data's own scale, then a climb from its best point.

Points lie on a lattice of powers of two. The climb leaves the coarse grid whenever the best point is on its edge.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_regressor
from sklearn.utils import check_array

from widemargin.fitting.scale import scaled_gamma
from widemargin.runtime.matrices import MATRIX_FORMAT, canonical
from widemargin.search.folds import split_off_model
from widemargin.search.trials import Candidate, Trials

_MOST_MOVES = 10
_NOTICEABLE = 2e-4  # of the score: a smaller gain does not justify going on


@dataclass
class Axis:
    """The values are ``centre * 2 ** exponent``."""

    name: str
    centre: float
    coarse: tuple[float, ...]
    limits: tuple[float, float]

    @property
    def step(self) -> float:
        return abs(self.coarse[1] - self.coarse[0])


def _axes(trials: Trials) -> list[Axis]:
    model = split_off_model(trials.estimator)[1]
    rows, targets = trials.first_fold().rows_for_the_model()
    parameters, axes = model.get_params(), []
    if "C" in parameters:
        scale = float(np.std(np.asarray(targets, np.float64))) if is_regressor(model) else 1.0
        axes.append(Axis("C", scale or 1.0, (0, 3, 6), (-12, 15)))
    elif "nu" in parameters:
        axes.append(Axis("nu", 0.5, (0, -1, -2), (-7, 0.5)))
    elif "alpha" in parameters:
        axes.append(Axis("alpha", 1.0, (0, -3, -6), (-18, 12)))
    width = "kernel__gamma" if "kernel__gamma" in parameters else "gamma"
    if width != "gamma" or parameters.get("kernel") in ("rbf", "poly", "sigmoid", "laplacian", "chi2"):
        X = canonical(check_array(rows, **MATRIX_FORMAT))
        axes.append(Axis(width, scaled_gamma(X, np.arange(X.shape[0]), np.ones(X.shape[0])), (0, -2, 2, -4), (-14, 12)))
    if not axes:
        raise ValueError(f"param_grid='auto' finds nothing to tune in {model!r}. Pass a grid.")
    return axes


def search_automatically(trials: Trials) -> None:
    axes, folds = _axes(trials), range(len(trials.data.splits))
    tried: dict[tuple[float, ...], Candidate] = {}

    def best() -> tuple[tuple[float, ...], float]:
        means = {point: trials.scores(candidate, folds).mean() for point, candidate in tried.items()}
        return max(means.items(), key=lambda item: item[1])

    def race(points: Any, share: float) -> None:
        inside = [p for p in points if all(a.limits[0] <= e <= a.limits[1] for a, e in zip(axes, p, strict=True))]
        new = {
            p: {trials.prefix + a.name: a.centre * 2.0**e for a, e in zip(axes, p, strict=True)}
            for p in inside
            if p not in tried
        }
        tried.update({point: trials.add(parameters) for point, parameters in new.items()})
        _race(trials, [tried[point] for point in new], share)

    race(itertools.product(*(axis.coarse for axis in axes)), 0.4)
    for fineness in (1.0, 0.5):
        for move in range(_MOST_MOVES):
            centre, score = best()
            nearby = ((e, e - a.step * fineness, e + a.step * fineness) for a, e in zip(axes, centre, strict=True))
            race(itertools.product(*nearby), 0.15 / 2**move)
            if not best()[1] > score + _NOTICEABLE * abs(score) or trials.control.limits.seconds_left <= 0:
                break


def _race(trials: Trials, candidates: list[Candidate], share: float) -> None:
    """Try the candidates on two folds, and only those that could still win on the rest."""
    folds = range(len(trials.data.splits))
    early, late = folds[:2], folds[2:]
    if not candidates:
        return
    if not trials.candidates[0].results:
        trials.run(candidates[:1], folds, share / len(candidates))
        candidates = candidates[1:]
    trials.run(candidates, early, share / 2)
    leader = max(trials.candidates, key=lambda candidate: trials.scores(candidate, early).mean())
    known = trials.scores(leader, leader.results)
    if np.isfinite(known).all():
        cutoff = trials.scores(leader, early).mean() - max(1.5 * known.std(), 0.01 * abs(known.mean()))
        # Two small folds say little, so the margin grows as they shrink.
        cutoff -= 0.3 * abs(known.mean()) / len(trials.data.splits[0][1]) ** 0.5 * (len(trials.data.splits[0][1]) < 500)
        candidates = [c for c in candidates if trials.scores(c, early).mean() >= cutoff]
    if candidates and late:
        trials.run(candidates, late, share / 2)
