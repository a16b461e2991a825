"""A search's chains of candidates, run on the workers of a cluster."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import sklearn

from widemargin.backends.cluster.shards import Cluster
from widemargin.runtime.control import Control
from widemargin.runtime.limits import Limits
from widemargin.search.folds import Data
from widemargin.search.trials import Candidate, Trials

_TASKS_PER_WORKER = 8  # enough to even out the load, and few enough that a fold is seldom prepared twice


def _run_bundle(
    data: Data, recipe: tuple[Any, ...], candidates: list[Candidate], fold: int, until: float
) -> tuple[list[Any], list[Any]]:
    estimator, scorer, metric, error_score, with_train_scores, budget, config = recipe
    with sklearn.config_context(**config):
        control = Control(limits=Limits.starting_now(until - time.time(), budget=budget))
        trials = Trials(estimator, data, scorer, metric, error_score, with_train_scores, control)
        trials.run(candidates, [fold], 1.0)
    return [candidate.results.get(fold) for candidate in candidates], trials.unconverged


class SpreadTrials(Trials):
    def use(self, cluster: Cluster) -> SpreadTrials:
        self._cluster, self._data = cluster, cluster.submit(replace, self.data)
        return self

    def run(self, candidates: Sequence[Candidate], folds: Sequence[int], share: float) -> None:
        cluster, chains = self._cluster, self._chains(candidates)
        count = min(len(chains), -(-_TASKS_PER_WORKER * len(cluster.workers) // len(folds)))
        bundles = [[candidate for chain in chains[first::count] for candidate in chain] for first in range(count)]
        scoring = self.scorer, self.metric, self.error_score, self.with_train_scores
        recipe, until = (
            (self.estimator, *scoring, self.control.limits.budget, self._config),
            time.time() + self.control.limits.seconds_left,
        )
        pending = {
            cluster.submit(_run_bundle, self._data, recipe, [replace(c, results={}) for c in bundle], fold, until): (
                bundle,
                fold,
            )
            for bundle in bundles
            for fold in folds
        }
        for future, (results, unconverged) in cluster.as_completed(list(pending)):
            bundle, fold = pending[future]
            self.unconverged = self.unconverged or unconverged
            for candidate, result in zip(bundle, results, strict=True):
                self._record(candidate, fold, result, share / (len(candidates) * len(folds)))
