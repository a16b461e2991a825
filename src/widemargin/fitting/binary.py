"""One problem, from formulation to certified coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.backends.cpu.pairwise import require_finite
from widemargin.fitting.large_columns import has_large_columns, solve_with_plane
from widemargin.fitting.primal import primal_start
from widemargin.gram.base import Gram
from widemargin.gram.linear import LinearGram
from widemargin.models.report import Certificate, FitReport
from widemargin.runtime.arrays import Array, inner
from widemargin.runtime.control import Control
from widemargin.solvers.dual.entry import solve
from widemargin.solvers.dual.starts import solve_cold
from widemargin.solvers.formulations import Formulation
from widemargin.solvers.problem import Point, Start, fill


@dataclass
class Solution:
    """A solved problem. Only rows with a coefficient are kept, so that many solutions take little memory."""

    support: Array
    coefficients: Array
    bounds: Array  # on the size of each coefficient
    intercept: float
    squared_norm: float
    certificate: Certificate
    status: str
    iterations: int
    kernel_values: int
    history: list[tuple[int, float]]
    plane: Array | None = None


def train(gram: Gram, formulation: Formulation, control: Control, warm: Array | None = None) -> tuple[Solution, Point]:
    """Solve, starting from the coefficients ``warm`` if there are any."""
    if isinstance(gram, LinearGram) and has_large_columns(gram, formulation.problem):
        point = solve_with_plane(
            gram, formulation.problem, control, lambda scaled, part: _train(scaled, formulation, part, None)[1]
        )
        return _conclude(formulation, point), point
    return _train(gram, formulation, control, warm)


def _train(gram: Gram, formulation: Formulation, control: Control, warm: Array | None) -> tuple[Solution, Point]:
    problem = formulation.problem
    if isinstance(gram, LinearGram) and (warm is None or gram.size > 5000):
        start = primal_start(gram, formulation, control)
        warm, control = warm if start is None else start, control.part(1.0, separable=start is not None)
    if warm is None or not warm.any():
        point = solve_cold(gram, problem, control)
    else:
        point = solve(gram, problem, Start(fill(problem, formulation.point(warm, np.zeros(gram.size)).beta)), control)
    solution = _conclude(formulation, point)
    # The model's own certificate has the last word, and can be stricter than the solver's test.
    if point.status == "converged" and solution.certificate.kkt_violation > control.tol:
        stricter = control.part(0.0, tol=control.tol / 4, max_iter=control.limits.max_iter - point.iterations)
        point = solve(gram, problem, Start(point.beta, known=point), stricter).after(point)
        solution = _conclude(formulation, point)
        if point.status == "converged" and solution.certificate.kkt_violation > control.tol:
            solution.status = "precision_limit"
    return solution, point


def _conclude(formulation: Formulation, point: Point) -> Solution:
    problem = formulation.problem
    factor, intercept = formulation.model(point)
    coefficients, scores = problem.by_row(point.beta) * factor, point.scores * factor
    require_finite(scores)
    support = coefficients.nonzero()[0]
    bounds = np.where(coefficients > 0, problem.by_row(problem.upper), -problem.by_row(problem.lower))
    proof = formulation.certify(coefficients, scores, intercept)
    return Solution(
        support,
        coefficients[support],
        bounds[support] * factor,
        intercept,
        inner(coefficients, scores),
        proof,
        point.status,
        point.iterations,
        point.kernel_values,
        point.history,
        None if point.plane is None else point.plane * factor,
    )


def summarise(solutions: Sequence[Any]) -> FitReport:
    """Join the results of a fit's problems, from any solver, into one report."""
    unfinished = [solution.status for solution in solutions if solution.status != "converged"]
    slowest = max(solutions, key=lambda solution: solution.iterations)
    return FitReport(
        **vars(Certificate.total([solution.certificate for solution in solutions])),
        status=unfinished[0] if unfinished else "converged",
        iterations=sum(solution.iterations for solution in solutions),
        seconds=0.0,
        kernel_values=sum(solution.kernel_values for solution in solutions),
        history=(*slowest.history, (slowest.iterations, slowest.certificate.kkt_violation)),
    )
