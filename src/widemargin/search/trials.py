"""Runs candidates on folds, chain by chain and side by side, and records what comes of each trial."""

from __future__ import annotations

import collections
import math
import threading
import traceback
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import sklearn

from widemargin.estimators.base import Estimator
from widemargin.runtime import clock
from widemargin.runtime.arrays import Array
from widemargin.runtime.progress import Progress
from widemargin.runtime.threads import OutOfTimeError, parallel_map
from widemargin.search.candidates import Candidate, Outcome, chains
from widemargin.search.fits import Handover, PlainTrial, SharingTrial, Trial
from widemargin.search.folds import Data, Fold
from widemargin.search.pipelines import Tunable, can_share_work, model_prefix
from widemargin.search.plan import Plan, plan_for
from widemargin.search.scoring import Scoring
from widemargin.search.timetable import Timetable, was_stopped_by


class Trials:
    def __init__(
        self,
        estimator: Tunable,
        data: Data,
        scoring: Scoring,
        timetable: Timetable,
        progress: Progress,
        cores: int,
    ) -> None:
        self.estimator = estimator
        self.data = data
        self.scoring = scoring
        self.timetable = timetable
        self.prefix = model_prefix(estimator)
        self.candidates: list[Candidate] = []
        self.unconverged: Estimator | None = None  # one warning speaks for all such fits
        self._progress = progress
        self._cores = cores
        self._config = sklearn.get_config()  # it belongs to a thread, so helpers need a copy
        self._folds: dict[Hashable, Fold] = {}
        self._lock = threading.Lock()
        self._leader: Candidate | None = None  # on the folds that it has finished
        self._leading_score = -math.inf
        self._best_score = -math.inf  # on all folds

    def first_fold(self) -> Fold:
        return self._fold(Candidate({}, self.estimator), 0)

    def is_finished(self, candidate: Candidate) -> bool:
        return len(candidate.outcomes) == len(self.data.splits)

    def scores(self, candidate: Candidate, folds: Iterable[int]) -> Array:
        """The ranking score on each of these folds, or minus infinity where there is none."""
        return np.array([self._score_on(candidate, fold) for fold in folds], np.float64)

    def _score_on(self, candidate: Candidate, fold: int) -> float:
        if fold not in candidate.outcomes:
            return -math.inf
        score = self.scoring.to_rank_by(candidate.outcomes[fold].scores["test"])
        return -math.inf if math.isnan(score) else score

    @property
    def preprocessing_seconds(self) -> float:
        return max((fold.preprocessing_seconds for fold in self._folds.values()), default=0.0)

    def run(self, candidates: Sequence[Candidate], folds: Sequence[int], share: float) -> None:
        """Evaluate, as far as time allows. ``share`` is the part of the whole search that this is."""
        if not candidates or not folds:
            return
        plan = plan_for(self.estimator, candidates, self.data.X, self.scoring, self.timetable.limits.budget)
        # Fold by fold, so that few folds are in memory, and a search that is cut short has tried many candidates.
        all_chains = chains(candidates, self.prefix)
        tasks = [(self._fold(chain[0], number), chain) for number in folds for chain in all_chains]
        chains_left = collections.Counter(fold for fold, _ in tasks)
        count = len(candidates) * len(folds)
        self.timetable.expect(count, min(plan.chains_at_once, self._cores, len(tasks)))

        def run_task(task: tuple[Fold, list[Candidate]]) -> None:
            fold, chain = task
            with sklearn.config_context(**self._config):
                self._run_chain(fold, chain, plan, share / count)
            with self._lock:
                chains_left[fold] -= 1
                if not chains_left[fold]:
                    fold.release(keep_rows=plan.keeps_folds)

        parallel_map(run_task, tasks, plan.chains_at_once)

    def _fold(self, candidate: Candidate, number: int) -> Fold:
        """Candidates that agree in their preprocessing get the same fold."""
        for_steps = [name for name in candidate.parameters if not name.startswith(self.prefix)]
        key = (candidate.identity(for_steps), number)
        if key not in self._folds:
            self._folds[key] = Fold(self.data, number, candidate.estimator)
        return self._folds[key]

    def _run_chain(self, fold: Fold, chain: list[Candidate], plan: Plan, share: float) -> None:
        handover = Handover(plan.may_share_distances)
        for candidate in chain:
            try:
                outcome = self._trial(fold, candidate, handover)
            except OutOfTimeError:
                outcome = None
            self._record(candidate, fold.number, outcome, share)

    def _trial(self, fold: Fold, candidate: Candidate, handover: Handover) -> Outcome:
        """Fit and score one candidate on one fold, or raise `OutOfTimeError`."""
        self._require_time()
        started = clock.now()
        trial: Trial
        if can_share_work(candidate.estimator):
            scores_whole = not self.scoring.sees_only_predictions
            trial = SharingTrial(candidate.estimator, fold, handover, scores_whole=scores_whole)
        else:
            trial = PlainTrial(candidate.estimator, fold)
        try:
            self._fit(trial)
        except OutOfTimeError:
            raise
        except Exception:
            if self.scoring.error_score is None:
                raise
            error_scores = dict.fromkeys(self.scoring.sides, self.scoring.error_score)
            return Outcome(error_scores, clock.now() - started, error=traceback.format_exc())
        fitted = clock.now()
        if self.unconverged is None and trial.owes_a_warning:
            self.unconverged = trial.model
        with self.timetable.enforced():
            scores = {
                side: self.scoring.score(*trial.to_score(side), fold.score_arguments(side))
                for side in self.scoring.sides
            }
        return Outcome(scores, fitted - started, clock.now() - fitted)

    def _fit(self, trial: Trial) -> None:
        with self.timetable.enforced():
            trial.prepare()
        seconds = self._require_time()
        trial.fit(seconds)
        if was_stopped_by(seconds, trial.model):
            raise OutOfTimeError  # its score could not be compared with those of whole fits

    def _require_time(self) -> float:
        seconds = self.timetable.seconds_for_trials()
        if seconds <= 0:
            raise OutOfTimeError
        return seconds

    def _record(self, candidate: Candidate, fold: int, outcome: Outcome | None, share: float) -> None:
        with self._lock:
            if outcome is not None:
                candidate.outcomes[fold] = outcome
                self._update_standings(candidate)
            self.timetable.note(outcome, is_leading=candidate is self._leader)
        note = f"best {self._best_score:.4g}" if self._best_score > -math.inf else ""
        self._progress.part(share).report(1.0, note)

    def _update_standings(self, candidate: Candidate) -> None:
        mean = sum(self._score_on(candidate, fold) for fold in candidate.outcomes) / len(candidate.outcomes)
        if candidate is self._leader or mean > self._leading_score:
            self._leader = candidate
            self._leading_score = mean
        if self.is_finished(candidate):
            self._best_score = max(self._best_score, mean)
