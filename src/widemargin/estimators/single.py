"""The kernel SVMs that solve one problem and give one score: regression and novelty detection."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Set
from typing import Self

import numpy as np
from sklearn.base import OutlierMixin, RegressorMixin

from widemargin import losses
from widemargin.estimators import entries, rules
from widemargin.estimators.arguments import KernelArgument
from widemargin.estimators.base import Attributes
from widemargin.estimators.kernel_based import Placed
from widemargin.estimators.kernel_svm import KernelSVM
from widemargin.estimators.lazy import blockwise
from widemargin.estimators.targets import real_targets, row_weights
from widemargin.estimators.views import View, floats
from widemargin.fitting.svm import SvmFit, fit_one_score
from widemargin.fitting.svm_certificates import certify_one_score
from widemargin.models.kernel_model import KernelModel, Meaning
from widemargin.models.outputs import Novelty, Outputs, Values
from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array, UserData
from widemargin.runtime.control import Control
from widemargin.runtime.documentation import documented
from widemargin.solvers.formulations import EpsilonRegression, Formulation, NuRegression, OneClass


class _SingleProblem(KernelSVM[Meaning]):
    n_iter_: int
    n_support_ = View[KernelModel[Outputs], Array](lambda model: np.array([len(model.rows)], np.int32))

    @abstractmethod
    def _targets(self, y: UserData, rows: int) -> Array: ...

    def _fit(
        self, X: Placed, y: UserData, sample_weight: UserData, control: Control, previous: Self | None
    ) -> SvmFit[Meaning]:
        rows, y = self._training_rows(X, y)
        targets = self._targets(y, len(rows))
        weights = row_weights(sample_weight, len(rows))
        warm = self._warm_weights(previous, self._warm_model(previous, rows), rows)
        found = fit_one_score(rows, targets, weights, self._outputs_from({}), self._recipe(), warm, control)
        self.n_iter_ = int(found.steps[0])
        return self._finished(
            found, rows, lambda model: certify_one_score(model, rows.X, self._formulate(targets, weights))
        )

    def _certify(self, X: UserData, y: UserData, sample_weight: UserData) -> Certificate:
        model, rows = self._with_its_training_rows(X)
        formulation = self._formulate(self._targets(y, len(rows)), row_weights(sample_weight, len(rows)))
        return certify_one_score(model, rows.X, formulation)

    def _model_from(self, attributes: Attributes, edited: Set[str]) -> KernelModel[Meaning]:
        if "n_support_" in edited and np.ravel(attributes["n_support_"]).tolist() != [len(attributes["support_"])]:
            raise ValueError("n_support_ does not count the support vectors")
        return super()._model_from(attributes, edited)


class _Regressor(RegressorMixin, _SingleProblem[Values]):
    C: float

    @property
    def _cost(self) -> float:
        return self.C

    def _targets(self, y: UserData, rows: int) -> Array:
        return real_targets(y, rows)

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
        return self._scores(X, np.ravel)


@documented(entries.SVM)
class SVR(_Regressor):
    """Support vector regression.

    Parameters
    ----------
    {kernel, degree, gamma, coef0, tol}
    C : float, default=1.0
        The cost of each unit of error outside the tube.
    {epsilon, shrinking, cache_size, verbose, max_iter, max_time, n_jobs, warm_start, device}

    Attributes
    ----------
    {n_support_, free_support_, bounded_support_, fit_status_, support_, support_vectors_, dual_coef_, intercept_}
    {coef_, kernel_, shape_fit_, planes_, shift_, n_iter_, n_features_in_, feature_names_in_, fit_report_}

    Examples
    --------
    >>> from widemargin import SVR
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.0, 2.0, 4.0, 6.0]
    >>> SVR(kernel="linear", C=100, epsilon=0).fit(X, y).predict([[5.0]]).round(2)
    array([10.])
    """

    epsilon: float
    _rules = {**KernelSVM._rules, "C": rules.POSITIVE_OR_INFINITE, "epsilon": rules.NON_NEGATIVE}

    def __init__(
        self,
        *,
        kernel: KernelArgument = "rbf",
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


@documented(entries.SVM)
class NuSVR(_Regressor):
    """Support vector regression that finds its own tube width.

    Parameters
    ----------
    {nu, C, kernel, degree, gamma, coef0, shrinking, tol, cache_size, verbose, max_iter, max_time, n_jobs}
    {warm_start, device}

    Attributes
    ----------
    {n_support_, free_support_, bounded_support_, fit_status_, support_, support_vectors_, dual_coef_, intercept_}
    {coef_, kernel_, shape_fit_, planes_, shift_, n_iter_, n_features_in_, feature_names_in_, fit_report_}

    Examples
    --------
    >>> from widemargin import NuSVR
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.0, 2.0, 4.0, 6.0]
    >>> NuSVR(kernel="linear", C=100).fit(X, y).predict([[5.0]]).round(2)
    array([10.])
    """

    nu: float
    _rules = {**KernelSVM._rules, "C": rules.POSITIVE, "nu": rules.SHARE}

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: KernelArgument = "rbf",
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


@documented(entries.SVM)
class OneClassSVM(OutlierMixin, _SingleProblem[Novelty]):
    """Novelty detection: a boundary around most of the training rows.

    Parameters
    ----------
    {kernel, degree, gamma, coef0, tol, nu, shrinking, cache_size, verbose, max_iter, max_time, n_jobs, warm_start}
    {device}

    Attributes
    ----------
    {n_support_, free_support_, bounded_support_, fit_status_, support_, support_vectors_, dual_coef_, intercept_}
    {coef_, kernel_, shape_fit_, planes_, shift_, n_iter_, n_features_in_, feature_names_in_, fit_report_}
    offset_ : ndarray of shape (1,)
        What `score_samples` exceeds `decision_function` by.

    Examples
    --------
    >>> from widemargin import OneClassSVM
    >>> OneClassSVM(nu=0.1).fit([[0.0], [0.5], [1.0], [1.5], [2.0]]).predict([[9.0]])
    array([-1])
    """

    nu: float
    _rules = {**KernelSVM._rules, "nu": rules.SHARE}
    _has_zero_sum = False
    offset_ = View[KernelModel[Novelty], Array](lambda model: -model.intercepts)

    def __init__(
        self,
        *,
        kernel: KernelArgument = "rbf",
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

    def fit(self, X: UserData, y: UserData = None, sample_weight: UserData = None) -> Self:
        """Fit the boundary.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            An integer equals repeating the row, and zero equals removing it.
        """
        return super().fit(X, None, sample_weight)

    def _targets(self, y: UserData, rows: int) -> Array:
        return np.zeros(rows)

    def _formulate(self, targets: Array, weights: Array) -> Formulation:
        return OneClass(weights, self.nu)

    def _outputs_from(self, attributes: Attributes) -> Novelty:
        return Novelty()

    def _model_from(self, attributes: Attributes, edited: Set[str]) -> KernelModel[Novelty]:
        if "offset_" in edited:
            attributes = {**attributes, "intercept_": -np.atleast_1d(floats(attributes["offset_"]))}
        return super()._model_from(attributes, edited)

    @blockwise
    def decision_function(self, X: UserData) -> Array:
        """Return scores of shape (n_samples,), which are negative for outliers.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        """
        return self._scores(X, np.ravel)

    @blockwise
    def score_samples(self, X: UserData) -> Array:
        """Return the scores without the offset.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        """
        return self.decision_function(X) - self._current_model().intercepts

    @blockwise
    def predict(self, X: UserData) -> Array:
        """Return 1 for each inlier and -1 for each outlier.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        """
        return self._scores(X, Novelty().labels, signs_only=True)
