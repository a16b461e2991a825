"""What the kernel SVMs share: the choice of a Gram for the dual solver."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.backends.cluster.shards import Shards
from widemargin.estimators.base import POSITIVE
from widemargin.estimators.integrity import WHOLE, require, require_array
from widemargin.estimators.kernel_based import DEVICE, KernelEstimator
from widemargin.fitting.distinct import Distinct
from widemargin.fitting.large_columns import may_have_large_columns
from widemargin.fitting.primal import FEWEST_ROWS
from widemargin.gram.base import Gram
from widemargin.gram.design import far_offsets, shifted
from widemargin.gram.linear import LinearGram
from widemargin.kernels.builtin import is_linear
from widemargin.models.machine import KernelMachine
from widemargin.models.report import Certificate, FitReport
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.solvers.formulations import Formulation

_FEWEST_ROUGH_ROWS = 1500


class KernelSVM(KernelEstimator):
    _parameter_constraints = (
        KernelEstimator._parameter_constraints
        | {
            "cache_size": [POSITIVE],
            "shrinking": ["boolean"],
        }
        | DEVICE
    )
    _can_shard = True
    _ignores_shifts = True  # as any model does whose coefficients sum to zero

    @property
    def _is_standard(self) -> bool:
        """Whether the problem is one of ours. A subclass's may depend on the rows' number, order or total weight.

        So its rows are not merged or shifted, and its pairs of classes are not stacked.
        """
        return str(type(self)._formulate.__module__).startswith("widemargin.")

    def _distinct(self, X: Any, targets: Array, weights: Array) -> Distinct:
        return super()._distinct(X, targets, weights) if self._is_standard else Distinct.as_given(weights)

    def _bind(self, X: Any, distinct: Distinct, control: Control, largest_problem: int) -> tuple[Gram, Array | None]:
        """Settle the kernel. Return its Gram on the distinct rows, and what was subtracted from them, if anything."""
        self.kernel_, rows, offsets = self._resolve_kernel(X, distinct), distinct.rows, None
        if is_linear(self.kernel_):
            offsets = far_offsets(X) if self._ignores_shifts and self._is_standard else None
            X = X if offsets is None else shifted(X, offsets)
            is_here = self._device is None and not isinstance(X, Shards)
            cost = getattr(self, "C", 1.0) * distinct.weights.max()
            if is_here and (largest_problem >= FEWEST_ROWS or may_have_large_columns(X, cost)):
                return LinearGram(X[rows]), offsets
        return self._gram(
            X, rows, rough_first=largest_problem > _FEWEST_ROUGH_ROWS, budget=control.limits.budget
        ), offsets

    def _warm_scale(self, previous: Any) -> float:
        """Where most support vectors were at their bound, they will be again under a new C."""
        ratio = getattr(self, "C", 1.0) / getattr(previous, "_fitted_C", math.nan)
        return ratio if 2 * len(previous.bounded_support_) > len(previous.support_) and 0 < ratio < math.inf else 1.0

    def _restore(self) -> None:
        super()._restore()
        self._fitted_C = getattr(self, "C", 1.0)

    def _check_attributes(self) -> None:
        super()._check_attributes()
        require_array(self, "n_support_", WHOLE, (len(getattr(self, "classes_", [0])),))
        counts = self.n_support_.tolist()
        require(min(counts) >= 0 and sum(counts) == len(self.support_), self, "n_support_ does not count support_")
        for name in {"free_support_", "bounded_support_"} & vars(self).keys():
            require_array(self, name, WHOLE, (None,))
            require(np.isin(getattr(self, name), self.support_).all(), self, f"{name} is not a part of support_")

    def _finish(
        self, report: FitReport, offsets: Array | None, planes: dict[int, Array], data: tuple[Any, Any, Any]
    ) -> FitReport:
        """Undo the shift, keep the ``planes`` of the scores that have one, and return the finished model's report."""
        if offsets is not None:
            self.shift_ = offsets
        if planes:
            summed = self._build_machine().coefficients
            self.planes_ = summed.toarray() if sp.issparse(summed) else summed
            self.planes_[list(planes)] = list(planes.values())
        if offsets is not None:
            self.intercept_ = self.intercept_ - self._build_machine().coefficients @ offsets
        # In these cases the model's own scores round otherwise than the solver's did, by enough to matter.
        is_delicate = offsets is not None or planes or report.status == "precision_limit"
        if is_delicate and not isinstance(data[0], Shards):
            proof = self._judge(self._build_machine(), *data)
            is_denied = report.status == "converged" and not proof.kkt_violation <= self.tol
            report = replace(report, **vars(proof), status="precision_limit" if is_denied else report.status)
        self.fit_status_ = int(report.status != "converged")
        return report

    def _certify(self, X: Any, y: Any, sample_weight: Any) -> Certificate:
        X = self._certifiable(X)
        return self._judge(self._fresh_machine(X), X, y, sample_weight)

    @abstractmethod
    def _judge(self, machine: KernelMachine, X: Any, y: Any, sample_weight: Any) -> Certificate:
        """The certificate of a machine, which may be changed, on the training data."""

    @staticmethod
    def _judge_score(
        machine: KernelMachine, number: int, formulation: Formulation, coefficients: Array, scores: Array
    ) -> Certificate:
        """The certificate of one of the machine's scores, whose values at the rows are given with the intercept."""
        intercept = machine.intercepts[number]
        level = 0.0
        if machine.origin is not None:  # measured from there, the sums do not cancel
            level = float((machine.coefficients[[number]] @ machine.origin)[0])
        proof = formulation.certify(coefficients, scores - (intercept + level), intercept + level)
        if machine.planes is None:
            return proof
        summed = machine.summed_coefficients[[number]]
        summed = summed.toarray() if sp.issparse(summed) else summed
        return formulation.with_plane(proof, coefficients, machine.planes[number], summed[0])
