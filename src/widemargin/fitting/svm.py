"""The fit of a kernel SVM: from validated rows, through their distinct ones and their Gram, to a `KernelModel`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from widemargin.fitting import plan
from widemargin.fitting.calibration import Calibration
from widemargin.fitting.distinct import Distinct, Shares
from widemargin.fitting.fit import Fit
from widemargin.fitting.labels import Labels
from widemargin.fitting.pairs import Classification, solve_pairs
from widemargin.fitting.problems import Formulate, Problems, Solved, solve_alone
from widemargin.fitting.reporting import report_of, tally
from widemargin.fitting.rows import KernelChoice, TrainingRows
from widemargin.gram.base import Gram
from widemargin.gram.binding import AnyKernel
from widemargin.gram.linear import LinearGram
from widemargin.gram.offsets import far_offsets
from widemargin.kernels.builtin import is_linear
from widemargin.models.kernel_model import KernelModel
from widemargin.models.outputs import Outputs, Votes
from widemargin.models.planes import Planes
from widemargin.models.report import FitReport
from widemargin.models.voting import class_pairs
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control

Meaning = TypeVar("Meaning", bound=Outputs)


@dataclass(frozen=True)
class Recipe:
    """What an estimator's parameters say of its problems."""

    kernel: KernelChoice
    formulate: Formulate
    cost: float  # C, or 1 if there is none
    # A subclass's own formulation may depend on the rows' number, order or total weight. Its rows are then neither
    # merged nor shifted, and its pairs of classes are not stacked.
    is_standard: bool
    has_zero_sum: bool  # of its coefficients, so that a shift of the rows changes only the intercept

    def distinct(self, rows: TrainingRows, targets: Array, weights: Array) -> Distinct:
        return rows.distinct(targets, weights) if self.is_standard else Distinct.as_given(weights)


@dataclass(frozen=True)
class SvmFit(Fit[KernelModel[Meaning]]):
    is_bounded: Array  # for each centre: whether its coefficient reaches its bound in any problem
    squared_norms: Array  # of each score's w
    steps: Array  # for each score


@dataclass(frozen=True)
class _Bound:
    """The kernel, its Gram on the distinct rows, and for the linear kernel what was done to their columns."""

    kernel: AnyKernel
    gram: Gram
    columns: Array | None = None
    offsets: Array | None = None


def _bind(rows: TrainingRows, distinct: Distinct, recipe: Recipe, largest_problem: int, control: Control) -> _Bound:
    kernel = recipe.kernel(rows, distinct)
    columns = offsets = None
    if is_linear(kernel):
        rows, columns = rows.without_empty_columns()
        if recipe.is_standard and recipe.has_zero_sum:
            offsets = far_offsets(rows.X)
        if offsets is not None:
            rows = rows.shifted(offsets)
    X = rows.plain_features(kernel)
    if X is not None and plan.multiplies_through_the_plane(
        X, largest_problem, recipe.cost * distinct.weights.max(), control
    ):
        return _Bound(kernel, LinearGram(X[distinct.rows]), columns, offsets)
    gram = rows.gram(
        kernel,
        distinct.rows,
        rough_first=plan.starts_in_float32(len(distinct.rows), largest_problem),
        budget=control.limits.budget,
    )
    return _Bound(kernel, gram, columns, offsets)


def _with_planes(model: KernelModel[Meaning], bound: _Bound, parts: Sequence[Solved]) -> KernelModel[Meaning]:
    """Give a linear model the planes that were solved for, and undo any shift of its rows."""
    width = model.training_shape[-1]
    if bound.offsets is not None:
        model = replace(model, origin=Planes(bound.offsets[None], width, bound.columns))
    solved = {int(part.numbers[0]): part.solution.planes[:, 0] for part in parts if part.solution.planes is not None}
    if solved:
        weights = model.summed_planes.in_columns(bound.columns).copy()
        weights[list(solved)] = list(solved.values())
        model = replace(model, planes=Planes(weights, width, bound.columns))
    if model.origin is not None:
        model = replace(model, intercepts=model.intercepts - model.linear_planes.times(model.origin.sparse())[0])
    return model


def _shared_out(distinct: Distinct, parts: Sequence[Solved]) -> Shares:
    which = np.concatenate([part.rows for part in parts])
    coefficients = np.concatenate([part.coefficients for part in parts])
    return distinct.share_out(which, coefficients, np.concatenate([part.bounds for part in parts]))


def fit_one_score(
    rows: TrainingRows,
    targets: Array,
    weights: Array,
    outputs: Meaning,
    recipe: Recipe,
    warm: Array | None,
    control: Control,
) -> SvmFit[Meaning]:
    """Regression or novelty detection. ``warm`` has a coefficient for each row, as a column."""
    distinct = recipe.distinct(rows, targets, weights)
    count = len(distinct.rows)
    bound = _bind(rows, distinct, recipe, count, control)
    by_row = np.arange(count), targets[distinct.rows], distinct.weights
    start = None if warm is None else distinct.gather(warm[:, 0])
    solved = solve_alone(
        bound.gram, Problems(recipe.formulate, np.arange(1), np.array([0, count]), *by_row, start), control, 1.0
    )

    shares = _shared_out(distinct, [solved])
    order = np.argsort(shares.rows)
    support = shares.rows[order]
    coefficients = shares.coefficients[order, None]
    intercepts = solved.solution.intercepts
    model = KernelModel(outputs, bound.kernel, rows.centres(support), coefficients, intercepts, support, rows.shape)
    report = report_of([solved.solution], f"dual: {solved.route}")
    return SvmFit(
        _with_planes(model, bound, [solved]), report, shares.is_at_bound[order], solved.squared_norms, solved.steps
    )


def fit_classes(
    rows: TrainingRows,
    labels: Labels,
    recipe: Recipe,
    warm: Array | None,
    folds: np.random.RandomState | None,
    control: Control,
) -> SvmFit[Votes]:
    """``warm`` is ``[row, other class]``. With a generator for the ``folds``, the model gets probabilities."""
    distinct = recipe.distinct(rows, labels.codes, labels.counted_weights)
    codes = labels.codes[distinct.rows]
    largest_pair = int(np.sort(np.bincount(codes))[-2:].sum())
    bound = _bind(rows, distinct, recipe, largest_pair, control)
    has_pairs = len(labels.classes) > 2
    task = Classification(
        recipe.formulate,
        has_pairs and recipe.is_standard and recipe.formulate(np.array([1.0, -1.0]), np.ones(2)).can_stack,
        codes,
        distinct.weights * labels.class_weights[codes],
        labels.present,
        None if warm is None else distinct.gather(warm),
        None if folds is None else Calibration.drawn(codes, distinct.weights, folds),
    )
    parts = solve_pairs(bound.gram, task, control)
    routes = tally(((part.route, len(part.numbers)) for part in parts), "pair")
    extra = "" if folds is None else ", with folds for probabilities"
    report = report_of([part.solution for part in parts], f"dual{extra}: {routes}")
    return _laid_out(rows, labels, task, distinct, bound, parts, report)


def _laid_out(
    rows: TrainingRows,
    labels: Labels,
    task: Classification,
    distinct: Distinct,
    bound: _Bound,
    parts: Sequence[Solved],
    report: FitReport,
) -> SvmFit[Votes]:
    """Group the support vectors by class, as LIBSVM does: see scikit-learn's user guide on ``dual_coef_``."""
    classes = len(labels.classes)
    first, second = class_pairs(classes)
    shares = _shared_out(distinct, parts)
    used = np.flatnonzero(np.bincount(shares.rows, minlength=1))
    support = used[np.argsort(labels.codes[used], kind="stable")]
    places = np.empty(len(labels.codes), np.int64)
    places[support] = np.arange(len(support))

    pairs = np.concatenate([part.problems for part in parts])[shares.sources]
    other_classes = np.where(labels.codes[shares.rows] == first[pairs], second[pairs] - 1, first[pairs])
    weights = np.zeros((len(support), classes - 1))
    weights[places[shares.rows], other_classes] = shares.coefficients
    is_bounded = np.bincount(places[shares.rows], shares.is_at_bound, len(support)) > 0

    # A pair with an absent class is a walkover for the other.
    intercepts = task.present[first].astype(np.float64) - task.present[second]
    squared_norms = np.zeros(len(first))
    steps = np.zeros(len(first), np.int64)
    sigmoids = np.tile([1.0, 0.0], (len(first), 1))
    for part in parts:
        intercepts[part.numbers] = part.solution.intercepts
        squared_norms[part.numbers] = part.squared_norms
        steps[part.numbers] = part.steps
        sigmoids[part.numbers] = part.sigmoids

    counts = np.bincount(labels.codes[support], minlength=classes)
    votes = Votes(labels.classes, labels.class_weights, task.present, counts, sigmoids if task.calibration else None)
    model = KernelModel(votes, bound.kernel, rows.centres(support), weights, intercepts, support, rows.shape)
    return SvmFit(_with_planes(model, bound, parts), report, is_bounded, squared_norms, steps)
