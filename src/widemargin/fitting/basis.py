"""What kernel ridge and kernel logistic regression share: Nystrom centres, and Grams that are checked."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from widemargin.fitting import plan
from widemargin.fitting.distinct import Distinct
from widemargin.fitting.rows import TrainingRows
from widemargin.gram.base import Gram
from widemargin.gram.binding import AnyKernel
from widemargin.gram.nystrom import NystromDesign
from widemargin.kernels.base import Kernel
from widemargin.models.audit import audit
from widemargin.models.kernel_model import KernelModel
from widemargin.models.outputs import Outputs
from widemargin.runtime.arrays import Array
from widemargin.runtime.memory import require_room
from widemargin.solvers.solution import Solution

_BYTES_PER_SQUARED_CENTRE = 48.0  # six matrices: the factor, its inverse, the moments, and their factors
_HARMLESS_LOSS = 100  # times the penalty. What the dropped centres could add is a bound, and a loose one


@dataclass(frozen=True)
class Centres:
    """What a user asked of the Nystrom approximation."""

    count: int | None = None
    generator: np.random.RandomState | None = None

    def basis(self, rows: TrainingRows, kernel: AnyKernel, distinct: Distinct, *, is_ridge: bool) -> plan.Basis:
        features = rows.plain_features(kernel)
        width = None if features is None else features.shape[1]
        return plan.for_basis(len(distinct.rows), width, self.count, is_ridge=is_ridge)

    def design(self, gram: Gram) -> NystromDesign:
        assert self.count is not None
        assert self.generator is not None
        need = _BYTES_PER_SQUARED_CENTRE * self.count**2
        require_room(need, f"A fit with n_centers={self.count:,}", "Use fewer centres.")
        return NystromDesign(gram, self.generator.choice(gram.size, self.count, replace=False))


def doubting_lost_centres(solution: Solution, design: NystromDesign, weight: float, penalty: float) -> Solution:
    """Centres that are lost in rounding may still have had a part in the fit, if it is hardly regularised."""
    is_harmless = design.largest_dropped * weight <= _HARMLESS_LOSS * penalty
    return solution if is_harmless or solution.status != "converged" else replace(solution, status="precision_limit")


def design_of(model: KernelModel[Outputs], rows: TrainingRows, distinct: Distinct) -> NystromDesign:
    """The Nystrom features of a fitted model's centres."""
    centres = np.flatnonzero(np.isin(distinct.rows, model.rows))
    return NystromDesign(rows.gram(model.kernel, distinct.rows), centres, keep_all=True)


def audited_gram(rows: TrainingRows, kernel: AnyKernel, distinct: Distinct, weights: Array) -> Gram:
    """A Gram for a certificate. A sample of its values, and of their products with ``weights``, is checked."""
    gram = rows.gram(kernel, distinct.rows)
    if isinstance(kernel, Kernel):
        own = rows.X[distinct.rows]
        everyone = np.arange(gram.size)
        audit(
            kernel, own, own, lambda some: gram.block(some, everyone), lambda some: gram.times(weights)[some], weights
        )
    return gram
