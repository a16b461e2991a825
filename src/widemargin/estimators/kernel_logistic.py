"""Kernel logistic regression."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import _num_samples

from widemargin.estimators.base import POSITIVE
from widemargin.estimators.integrity import class_score_count
from widemargin.estimators.kernel_based import DEVICE, N_CENTERS, KernelEstimator
from widemargin.estimators.linear_base import NEVER
from widemargin.estimators.scoring import CLASS_WEIGHT, SoftmaxMixin
from widemargin.estimators.targets import Labels, encode, row_weights
from widemargin.fitting.binary import summarise
from widemargin.gram.design import Design, cheapest_design
from widemargin.gram.nystrom import NystromDesign
from widemargin.kernels.builtin import is_linear
from widemargin.models.report import Certificate, FitReport
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.solvers.kernel_newton import KernelNewton, bounds
from widemargin.solvers.linear.loss import Logistic, Loss
from widemargin.solvers.linear.multiclass import Softmax
from widemargin.solvers.linear.problem import LinearProblem, LinearSolution
from widemargin.solvers.linear.strategy import solve_linear


class KernelLogisticRegression(SoftmaxMixin, KernelEstimator):
    """Logistic regression in a kernel's feature space, with the softmax for more than two classes.

    Parameters
    ----------
    C : float, default=1.0
    kernel, degree, gamma, coef0, class_weight, max_iter, max_time, n_jobs, verbose, warm_start, device
        As in `SVC`.
    n_centers : int, optional
        If given, approximate the kernel by the Nystrom method on this many rows, drawn by ``random_state``.
    tol : float, default=1e-8
        The largest duality gap, as a share of the objective, that counts as converged.

    Attributes
    ----------
    support_, support_vectors_
        The distinct training rows, or the centres.
    dual_coef_ : ndarray of shape (1, n_support) or (n_classes, n_support)
    classes_, class_weight_, intercept_, kernel_, n_iter_, fit_report_
    is_approximate_ : bool
        Whether ``n_centers`` took effect.
    """

    _parameter_constraints = (
        KernelEstimator._parameter_constraints | N_CENTERS | CLASS_WEIGHT | DEVICE | {"C": [POSITIVE]}
    )

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        class_weight: Any = None,
        n_centers: int | None = None,
        random_state: Any = 0,
        tol: float = 1e-8,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        warm_start: bool = False,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _loss(self, codes: Array, weights: Array) -> tuple[Loss, Array]:
        """Return the loss, and the matrix that takes its outputs to the model's."""
        present, codes = np.unique(codes, return_inverse=True)
        spread = np.eye(len(self.classes_))[present]
        if len(present) > 2:
            return Softmax(codes, self.C * weights, len(present)), spread
        loss = Logistic(2.0 * codes - 1, self.C * weights)
        return loss, np.ones((1, 1)) if len(self.classes_) == 2 else np.diff(spread, axis=0) / 2

    def _theta(self, rows: int, distinct: Any, spread: Array) -> Array:
        """The model's coefficients on the distinct rows, and last its intercept, for the loss's outputs."""
        by_row = self._coefficients_by_row(rows)
        return np.vstack([distinct.gather(by_row), self.intercept_]) @ (spread.T / np.square(spread).sum(axis=1))

    def _fit(self, X: Any, y: Any, sample_weight: Any, control: Control, previous: Any) -> FitReport:
        X, y = self._training_data(X, y)
        labels = Labels.of(y, sample_weight, self.class_weight)
        self.classes_, self.class_weight_ = labels.classes, labels.class_weight
        distinct = self._distinct(X, labels.codes, labels.weights * labels.present[labels.codes])
        codes, self.kernel_ = labels.codes[distinct.rows], self._resolve_kernel(X, distinct)
        loss, spread = self._loss(codes, distinct.weights * labels.class_weight[codes])
        centres, self.planes_ = self._centres(len(codes)), None
        if centres is None and is_linear(self.kernel_) and self._device is None:
            # The primal is faster, and keeps its digits on features of any size.
            found, support = _solve_primal(X[distinct.rows], loss, control), distinct.rows
            coefficients, self.planes_ = found.beta, np.ascontiguousarray((found.theta[:-1] @ spread).T)
        elif centres is None:
            gram = self._gram(X, distinct.rows)
            usable = previous is not None and previous._was_fitted_on(X) and previous.intercept_.min() > NEVER
            usable = usable and np.array_equal(previous.classes_, self.classes_)
            solver, support = KernelNewton(gram, loss, control), distinct.rows
            found = solver.solve(previous._theta(len(y), distinct, spread) if usable else None)
            found.kernel_values, coefficients = solver.kernel_values, found.theta[:-1]
        else:
            design = NystromDesign(self._gram(X, distinct.rows), centres)
            found, support = solve_linear(LinearProblem(design, loss), control), distinct.rows[design.centres]
            coefficients = design.whitening @ found.theta[:-1]
        order, intercepts = np.argsort(support), np.where(spread.any(axis=0), found.theta[-1] @ spread, NEVER)
        self._keep_support(X, support[order], np.zeros((1, 0)), intercepts)
        self.dual_coef_ = (coefficients[order] @ spread).T
        self.n_iter_, self.is_approximate_ = found.iterations, centres is not None
        return summarise([found])

    def _score_count(self) -> int:
        return class_score_count(self)

    def _class_scores(self, X: Any) -> Array:
        return self._scores(X, np.asarray)

    def _certify(self, X: Any, y: Any, sample_weight: Any) -> Certificate:
        X = self._certifiable(X)
        codes = encode(y, self.classes_, _num_samples(X))
        distinct = self._distinct(X, codes, row_weights(sample_weight, len(codes)) * self.class_weight_[codes])
        loss, spread = self._loss(codes[distinct.rows], distinct.weights)
        self._fresh_machine(X)
        theta = self._theta(len(codes), distinct, spread)
        if getattr(self, "planes_", None) is not None:
            return self._certify_planes(X[distinct.rows], loss, spread)
        if not self.is_approximate_:
            gram = self._audited_gram(X, distinct.rows, theta[:-1])
            return LinearSolution(theta, theta, *bounds(gram, loss, theta[:-1], theta[-1])).certificate
        gram = self._gram(X, distinct.rows)
        design = NystromDesign(gram, np.flatnonzero(np.isin(distinct.rows, self.support_)), keep_all=True)
        problem, theta = LinearProblem(design, loss), np.vstack([design.factor @ theta[design.centres], theta[-1]])
        scores = problem.scores(theta)
        return LinearSolution(
            theta, theta, problem.primal(theta, scores), problem.dual(loss.respond(scores).beta)
        ).certificate

    def _certify_planes(self, X: Any, loss: Loss, spread: Array) -> Certificate:
        """The primal objective is the model's. Any feasible dual point bounds the optimum, so find a good one."""
        theta = np.vstack([self.coef_.T, self.intercept_]) @ (spread.T / np.square(spread).sum(axis=1))
        problem = LinearProblem(Design.of(X), loss)
        found = _solve_primal(X, loss, Control().part(1.0, tol=self.tol / 100, max_iter=200))
        return replace(found, primal=problem.primal(theta, problem.scores(theta))).certificate


def _solve_primal(X: Any, loss: Loss, control: Control) -> LinearSolution:
    design, offsets = cheapest_design(X, may_shift=True)
    found = solve_linear(LinearProblem(design, loss), control)
    if offsets is not None:
        found.theta[-1] -= offsets @ found.theta[:-1]
    return found
