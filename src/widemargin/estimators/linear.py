"""The linear SVMs and logistic regression."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Self

import numpy as np
from sklearn.base import RegressorMixin

from widemargin import losses
from widemargin.estimators import entries, rules
from widemargin.estimators.arguments import ClassWeight, RandomState
from widemargin.estimators.base import Attributes
from widemargin.estimators.lazy import blockwise
from widemargin.estimators.linear_base import LinearEstimator
from widemargin.estimators.scoring import Scoring, SoftmaxScoring
from widemargin.estimators.targets import encode, known_labels, real_targets, row_weights, training_labels
from widemargin.fitting import tasks
from widemargin.fitting.labels import Labels
from widemargin.fitting.linear import LinearFit, certify_linear, fit_linear
from widemargin.fitting.tasks import Penalty, Task
from widemargin.models.linear_model import LinearModel
from widemargin.models.outputs import ClassScores, Values
from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array, UserData
from widemargin.runtime.control import Control
from widemargin.runtime.documentation import documented


class _LinearClassifier(Scoring[LinearModel[ClassScores]], LinearEstimator[ClassScores]):
    class_weight: ClassWeight
    n_iter_: int | Array
    _rules = {**LinearEstimator._rules, "class_weight": rules.CLASS_WEIGHT}

    @abstractmethod
    def _tasks(self, labels: Labels) -> list[Task]: ...

    def _fit(
        self, X: UserData, y: UserData, sample_weight: UserData, control: Control, previous: Self | None
    ) -> LinearFit[ClassScores]:
        X, y = self._training_data(X, y)
        labels = training_labels(y, sample_weight, self.class_weight)
        found = fit_linear(
            X,
            lambda rows: self._tasks(labels.on(rows)),
            labels.costs,
            labels.codes,
            ClassScores(labels.classes, labels.class_weights, self._is_logistic),
            control,
            fit_intercept=self.fit_intercept,
            previous=None if previous is None else previous._current_model(),
        )
        self.n_iter_ = np.array([found.rounds], np.int32) if self._is_logistic else found.rounds  # as in scikit-learn
        return found

    def _certify(self, X: UserData, y: UserData, sample_weight: UserData) -> Certificate:
        model = self._current_model()
        X = self._query(X, model)
        problems = self._tasks(known_labels(model.outputs, y, sample_weight, X.shape[0]))
        return certify_linear(X, problems, model.planes, model.intercepts, self.tol, fit_intercept=self.fit_intercept)


@documented(entries.LINEAR)
class LinearSVC(_LinearClassifier):
    """The linear support vector classifier. It needs no scaling of the features, and never penalises the intercept.

    Parameters
    ----------
    penalty : "l2" or "l1", default="l2"
        The norm of the weights. "l1" needs the squared hinge.
    loss : "squared_hinge" or "hinge", default="squared_hinge"
        The cost of a margin below 1.
    {dual, tol, C}
    multi_class : "ovr" or "crammer_singer", default="ovr"
        One class against the rest, or one joint hinge, which ignores ``loss`` and ``penalty``.
    {fit_intercept, intercept_scaling, class_weight, verbose, random_state, max_iter, max_time, n_jobs, warm_start}

    Attributes
    ----------
    {classes_, class_weight_, coef_, intercept_, n_iter_, n_features_in_, feature_names_in_, fit_report_}
    margin_ : float, or ndarray of shape (n_classes,)
        The margin's full width, ``2 / |w|``.

    Examples
    --------
    >>> from widemargin import LinearSVC
    >>> X, y = [[0.0], [1.0], [3.0], [4.0]], ["low", "low", "high", "high"]
    >>> LinearSVC().fit(X, y).predict([[0.5], [5.0]]).tolist()
    ['low', 'high']
    """

    penalty: str
    loss: str
    multi_class: str
    _rules = {
        **_LinearClassifier._rules,
        "penalty": rules.one_of(["l1", "l2"]),
        "loss": rules.one_of(["hinge", "squared_hinge"]),
        "multi_class": rules.one_of(["ovr", "crammer_singer"]),
    }

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: ClassWeight = None,
        verbose: int = 0,
        random_state: RandomState = None,
        max_iter: int = 1000,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self._keep(locals())

    def _tasks(self, labels: Labels) -> list[Task]:
        if self.multi_class == "crammer_singer":
            return tasks.crammer_singer(labels, self.C)
        if self.penalty == "l1" and self.loss == "hinge":
            raise ValueError("The combination of penalty='l1' and loss='hinge' is not supported: use 'squared_hinge'.")
        penalty = Penalty() if self.penalty == "l2" else Penalty(l2=0.0, l1=1.0)
        return tasks.one_against_the_rest(labels, self.C, penalty, squared=self.loss == "squared_hinge")

    @property
    def margin_(self) -> float | Array:
        """The margin's full width, ``2 / |w|``, for each score."""
        with np.errstate(divide="ignore"):
            widths = 2 / np.sqrt(self._current_model().planes.sparse().power(2).sum(axis=1))
        return float(widths[0]) if len(widths) == 1 else widths

    def slack(self, X: UserData, y: UserData) -> Array:
        """Return each row's ``max(0, 1 - y f(x))``; with many classes, the largest over the problems.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels or targets.
        """
        scores = self._scores(X)
        codes = encode(y, self.classes_, len(scores))
        if scores.shape[1] == 1:
            return losses.hinge(np.where(codes, 1, -1) * scores[:, 0])
        is_own = codes[:, None] == np.arange(scores.shape[1])
        own = scores[is_own]
        rival = np.where(is_own, -np.inf, scores).max(axis=1)
        return losses.hinge(own - rival if self.multi_class == "crammer_singer" else np.minimum(own, -rival))


@documented(entries.LINEAR)
class LogisticRegression(_LinearClassifier, SoftmaxScoring[LinearModel[ClassScores]]):
    """Logistic regression, with the softmax for more than two classes.

    Parameters
    ----------
    penalty : "l2", "l1", "elasticnet" or None, default="deprecated"
        By default ``l1_ratio`` alone decides.
    C : float, default=1.0
        The cost of each unit of loss. ``float("inf")`` means no penalty.
    l1_ratio : float, default=0.0
        The penalty is ``l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2``.
    {dual, tol, fit_intercept, intercept_scaling, class_weight, random_state, solver, max_iter, verbose}
    {warm_start, n_jobs, max_time}

    Attributes
    ----------
    {classes_, class_weight_, coef_, intercept_, n_iter_, n_features_in_, feature_names_in_, fit_report_}

    Examples
    --------
    >>> from widemargin import LogisticRegression
    >>> X, y = [[0.0], [1.0], [3.0], [4.0]], ["low", "low", "high", "high"]
    >>> LogisticRegression().fit(X, y).predict_proba([[2.0]]).round(2)
    array([[0.5, 0.5]])
    """

    penalty: str | None
    l1_ratio: float | None
    _rules = {
        **_LinearClassifier._rules,
        "penalty": rules.one_of(["l1", "l2", "elasticnet", "deprecated"]) | rules.NONE,
        "C": rules.POSITIVE_OR_INFINITE,
        "l1_ratio": rules.real("[0.0, 1.0]", lambda value: 0 <= value <= 1) | rules.NONE,
        "solver": rules.one_of(["lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"]),
    }

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: ClassWeight = None,
        random_state: RandomState = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        self._keep(locals())

    def _tasks(self, labels: Labels) -> list[Task]:
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        if self.penalty is None or math.isinf(self.C):
            return tasks.logistic(labels, 1.0, Penalty(l2=0.0))
        ratio = {"l1": 1.0, "l2": 0.0}.get(self.penalty, float(self.l1_ratio or 0))
        return tasks.logistic(labels, self.C, Penalty(l2=1 - ratio, l1=ratio))


@documented(entries.LINEAR)
class LinearSVR(RegressorMixin, LinearEstimator[Values]):
    """Linear support vector regression.

    Parameters
    ----------
    {epsilon, tol, C}
    loss : "epsilon_insensitive" or "squared_epsilon_insensitive", default="epsilon_insensitive"
        The cost of an error outside the tube.
    {fit_intercept, intercept_scaling, dual, verbose, random_state, max_iter, max_time, n_jobs, warm_start}

    Attributes
    ----------
    {intercept_, n_iter_, n_features_in_, feature_names_in_, fit_report_}
    coef_ : ndarray of shape (n_features,)
        The weights.

    Examples
    --------
    >>> from widemargin import LinearSVR
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.0, 2.0, 4.0, 6.0]
    >>> LinearSVR(C=100).fit(X, y).coef_.round(2)
    array([2.])
    """

    epsilon: float
    loss: str
    n_iter_: int
    _rules = {
        **LinearEstimator._rules,
        "epsilon": rules.NON_NEGATIVE,
        "loss": rules.one_of(["epsilon_insensitive", "squared_epsilon_insensitive"]),
    }

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: RandomState = None,
        max_iter: int = 1000,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self._keep(locals())

    def _tasks(self, targets: Array, weights: Array) -> list[Task]:
        return tasks.tube(targets, self.C * weights, self.epsilon, squared=self.loss.startswith("squared"))

    def _fit(
        self, X: UserData, y: UserData, sample_weight: UserData, control: Control, previous: Self | None
    ) -> LinearFit[Values]:
        X, y = self._training_data(X, y)
        targets = real_targets(y, X.shape[0])
        weights = row_weights(sample_weight, X.shape[0])
        found = fit_linear(
            X,
            lambda rows: self._tasks(targets[rows], weights[rows]),
            weights,
            None,
            Values(),
            control,
            fit_intercept=self.fit_intercept,
            previous=None if previous is None else previous._current_model(),
        )
        self.n_iter_ = found.rounds
        return found

    def _certify(self, X: UserData, y: UserData, sample_weight: UserData) -> Certificate:
        model = self._current_model()
        X = self._query(X, model)
        problems = self._tasks(real_targets(y, X.shape[0]), row_weights(sample_weight, X.shape[0]))
        return certify_linear(X, problems, model.planes, model.intercepts, self.tol, fit_intercept=self.fit_intercept)

    def _outputs_from(self, attributes: Attributes) -> Values:
        return Values()

    @blockwise
    def predict(self, X: UserData) -> Array:
        """Return the fitted function's values, of shape (n_samples,).

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        """
        return self._scores(X).ravel()

    def slack(self, X: UserData, y: UserData) -> Array:
        """Return how far each row lies outside the tube.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels or targets.
        """
        predicted = self.predict(X)
        return losses.epsilon_insensitive(real_targets(y, len(predicted)) - predicted, self.epsilon)
