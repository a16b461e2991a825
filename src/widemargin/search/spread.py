"""A search's chains of candidates, run on the workers of a cluster."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import sklearn

from widemargin.backends.cluster.shards import Cluster
from widemargin.estimators.base import Estimator
from widemargin.runtime.limits import Limits
from widemargin.runtime.progress import Progress
from widemargin.search.candidates import Candidate, Outcome, chains
from widemargin.search.folds import Data
from widemargin.search.pipelines import Tunable
from widemargin.search.scoring import Scoring
from widemargin.search.timetable import Timetable
from widemargin.search.trials import Trials

_TASKS_PER_WORKER = 8  # enough to even out the load, and few enough that a fold is seldom prepared twice


@dataclass(frozen=True)
class _Recipe:
    """What a worker needs, beside the data, to run trials as the client would."""

    estimator: Tunable
    scoring: Scoring
    config: Mapping[str, object]
    budget: int
    refit_growth: float
    deadline: float  # by the time of day, which is the one clock that machines share


def _run_bundle(
    data: Data, recipe: _Recipe, candidates: list[Candidate], fold: int
) -> tuple[list[Outcome | None], Estimator | None]:
    seconds = None if recipe.deadline == math.inf else recipe.deadline - time.time()
    timetable = Timetable(Limits.starting_now(seconds, budget=recipe.budget), recipe.refit_growth)
    with sklearn.config_context(**recipe.config):
        trials = Trials(recipe.estimator, data, recipe.scoring, timetable, Progress(), cores=1)
        trials.run(candidates, [fold], 1.0)
    return [candidate.outcomes.get(fold) for candidate in candidates], trials.unconverged


class SpreadTrials(Trials):
    def __init__(
        self,
        estimator: Tunable,
        data: Data,
        scoring: Scoring,
        timetable: Timetable,
        progress: Progress,
        cluster: Cluster,
    ) -> None:
        super().__init__(estimator, data, scoring, timetable, progress, cores=len(cluster.workers))
        self._cluster = cluster
        self._remote_data = cluster.submit(replace, data)  # a copy that is sent once, for all tasks

    def run(self, candidates: Sequence[Candidate], folds: Sequence[int], share: float) -> None:
        if not candidates or not folds:
            return
        count = len(candidates) * len(folds)
        self.timetable.expect(count, min(self._cores, count))
        recipe = self._recipe()
        bundles = self._bundles(candidates, len(folds))
        pending = {}
        for fold in folds:
            for bundle in bundles:
                untried = [candidate.untried() for candidate in bundle]
                future = self._cluster.submit(_run_bundle, self._remote_data, recipe, untried, fold)
                pending[future] = (bundle, fold)
        for future, (outcomes, unconverged) in self._cluster.as_completed(list(pending)):
            bundle, fold = pending.pop(future)
            if self.unconverged is None:
                self.unconverged = unconverged
            for candidate, outcome in zip(bundle, outcomes, strict=True):
                self._record(candidate, fold, outcome, share / count)
            if pending and self.timetable.seconds_for_trials() <= 0:
                self.timetable.is_cut_short = True
                return

    def _recipe(self) -> _Recipe:
        limits = self.timetable.limits
        deadline = time.time() + limits.seconds_left
        return _Recipe(self.estimator, self.scoring, self._config, limits.budget, self.timetable.refit_growth, deadline)

    def _bundles(self, candidates: Sequence[Candidate], fold_count: int) -> list[list[Candidate]]:
        """Deal whole chains out into bundles. A task is one bundle on one fold."""
        all_chains = chains(candidates, self.prefix)
        wanted = math.ceil(_TASKS_PER_WORKER * len(self._cluster.workers) / fold_count)
        count = min(len(all_chains), wanted)
        return [[candidate for chain in all_chains[first::count] for candidate in chain] for first in range(count)]
