"""Some dual problems on rows of one Gram, end to end: from their targets to certified coefficients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from widemargin.backends.cpu.pairwise import require_finite
from widemargin.fitting.calibration import FOLDS, NEVER_HELD_OUT, Calibration, calibrate, plain_sigmoids
from widemargin.fitting.looping import solve
from widemargin.fitting.one_problem import solve_more_strictly, solve_problem
from widemargin.fitting.pilots import start_near
from widemargin.gram.base import Gram
from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.threads import parallel_map
from widemargin.solvers.feasibility import tidied
from widemargin.solvers.formulations import Formulation
from widemargin.solvers.optimality import multipliers_of
from widemargin.solvers.problem import Point
from widemargin.solvers.solution import Effort, Solution

Formulate: TypeAlias = Callable[[Array, Array], Formulation]  # from some rows' targets and weights

_NO_ROUTE = "no route, for lack of time"
_WHOLE_SHARE = 0.4  # of a calibrated problem's work: the folds start warm


@dataclass(frozen=True)
class Problems:
    """The arrays after ``borders`` have an entry for each row of each problem."""

    formulate: Formulate
    numbers: Array  # of each problem, among all those of the fit
    borders: Array
    rows: Array  # of the Gram
    targets: Array
    weights: Array
    warm: Array | None = None  # coefficients to start from
    calibration: Calibration | None = None

    def owners(self) -> Array:
        return np.arange(len(self.numbers)).repeat(np.diff(self.borders))

    def formulated(self, weights: Array) -> Formulation:
        formulation = self.formulate(self.targets, weights)
        formulation.problem = formulation.problem.compilable()
        return formulation if len(self.numbers) == 1 else formulation.stacked(self.owners())

    def variants(self) -> list[Formulation]:
        """The whole problems, and then those of each fold."""
        weights = [self.weights]
        if self.calibration is not None and self.calibration.folds.max() != NEVER_HELD_OUT:
            weights += [np.where(self.calibration.folds == fold, 0.0, self.weights) for fold in range(FOLDS)]
        return list(map(self.formulated, weights))

    def some(self, numbers: Array, places: Array | slice) -> Problems:
        """Those at these positions, whose rows are at ``places``."""
        return Problems(
            self.formulate,
            self.numbers[numbers],
            np.append(0, (self.borders[numbers + 1] - self.borders[numbers]).cumsum()),
            self.rows[places],
            self.targets[places],
            self.weights[places],
            None if self.warm is None else self.warm[places],
            None if self.calibration is None else Calibration(*(values[places] for values in self.calibration)),
        )


@dataclass(frozen=True)
class Solved:
    """Only rows with a coefficient are kept, so that many solutions take little memory."""

    numbers: Array
    solution: Solution  # its duals are the coefficients, and it has an intercept for each problem
    route: str
    rows: Array  # of the Gram; like the next two, for each coefficient
    problems: Array
    bounds: Array  # on its size
    squared_norms: Array  # of each problem's w; like the rest, for each problem
    steps: Array
    sigmoids: Array

    @property
    def is_reached(self) -> bool:
        return self.route != _NO_ROUTE

    @property
    def coefficients(self) -> Array:
        assert self.solution.duals is not None
        return self.solution.duals[:, 0]

    def with_more_values(self, kernel_values: int) -> Solved:
        effort = self.solution.effort.then(Effort(kernel_values=kernel_values))
        return replace(self, solution=replace(self.solution, effort=effort))


def unsolved(numbers: Array) -> Solved:
    """For problems that no time was left for."""
    zeros = np.zeros(len(numbers))
    no_rows = np.arange(0)
    solution = Solution("max_time", Certificate.unknown(), Effort(), zeros, duals=np.zeros((0, 1)))
    by_problem = zeros, zeros.astype(np.int64), plain_sigmoids(len(numbers))
    return Solved(numbers, solution, _NO_ROUTE, no_rows, no_rows, zeros[:0], *by_problem)


def conclude(problems: Problems, formulation: Formulation, point: Point, steps: Array, route: str) -> Solved:
    problem = formulation.problem
    count = len(problems.numbers)
    point = replace(point, beta=tidied(problem, point.beta))
    factors, intercepts = formulation.model(point)
    factors = factors[formulation.owners]
    coefficients = problem.by_row(point.beta) * factors
    support = coefficients.nonzero()[0]
    owners = np.searchsorted(problems.borders, support, side="right") - 1
    bounds = np.where(coefficients > 0, problem.by_row(problem.upper), -problem.by_row(problem.lower)) * factors
    proof = Certificate.unknown()
    squared_norms = np.full(count, np.nan)
    if point.scores is not None:
        scores = require_finite(point.scores * factors)
        proof = formulation.certify(coefficients, scores, intercepts)
        squared_norms = np.bincount(owners, coefficients[support] * scores[support], count)
    planes = None if point.plane is None else (point.plane * factors)[:, None]
    solution = Solution(point.status, proof, point.effort, intercepts, coefficients[support, None], planes)
    by_coefficient = problems.rows[support], problems.numbers[owners], bounds[support]
    return Solved(problems.numbers, solution, route, *by_coefficient, squared_norms, steps, plain_sigmoids(count))


def is_denied(solved: Solved, control: Control) -> bool:
    return solved.solution.status == "converged" and not solved.solution.certificate.kkt_violation <= control.tol


def calibrated(solved: Solved, problems: Problems, variants: Sequence[Formulation], points: Sequence[Point]) -> Solved:
    if problems.calibration is None:
        return solved
    sigmoids = calibrate(variants, points, problems.targets, problems.borders, problems.calibration)
    solved = solved.with_more_values(sum(point.effort.kernel_values for point in points[1:]))
    status = next((point.status for point in points if point.is_cut_short), solved.solution.status)
    return replace(solved, solution=replace(solved.solution, status=status), sigmoids=sigmoids)


def solve_alone(gram: Gram, problems: Problems, control: Control, share: float) -> Solved:
    """Solve one problem, which is this ``share`` of the fit."""
    if control.limits.overtime().seconds_left <= 0 and share < 1:
        return unsolved(problems.numbers)
    if len(problems.rows) < gram.size:
        gram = gram.subset(problems.rows)
    whole, *folds = variants = problems.variants()
    part = control.part(_WHOLE_SHARE if folds else 1.0)
    point, route = solve_problem(gram, whole, problems.warm, part, share)
    solved = conclude(problems, whole, point, np.array([point.effort.iterations]), route)
    if is_denied(solved, control) and point.plane is None:
        point = solve_more_strictly(gram, whole, point, part)
        solved = conclude(problems, whole, point, np.array([point.effort.iterations]), route)
    if is_denied(solved, control):
        solved = replace(solved, solution=replace(solved.solution, status="precision_limit"))
    held_out = (
        [] if point.is_cut_short else _solve_folds(gram, whole, point, folds, control.part(1 - _WHOLE_SHARE), share)
    )
    return calibrated(solved, problems, variants, [point, *held_out])


def _solve_folds(
    gram: Gram, whole: Formulation, point: Point, folds: Sequence[Formulation], control: Control, share: float
) -> list[Point]:
    if not folds:
        return []
    assert point.scores is not None
    problem = whole.problem
    excess = problem.gradient(point.scores) - multipliers_of(problem, point.beta, point.scores)[problem.group]
    # Other problems keep the threads busy, and folds that share a store must take turns.
    at_once = FOLDS if share == 1 and point.store is None else 1

    def solve_fold(fold: Formulation) -> Point:
        part = control.part(1 / FOLDS, budget=control.limits.budget // at_once)
        if point.plane is not None:  # scores that came from a plane cannot be updated through the dual
            return solve_problem(gram, fold, None, part, share / FOLDS)[0]
        is_held_out = fold.problem.upper == fold.problem.lower
        guess = np.where(is_held_out, 0.0, point.beta)
        start = start_near(fold.problem, guess, np.where(is_held_out, np.inf, excess), point)
        return solve(gram, fold.problem, start, part, needs_proof=False)  # only held-out scores are wanted

    return parallel_map(solve_fold, folds, at_once)
