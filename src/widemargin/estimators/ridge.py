"""Kernel ridge regression."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Callable, Set
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics.pairwise import PAIRWISE_KERNEL_FUNCTIONS, pairwise_kernels
from sklearn.utils import check_array, check_consistent_length, check_random_state

from widemargin.estimators import entries, rules
from widemargin.estimators.arguments import KernelArgument, RandomState
from widemargin.estimators.base import Attributes
from widemargin.estimators.kernel_based import NAMED_KERNELS, KernelEstimator, Placed, is_function
from widemargin.estimators.lazy import blockwise
from widemargin.estimators.targets import row_weights
from widemargin.estimators.views import View, floats
from widemargin.fitting.basis import Centres
from widemargin.fitting.distinct import Distinct
from widemargin.fitting.ridge import Regression, RidgeFit, certify_ridge, fit_ridge, fit_validated_ridge
from widemargin.fitting.rows import TrainingRows
from widemargin.gram.binding import PRECOMPUTED, AnyKernel
from widemargin.models.kernel_model import KernelModel
from widemargin.models.outputs import Values
from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array, Matrix, UserData
from widemargin.runtime.control import Control
from widemargin.runtime.documentation import documented
from widemargin.runtime.matrices import row_count, take_rows


class _Ridge(MultiOutputMixin, RegressorMixin, KernelEstimator[Values]):
    kernel_params: dict[str, object] | None
    fit_intercept: bool
    _rules = {
        **KernelEstimator._rules,
        "kernel": rules.one_of([*PAIRWISE_KERNEL_FUNCTIONS, PRECOMPUTED]) | rules.CALLABLE,
        "gamma": KernelEstimator._rules["gamma"] | rules.NONE,
        "degree": rules.NON_NEGATIVE,
        "kernel_params": rules.instance("a dict", dict) | rules.NONE,
        "fit_intercept": rules.BOOLEAN,
    }

    dual_coef_ = View[KernelModel[Values], Matrix](lambda model: model.outputs.values(model.weights))
    is_approximate_: bool
    n_iter_: int

    @property
    def X_fit_(self) -> Matrix:
        """The rows that ``dual_coef_`` weighs: the training rows, or the centres."""
        return self.support_vectors_

    @X_fit_.setter
    def X_fit_(self, rows: UserData) -> None:
        self.support_vectors_ = rows

    def _chosen_kernel(self, rows: TrainingRows, distinct: Distinct) -> AnyKernel:
        if callable(self.kernel) and is_function(self.kernel):
            function = functools.partial(self.kernel, **self.kernel_params or {})
            return function if _takes_blocks(function, rows.X) else functools.partial(pairwise_kernels, metric=function)
        name = "poly" if self.kernel == "polynomial" else self.kernel
        if callable(name) or name == PRECOMPUTED:
            return super()._chosen_kernel(rows, distinct)
        gamma = 1.0 if name == "chi2" and self.gamma is None else self._chosen_gamma(rows, distinct)
        if name in NAMED_KERNELS and (name != "poly" or self.degree == int(self.degree)):
            return NAMED_KERNELS[name](gamma, int(self.degree), self.coef0)
        parameters = {"gamma": gamma, "degree": self.degree, "coef0": self.coef0}
        return functools.partial(pairwise_kernels, metric=name, filter_params=True, **parameters)

    def _regression(self, rows: TrainingRows, y: UserData, sample_weight: UserData) -> Regression:
        targets = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        check_consistent_length(rows.X, targets)
        weights = row_weights(sample_weight, len(targets))
        return Regression(rows, targets.reshape(len(targets), -1), weights, _outputs_like(targets), self.fit_intercept)

    @abstractmethod
    def _alphas(self, targets: int) -> Array:
        """The alpha of each target."""

    def _noted(self, found: RidgeFit) -> RidgeFit:
        self.is_approximate_ = found.is_approximate
        self.n_iter_ = max(1, found.report.iterations)
        return found

    def _certify(self, X: UserData, y: UserData, sample_weight: UserData) -> Certificate:
        model, rows = self._with_its_training_rows(X)
        task = self._regression(rows, y, sample_weight)
        return certify_ridge(model, task, self._alphas(task.outputs.targets), is_approximate=self.is_approximate_)

    def _outputs_from(self, attributes: Attributes) -> Values:
        return _outputs_like(np.asarray(attributes["dual_coef_"]))

    def _by_centre(self, dual_coefficients: Array) -> Array:
        return dual_coefficients[:, None] if dual_coefficients.ndim == 1 else dual_coefficients

    def _model_from(self, attributes: Attributes, edited: Set[str]) -> KernelModel[Values]:
        """As in scikit-learn, a caller may prune ``dual_coef_`` and ``X_fit_`` together, or change the targets."""
        weights = floats(attributes["dual_coef_"])
        followed: dict[str, object] = {}
        is_pruned = len(attributes["support_"]) != len(weights) == row_count(attributes["support_vectors_"])
        if is_pruned and attributes["kernel_"] != PRECOMPUTED:
            followed["support_"] = np.arange(len(weights))
        if "intercept_" not in edited and not np.any(attributes["intercept_"]):
            followed["intercept_"] = np.zeros(weights.shape[1:] or 1)
        return super()._model_from({**attributes, **followed}, edited)

    @blockwise
    def predict(self, X: UserData) -> Array:
        """Return the fitted values, of shape (n_samples,) or (n_samples, n_targets) as ``y`` was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        """
        return self._scores(X, self._current_model().outputs.values)


def _outputs_like(values: Array) -> Values:
    return Values() if values.ndim == 1 else Values(values.shape[-1], is_flat=False)


def _takes_blocks(function: Callable[..., UserData], X: Matrix) -> bool:
    """scikit-learn's KernelRidge calls a function with two single rows, and its SVC with two sets of rows."""
    some, others = np.split(np.arange(7) % row_count(X), [2])  # of two sizes that are unlike each other
    try:
        return np.shape(function(take_rows(X, some), take_rows(X, others))) == (len(some), len(others))
    except (ValueError, TypeError):
        return False


@documented(entries.RIDGE)
class KernelRidge(_Ridge):
    """Kernel ridge regression, which never needs the whole kernel matrix in memory.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1
        The weight of ``|w|^2`` against the summed squared errors.
    {kernel, gamma, degree, coef0, kernel_params, fit_intercept, n_centers, random_state, tol, max_iter, max_time}
    {n_jobs, verbose, device}

    Attributes
    ----------
    {X_fit_, is_approximate_, support_, support_vectors_, dual_coef_, intercept_, coef_, kernel_, shape_fit_}
    {planes_, shift_, n_iter_, n_features_in_, feature_names_in_, fit_report_}

    Examples
    --------
    >>> from widemargin import KernelRidge
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.0, 2.0, 4.0, 6.0]
    >>> KernelRidge(alpha=1e-9).fit(X, y).predict([[5.0]]).round(2)
    array([10.])
    """

    alpha: ArrayLike
    n_centers: int | None
    random_state: RandomState
    _rules = {
        **_Ridge._rules,
        "alpha": rules.NON_NEGATIVE | rules.ARRAY_LIKE,
        "n_centers": rules.whole_from(1) | rules.NONE,
        "random_state": rules.RANDOM_STATE,
    }
    _can_shard = True

    def __init__(
        self,
        alpha: ArrayLike = 1,
        *,
        kernel: KernelArgument = "linear",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, object] | None = None,
        fit_intercept: bool = False,
        n_centers: int | None = None,
        random_state: RandomState = 0,
        tol: float = 1e-5,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _alphas(self, targets: int) -> Array:
        alphas = check_array(np.atleast_1d(self.alpha), ensure_2d=False, dtype=np.float64, input_name="alpha")
        if alphas.shape not in ((1,), (targets,)) or alphas.min() < 0:
            raise ValueError(f"alpha must be one number of at least 0, or one for each of the {targets} targets.")
        return np.broadcast_to(alphas, targets)

    def _fit(
        self, X: Placed, y: UserData, sample_weight: UserData, control: Control, previous: Self | None
    ) -> RidgeFit:
        task = self._regression(*self._training_rows(X, y), sample_weight)
        centres = (
            Centres() if self.n_centers is None else Centres(self.n_centers, check_random_state(self.random_state))
        )
        return self._noted(fit_ridge(task, self._alphas(task.outputs.targets), self._chosen_kernel, centres, control))


@documented(entries.RIDGE)
class KernelRidgeCV(_Ridge):
    """`KernelRidge` with the ``alpha`` that has the least exact leave-one-out error. The limit is 20,000 rows.

    Parameters
    ----------
    alphas : array-like of positive floats, default=(0.1, 1.0, 10.0)
        The values to choose among.
    {kernel, gamma, degree, coef0, kernel_params, fit_intercept, tol, max_iter, max_time, n_jobs, verbose, device}

    Attributes
    ----------
    {X_fit_, is_approximate_, support_, support_vectors_, dual_coef_, intercept_, coef_, kernel_, shape_fit_}
    {planes_, shift_, n_iter_, n_features_in_, feature_names_in_, fit_report_}
    alpha_ : float
        The best of them.
    loo_errors_ : ndarray of shape (n_alphas,)
        The weighted mean squared leave-one-out error.
    best_score_ : float
        Minus the least of those.
    cv_results_ : ndarray of shape (n_samples, n_alphas) or (n_samples, n_targets, n_alphas)
        Each row's squared leave-one-out error.

    Examples
    --------
    >>> from widemargin import KernelRidgeCV
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.0, 2.0, 4.0, 6.0]
    >>> KernelRidgeCV(alphas=[0.1, 10.0]).fit(X, y).alpha_
    0.1
    """

    alphas: ArrayLike
    _rules = {**_Ridge._rules, "alphas": rules.ARRAY_LIKE | rules.FINITE}
    alpha_: float
    loo_errors_: Array
    best_score_: float
    cv_results_: Array

    def __init__(
        self,
        alphas: ArrayLike = (0.1, 1.0, 10.0),
        *,
        kernel: KernelArgument = "linear",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, object] | None = None,
        fit_intercept: bool = False,
        tol: float = 1e-5,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _alphas(self, targets: int) -> Array:
        return np.full(targets, self.alpha_)

    def _fit(
        self, X: Placed, y: UserData, sample_weight: UserData, control: Control, previous: Self | None
    ) -> RidgeFit:
        task = self._regression(*self._training_rows(X, y), sample_weight)
        alphas = check_array(np.atleast_1d(self.alphas), ensure_2d=False, dtype=np.float64, input_name="alphas")
        if alphas.ndim > 1 or alphas.min() <= 0:
            raise ValueError(f"alphas must be a list of positive numbers, not {self.alphas!r}.")
        found = fit_validated_ridge(task, alphas, self._chosen_kernel, control)
        self.cv_results_ = task.outputs.values(found.squared_errors)
        self.loo_errors_ = found.mean_errors
        self.alpha_ = float(alphas[found.mean_errors.argmin()])
        self.best_score_ = -float(found.mean_errors.min())
        return self._noted(found)
