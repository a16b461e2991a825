"""Fits and scores candidates on folds, in chains that each start from the last solution."""

from __future__ import annotations

import collections
import copy
import math
import threading
import time
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import sklearn
from sklearn.base import clone
from sklearn.metrics._scorer import _BaseScorer, _MultimetricScorer, _PassthroughScorer
from sklearn.model_selection._validation import _score
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import _num_samples

from widemargin.estimators.kernel_svm import KernelSVM
from widemargin.kernels import RBF, ChiSquared, Kernel, Laplacian, Linear
from widemargin.kernels.builtin import is_linear
from widemargin.runtime.control import Control
from widemargin.runtime.memory import budget_bytes
from widemargin.runtime.threads import parallel_map
from widemargin.search.folds import Data, Fold, can_share_work, split_off_model

# The first of these that varies is the one along which a chain runs, in rising order.
_PATH_NAMES = ("C", "nu", "epsilon", "gamma")
_LEAST_PARALLEL_WORK = 4e6  # below it a fit is mostly Python, and threads would only queue for the GIL
_SMALL_FOLDS = 1 << 22  # entries of X, up to which folds are kept between rounds


@dataclass(eq=False)
class Candidate:
    parameters: dict[str, Any]
    estimator: Any
    results: dict[int, dict[str, Any]] = field(default_factory=dict)  # by fold, as scikit-learn records them
    is_first: bool = False  # one candidate is finished whatever the time, so that there is a best one


def _identity(parameters: dict[str, Any], names: Iterable[str]) -> tuple[Any, ...]:
    plain = (str, Real, type(None))
    values = ((name, parameters[name]) for name in sorted(names))
    # The type counts, as scikit-learn often takes 1 for a count and 1.0 for a share.
    return tuple((name, type(value), value if isinstance(value, plain) else id(value)) for name, value in values)


def _ignores_its_start(model: Any) -> bool:
    """Whether any start leads to the same model. A limit, or a kernel with local optima, makes the start count."""
    kernel = getattr(model, "kernel", "linear")
    is_convex = kernel in ("linear", "rbf", "laplacian", "chi2") or (kernel == "poly" and model.coef0 >= 0)
    is_convex = is_convex or type(kernel) in (Linear, RBF, Laplacian, ChiSquared)
    return is_convex and (model.max_iter == -1 or (not hasattr(model, "kernel") and model.max_iter >= 100))


def _sees_only_predictions(scorer: Any) -> bool:
    scorers = scorer._scorers.values() if isinstance(scorer, _MultimetricScorer) else [scorer]
    return all(isinstance(one, _BaseScorer | _PassthroughScorer) for one in scorers)


@dataclass
class Trials:
    estimator: Any
    data: Data
    scorer: Any
    metric: Any  # which of several scores to rank by
    error_score: Any
    with_train_scores: bool
    control: Control

    def __post_init__(self) -> None:
        self.prefix = f"{self.estimator.steps[-1][0]}__" if isinstance(self.estimator, Pipeline) else ""
        self.candidates: list[Candidate] = []
        self.unconverged: list[Any] = []
        self._folds: dict[Any, Fold] = {}
        self._lock, self._best, self._config = threading.Lock(), -np.inf, sklearn.get_config()

    def add(self, parameters: dict[str, Any], estimator: Any = None) -> Candidate:
        estimator = clone(self.estimator).set_params(**parameters) if estimator is None else estimator
        self.candidates.append(Candidate(parameters, estimator, is_first=not self.candidates))
        return self.candidates[-1]

    def first_fold(self) -> Fold:
        return self._fold(Candidate({}, self.estimator), 0)

    def is_complete(self, candidate: Candidate) -> bool:
        return len(candidate.results) == len(self.data.splits)

    def scores(self, candidate: Candidate, folds: Iterable[int]) -> np.ndarray:
        """The ranking score on each of these folds, or minus infinity where there is none."""
        found = [candidate.results.get(fold, {}).get("test_scores", np.nan) for fold in folds]
        found = [one.get(self.metric, next(iter(one.values()))) if isinstance(one, dict) else one for one in found]
        return np.nan_to_num(np.array(found, np.float64), nan=-np.inf)

    def run(self, candidates: Sequence[Candidate], folds: Sequence[int], share: float) -> None:
        """Evaluate, as far as time allows. ``share`` is the part of the whole search that this is."""
        chains = self._chains(candidates)
        tasks = [(self._fold(chain[0], fold), fold, chain) for fold in folds for chain in chains]
        if self.control.limits.deadline < np.inf:  # finish some candidates rather than start them all
            tasks.sort(key=lambda task: chains.index(task[2]))
        users, rows = collections.Counter(fold for fold, *_ in tasks), _num_samples(self.data.X)
        width = math.prod(getattr(self.data.X, "shape", (1,))[1:])
        # A chain holds either its fold's kernel matrix, beside the distances of two folds, or the model's own budget.
        self._is_sharing = (
            len(candidates) > 1 and 32 * rows**2 <= self.control.limits.budget and _sees_only_predictions(self.scorer)
        )
        self._is_sharing &= not self.prefix or (self.control.limits.deadline == np.inf and not self.with_train_scores)
        own = min(budget_bytes(getattr(split_off_model(self.estimator)[1], "cache_size", 200)), 16 * rows**2)
        at_once = (self.control.limits.budget - 16 * rows**2 * self._is_sharing) // (
            own + 8 * rows**2 * self._is_sharing
        )

        def run(task: tuple[Fold, int, list[Candidate]]) -> None:
            with sklearn.config_context(**self._config):
                self._run_chain(*task, share / (len(candidates) * len(folds)))
            with self._lock:
                users[task[0]] -= 1
                if not users[task[0]]:
                    task[0].release(keep_rows=rows * width <= _SMALL_FOLDS)

        is_large = rows**2 * (width + 16) > _LEAST_PARALLEL_WORK
        is_ours = all(can_share_work(c.estimator) for c in candidates)  # a user's own fit need not be safe for threads
        parallel_map(run, tasks, max(1, at_once) if is_large and is_ours else 1)

    def _fold(self, candidate: Candidate, number: int) -> Fold:
        names = [name for name in candidate.parameters if not name.startswith(self.prefix)]
        key = _identity(candidate.parameters, names), number
        return self._folds.setdefault(key, Fold(self.data, number, candidate.estimator))

    def _chains(self, candidates: Sequence[Candidate]) -> list[list[Candidate]]:
        def values(name: str) -> set[Any]:
            return {value for c in candidates if isinstance(value := c.parameters.get(name), Real)}

        names = [self.prefix + name for name in _PATH_NAMES]
        path = next((name for name in names if len(values(name)) > 1), "")
        chains = collections.defaultdict(list)
        for candidate in candidates:
            on_path = isinstance(candidate.parameters.get(path), Real)
            key = _identity(candidate.parameters, set(candidate.parameters) - {path}) if on_path else id(candidate)
            chains[key].append(candidate)
        return [sorted(chain, key=lambda c: c.parameters[path]) if chain[1:] else chain for chain in chains.values()]

    def _run_chain(self, fold: Fold, number: int, chain: list[Candidate], share: float) -> None:
        state: dict[str, Any] = {}
        for candidate in chain:
            seconds = np.inf if candidate.is_first else self.control.limits.seconds_left
            self._record(
                candidate, number, self._trial(fold, candidate, seconds, state) if seconds > 0 else None, share
            )

    def _record(self, candidate: Candidate, fold: int, result: dict[str, Any] | None, share: float) -> None:
        with self._lock:
            if result is not None:
                candidate.results[fold] = result
            if self.is_complete(candidate):
                self._best = max(self._best, self.scores(candidate, candidate.results).mean())
        self.control.progress.part(share).report(1.0, f"best {self._best:.4g}" if self._best > -np.inf else "")

    def _trial(self, fold: Fold, candidate: Candidate, seconds: float, state: dict[str, Any]) -> dict[str, Any] | None:
        started = time.perf_counter()
        is_shared = can_share_work(candidate.estimator)
        whole = candidate.estimator if is_shared else clone(candidate.estimator)
        model = split_off_model(whole)[1]
        if is_shared:
            model = copy.copy(model)
            if isinstance(getattr(model, "random_state", None), np.random.RandomState):
                model.random_state = copy.deepcopy(model.random_state)  # each fit draws the same, as a clone would
        previous = state.get("previous") if is_shared and _ignores_its_start(model) else None
        if seconds < np.inf:
            model.max_time = min(seconds, np.inf if model.max_time is None else model.max_time)
        names = ["test", "train"][: 1 + self.with_train_scores]
        try:
            if is_shared:
                inputs = self._inputs(fold.prepare(), model, state)
                model._fit_quietly(inputs["train"], fold.parts["train"].y, previous=previous, **fold.fit_parameters)
            else:
                whole.fit(*fold.raw("train"), **fold.all_fit_parameters())
        except Exception:
            if self.error_score == "raise":
                raise
            return self.blank(self.error_score) | {"fit_error": traceback.format_exc()}
        status = model.fit_report_.status if hasattr(model, "fit_report_") else "converged"
        if status == "max_time" and self.control.limits.seconds_left <= 0.1 * seconds < np.inf:
            return None
        if is_shared and status != "converged" and not self.unconverged:
            self.unconverged.append(model)
        state["previous"], fitted = model, time.perf_counter()
        result = {
            f"{name}_scores": self._scored(model, fold, name, inputs[name])
            if is_shared
            else self._score(whole, fold, name, *fold.raw(name))
            for name in names
        }
        return result | {"fit_time": fitted - started, "score_time": time.perf_counter() - fitted, "fit_error": None}

    def blank(self, score: float) -> dict[str, Any]:
        scores = dict.fromkeys(self.scorer._scorers, score) if isinstance(self.scorer, _MultimetricScorer) else score
        names = ["test_scores", "train_scores"][: 1 + self.with_train_scores]
        return {"fit_time": 0.0, "score_time": 0.0, "fit_error": None} | dict.fromkeys(names, scores)

    def _inputs(self, fold: Fold, model: Any, state: dict[str, Any]) -> dict[str, Any]:
        """What to fit and score on: the rows or, where sharing them pays, their kernel values."""
        train, plain = fold.parts["train"], {name: part.X for name, part in fold.parts.items()}
        is_formula = isinstance(model, KernelSVM) and (
            isinstance(model.kernel, Kernel | str) and model.kernel != "precomputed"
        )
        # These options look at the rows themselves, or cannot take a precomputed kernel.
        needs_rows = (
            getattr(model, "probability", False) is True
            or getattr(model, "device", None) not in (None, "cpu")
            or (isinstance(weights := getattr(model, "class_weight", None), dict) and not all(weights.values()))
        )
        if not (self._is_sharing and is_formula and _ignores_its_start(model)) or needs_rows:
            return plain
        if np.shape(train.X)[1:] < (100,):
            return plain
        kernel = model._kernel_for(train.X, fold.fit_parameters.get("sample_weight"))
        if state.get("formula") != kernel.traced():
            state["formula"], state["inputs"] = kernel.traced(), None
            if not is_linear(kernel) and fold.values().pays_for(kernel):
                state["inputs"] = {
                    name: fold.values().matrix(kernel, p.rows, train.rows) for name, p in fold.parts.items()
                }
        model.kernel = "precomputed" if state["inputs"] else model.kernel
        return state["inputs"] or plain

    def _scored(self, model: Any, fold: Fold, name: str, X: Any) -> Any:
        """Score a model that was fitted on the fold's prepared rows, of which ``X`` is the part of this ``name``."""
        # A step's fit_transform may differ from its transform, so training rows go through the steps again.
        if self.prefix and (not _sees_only_predictions(self.scorer) or (name == "train" and fold.steps is not None)):
            whole = Pipeline([*(fold.steps.steps if fold.steps else []), (self.prefix[:-2], model)])
            return self._score(whole, fold, name, *fold.raw(name))
        return self._score(model, fold, name, X, fold.parts[name].y)

    def _score(self, model: Any, fold: Fold, name: str, X: Any, y: Any) -> Any:
        return _score(model, X, y, self.scorer, fold.score_parameters(name), self.error_score)
