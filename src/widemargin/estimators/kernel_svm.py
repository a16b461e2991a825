"""What the kernel SVMs share: the choice of a Gram for the dual solver."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from widemargin.compute.arrays import Array
from widemargin.compute.cluster import Shards
from widemargin.compute.control import Control
from widemargin.compute.memory import budget_bytes
from widemargin.estimators.base import POSITIVE
from widemargin.estimators.kernel_based import DEVICE, KernelEstimator
from widemargin.gram.base import Gram
from widemargin.gram.design import far_offsets, shifted
from widemargin.gram.linear import LinearGram
from widemargin.kernels.builtin import is_linear
from widemargin.models.machine import KernelMachine
from widemargin.training.distinct import Distinct
from widemargin.training.primal import FEWEST_ROWS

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
        return type(self)._formulate.__module__.startswith("widemargin.")

    def _distinct(self, X: Any, targets: Array, weights: Array) -> Distinct:
        return super()._distinct(X, targets, weights) if self._is_standard else Distinct.as_given(weights)

    def _bind(self, X: Any, distinct: Distinct, control: Control, largest_problem: int) -> tuple[Gram, Array | None]:
        """Settle the kernel. Return its Gram on the distinct rows, and what was subtracted from them, if anything."""
        control.budget, control.shrinking = budget_bytes(self.cache_size), self.shrinking
        self.kernel_, rows, offsets = self._resolve_kernel(X, distinct), distinct.rows, None
        if is_linear(self.kernel_):
            offsets = far_offsets(X) if self._ignores_shifts and self._is_standard else None
            X = X if offsets is None else shifted(X, offsets)
            is_here = self._device is None and not isinstance(X, Shards)
            if is_here and (largest_problem >= FEWEST_ROWS or getattr(self, "C", 0) == float("inf")):
                return LinearGram(X[rows]), offsets
        return self._gram(X, rows, rough_first=largest_problem > _FEWEST_ROUGH_ROWS, budget=control.budget), offsets

    def _warm_scale(self, previous: Any) -> float:
        """Where most support vectors were at their bound, they will be again under a new C."""
        ratio = getattr(self, "C", 1.0) / getattr(previous, "_fitted_C", math.nan)
        return ratio if 2 * len(previous.bounded_support_) > len(previous.support_) and 0 < ratio < math.inf else 1.0

    def _restore(self) -> None:
        super()._restore()
        self._fitted_C = getattr(self, "C", 1.0)

    def _build_machine(self) -> KernelMachine:
        machine = super()._build_machine()
        if hasattr(self, "shift_"):  # it cancels from the weights, but its rounding would not
            shift = np.pad(self.shift_, (0, self.n_features_in_ - len(self.shift_)))
            machine.coefficients = machine.weights_by_score() @ shifted(self.support_vectors_, shift)
        return machine

    def _unshift(self, offsets: Array | None) -> None:
        if offsets is not None:
            self.shift_ = offsets
            self.intercept_ = self.intercept_ - self._build_machine().coefficients @ offsets
