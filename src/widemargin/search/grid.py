"""The grid search."""

from __future__ import annotations

import copy
import math
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Self

import numpy as np
import sklearn
import sklearn.model_selection
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ParameterGrid, StratifiedKFold, check_cv
from sklearn.utils import indexable

from widemargin.backends.cluster.shards import Cluster, connected
from widemargin.estimators.base import Estimator, in_memory, is_fitted_name
from widemargin.runtime import blas
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control, Options, running
from widemargin.runtime.limits import Limits
from widemargin.runtime.matrices import row_count
from widemargin.runtime.memory import budget_bytes
from widemargin.runtime.threads import thread_count
from widemargin.search import results, sklearn_internals
from widemargin.search.auto import search_automatically
from widemargin.search.candidates import Candidate
from widemargin.search.folds import Data, Rows, Split
from widemargin.search.pipelines import last_step, model_of
from widemargin.search.sample import compare_on_a_sample
from widemargin.search.scoring import Scoring, require_one_metric
from widemargin.search.sklearn_internals import Table
from widemargin.search.spread import SpreadTrials
from widemargin.search.timetable import Timetable, quietly_held_to, was_stopped_by
from widemargin.search.trials import Trials

_CALLER_OF_FIT = 4  # the stack level of the user's call, from a method that `_search` calls


class GridSearchCV(sklearn.model_selection.GridSearchCV):
    """scikit-learn's grid search, with work shared between the fits of a widemargin estimator.

    The estimator may stand alone or end a ``Pipeline``. With any other, this is scikit-learn's search.
    While a ``distributed.Client`` is open, the fits run on its workers.

    Parameters
    ----------
    estimator : estimator
        The estimator or pipeline to tune. It is cloned, and never changed.
    param_grid : dict, list of dicts or "auto"
        The values to try for each parameter, or several such grids. "auto" searches ``C`` (or ``nu`` or ``alpha``)
        and ``gamma``, coarse to fine. A candidate that it drops early has NaN for the folds that it skipped.
    scoring : str, callable, list, tuple or dict, optional
        A metric's name, a function ``scorer(estimator, X, y)``, or several. By default the estimator's ``score``.
    n_jobs : int, optional
        The most threads to use; by default all cores.
    refit : bool, str or callable, default=True
        Whether to fit the best candidate on all rows. With several metrics, the name of the one that decides.
        A function gets ``cv_results_`` and returns the index of the best candidate.
    cv : int, splitter or iterable, optional
        The number of folds (5 by default, and stratified for a classifier), a splitter, or pairs of training and
        test row numbers.
    verbose : int, default=0
        Whether to show the progress bar at once.
    pre_dispatch : int or str, default="2*n_jobs"
        How many jobs joblib queues. It counts only where scikit-learn's own search runs.
    error_score : "raise" or float, default=nan
        The score of a fit that fails, which also warns. With "raise", its error ends the search.
    return_train_score : bool, default=False
        Whether ``cv_results_`` also has the scores on the training rows.
    max_time : float, optional
        The most seconds for all of ``fit``, the refit included. It ends at most a second late, or a tenth of a longer
        limit. The search stops when the time left is what the refit should take, and ranks the candidates on the
        folds that they have finished or, if no fit could finish, on a sample. A ``ConvergenceWarning`` says if the
        ranking lacks folds, or if the refit was cut short. A limit that is not reached changes nothing.
    cache_size : float, default=2048
        The budget for all the concurrent fits' kernel values, in MiB.

    Attributes
    ----------
    cv_results_ : dict of arrays
        The parameters, times, scores and rank of each candidate that was tried, under scikit-learn's keys.
    best_estimator_ : estimator
        The best candidate, fitted on all rows. It exists only with ``refit``.
    best_score_ : float
        The best candidate's mean test score. It is absent if ``refit`` is a function, and NaN if there was no time
        to score any.
    best_params_ : dict
        The best candidate's parameters. With several metrics, the ``best_`` attributes exist only with ``refit``.
    best_index_ : int
        The best candidate's position in ``cv_results_``.
    scorer_ : callable or dict
        The scorer, or the scorers by name.
    n_splits_ : int
        The number of folds.
    refit_time_ : float
        The seconds that the refit took. It exists only with ``refit``.
    multimetric_ : bool
        Whether there are several metrics.
    classes_ : ndarray of shape (n_classes,)
        The labels of a refitted classifier.
    n_features_in_ : int
        The number of features that the refit saw.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if ``X`` had names.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import SVC, GridSearchCV
    >>> X, y = load_iris(return_X_y=True)
    >>> search = GridSearchCV(SVC(), {"C": [0.01, 10]}).fit(X, y)
    >>> search.best_params_
    {'C': 10}
    >>> bool(search.best_score_ > 0.95)
    True
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        param_grid: Mapping[str, object] | Sequence[Mapping[str, object]] | str,
        *,
        scoring: object = None,
        n_jobs: int | None = None,
        refit: bool | str | Callable[[Table], int] = True,
        cv: object = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        max_time: float | None = None,
        cache_size: float = 2048,
    ) -> None:
        super().__init__(
            estimator,
            param_grid,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.max_time = max_time
        self.cache_size = cache_size

    def fit(self, X: Rows, y: Rows = None, **params: object) -> Self:
        """Search, and refit the best candidate.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,), optional
            Their labels or targets.
        **params : dict
            ``groups`` for the splitter, and arguments of the estimator's ``fit``, such as ``sample_weight``.

        Returns
        -------
        self : GridSearchCV
            The fitted search.
        """
        self._check_own_parameters()
        limits = Limits.starting_now(self.max_time, budget=budget_bytes(self.cache_size))
        if lost := sklearn_internals.missing():
            self._require_plain(f"{lost[0]}, which scikit-learn {sklearn.__version__} lacks. Upgrade widemargin")
            return super().fit(X, y, **params)
        sklearn_internals.validate(self, [] if self._is_automatic else self.param_grid)
        grid = [{}] if self._is_automatic else list(ParameterGrid(self.param_grid))
        candidates = [Candidate.of(self.estimator, parameters) for parameters in grid]
        estimators = [candidate.estimator for candidate in candidates] or [self.estimator]
        is_ours = all(isinstance(last_step(estimator), Estimator) for estimator in estimators)
        if not is_ours or sklearn.get_config()["enable_metadata_routing"]:
            self._require_plain("a widemargin estimator, without metadata routing")
            return super().fit(X, y, **params)
        if not self._is_automatic and not any(grid):
            raise ValueError("param_grid is empty. Give values for some parameters, or pass 'auto'.")
        draft = copy.copy(self)  # an interrupted search leaves this one as it was
        draft.__dict__ = {name: value for name, value in vars(self).items() if not is_fitted_name(name)}
        draft._search(X, y, params, candidates, limits)
        self.__dict__ = draft.__dict__
        return self

    @property
    def _is_automatic(self) -> bool:
        return isinstance(self.param_grid, str) and self.param_grid == "auto"

    def _check_own_parameters(self) -> None:
        if self.max_time is not None and not (_is_finite(self.max_time) and self.max_time >= 0):
            raise ValueError(f"The 'max_time' parameter must be a number of seconds or None. Got {self.max_time!r}.")
        if not (_is_finite(self.cache_size) and self.cache_size > 0):
            raise ValueError(f"The 'cache_size' parameter must be a positive number of MiB. Got {self.cache_size!r}.")

    def _require_plain(self, needed: str) -> None:
        """Raise unless scikit-learn's own search can do what was asked."""
        if self._is_automatic or self.max_time is not None:
            raise ValueError(f"param_grid='auto' and max_time need {needed}.")

    def _search(self, X: Rows, y: Rows, params: Mapping[str, object], grid: list[Candidate], limits: Limits) -> None:
        scoring = Scoring.of(self)
        data = self._data(X, y, params)
        label = type(self).__name__
        with (
            running(label, Options(), limits, n_jobs=self.n_jobs, verbose=bool(self.verbose)) as control,
            connected() as cluster,
        ):
            trials = self._trials(data, scoring, control, cluster)
            # Other libraries' steps save and restore these two, and on several threads would restore each other's.
            with warnings.catch_warnings(), blas.single_threaded():
                if self._is_automatic:
                    search_automatically(trials)
                else:
                    trials.candidates.extend(grid)
                    trials.run(grid, data.folds, 1.0)
            self._rank(trials)
            if self.refit:
                self._refit(data.X if trials.prefix else X, trials)  # a bare model can leave Dask's rows where they are
        if trials.unconverged is not None:
            trials.unconverged._warn_unless_converged()

    def _data(self, X: Rows, y: Rows, params: Mapping[str, object]) -> Data:
        routed = sklearn_internals.route(self, {name: in_memory(value) for name, value in params.items()})
        X, y = indexable(in_memory(X), in_memory(y))
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        if isinstance(splitter, StratifiedKFold):
            _require_rows_in_each_class(y, splitter.n_splits)
        splits: list[Split] = [
            {"train": _row_numbers(train), "test": _row_numbers(test)}
            for train, test in splitter.split(X, y, **routed.split)
        ]
        if not splits:
            raise ValueError("No fits were performed: the CV iterator is empty.")
        return Data(X, y, splits, routed.fit, routed.score)

    def _trials(self, data: Data, scoring: Scoring, control: Control, cluster: Cluster | None) -> Trials:
        more_rows = row_count(data.X) / max(1, len(data.splits[0]["train"]))
        refit_growth = more_rows**2 if self.refit else 0.0  # a kernel fit's work is quadratic in its rows
        timetable = Timetable(control.limits, refit_growth)
        if cluster is not None:
            return SpreadTrials(self.estimator, data, scoring, timetable, control.progress, cluster)
        return Trials(self.estimator, data, scoring, timetable, control.progress, thread_count(self.n_jobs))

    def _rank(self, trials: Trials) -> None:
        needs_a_sample = trials.timetable.is_cut_short and not _has_a_fit(trials)
        if needs_a_sample:
            compare_on_a_sample(trials)
        # "auto" leaves its hopeless candidates unfinished, so there the finished ones are the contenders.
        folds = results.folds_to_rank_on(trials, prefer_finished=self._is_automatic)
        self._keep_results(trials, folds)
        if needs_a_sample:
            how = "the candidates are ranked on a sample" if _has_a_fit(trials) else "the first candidate is taken"
            message = f"No fit of the search could finish, so {how}."
        elif len(folds) < self.n_splits_:
            message = (
                f"The search was cut short, so the candidates are ranked on {len(folds)} of {self.n_splits_} folds."
            )
        else:
            return
        warnings.warn(f"{message} Raise max_time={self.max_time}.", ConvergenceWarning, stacklevel=_CALLER_OF_FIT)

    def _keep_results(self, trials: Trials, ranked_folds: Sequence[int]) -> None:
        metrics = results.metric_names(trials)
        self.cv_results_ = results.tabulate(self, trials, ranked_folds)
        self.n_splits_ = len(trials.data.splits)
        self.scorer_ = trials.scoring.named or trials.scoring.scorer
        self.multimetric_ = bool(metrics)
        if self.multimetric_:
            require_one_metric(self.refit, metrics)
        if self.refit or not self.multimetric_:
            metric = self.refit if self.multimetric_ else "score"
            self.best_index_ = results.best_index(self.cv_results_, self.refit, metric)
            self.best_params_ = self.cv_results_["params"][self.best_index_]
            if not callable(self.refit):
                self.best_score_ = self.cv_results_[f"mean_test_{metric}"][self.best_index_]

    def _refit(self, X: Rows, trials: Trials) -> None:
        started = time.perf_counter()
        best = Candidate.of(self.estimator, self.best_params_).estimator
        model = model_of(best)
        seconds = trials.timetable.seconds_for_the_refit(trials.preprocessing_seconds)
        with quietly_held_to(seconds, model):
            best.fit(X, trials.data.y, **trials.data.fit_arguments)
        self.best_estimator_ = best
        self.refit_time_ = time.perf_counter() - started
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_
        if was_stopped_by(seconds, model):
            warnings.warn(
                f"The refit was cut short, so best_estimator_ has not converged. Raise max_time={self.max_time}, "
                "or fit best_estimator_ again.",
                ConvergenceWarning,
                stacklevel=_CALLER_OF_FIT,
            )


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _has_a_fit(trials: Trials) -> bool:
    return any(candidate.fitted_folds for candidate in trials.candidates)


def _row_numbers(chosen: ArrayLike) -> Array:
    """A splitter may give numbers or a mask."""
    rows = np.asarray(chosen)
    return np.flatnonzero(rows) if rows.dtype == bool else rows


def _require_rows_in_each_class(y: ArrayLike, fold_count: int) -> None:
    classes, counts = np.unique(y, return_counts=True)
    if counts.min() < fold_count:
        raise ValueError(
            f"The class {classes.tolist()[counts.argmin()]!r} has only {counts.min()} row(s), too few for "
            f"{fold_count} folds. Use fewer folds or a plain KFold, or merge or drop that class."
        )
