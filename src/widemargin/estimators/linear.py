"""The linear SVMs and logistic regression."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils._param_validation import Hidden, Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from widemargin import losses
from widemargin.estimators.base import NON_NEGATIVE
from widemargin.estimators.integrity import class_score_count
from widemargin.estimators.lazy import blockwise
from widemargin.estimators.linear_base import LinearEstimator, Task
from widemargin.estimators.scoring import CLASS_WEIGHT, ScoringMixin, SoftmaxMixin
from widemargin.estimators.targets import Labels, encode, real_targets, row_weights
from widemargin.runtime.arrays import Array
from widemargin.solvers.linear.loss import Logistic, Loss, Piecewise
from widemargin.solvers.linear.multiclass import CrammerSinger, Softmax

_DUAL = ["boolean", StrOptions({"auto"})]


class _LinearClassifier(ScoringMixin, LinearEstimator):
    _parameter_constraints = LinearEstimator._parameter_constraints | CLASS_WEIGHT | {"dual": _DUAL}

    @abstractmethod
    def _class_tasks(self, codes: Array, weights: Array, present: list[int]) -> list[Task]:
        """``codes`` number the classes that are ``present``."""

    def _tasks(self, y: Any, sample_weight: Any, rows: int, *, fitting: bool) -> tuple[list[Task], int]:
        if fitting:
            labels = Labels.of(y, sample_weight, self.class_weight)
            self.classes_, self.class_weight_, codes = labels.classes, labels.class_weight, labels.codes
        else:
            codes = encode(y, self.classes_, rows)
        weights = row_weights(sample_weight, rows) * self.class_weight_[codes]
        present = np.bincount(codes, weights, len(self.classes_)) > 0
        tasks = self._class_tasks(
            (np.cumsum(present) - 1).clip(min=0)[codes], weights, np.flatnonzero(present).tolist()
        )
        return tasks, 1 if len(present) == 2 else len(present)

    def _score_count(self) -> int:
        return class_score_count(self)

    def _two_classes(self, loss: Callable[[], Loss], present: list[int], share: float, *penalty: float) -> Task:
        """If other classes have no weight, the two get ``share`` of the one score each, with opposite signs."""
        if len(self.classes_) == 2:
            return Task(loss, [0], 1.0, *penalty)
        return Task(loss, present, np.array([-share, share]), *penalty)

    def _class_scores(self, X: Any) -> Array:
        return self._scores(X)


class LinearSVC(_LinearClassifier):
    """The linear support vector classifier. It needs no scaling of the features, and never penalises the intercept.

    Parameters
    ----------
    penalty : "l2" or "l1", default="l2"
        "l1" needs the squared hinge.
    loss : "squared_hinge" or "hinge", default="squared_hinge"
    tol : float, default=1e-4
        The largest duality gap, as a share of the objective, that counts as converged.
    C : float, default=1.0
    multi_class : "ovr" or "crammer_singer", default="ovr"
        The latter has its own hinge, and ignores ``loss`` and ``penalty``.
    fit_intercept : bool, default=True
    max_iter : int, default=1000
        The most rounds, or -1 for no limit. A fit takes a few dozen.
    class_weight, verbose, max_time, n_jobs, warm_start
        As in `SVC`.
    dual, intercept_scaling, random_state
        Accepted for scikit-learn's sake. They have no effect.

    Attributes
    ----------
    classes_, coef_, intercept_, n_features_in_, feature_names_in_, n_iter_
        As in scikit-learn.
    class_weight_ : ndarray of shape (n_classes,)
    fit_report_ : FitReport
    margin_ : float, or ndarray of shape (n_classes,)
        The margin's full width, ``2 / |w|``.
    """

    _parameter_constraints = _LinearClassifier._parameter_constraints | {
        "penalty": [StrOptions({"l1", "l2"})],
        "loss": [StrOptions({"hinge", "squared_hinge"})],
        "multi_class": [StrOptions({"ovr", "crammer_singer"})],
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
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self._keep(locals())

    def _class_tasks(self, codes: Array, weights: Array, present: list[int]) -> list[Task]:
        costs, joint = self.C * weights, self.multi_class == "crammer_singer"
        if (self.penalty, self.loss, joint) == ("l1", "hinge", False):
            raise ValueError("The combination of penalty='l1' and loss='hinge' is not supported: use 'squared_hinge'.")

        def against_the_rest(code: int) -> Loss:
            return Piecewise(np.where(codes == code, 1.0, -1.0), costs, squared=self.loss != "hinge" and not joint)

        if joint and len(present) > 2:
            return [Task(partial(CrammerSinger, codes, costs, len(present)), present)]
        # Crammer and Singer's two weight vectors are each half of the one, which halves the penalty.
        penalty = (0.5, 0.0) if joint else (1.0, 0.0) if self.penalty == "l2" else (0.0, 1.0)
        if len(present) == 2:
            return [self._two_classes(partial(against_the_rest, 1), present, 0.5 if joint else 1.0, *penalty)]
        return [Task(partial(against_the_rest, code), [row], 1.0, *penalty) for code, row in enumerate(present)]

    def _keep_solution(self, coefficients: Array, intercepts: Array, iterations: int) -> None:
        self.coef_, self.intercept_, self.n_iter_ = coefficients, intercepts, iterations

    @property
    def margin_(self) -> Any:
        check_is_fitted(self)
        with np.errstate(divide="ignore"):
            widths = 2 / np.linalg.norm(self._theta()[:-1], axis=0)
        return float(widths[0]) if len(widths) == 1 else widths

    def slack(self, X: Any, y: Any) -> Array:
        """Return each row's ``max(0, 1 - y f(x))``; with many classes, the largest over the problems."""
        scores = self._scores(X)
        codes = encode(y, self.classes_, len(scores))
        if scores.shape[1] == 1:
            return losses.hinge(np.where(codes, 1, -1) * scores[:, 0])
        is_own = codes[:, None] == np.arange(scores.shape[1])
        own, rival = scores[is_own], np.where(is_own, -np.inf, scores).max(axis=1)
        return losses.hinge(own - rival if self.multi_class == "crammer_singer" else np.minimum(own, -rival))


class LogisticRegression(SoftmaxMixin, _LinearClassifier):
    """Logistic regression, with the softmax for more than two classes.

    Parameters
    ----------
    penalty : "l2", "l1", "elasticnet" or None, optional
        By default ``l1_ratio`` alone decides.
    C : float, default=1.0
        ``float("inf")`` means no penalty.
    l1_ratio : float, default=0.0
        The penalty is ``l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2``.
    tol, fit_intercept, class_weight, max_iter, verbose, max_time, n_jobs, warm_start
        As in `LinearSVC`.
    dual, intercept_scaling, random_state, solver
        Accepted for scikit-learn's sake. They have no effect.

    Attributes
    ----------
    classes_, class_weight_, coef_, intercept_, n_features_in_, feature_names_in_, n_iter_, fit_report_
        As in `LinearSVC`.
    """

    _parameter_constraints = _LinearClassifier._parameter_constraints | {
        "penalty": [StrOptions({"l1", "l2", "elasticnet"}), None, Hidden(StrOptions({"deprecated"}))],
        "C": [Interval(Real, 0, None, closed="right")],
        "l1_ratio": [Interval(Real, 0, 1, closed="both"), None],
        "solver": [StrOptions({"lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"})],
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
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        self._keep(locals())

    def _class_tasks(self, codes: Array, weights: Array, present: list[int]) -> list[Task]:
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        ratio = {"l1": 1.0, "l2": 0.0}.get(self.penalty, float(self.l1_ratio or 0))
        unpenalised = self.penalty is None or math.isinf(self.C)
        costs, penalty = (weights, (0.0, 0.0)) if unpenalised else (self.C * weights, (1 - ratio, ratio))
        if len(present) == 2:
            return [self._two_classes(partial(Logistic, 2.0 * codes - 1, costs), present, 0.5, *penalty)]
        return [Task(partial(Softmax, codes, costs, len(present)), present, 1.0, *penalty)]

    def _keep_solution(self, coefficients: Array, intercepts: Array, iterations: int) -> None:
        self.coef_, self.intercept_, self.n_iter_ = coefficients, intercepts, np.array([iterations], np.int32)


class LinearSVR(RegressorMixin, LinearEstimator):
    """Linear support vector regression.

    Parameters
    ----------
    epsilon : float, default=0.0
        The tube's half-width, in the target's units.
    loss : "epsilon_insensitive" or "squared_epsilon_insensitive", default="epsilon_insensitive"

    The other parameters and the attributes are those of `LinearSVC` that do not concern classes.
    """

    _parameter_constraints = LinearEstimator._parameter_constraints | {
        "epsilon": [NON_NEGATIVE],
        "loss": [StrOptions({"epsilon_insensitive", "squared_epsilon_insensitive"})],
        "dual": _DUAL,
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
        random_state: Any = None,
        max_iter: int = 1000,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self._keep(locals())

    def _tasks(self, y: Any, sample_weight: Any, rows: int, *, fitting: bool) -> tuple[list[Task], int]:
        arguments = real_targets(y, rows), self.C * row_weights(sample_weight, rows), self.epsilon
        return [Task(partial(Piecewise, *arguments, squared=self.loss.startswith("squared")), [0])], 1

    def _keep_solution(self, coefficients: Array, intercepts: Array, iterations: int) -> None:
        self.coef_, self.intercept_, self.n_iter_ = coefficients[0], intercepts, iterations

    @blockwise
    def predict(self, X: Any) -> Array:
        """Return the fitted function's values, of shape (n_samples,)."""
        return self._scores(X).ravel()

    def slack(self, X: Any, y: Any) -> Array:
        """Return how far each row lies outside the tube."""
        predicted = self.predict(X)
        return losses.epsilon_insensitive(real_targets(y, len(predicted)) - predicted, self.epsilon)
