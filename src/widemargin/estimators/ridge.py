"""Kernel ridge regression."""

from __future__ import annotations

import functools
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics.pairwise import PAIRWISE_KERNEL_FUNCTIONS, pairwise_kernels
from sklearn.utils import _safe_indexing, check_array, check_consistent_length
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import _num_samples, check_is_fitted

from widemargin.backends.cluster.shards import Shards
from widemargin.estimators.base import NON_NEGATIVE
from widemargin.estimators.integrity import NUMBERS, require_array
from widemargin.estimators.kernel_based import DEVICE, N_CENTERS, NAMED_KERNELS, KernelEstimator, is_function
from widemargin.estimators.lazy import blockwise
from widemargin.estimators.targets import row_weights
from widemargin.fitting.binary import summarise
from widemargin.fitting.distinct import Distinct
from widemargin.gram.binding import PRECOMPUTED, AnyKernel
from widemargin.gram.design import Design, far_offsets, shifted
from widemargin.gram.nystrom import NystromDesign
from widemargin.kernels.builtin import is_linear
from widemargin.models.report import Certificate, FitReport
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.memory import require_room
from widemargin.solvers.linear.system import LARGEST_FACTOR
from widemargin.solvers.ridge.leave_one_out import leave_one_out
from widemargin.solvers.ridge.solve import Ridge, RidgeSolution, solve_dual, solve_primal

MOST_CV_ROWS = 20_000


class _Ridge(MultiOutputMixin, RegressorMixin, KernelEstimator):
    _parameter_constraints = (
        KernelEstimator._parameter_constraints
        | {
            "kernel": [StrOptions({*PAIRWISE_KERNEL_FUNCTIONS, PRECOMPUTED}), callable],
            "gamma": [StrOptions({"scale", "auto"}), NON_NEGATIVE, None],
            "degree": [NON_NEGATIVE],
            "kernel_params": [dict, None],
            "fit_intercept": ["boolean"],
        }
        | DEVICE
    )

    def _resolve_kernel(self, X: Any, distinct: Distinct) -> AnyKernel:
        if is_function(self.kernel):
            function = functools.partial(self.kernel, **self.kernel_params or {})
            return function if _takes_blocks(function, X) else functools.partial(pairwise_kernels, metric=function)
        name = "poly" if self.kernel == "polynomial" else self.kernel
        if callable(name) or name == PRECOMPUTED:
            return super()._resolve_kernel(X, distinct)
        gamma = 1.0 if name == "chi2" and self.gamma is None else self._gamma_for(X, distinct)
        if name in NAMED_KERNELS and (name != "poly" or self.degree == int(self.degree)):
            return NAMED_KERNELS[name](gamma, int(self.degree), self.coef0)
        parameters = {"gamma": gamma, "degree": self.degree, "coef0": self.coef0}
        return functools.partial(pairwise_kernels, metric=name, filter_params=True, **parameters)

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Array, Distinct]:
        """Return the targets as columns, the weights, and the distinct rows whatever their targets."""
        targets = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        check_consistent_length(X, targets)
        weights = row_weights(sample_weight, len(targets))
        return targets.reshape(len(targets), -1), weights, self._distinct(X, np.zeros(len(targets)), weights)

    def _problems(self, targets: Array, weights: Array, distinct: Distinct, alpha: Any) -> list[tuple[Array, Ridge]]:
        """One problem for each value of alpha, with the targets that it covers. Equal rows share their mean."""
        alphas = check_array(np.atleast_1d(alpha), ensure_2d=False, dtype=np.float64, input_name="alpha")
        if alphas.shape not in ((1,), targets.shape[1:]) or alphas.min() < 0:
            raise ValueError(
                f"alpha must be one number of at least 0, or one for each of the {targets.shape[1]} targets."
            )
        counts, alphas = distinct.weights[:, None], np.broadcast_to(alphas, targets.shape[1])
        means = distinct.gather(targets * weights[:, None]) / counts
        groups = [(np.flatnonzero(alphas == value), value) for value in np.unique(alphas).tolist()]
        return [(columns, Ridge(means[:, columns], counts, value, self.fit_intercept)) for columns, value in groups]

    def _fit_ridge(
        self, X: Any, y: Any, sample_weight: Any, control: Control, alpha: Any, start: Array | None = None
    ) -> FitReport:
        """``start`` has coefficients for each row and target, and needs one alpha for all."""
        targets, weights, distinct = self._prepare(X, y, sample_weight)
        problems = self._problems(targets, weights, distinct, alpha)
        self.kernel_ = self._resolve_kernel(X, distinct)
        centres = self._centres(len(distinct.rows))
        if (
            centres is None
            and is_linear(self.kernel_)
            and not (self._device or isinstance(X, Shards))
            and X.shape[1] <= min(len(distinct.rows), LARGEST_FACTOR)
        ):
            solve, support = functools.partial(self._solve_linear, X, distinct), np.arange(len(targets))
        elif centres is None:
            start = None if start is None else distinct.gather(start)
            solve, support = (
                functools.partial(solve_dual, self._gram(X, distinct.rows), start=start),
                np.arange(len(targets)),
            )
        else:
            design = NystromDesign(self._gram(X, distinct.rows), centres)
            solve, support = functools.partial(solve_primal, design), distinct.rows[design.centres]
        solutions = [solve(ridge, control.part(1 / len(problems))) for _, ridge in problems]
        coefficients, intercepts = np.zeros((len(support), targets.shape[1])), np.zeros(targets.shape[1])
        planes = np.zeros((targets.shape[1], X.shape[1])) if solve.func == self._solve_linear else None
        for (columns, ridge), found in zip(problems, solutions, strict=True):
            intercepts[columns] = found.intercept
            if centres is not None:
                coefficients[:, columns] = design.whitening @ found.coefficients
            elif planes is not None:
                planes[columns] = found.coefficients.T
                errors = targets[:, columns] - X @ found.coefficients - found.intercept
                coefficients[:, columns] = _linear_duals(X, errors, weights[:, None], ridge.alpha, found.coefficients)
            else:
                coefficients[:, columns] = _shared_out(
                    found.coefficients, ridge, targets[:, columns], weights, distinct
                )
        self._keep_support(X, support, coefficients.T, intercepts)
        self.dual_coef_ = coefficients if np.ndim(y) > 1 else coefficients[:, 0]
        self.planes_, self.is_approximate_ = planes, centres is not None
        report = summarise(solutions)
        self.n_iter_ = max(1, report.iterations)
        return _with_scatter(report, targets, weights, problems)

    def _solve_linear(
        self, X: Any, distinct: Distinct, ridge: Ridge, control: Control, start: Array | None = None
    ) -> RidgeSolution:
        offsets, rows = far_offsets(X) if self.fit_intercept else None, X[distinct.rows]
        found = solve_primal(Design.of(rows if offsets is None else shifted(rows, offsets)), ridge, control, start)
        found.intercept = found.intercept - (0 if offsets is None else offsets @ found.coefficients)
        return found

    def _dense_dual_coef(self) -> Array:
        return np.atleast_2d(self.dual_coef_.T)

    def _score_count(self) -> int:
        require_array(self, "dual_coef_", NUMBERS, (None,), (None, None))
        return len(self._dense_dual_coef())

    def _check_dual_coef(self, count: int, scores: int) -> None:
        require_array(self, "dual_coef_", NUMBERS, (count, scores), (count,))

    @property
    def X_fit_(self) -> Any:
        """The rows that ``dual_coef_`` weighs: the training rows, or the centres."""
        return self.support_vectors_

    @X_fit_.setter
    def X_fit_(self, rows: Any) -> None:
        self.support_vectors_ = rows

    def _adopt_edits(self) -> None:
        self._follow_the_edited_shapes()
        super()._adopt_edits()

    def _follow_the_edited_shapes(self) -> None:
        """As in scikit-learn, a caller may prune ``dual_coef_`` and ``X_fit_`` together, or change the targets."""
        if not isinstance(self.dual_coef_, np.ndarray) or self.dual_coef_.ndim not in (1, 2):
            return
        count, targets = len(self.dual_coef_), len(self._dense_dual_coef())
        if self.kernel_ != PRECOMPUTED and len(self.support_) != count == _num_samples(self._vectors):
            self.support_ = np.arange(count, dtype=np.int32)
        if len(self.intercept_) != targets and not np.any(self.intercept_):
            self.intercept_, self.planes_ = np.zeros(targets), None

    @blockwise
    def predict(self, X: Any) -> Array:
        """Return the fitted values, of shape (n_samples,) or (n_samples, n_targets) as ``y`` was."""
        check_is_fitted(self, "dual_coef_")
        self._follow_the_edited_shapes()
        scores = self._scores(X, np.asarray)
        return scores if self.dual_coef_.ndim > 1 else scores[:, 0]

    def _certify(self, X: Any, y: Any, sample_weight: Any) -> Certificate:
        self._adopt_edits()
        X = self._certifiable(X)
        targets, weights, distinct = self._prepare(X, y, sample_weight)
        problems = self._problems(targets, weights, distinct, getattr(self, "alpha_", None) or self.alpha)
        by_row, judging, parts = self._coefficients_by_row(len(targets)), Control().part(1.0, tol=0.0, max_iter=0), []
        self._fresh_machine(X)
        for columns, ridge in problems:
            if self.planes_ is not None:
                parts.append(self._solve_linear(X, distinct, ridge, judging, self.planes_[columns].T).certificate)
                continue
            merged = distinct.gather(by_row[:, columns])
            if self.is_approximate_:
                gram = self._gram(X, distinct.rows)
                design = NystromDesign(gram, np.flatnonzero(np.isin(distinct.rows, self.support_)), keep_all=True)
                parts.append(solve_primal(design, ridge, judging, design.factor @ merged[design.centres]).certificate)
            else:
                scores = self._audited_gram(X, distinct.rows, merged).times(merged)
                parts.append(ridge.dual_certificate(merged, scores, self.intercept_[columns]))
        return _with_scatter(Certificate.total(parts), targets, weights, problems)


def _takes_blocks(function: Any, X: Any) -> bool:
    """scikit-learn's KernelRidge calls a function with two single rows, and its SVC with two sets of rows."""
    picks = np.arange(7) % _num_samples(X)
    try:
        return np.shape(function(_safe_indexing(X, picks[:2]), _safe_indexing(X, picks[2:]))) == (2, 5)
    except (ValueError, TypeError):
        return False


def _with_scatter(proof: Any, targets: Array, weights: Array, problems: list[tuple[Array, Ridge]]) -> Any:
    """Add to the objectives what merging equal rows took out: the spread of their targets about its mean."""
    if len(problems[0][1].targets) == np.count_nonzero(weights):
        return proof
    centred = targets - weights @ targets / weights.sum()
    between = sum(r.sizes(r.targets - (weights @ targets / weights.sum())[c]).sum() for c, r in problems)
    scatter = float((weights @ centred**2).sum() - between)
    return replace(
        proof, primal_objective=proof.primal_objective + scatter, dual_objective=proof.dual_objective + scatter
    )


def _shared_out(merged: Array, ridge: Ridge, targets: Array, weights: Array, distinct: Distinct) -> Array:
    """Give each row its part of its distinct row's coefficient."""
    members, owner = distinct.members, distinct.owners()
    each, deviation = (merged / ridge.weights)[owner], targets[members] - ridge.targets[owner]
    # Rounding leaves a remainder in the mean, which a small alpha would blow up.
    deviation -= (np.add.reduceat(weights[members, None] * deviation, distinct.firsts) / ridge.weights)[owner]
    # The closed form adds a term that cancels in every prediction, unless it is so large that it cannot.
    if np.abs(deviation).max() < 1e6 * ridge.alpha * np.abs(each).max():
        each = each + deviation / ridge.alpha
    spread = np.zeros(targets.shape)
    spread[members] = weights[members, None] * each
    return spread


def _linear_duals(X: Any, errors: Array, weights: Array, alpha: float, planes: Array) -> Array:
    if alpha:
        return weights * errors / alpha
    moments = Design.of(X).moments(weights[:, 0])[:-1, :-1]
    return weights * (X @ np.linalg.lstsq(moments, planes)[0])


class KernelRidge(_Ridge):
    """Kernel ridge regression, which never needs the whole kernel matrix in memory.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1
        The weight of ``|w|^2`` against the summed squared errors.
    kernel : str, Kernel or callable, default="linear"
        As in `SVC`, or any name that scikit-learn's ``pairwise_kernels`` knows. A function may take two sets
        of rows or, much more slowly, two single rows.
    gamma : float or "scale", optional
        By default ``1 / n_features``.
    degree, coef0, kernel_params
        As in scikit-learn.
    fit_intercept : bool, default=False
        Whether to fit an intercept, which is not penalised.
    n_centers : int, optional
        If given, approximate the kernel by the Nystrom method on this many rows, drawn by ``random_state``.
    tol : float, default=1e-5
        The largest residual of the linear system, relative to the targets, that counts as converged.
    max_iter, max_time, n_jobs, verbose, device
        As in `SVC`.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (n_rows,) or (n_rows, n_targets)
    X_fit_ : ndarray or sparse matrix of shape (n_rows, n_features)
    intercept_ : ndarray of shape (n_targets,)
    fit_report_ : FitReport
        Its ``residual`` is recomputed in float64 from the final coefficients.
    is_approximate_ : bool
        Whether ``n_centers`` took effect.
    """

    _parameter_constraints = _Ridge._parameter_constraints | N_CENTERS | {"alpha": [NON_NEGATIVE, "array-like"]}
    _can_shard = True

    def __init__(
        self,
        alpha: Any = 1,
        *,
        kernel: Any = "linear",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        n_centers: int | None = None,
        random_state: Any = 0,
        tol: float = 1e-5,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _fit(self, X: Any, y: Any, sample_weight: Any, control: Control, previous: Any) -> FitReport:
        return self._fit_ridge(*self._training_data(X, y), sample_weight, control, self.alpha)


class KernelRidgeCV(_Ridge):
    """`KernelRidge` with the ``alpha`` that has the least exact leave-one-out error.

    Parameters
    ----------
    alphas : array-like of positive floats, default=(0.1, 1.0, 10.0)

    The other parameters are those of `KernelRidge`. The limit is 20,000 rows.

    Attributes
    ----------
    alpha_ : float
    loo_errors_ : ndarray of shape (n_alphas,)
        The weighted mean squared leave-one-out error. ``best_score_`` is minus the least of them.
    cv_results_ : ndarray of shape (n_samples, n_alphas) or (n_samples, n_targets, n_alphas)
        Each row's squared leave-one-out error.
    """

    _parameter_constraints = _Ridge._parameter_constraints | {"alphas": ["array-like", Real]}

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        kernel: Any = "linear",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        tol: float = 1e-5,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _fit(self, X: Any, y: Any, sample_weight: Any, control: Control, previous: Any) -> FitReport:
        X, y = self._training_data(X, y)
        alphas = check_array(np.atleast_1d(self.alphas), ensure_2d=False, dtype=np.float64, input_name="alphas")
        if alphas.ndim > 1 or alphas.min() <= 0:
            raise ValueError(f"alphas must be a list of positive numbers, not {self.alphas!r}.")
        targets, weights, distinct = self._prepare(X, y, sample_weight)
        rows, cure = distinct.members, "Choose alpha on a sample, or search over KernelRidge."
        if not 1 < len(rows) <= MOST_CV_ROWS:
            raise ValueError(f"KernelRidgeCV takes 2 to {MOST_CV_ROWS:,} rows, and got {len(rows):,} sample(s). {cure}")
        require_room(24.0 * len(rows) ** 2, "The kernel matrix's factorisation", cure)
        self.kernel_ = self._resolve_kernel(X, distinct)
        ridge = Ridge(targets[rows], weights[rows, None], 0.0, self.fit_intercept)
        errors, coefficients = np.zeros((2, *targets.shape, len(alphas)))
        errors[rows], coefficients[rows] = leave_one_out(self._gram(X, rows), ridge, alphas, control.part(0.9))
        errors **= 2
        self.cv_results_ = errors if np.ndim(y) > 1 else errors[:, 0]
        self.loo_errors_ = weights @ errors.mean(axis=1) / weights.sum()
        self.alpha_, self.best_score_ = float(alphas[self.loo_errors_.argmin()]), -float(self.loo_errors_.min())
        return self._fit_ridge(
            X, y, sample_weight, control.part(0.1), self.alpha_, coefficients[..., self.loo_errors_.argmin()]
        )
