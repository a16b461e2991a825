"""The last resort of a search in which no fit had time to finish: compare the candidates on a few rows."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from widemargin.runtime.limits import Limits
from widemargin.runtime.progress import Progress
from widemargin.search.timetable import Timetable
from widemargin.search.trials import Trials

_SAMPLE_ROWS = 1000  # on each side: a fit takes milliseconds, and accuracy is known to about 0.02


def compare_on_a_sample(trials: Trials) -> None:
    """Give the candidates scores on a sample of the first fold, in place of that fold's, as far as time allows."""
    random = np.random.default_rng(0)
    split = {
        side: np.sort(random.choice(rows, min(len(rows), _SAMPLE_ROWS), replace=False))
        for side, rows in trials.data.splits[0].items()
    }
    data = replace(trials.data, splits=[split])
    scoring = replace(trials.scoring, error_score=math.nan)  # a sample may lack a class, through no fault of the user
    limits = Limits.starting_now(trials.timetable.seconds_for_a_sample(), budget=0)  # no distances between all rows
    stand_ins = [candidate.untried() for candidate in trials.candidates]
    on_sample = Trials(trials.estimator, data, scoring, Timetable(limits, refit_growth=0), Progress(), cores=1)
    on_sample.run(stand_ins, data.folds, 1.0)
    for candidate, stand_in in zip(trials.candidates, stand_ins, strict=True):
        if stand_in.fitted_folds:
            candidate.outcomes.setdefault(0, stand_in.outcomes[0])
