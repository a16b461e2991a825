"""The fit and the certificate of a linear model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from widemargin.fitting import plan
from widemargin.fitting.fit import Fit
from widemargin.fitting.reporting import report_of, tally
from widemargin.fitting.rescue import require_progress, with_rescue
from widemargin.fitting.tasks import Task
from widemargin.gram.offsets import cheapest_design
from widemargin.models.linear_model import LinearModel
from widemargin.models.outputs import NEVER, ClassScores, Values
from widemargin.models.planes import Planes, without_empty_columns
from widemargin.models.report import Certificate
from widemargin.runtime import blas
from widemargin.runtime.arrays import Array, Matrix
from widemargin.runtime.control import Control
from widemargin.runtime.matrices import in_columns, used_columns
from widemargin.runtime.threads import parallel_map
from widemargin.solvers.linear.problem import LinearProblem, certificate_of
from widemargin.solvers.linear.solve import solve_linear
from widemargin.solvers.solution import Solution

Meaning = TypeVar("Meaning", bound=Values | ClassScores)

# A certificate's dual bound comes from a solve of its own, which must be sharper than any tol that it judges.
_LOOSEST_JUDGED_TOL = 1e-4
_SHARPER = 100
_MOST_JUDGING_ROUNDS = 200  # a solve takes a few dozen


class _Problems:
    """Linear problems on one set of rows. Their ``theta`` has the weights of ``columns``, and last the intercept."""

    def __init__(self, X: Matrix, count: int, fit_intercept: bool, judged: Planes | None = None) -> None:
        narrow, self.columns = without_empty_columns(X)
        if self.columns is not None and judged is not None:  # a weight in an empty column still has its penalty
            self.columns = np.union1d(self.columns, used_columns(judged.sparse()))
            narrow = in_columns(X, self.columns)
        self.count = count
        self.fit_intercept = fit_intercept
        self.design, self._offsets = cheapest_design(narrow, may_shift=fit_intercept)

    def problem(self, task: Task) -> LinearProblem:
        return LinearProblem(self.design, task.loss(), *task.penalty, self.fit_intercept)

    def theta_of(self, planes: Planes, intercepts: Array) -> Array:
        weights = planes.in_columns(self.columns).T
        if self._offsets is not None:
            intercepts = intercepts + self._offsets @ weights
        return np.vstack([weights, intercepts if self.fit_intercept else np.zeros(len(intercepts))])

    def solve(self, task: Task, start: Array | None, control: Control) -> tuple[Solution, str]:
        problem = self.problem(task)
        chosen = plan.for_linear(problem, control.tol, is_warm=start is not None, problems=self.count)
        found = solve_linear(problem, chosen.method, control, aim=chosen.aim, warm=start)
        intercepts = found.intercepts
        if self._offsets is not None:
            intercepts = intercepts - self._offsets @ found.planes
        if len(intercepts) > 1:  # a joint loss sees only their differences
            intercepts = intercepts - intercepts.mean()
        return replace(found, intercepts=intercepts), str(chosen)

    def at_once(self) -> int:
        return plan.linear_problems_at_once(self.design.entries, self.design.rows, self.count)


@dataclass(frozen=True)
class LinearFit(Fit[LinearModel[Meaning]]):
    rounds: int  # of the slowest problem
    duals: Array | None  # of the rows, if there was only one problem


def solve_tasks(
    X: Matrix,
    tasks: Sequence[Task],
    outputs: Meaning,
    control: Control,
    *,
    fit_intercept: bool = True,
    warm: LinearModel[Meaning] | None = None,
) -> LinearFit[Meaning]:
    def solve(task: Task) -> tuple[Solution, str]:
        found, route = problems.solve(
            task, None if start is None else task.gathered(start), control.part(1 / len(tasks))
        )
        return replace(found, duals=found.duals if len(tasks) == 1 else None), route

    with control.limits.enforced(), blas.single_threaded():
        problems = _Problems(X, len(tasks), fit_intercept)
        start = None if warm is None else problems.theta_of(warm.planes, warm.intercepts)
        solutions, routes = zip(*parallel_map(solve, tasks, problems.at_once()), strict=True)
    if warm is None:
        require_progress(solutions, control)
    weights = np.zeros((outputs.score_count, problems.design.width))
    intercepts = np.full(outputs.score_count, NEVER)
    for task, solution in zip(tasks, solutions, strict=True):
        task.spread(solution.planes, weights.T)
        task.spread(solution.intercepts, intercepts)
    return LinearFit(
        LinearModel(outputs, Planes(weights, X.shape[1], problems.columns), intercepts),
        report_of(solutions, "primal: " + tally(((route, 1) for route in routes), "problem")),
        max(solution.effort.iterations for solution in solutions),
        solutions[0].duals,
    )


def fit_linear(
    X: Matrix,
    tasks_on: Callable[[Array | slice], Sequence[Task]],
    weights: Array,
    codes: Array | None,
    outputs: Meaning,
    control: Control,
    *,
    fit_intercept: bool,
    previous: LinearModel[Meaning] | None,
) -> LinearFit[Meaning]:
    """``tasks_on(rows)`` gives the problems on those rows, which have these ``weights`` and any classes' ``codes``."""
    warm = previous
    if previous is not None:
        is_alike = previous.width == X.shape[1] and len(previous.intercepts) == outputs.score_count
        warm = previous if is_alike and previous.intercepts.min() > NEVER else None

    def fit(sampled: Array, part: Control) -> LinearFit[Meaning]:
        if sampled is weights:
            return solve_tasks(X, tasks_on(slice(None)), outputs, part, fit_intercept=fit_intercept, warm=warm)
        rows = np.flatnonzero(sampled)
        return solve_tasks(X[rows], tasks_on(rows), outputs, part, fit_intercept=fit_intercept, warm=warm)

    return with_rescue(fit, weights, codes, control)


def certify_linear(
    X: Matrix, tasks: Sequence[Task], planes: Planes, intercepts: Array, tol: float, *, fit_intercept: bool = True
) -> Certificate:
    """The primal objective is the model's. Any feasible dual point bounds the optimum, so find a good one."""
    control = Control().part(1.0, tol=min(tol, _LOOSEST_JUDGED_TOL) / _SHARPER, max_iter=_MOST_JUDGING_ROUNDS)

    def judge(task: Task) -> Certificate:
        own = task.gathered(theta)
        problem = problems.problem(task)
        primal = problem.primal(own, problem.scores(own))
        bound = problems.solve(task, own, control)[0].certificate.dual_objective
        if certificate_of(primal, bound).kkt_violation > tol:  # on ill-conditioned data a fresh start may do better
            bound = max(bound, problems.solve(task, None, control)[0].certificate.dual_objective)
        return certificate_of(primal, bound)

    with blas.single_threaded():
        problems = _Problems(X, len(tasks), fit_intercept, planes)
        theta = problems.theta_of(planes, intercepts)
        return Certificate.total(parallel_map(judge, tasks, problems.at_once()))
