"""What the kernel SVMs share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from widemargin.estimators import rules
from widemargin.estimators.base import Attributes
from widemargin.estimators.kernel_based import KernelEstimator
from widemargin.estimators.views import View
from widemargin.fitting.rows import ClusterFeatures, TrainingRows
from widemargin.fitting.svm import Recipe, SvmFit
from widemargin.kernels.base import Kernel
from widemargin.models.checks import require
from widemargin.models.kernel_model import KernelModel, Meaning
from widemargin.models.outputs import Outputs
from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array, Matrix
from widemargin.runtime.control import Options
from widemargin.runtime.memory import budget_bytes
from widemargin.solvers.formulations import Formulation

_NOTICEABLE = 0.01  # of tol. A model sums its huge coefficients class by class, which rounds worse than a shuffled sum
_PARTS_OF_SUPPORT = {"free_support_", "bounded_support_"}


def _dual_coefficients(model: KernelModel[Outputs]) -> Matrix:
    """As in scikit-learn, they are sparse if the support vectors are."""
    is_sparse = sp.issparse(model.centres) and isinstance(model.kernel, Kernel)
    return type(model.centres)(model.weights.T) if is_sparse else model.weights.T


class KernelSVM(KernelEstimator[Meaning]):
    shrinking: bool
    cache_size: float
    _rules = {**KernelEstimator._rules, "cache_size": rules.POSITIVE, "shrinking": rules.BOOLEAN}
    _can_shard = True
    _has_zero_sum = True

    dual_coef_ = View(_dual_coefficients)
    fit_status_: int
    free_support_: Array
    bounded_support_: Array
    any_width_: bool  # these two are only for a model from a LIBSVM file
    first_feature_: int
    _fitted_cost: float | None = None

    @abstractmethod
    def _formulate(self, targets: Array, weights: Array, /) -> Formulation:
        """The dual problem of these rows. A classifier's targets are +1 and -1."""

    @property
    def _cost(self) -> float:
        return 1.0

    def _options(self) -> Options:
        return Options(self.tol, self.shrinking)

    def _budget(self) -> int:
        return budget_bytes(self.cache_size)

    def _adopt(self, edits: Attributes) -> None:
        super()._adopt(edits)
        for name in _PARTS_OF_SUPPORT & vars(self).keys():  # the edit may have pruned some
            rows = np.asarray(vars(self)[name])
            vars(self)[name] = rows[np.isin(rows, self._model.rows)]

    def _check_notes(self) -> None:
        super()._check_notes()
        for name in _PARTS_OF_SUPPORT:
            rows = np.asarray(vars(self).get(name, ()))
            require(rows.ndim == 1 and np.isin(rows, self._model.rows).all(), f"{name} is not a part of support_")

    def _recipe(self) -> Recipe:
        is_standard = str(type(self)._formulate.__module__).startswith("widemargin.")
        return Recipe(self._chosen_kernel, self._formulate, self._cost, is_standard, self._has_zero_sum)

    def _warm_weights(
        self, previous: Self | None, model: KernelModel[Meaning] | None, rows: TrainingRows
    ) -> Array | None:
        if previous is None or model is None:
            return None
        weights = model.weights_by_row(len(rows))
        # Where most support vectors were at their bound, they will be again under a new C.
        if previous._fitted_cost is not None and 2 * len(previous.bounded_support_) > len(model.rows):
            ratio = self._cost / previous._fitted_cost
            weights *= ratio if 0 < ratio < np.inf else 1.0
        return weights

    def _finished(
        self, found: SvmFit[Meaning], rows: TrainingRows, certify: Callable[[KernelModel[Meaning]], Certificate]
    ) -> SvmFit[Meaning]:
        """Write the notes. Where the model's scores round otherwise than the solver's, they have the last word."""
        model = found.model
        report = found.report
        rounding = np.finfo(np.float64).eps * np.abs(model.weights).sum(axis=0).max(initial=0)
        has_own_planes = model.origin is not None or model.planes is not None
        is_delicate = has_own_planes or rounding > _NOTICEABLE * self.tol or report.status == "precision_limit"
        if is_delicate and report.is_known and not isinstance(rows, ClusterFeatures):
            proof = certify(model)
            is_denied = report.status == "converged" and not proof.kkt_violation <= self.tol
            report = replace(report, **vars(proof), status="precision_limit" if is_denied else report.status)
        support = model.rows.astype(np.int32)
        self.free_support_ = support[~found.is_bounded]
        self.bounded_support_ = support[found.is_bounded]
        self.fit_status_ = int(report.status != "converged")
        self._fitted_cost = self._cost
        return replace(found, report=report)
