"""What the linear estimators share: one or more linear problems in, ``coef_`` and ``intercept_`` out."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model._base import SparseCoefMixin

from widemargin.estimators.base import POSITIVE, Estimator
from widemargin.estimators.integrity import NUMBERS, require_array
from widemargin.fitting.binary import summarise
from widemargin.gram.design import cheapest_design
from widemargin.models.report import Certificate, FitReport
from widemargin.runtime import blas
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.threads import parallel_map
from widemargin.solvers.linear.loss import Loss
from widemargin.solvers.linear.problem import LinearProblem, LinearSolution
from widemargin.solvers.linear.strategy import solve_linear

NEVER = -1e30  # the intercept of a class that had no weight
_LEAST_PARALLEL_WORK = 150_000  # below it a solve is mostly Python, and threads would only queue for the GIL


class Task(NamedTuple):
    """One problem. Its solution times ``factors`` gives the rows ``outputs`` of ``coef_``."""

    loss: Callable[[], Loss]  # made when it is needed, as it holds several numbers for each row
    outputs: list[int]
    factors: Any = 1.0
    l2: float = 1.0
    l1: float = 0.0


class LinearEstimator(SparseCoefMixin, Estimator):
    _parameter_constraints = Estimator._parameter_constraints | {
        "C": [POSITIVE],
        "fit_intercept": ["boolean"],
        "intercept_scaling": [POSITIVE],
        "random_state": ["random_state"],
    }
    coef_: Any
    intercept_: Any

    @abstractmethod
    def _tasks(self, y: Any, sample_weight: Any, rows: int, *, fitting: bool) -> tuple[list[Task], int]:
        """Return the problems to solve, and the number of rows of ``coef_``."""

    def _theta(self) -> Array:
        coefficients = self.coef_.toarray() if sp.issparse(self.coef_) else np.atleast_2d(self.coef_)
        return np.vstack([coefficients.T, np.broadcast_to(self.intercept_, len(coefficients))]).astype(np.float64)

    def _solve(self, X: Any, tasks: list[Task], control: Control, warm: Array | None) -> list[tuple[Any, ...]]:
        """Return each task's solution, and the objective that it had at ``warm``."""
        design, offsets = cheapest_design(X, may_shift=self.fit_intercept)

        def solve(task: Task) -> tuple[LinearSolution, float]:
            problem = LinearProblem(design, task.loss(), task.l2, task.l1, self.fit_intercept)
            start, objective = None, np.nan
            if warm is not None:
                start = np.ascontiguousarray((warm[:, task.outputs] / task.factors)[:, -problem.loss.outputs :])
                start[-1] = (start[-1] + (0 if offsets is None else offsets @ start[:-1])) * self.fit_intercept
                objective = problem.primal(start, problem.scores(start))
            solution = solve_linear(problem, control.part(1 / len(tasks)), start)
            solution.beta = solution.beta[:0].copy()
            solution.theta[-1] -= 0 if offsets is None else offsets @ solution.theta[:-1]
            return solution, objective

        with blas.single_threaded():
            return parallel_map(
                solve, tasks, len(tasks) if design.entries + 20 * design.rows > _LEAST_PARALLEL_WORK else 1
            )

    def _fit(self, X: Any, y: Any, sample_weight: Any, control: Control, previous: Any) -> FitReport:
        X, y = self._training_data(X, y)
        tasks, outputs = self._tasks(y, sample_weight, X.shape[0], fitting=True)
        theta = np.zeros((X.shape[1] + 1, outputs))
        theta[-1] = NEVER
        warm = None if previous is None else previous._theta()
        usable = warm is not None and warm.shape == theta.shape and warm[-1].min() > NEVER
        solutions = [solution for solution, _ in self._solve(X, tasks, control, warm if usable else None)]
        for task, solution in zip(tasks, solutions, strict=True):
            solution.theta[-1] -= solution.theta[-1].mean() * (solution.theta.shape[1] > 1)
            theta[:, task.outputs] = solution.theta * task.factors
        self._keep_solution(np.ascontiguousarray(theta[:-1].T), theta[-1].copy(), max(s.iterations for s in solutions))
        return summarise(solutions)

    @abstractmethod
    def _keep_solution(self, coefficients: Array, intercepts: Array, iterations: int) -> None: ...

    def _score_count(self) -> int:
        return 1

    def _check_attributes(self) -> None:
        super()._check_attributes()
        count, width = self._score_count(), self.n_features_in_
        shapes = [(count, width)] if hasattr(self, "classes_") else [(width,), (1, width)]
        require_array(self, "coef_", NUMBERS, *shapes, may_be_sparse=True)
        if not (isinstance(self.intercept_, Real) and np.isfinite(float(self.intercept_))):
            require_array(self, "intercept_", NUMBERS, (count,))

    def _certify(self, X: Any, y: Any, sample_weight: Any) -> Certificate:
        """The primal objective is the model's. Any feasible dual point bounds the optimum, so find a good one."""
        X = self._query(X)
        tasks, _ = self._tasks(y, sample_weight, X.shape[0], fitting=False)
        control = Control().part(1.0, tol=min(self.tol, 1e-4) / 100, max_iter=200)
        proofs = [replace(found, primal=primal) for found, primal in self._solve(X, tasks, control, self._theta())]
        if any(proof.gap > self.tol for proof in proofs):  # on ill-conditioned data a fresh start may bound it better
            for proof, (found, _) in zip(proofs, self._solve(X, tasks, control, None), strict=True):
                proof.dual = max(proof.dual, found.dual)
        return Certificate.total([proof.certificate for proof in proofs])

    def _scores(self, X: Any) -> Array:
        X = self._query(X)
        with np.errstate(over="ignore", invalid="ignore"):
            scores = X @ self.coef_.T
            scores = (scores.toarray() if sp.issparse(scores) else scores) + self.intercept_
        if not np.isfinite(scores).all():
            raise ValueError("The scores overflow float64: these rows are far larger than the training rows.")
        return scores
