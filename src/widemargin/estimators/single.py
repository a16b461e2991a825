"""The kernel SVMs that solve one problem and give one score: regression and novelty detection."""

from __future__ import annotations

from abc import abstractmethod
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin, RegressorMixin
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import _num_samples

from widemargin import losses
from widemargin.estimators.base import NON_NEGATIVE, POSITIVE
from widemargin.estimators.kernel_svm import KernelSVM
from widemargin.estimators.lazy import blockwise
from widemargin.estimators.targets import real_targets, row_weights
from widemargin.fitting.binary import summarise, train
from widemargin.models.machine import KernelMachine
from widemargin.models.report import Certificate, FitReport
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.solvers.formulations import EpsilonRegression, Formulation, NuRegression, OneClass

_NU = [Interval(Real, 0, 1, closed="right")]


class _SingleProblem(KernelSVM):
    @abstractmethod
    def _formulate(self, targets: Array, weights: Array) -> Formulation: ...

    def _targets(self, y: Any, rows: int) -> Array:
        return real_targets(y, rows)

    def _fit(self, X: Any, y: Any, sample_weight: Any, control: Control, previous: Any) -> FitReport:
        X, y = self._training_data(X, y)
        targets = self._targets(y, _num_samples(X))
        distinct = self._distinct(X, targets, row_weights(sample_weight, len(targets)))
        warm = None
        if previous is not None and previous._was_fitted_on(X):
            warm = distinct.gather(previous._coefficients_by_row(len(targets))[:, 0]) * self._warm_scale(previous)
        formulation = self._formulate(targets[distinct.rows], distinct.weights)
        gram, offsets = self._bind(X, distinct, control, len(distinct.rows))
        solution = train(gram, formulation, control, warm)[0]
        _, rows, coefficients, at_bound = distinct.share_out(solution.support, solution.coefficients, solution.bounds)
        order = np.argsort(rows)
        self._keep_support(X, rows[order], coefficients[None, order], np.array([solution.intercept]))
        self.free_support_, self.bounded_support_ = (
            self.support_[~at_bound[order]],
            self.support_[at_bound[order]],
        )
        self.n_support_ = np.array([len(rows)], np.int32)
        self.n_iter_ = solution.iterations
        planes = {} if solution.plane is None else {0: solution.plane}
        return self._finish(summarise([solution]), offsets, planes, (X, y, sample_weight))

    def _judge(self, machine: KernelMachine, X: Any, y: Any, sample_weight: Any) -> Certificate:
        rows = _num_samples(X)
        formulation = self._formulate(self._targets(y, rows), row_weights(sample_weight, rows))
        return self._judge_score(
            machine, 0, formulation, self._coefficients_by_row(rows)[:, 0], machine.scores(X)[:, 0]
        )


class _Regressor(RegressorMixin, _SingleProblem):
    _parameter_constraints = _SingleProblem._parameter_constraints | {"C": [POSITIVE]}

    @blockwise
    def predict(self, X: Any) -> Array:
        """Return the fitted function's values, of shape (n_samples,)."""
        return self._scores(X, np.ravel)


class SVR(_Regressor):
    """Support vector regression.

    Parameters
    ----------
    C : float, default=1.0
        The cost of each unit of error outside the tube.
    epsilon : float, default=0.1
        The tube's half-width, in the target's units.

    The other parameters and the attributes are those of `SVC` that do not concern classes.
    """

    _parameter_constraints = _Regressor._parameter_constraints | {
        "epsilon": [NON_NEGATIVE],
        "C": [Interval(Real, 0, None, closed="right")],
    }

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _formulate(self, targets: Array, weights: Array) -> Formulation:
        return EpsilonRegression(targets, self.C * weights, self.epsilon)

    def slack(self, X: Any, y: Any) -> Array:
        """Return how far each row lies outside the tube."""
        predicted = self.predict(X)
        return losses.epsilon_insensitive(real_targets(y, len(predicted)) - predicted, self.epsilon)


class NuSVR(_Regressor):
    """Support vector regression that finds its own tube width.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the weight lies outside the tube, and at least this share is support vectors.

    The other parameters, and the attributes, are those of `SVR`.
    """

    _parameter_constraints = _Regressor._parameter_constraints | {"nu": _NU}

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _formulate(self, targets: Array, weights: Array) -> Formulation:
        return NuRegression(targets, self.C * weights, self.nu)


class OneClassSVM(OutlierMixin, _SingleProblem):
    """Novelty detection: a boundary around most of the training rows.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the weight lies outside, and at least this share is support vectors.

    The other parameters and the attributes are those of `SVC` that do not concern classes.
    """

    _parameter_constraints = _SingleProblem._parameter_constraints | {"nu": _NU}
    _ignores_shifts = False

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the boundary. ``y`` is ignored."""
        return super().fit(X, None, sample_weight)

    def _targets(self, y: Any, rows: int) -> Array:
        return np.zeros(rows)

    def _formulate(self, targets: Array, weights: Array) -> Formulation:
        return OneClass(weights, self.nu)

    @property
    def offset_(self) -> Array:
        """What `score_samples` exceeds `decision_function` by."""
        return -self.intercept_

    @blockwise
    def decision_function(self, X: Any) -> Array:
        """Return scores of shape (n_samples,), which are negative for outliers."""
        return self._scores(X, np.ravel)

    @blockwise
    def score_samples(self, X: Any) -> Array:
        """Return the scores without the offset."""
        return self.decision_function(X) + self.offset_

    @blockwise
    def predict(self, X: Any) -> Array:
        """Return 1 for each inlier and -1 for each outlier."""
        return self._scores(X, lambda scores: np.where(scores[:, 0] >= 0, 1, -1), signs_only=True)
