"""Kernel logistic regression."""

from __future__ import annotations

from typing import Self

import numpy as np
from sklearn.utils import check_random_state

from widemargin.estimators import entries, rules
from widemargin.estimators.arguments import ClassWeight, KernelArgument, RandomState
from widemargin.estimators.kernel_based import KernelEstimator, Placed
from widemargin.estimators.scoring import SoftmaxScoring
from widemargin.estimators.targets import known_labels, training_labels
from widemargin.fitting.basis import Centres
from widemargin.fitting.kernel_logistic import LogisticFit, certify_logistic, fit_logistic
from widemargin.models.kernel_model import KernelModel
from widemargin.models.outputs import NEVER, ClassScores
from widemargin.models.report import Certificate
from widemargin.runtime.arrays import UserData
from widemargin.runtime.control import Control
from widemargin.runtime.documentation import documented


@documented(entries.SHARED)
class KernelLogisticRegression(SoftmaxScoring[KernelModel[ClassScores]], KernelEstimator[ClassScores]):
    """Logistic regression in a kernel's feature space, with the softmax for more than two classes.

    Its support vectors are all the distinct training rows, or the centres.

    Parameters
    ----------
    {C, kernel, degree, gamma, coef0, class_weight, n_centers, random_state}
    tol : float, default=1e-8
        The largest duality gap, as a share of the objective, that counts as converged.
    {max_iter, max_time, n_jobs, verbose, warm_start, device}

    Attributes
    ----------
    {classes_, class_weight_, is_approximate_, support_, support_vectors_, dual_coef_, intercept_, coef_, kernel_}
    {shape_fit_, planes_, shift_, n_iter_, n_features_in_, feature_names_in_, fit_report_}

    Examples
    --------
    >>> from widemargin import KernelLogisticRegression
    >>> X = [[0, 0], [1, 1], [0, 1], [1, 0]]
    >>> KernelLogisticRegression(C=100).fit(X, [0, 0, 1, 1]).predict_proba([[0, 1]]).round(1)
    array([[0., 1.]])
    """

    C: float
    class_weight: ClassWeight
    n_centers: int | None
    random_state: RandomState
    _rules = {
        **KernelEstimator._rules,
        "C": rules.POSITIVE,
        "class_weight": rules.CLASS_WEIGHT,
        "n_centers": rules.whole_from(1) | rules.NONE,
        "random_state": rules.RANDOM_STATE,
    }
    is_approximate_: bool
    n_iter_: int

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: KernelArgument = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        class_weight: ClassWeight = None,
        n_centers: int | None = None,
        random_state: RandomState = 0,
        tol: float = 1e-8,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        warm_start: bool = False,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _fit(
        self, X: Placed, y: UserData, sample_weight: UserData, control: Control, previous: Self | None
    ) -> LogisticFit:
        rows, y = self._training_rows(X, y)
        labels = training_labels(y, sample_weight, self.class_weight)
        warm = self._warm_model(previous, rows)
        if warm is not None and not (
            np.array_equal(warm.outputs.classes, labels.classes) and warm.intercepts.min() > NEVER
        ):
            warm = None
        centres = (
            Centres() if self.n_centers is None else Centres(self.n_centers, check_random_state(self.random_state))
        )
        found = fit_logistic(rows, labels, self._chosen_kernel, self.C, centres, warm, control)
        self.is_approximate_ = found.is_approximate
        self.n_iter_ = found.report.iterations
        return found

    def _certify(self, X: UserData, y: UserData, sample_weight: UserData) -> Certificate:
        model, rows = self._with_its_training_rows(X)
        labels = known_labels(model.outputs, y, sample_weight, len(rows))
        return certify_logistic(model, rows, labels, self.C, self.tol, is_approximate=self.is_approximate_)
