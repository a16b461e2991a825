"""The grid search."""

from __future__ import annotations

import copy
import time
import warnings
from typing import Any, Self

import numpy as np
import sklearn
import sklearn.model_selection
from sklearn.base import clone, is_classifier
from sklearn.metrics._scorer import _MultimetricScorer
from sklearn.model_selection import ParameterGrid, StratifiedKFold, check_cv
from sklearn.model_selection._validation import _insert_error_scores, _warn_or_raise_about_fit_failures
from sklearn.utils import indexable
from sklearn.utils._param_validation import StrOptions

from widemargin.backends.cluster.shards import connected
from widemargin.estimators.base import NON_NEGATIVE, POSITIVE, Estimator, in_memory, is_fitted_name
from widemargin.runtime.control import Options, running
from widemargin.runtime.limits import Limits
from widemargin.runtime.memory import budget_bytes
from widemargin.search.auto import search_automatically
from widemargin.search.folds import Data, split_off_model
from widemargin.search.spread import SpreadTrials
from widemargin.search.trials import Trials


class GridSearchCV(sklearn.model_selection.GridSearchCV):
    """scikit-learn's grid search, with work shared between the fits of a widemargin estimator.

    The estimator may stand alone or end a ``Pipeline``. With any other, this is scikit-learn's search.
    While a ``distributed.Client`` is open, the fits run on its workers.

    Parameters
    ----------
    estimator, scoring, refit, cv, pre_dispatch, error_score, return_train_score
        As in scikit-learn.
    param_grid : dict, list of dicts or "auto"
        "auto" searches ``C`` (or ``nu`` or ``alpha``) and ``gamma``, coarse to fine. A candidate that it drops
        early has NaN for the folds that it skipped.
    n_jobs : int, optional
        The most threads to use; by default all cores.
    verbose : int, default=0
        Whether to show the progress bar at once.
    max_time : float, optional
        The most seconds to search, not counting the refit. Only finished candidates are ranked.
    cache_size : float, default=2048
        The budget for all the concurrent fits' kernel values, in MiB.
    """

    _parameter_constraints = sklearn.model_selection.GridSearchCV._parameter_constraints | {
        "param_grid": [dict, list, StrOptions({"auto"})],
        "max_time": [NON_NEGATIVE, None],
        "cache_size": [POSITIVE],
    }

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: Any = "2*n_jobs",
        error_score: Any = np.nan,
        return_train_score: bool = False,
        max_time: float | None = None,
        cache_size: float = 2048,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Search, and refit the best candidate. ``params`` are ``groups`` and those of the estimator's ``fit``."""
        self._validate_params()
        grid = [{}] if self.param_grid == "auto" else list(ParameterGrid(self.param_grid))
        estimators = [clone(self.estimator).set_params(**clone(parameters, safe=False)) for parameters in grid]
        is_ours = all(isinstance(split_off_model(e)[1], Estimator) for e in estimators or [self.estimator])
        if not is_ours or sklearn.get_config()["enable_metadata_routing"]:
            if self.param_grid == "auto" or self.max_time is not None:
                raise ValueError(
                    "param_grid='auto' and max_time need a widemargin estimator, without metadata routing."
                )
            return super().fit(X, y, **params)
        if self.param_grid != "auto" and not any(grid):
            raise ValueError("param_grid is empty. Give values for some parameters, or pass 'auto'.")
        draft = copy.copy(self)  # an interrupted search leaves this one as it was
        draft.__dict__ = {name: value for name, value in vars(self).items() if not is_fitted_name(name)}
        draft._search(X, y, params, grid, estimators)
        self.__dict__ = draft.__dict__
        return self

    def _search(self, X: Any, y: Any, params: dict[str, Any], grid: list[Any], estimators: list[Any]) -> None:
        scorer, metric = self._get_scorers()
        routed = self._get_routed_params_for_fit({name: in_memory(value) for name, value in params.items()})
        given, (X, y) = X, indexable(in_memory(X), in_memory(y))
        data = Data(X, y, self._splits(X, y, routed.splitter.split), routed.estimator.fit, routed.scorer.score)
        limits = Limits.starting_now(self.max_time, budget=budget_bytes(self.cache_size))
        with (
            running(type(self).__name__, Options(), limits, n_jobs=self.n_jobs, verbose=bool(self.verbose)) as control,
            connected() as cluster,
        ):
            setting = self.estimator, data, scorer, metric, self.error_score, self.return_train_score, control
            trials = SpreadTrials(*setting).use(cluster) if cluster else Trials(*setting)
            if self.param_grid == "auto":
                search_automatically(trials)
            else:
                trials.run(list(map(trials.add, grid, estimators)), range(len(data.splits)), 1.0)
            self._keep_results(trials, scorer, metric)
            if self.refit:
                started = time.perf_counter()
                self.best_estimator_ = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
                self.best_estimator_.fit(X if trials.prefix else given, y, **data.fit_parameters)
                self.refit_time_ = time.perf_counter() - started
                if hasattr(self.best_estimator_, "feature_names_in_"):
                    self.feature_names_in_ = self.best_estimator_.feature_names_in_
        for model in trials.unconverged:
            model._warn_unless_converged()

    def _splits(self, X: Any, y: Any, parameters: dict[str, Any]) -> list[Any]:
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        if isinstance(splitter, StratifiedKFold):
            classes, counts = np.unique(y, return_counts=True)
            if counts.min() < splitter.n_splits:
                raise ValueError(
                    f"The class {classes.tolist()[counts.argmin()]!r} has only {counts.min()} row(s), too few for "
                    f"{splitter.n_splits} folds. Use fewer folds or a plain KFold, or merge or drop that class."
                )
        splits = list(splitter.split(X, y, **parameters))
        if not splits:
            raise ValueError("No fits were performed: the CV iterator is empty.")
        return splits

    def _keep_results(self, trials: Trials, scorer: Any, metric: Any) -> None:
        candidates, self.n_splits_ = [c for c in trials.candidates if c.results], len(trials.data.splits)
        _warn_or_raise_about_fit_failures([r for c in candidates for r in c.results.values()], self.error_score)
        skipped = trials.blank(np.nan) | {"fit_error": "skipped"}
        out = [dict(c.results.get(fold, skipped)) for c in candidates for fold in range(self.n_splits_)]
        if callable(self.scoring):
            _insert_error_scores(out, self.error_score)
        with warnings.catch_warnings():
            if not all(map(trials.is_complete, candidates)):
                warnings.filterwarnings("ignore", "One or more of the .* scores are non-finite")
            self.cv_results_ = self._format_results([c.parameters for c in candidates], self.n_splits_, out)
        self.multimetric_ = isinstance(out[0]["test_scores"], dict)
        if callable(self.scoring) and self.multimetric_:
            self._check_refit_for_multimetric(out[0]["test_scores"])
            metric = self.refit
        if self.refit or not self.multimetric_:
            self.best_index_ = self._select_best_index(self.refit, metric, self.cv_results_)
            self.best_params_ = self.cv_results_["params"][self.best_index_]
            if not callable(self.refit):
                self.best_score_ = self.cv_results_[f"mean_test_{metric}"][self.best_index_]
        self.scorer_ = scorer._scorers if isinstance(scorer, _MultimetricScorer) else scorer
