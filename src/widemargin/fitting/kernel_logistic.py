"""The fit and the certificate of kernel logistic regression."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from widemargin.fitting import plan, tasks
from widemargin.fitting.basis import Centres, audited_gram, design_of, doubting_lost_centres
from widemargin.fitting.distinct import Distinct
from widemargin.fitting.fit import Fit
from widemargin.fitting.labels import Labels
from widemargin.fitting.linear import certify_linear, solve_tasks
from widemargin.fitting.plan import Basis
from widemargin.fitting.reporting import report_of
from widemargin.fitting.rescue import require_progress, with_rescue
from widemargin.fitting.rows import KernelChoice, TrainingRows
from widemargin.fitting.tasks import Penalty, Task
from widemargin.gram.base import Gram
from widemargin.gram.binding import AnyKernel
from widemargin.models.kernel_model import KernelModel
from widemargin.models.outputs import NEVER, ClassScores
from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.solvers.kernel_newton import bounds, solve_kernel_newton
from widemargin.solvers.linear.problem import LinearProblem, certificate_of
from widemargin.solvers.linear.solve import solve_linear
from widemargin.solvers.solution import Solution


@dataclass(frozen=True)
class LogisticFit(Fit[KernelModel[ClassScores]]):
    is_approximate: bool


def _task(labels: Labels, distinct: Distinct, cost: float) -> Task:
    merged = replace(labels, codes=labels.codes[distinct.rows], weights=distinct.weights)
    return tasks.logistic(merged, cost, Penalty())[0]


def _theta(model: KernelModel[ClassScores], rows: TrainingRows, distinct: Distinct, task: Task) -> Array:
    """The model's coefficients on the distinct rows, and last its intercept."""
    return task.gathered(np.vstack([distinct.gather(model.weights_by_row(len(rows))), model.intercepts]))


def fit_logistic(
    rows: TrainingRows,
    labels: Labels,
    choose_kernel: KernelChoice,
    cost: float,
    centres: Centres,
    warm: KernelModel[ClassScores] | None,
    control: Control,
) -> LogisticFit:
    weights = labels.counted_weights
    whole = rows.distinct(labels.codes, weights)
    kernel = choose_kernel(rows, whole)

    def fit(sampled: Array, part: Control) -> LogisticFit:
        distinct = whole if sampled is weights else Distinct.shuffled(sampled)
        return _fit(rows, labels, distinct, kernel, cost, centres, warm, part)

    return with_rescue(fit, weights, labels.codes, control)


def _fit(
    rows: TrainingRows,
    labels: Labels,
    distinct: Distinct,
    kernel: AnyKernel,
    cost: float,
    centres: Centres,
    warm: KernelModel[ClassScores] | None,
    control: Control,
) -> LogisticFit:
    outputs = ClassScores(labels.classes, labels.class_weights, is_logistic=True)
    task = _task(labels, distinct, cost)
    basis = centres.basis(rows, kernel, distinct, is_ridge=False)
    support = distinct.rows
    planes = None
    if basis is Basis.FEATURES:  # the primal is faster, and keeps its digits on features of any size
        linear = solve_tasks(rows.X[distinct.rows], [task], outputs, control)
        duals = linear.duals
        planes = linear.model.planes
        intercepts = linear.model.intercepts
        report = linear.report
    else:
        start = None if warm is None or basis is Basis.CENTRES else _theta(warm, rows, distinct, task)
        with control.limits.enforced():
            gram = rows.gram(kernel, distinct.rows)
            if basis is Basis.CENTRES:
                solution, chosen = _solve_on_centres(gram, task, centres, control)
                support = distinct.rows[chosen]
            else:
                solution = solve_kernel_newton(gram, task.loss(), control, start)
        if start is None:
            require_progress([solution], control)
        duals = solution.duals
        intercepts = np.full(outputs.score_count, NEVER)
        task.spread(solution.intercepts, intercepts)
        report = report_of([solution], f"{basis.value}: Newton's method")

    assert duals is not None
    order = np.argsort(support)
    support = support[order]
    weights = np.zeros((len(support), outputs.score_count))
    task.spread(duals[order], weights)
    model = KernelModel(outputs, kernel, rows.centres(support), weights, intercepts, support, rows.shape, planes)
    return LogisticFit(model, report, basis is Basis.CENTRES)


def _solve_on_centres(gram: Gram, task: Task, centres: Centres, control: Control) -> tuple[Solution, Array]:
    """Return a solution whose ``duals`` are the centres' coefficients, and which rows those are."""
    design = centres.design(gram)
    problem = LinearProblem(design, task.loss())
    chosen = plan.for_linear(problem, control.tol, is_warm=False)
    solution = solve_linear(problem, chosen.method, control, aim=chosen.aim)
    solution = doubting_lost_centres(solution, design, problem.loss.costs.sum(), penalty=1.0)
    return replace(solution, duals=design.whitening @ solution.planes), design.centres


def certify_logistic(
    model: KernelModel[ClassScores],
    rows: TrainingRows,
    labels: Labels,
    cost: float,
    tol: float,
    *,
    is_approximate: bool,
) -> Certificate:
    distinct = rows.distinct(labels.codes, labels.counted_weights)
    task = _task(labels, distinct, cost)
    if model.planes is not None:
        return certify_linear(rows.X[distinct.rows], [task], model.planes, model.intercepts, tol)
    theta = _theta(model, rows, distinct, task)
    if not is_approximate:
        gram = audited_gram(rows, model.kernel, distinct, theta[:-1])
        return certificate_of(*bounds(gram, task.loss(), theta[:-1], theta[-1]))
    design = design_of(model, rows, distinct)
    problem = LinearProblem(design, task.loss())
    theta = np.vstack([design.factor @ theta[design.centres], theta[-1]])
    scores = problem.scores(theta)
    return certificate_of(problem.primal(theta, scores), problem.dual(problem.loss.derivatives(scores).beta))
