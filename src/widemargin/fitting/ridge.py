"""The fit and the certificate of kernel ridge regression."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from widemargin.fitting import plan
from widemargin.fitting.basis import Centres, audited_gram, design_of, doubting_lost_centres
from widemargin.fitting.distinct import Distinct
from widemargin.fitting.fit import Fit
from widemargin.fitting.plan import Basis
from widemargin.fitting.reporting import report_of, tally
from widemargin.fitting.rescue import require_progress, with_rescue
from widemargin.fitting.ridge_problems import RidgeProblems
from widemargin.fitting.rows import KernelChoice, TrainingRows
from widemargin.gram.binding import AnyKernel
from widemargin.gram.design import Design
from widemargin.gram.offsets import far_offsets, shifted
from widemargin.models.kernel_model import KernelModel
from widemargin.models.outputs import Values
from widemargin.models.planes import Planes
from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array, Matrix
from widemargin.runtime.control import Control
from widemargin.runtime.memory import require_room
from widemargin.solvers.ridge.dual import solve_dual
from widemargin.solvers.ridge.leave_one_out import leave_one_out
from widemargin.solvers.ridge.primal import solve_primal
from widemargin.solvers.ridge.problem import Ridge
from widemargin.solvers.solution import Solution

MOST_CV_ROWS = 20_000  # the factorisation is cubic, and takes some minutes at this size
_CV_BYTES_PER_SQUARED_ROW = 24.0  # three matrices
_CV_SHARE = 0.9  # of the progress bar, before the final fit


@dataclass(frozen=True)
class Regression:
    rows: TrainingRows
    targets: Array  # [row, target]
    weights: Array
    outputs: Values
    fit_intercept: bool

    def distinct(self) -> Distinct:
        """The distinct rows, whatever their targets."""
        return self.rows.distinct(np.zeros(len(self.weights)), self.weights)

    def problems(self, distinct: Distinct, alphas: Array) -> RidgeProblems:
        return RidgeProblems.of(self.targets, self.weights, distinct, alphas, self.fit_intercept)


@dataclass(frozen=True)
class RidgeFit(Fit[KernelModel[Values]]):
    is_approximate: bool


@dataclass(frozen=True)
class ValidatedRidgeFit(RidgeFit):
    squared_errors: Array  # of leaving each row out: [row, target, alpha]
    mean_errors: Array  # for each alpha


def fit_ridge(
    task: Regression, alphas: Array, choose_kernel: KernelChoice, centres: Centres, control: Control
) -> RidgeFit:
    """``alphas`` has one for each target."""
    whole = task.distinct()
    kernel = choose_kernel(task.rows, whole)

    def fit(weights: Array, part: Control) -> RidgeFit:
        distinct = whole if weights is task.weights else Distinct.shuffled(weights)
        return _fit(replace(task, weights=weights), distinct, kernel, alphas, centres, None, part)

    return with_rescue(fit, task.weights, None, control)


def fit_validated_ridge(
    task: Regression, alphas: Array, choose_kernel: KernelChoice, control: Control
) -> ValidatedRidgeFit:
    """Fit with the one of ``alphas`` that has the least leave-one-out error."""
    count = np.count_nonzero(task.weights)
    cure = "Choose alpha on a sample, or search over KernelRidge."
    if not 1 < count <= MOST_CV_ROWS:
        raise ValueError(f"KernelRidgeCV takes 2 to {MOST_CV_ROWS:,} rows, and got {count:,} sample(s). {cure}")
    require_room(_CV_BYTES_PER_SQUARED_ROW * count**2, "The kernel matrix's factorisation", cure)
    whole = task.distinct()
    kernel = choose_kernel(task.rows, whole)

    def fit(weights: Array, part: Control) -> ValidatedRidgeFit:
        distinct = whole if weights is task.weights else Distinct.shuffled(weights)
        rows = distinct.members
        ridge = Ridge(task.targets[rows], weights[rows, None], 0.0, task.fit_intercept)
        errors, coefficients = np.zeros((2, *task.targets.shape, len(alphas)))
        with part.limits.enforced():
            gram = task.rows.gram(kernel, rows)
            errors[rows], coefficients[rows] = leave_one_out(gram, ridge, alphas, part.part(_CV_SHARE))
        errors **= 2
        means = weights @ errors.mean(axis=1) / weights.sum()
        best = np.full(task.outputs.targets, alphas[means.argmin()])
        start = distinct.gather(coefficients[..., means.argmin()])
        part = replace(part, limits=replace(part.limits, deadline=math.inf, cutoff=math.inf))  # little is left to do
        found = _fit(replace(task, weights=weights), distinct, kernel, best, Centres(), start, part.part(1 - _CV_SHARE))
        report = replace(found.report, plan=f"leave-one-out, then {found.report.plan}")
        return ValidatedRidgeFit(found.model, report, False, errors, means)

    return with_rescue(fit, task.weights, None, control)


def _fit(
    task: Regression,
    distinct: Distinct,
    kernel: AnyKernel,
    alphas: Array,
    centres: Centres,
    start: Array | None,
    control: Control,
) -> RidgeFit:
    problems = task.problems(distinct, alphas)
    ridges = [ridge for _, ridge in problems.parts]
    share = 1 / len(ridges)
    basis = centres.basis(task.rows, kernel, distinct, is_ridge=True)
    support = np.arange(len(task.rows))
    routes = ["conjugate gradients"] * len(ridges)
    with control.limits.enforced():
        if basis is Basis.FEATURES:
            solutions = [_solve_on_features(task.rows.X[distinct.rows], ridge, control.part(share)) for ridge in ridges]
        elif basis is Basis.CENTRES:
            design = centres.design(task.rows.gram(kernel, distinct.rows))
            support = distinct.rows[design.centres]
            solutions = []
            for ridge in ridges:
                found = solve_primal(design, ridge, control.part(share))
                found = doubting_lost_centres(found, design, ridge.weights.sum(), ridge.alpha)
                solutions.append(replace(found, duals=design.whitening @ found.planes))
        else:
            gram = task.rows.gram(kernel, distinct.rows)
            methods = [plan.for_dual_ridge(gram.size, ridge.alpha) for ridge in ridges]
            routes = [method.value for method in methods]
            solutions = [
                solve_dual(gram, *each, control.part(share), start) for each in zip(ridges, methods, strict=True)
            ]
    if start is None or basis is not Basis.ROWS:
        require_progress(solutions, control)
    report = report_of(solutions, f"{basis.value}: " + tally(((route, 1) for route in routes), "problem"))
    model = _laid_out(task, problems, solutions, basis, kernel, support)
    return RidgeFit(model, problems.with_scatter(report), basis is Basis.CENTRES)


def _solve_on_features(X: Matrix, ridge: Ridge, control: Control, start: Array | None = None) -> Solution:
    offsets = far_offsets(X) if ridge.fit_intercept else None
    if offsets is None:
        return solve_primal(Design.of(X), ridge, control, start)
    found = solve_primal(Design.of(shifted(X, offsets)), ridge, control, start)
    return replace(found, intercepts=found.intercepts - offsets @ found.planes)


def _laid_out(
    task: Regression,
    problems: RidgeProblems,
    solutions: list[Solution],
    basis: Basis,
    kernel: AnyKernel,
    support: Array,
) -> KernelModel[Values]:
    count = task.outputs.targets
    weights = np.zeros((len(support), count))
    intercepts = np.zeros(count)
    planes = np.zeros((count, task.rows.shape[1])) if basis is Basis.FEATURES else None
    for (columns, ridge), found in zip(problems.parts, solutions, strict=True):
        intercepts[columns] = found.intercepts
        if planes is not None:
            assert found.planes is not None
            planes[columns] = found.planes.T
            errors = task.targets[:, columns] - task.rows.X @ found.planes - found.intercepts
            weights[:, columns] = _duals_of(found.planes, task, errors, ridge.alpha)
        else:
            assert found.duals is not None
            weights[:, columns] = (
                found.duals if basis is Basis.CENTRES else problems.shared_out(found.duals, columns, ridge)
            )
    kept = None if planes is None else Planes.of(planes)
    return KernelModel(
        task.outputs, kernel, task.rows.centres(support), weights, intercepts, support, task.rows.shape, kept
    )


def _duals_of(planes: Array, task: Regression, errors: Array, alpha: float) -> Array:
    if alpha:
        return task.weights[:, None] * errors / alpha
    moments = Design.of(task.rows.X).moments(task.weights)[:-1, :-1]
    return task.weights[:, None] * (task.rows.X @ np.linalg.lstsq(moments, planes)[0])


def certify_ridge(model: KernelModel[Values], task: Regression, alphas: Array, *, is_approximate: bool) -> Certificate:
    distinct = task.distinct()
    problems = task.problems(distinct, alphas)
    merged = distinct.gather(model.weights_by_row(len(task.rows)))
    judging = Control().part(1.0, tol=0.0, max_iter=0)
    proofs = []
    for columns, ridge in problems.parts:
        own = merged[:, columns]
        if model.planes is not None:
            planes = model.planes.dense()[columns].T
            proofs.append(_solve_on_features(task.rows.X[distinct.rows], ridge, judging, planes).certificate)
        elif is_approximate:
            design = design_of(model, task.rows, distinct)
            proofs.append(solve_primal(design, ridge, judging, design.factor @ own[design.centres]).certificate)
        else:
            scores = audited_gram(task.rows, model.kernel, distinct, own).times(own)
            proofs.append(ridge.dual_certificate(own, scores, model.intercepts[columns]))
    return problems.with_scatter(Certificate.total(proofs))
