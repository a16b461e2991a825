"""The support vector classifiers."""

from __future__ import annotations

import math
import warnings

import numpy as np

from widemargin.errors import NotSeparableError
from widemargin.estimators import entries, rules
from widemargin.estimators.arguments import ClassWeight, KernelArgument, RandomState
from widemargin.estimators.voting import VotingSVM
from widemargin.fitting.labels import Labels
from widemargin.fitting.rows import TrainingRows
from widemargin.runtime.arrays import Array
from widemargin.runtime.documentation import documented
from widemargin.solvers.formulations import Formulation, HardMargin, NuMargin, SoftMargin

_NU_DIGITS = 12  # the largest nu is shown rounded down to these, and a nu may pass it by that rounding


@documented(entries.SVM_CLASSIFIER)
class SVC(VotingSVM):
    """The support vector classifier, with a soft or a hard margin.

    Parameters
    ----------
    C : float, default=1.0
        The cost of slack. ``float("inf")`` asks for a hard margin, and raises `NotSeparableError` if there is none.
    {kernel, degree, gamma, coef0, shrinking, probability, tol, cache_size, class_weight, verbose, max_iter}
    {decision_function_shape, break_ties, random_state, max_time, n_jobs, warm_start, device}

    Attributes
    ----------
    {classes_, class_weight_, present_classes_, margin_, probA_, probB_, n_support_, free_support_}
    {bounded_support_, fit_status_, support_, support_vectors_, dual_coef_, intercept_, coef_, kernel_, shape_fit_}
    {planes_, shift_, n_iter_, n_features_in_, feature_names_in_, fit_report_}

    Examples
    --------
    >>> from widemargin import SVC
    >>> X = [[0, 0], [1, 1], [0, 1], [1, 0]]
    >>> model = SVC(C=10).fit(X, ["same", "same", "mixed", "mixed"])
    >>> model.predict([[0.9, 0.8]]).tolist(), model.fit_report_.status
    (['same'], 'converged')
    """

    C: float
    _rules = {**VotingSVM._rules, "C": rules.POSITIVE_OR_INFINITE}

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: KernelArgument = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: ClassWeight = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: RandomState = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    @property
    def _cost(self) -> float:
        return self.C

    def _formulate(self, signs: Array, weights: Array) -> Formulation:
        return HardMargin(signs, weights) if math.isinf(self.C) else SoftMargin(signs, self.C * weights)

    def _require_solvable(self, rows: TrainingRows, labels: Labels) -> None:
        if not math.isinf(self.C):
            return
        distinct = rows.distinct(np.zeros(len(rows)), labels.counted_weights)
        firsts = distinct.rows[distinct.owners()]
        clashes = np.flatnonzero(labels.codes[firsts] != labels.codes[distinct.members])
        if len(clashes):
            raise NotSeparableError(
                f"The classes cannot be separated: rows {firsts[clashes[0]]} and {distinct.members[clashes[0]]} are "
                "equal but have different labels, so there is no hard margin. Use a finite C, such as C=1."
            )


@documented(entries.SVM_CLASSIFIER)
class NuSVC(VotingSVM):
    """The support vector classifier, with ``nu`` in place of ``C``.

    Parameters
    ----------
    {nu, kernel, degree, gamma, coef0, shrinking, probability, tol, cache_size, class_weight, verbose, max_iter}
    {decision_function_shape, break_ties, random_state, max_time, n_jobs, warm_start, device}

    Attributes
    ----------
    {classes_, class_weight_, present_classes_, margin_, probA_, probB_, n_support_, free_support_}
    {bounded_support_, fit_status_, support_, support_vectors_, dual_coef_, intercept_, coef_, kernel_, shape_fit_}
    {planes_, shift_, n_iter_, n_features_in_, feature_names_in_, fit_report_}

    Examples
    --------
    >>> from widemargin import NuSVC
    >>> X = [[0, 0], [1, 1], [0, 1], [1, 0]]
    >>> NuSVC(nu=0.5).fit(X, [0, 0, 1, 1]).predict([[0.1, 0.9]])
    array([1])
    """

    nu: float
    _rules = {**VotingSVM._rules, "nu": rules.SHARE}

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: KernelArgument = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: ClassWeight = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: RandomState = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _formulate(self, signs: Array, weights: Array) -> Formulation:
        return NuMargin(signs, weights, self.nu)

    def _require_solvable(self, rows: TrainingRows, labels: Labels) -> None:
        present = labels.present
        totals = np.bincount(labels.codes, labels.weights)[present]
        with_class_weights = _largest_nu(totals * labels.class_weights[present])
        largest = max(_largest_nu(totals), with_class_weights)
        asked = self.nu - 10.0**-_NU_DIGITS
        if asked > largest:
            raise ValueError(
                f"specified nu is infeasible: with classes of weight {totals.min():g} and {totals.max():g}, the "
                f"largest feasible nu is {largest:.{_NU_DIGITS}g}. Lower nu, or use class_weight='balanced'."
            )
        if asked > with_class_weights:
            message = (
                f"class_weight leaves room for a nu of {with_class_weights:.4g} at most, so that replaces {self.nu}."
            )
            warnings.warn(message, stacklevel=4)


def _largest_nu(totals: Array) -> float:
    exact = 2 * totals.min() / (totals.min() + totals.max())
    return math.floor(round(exact * 10**_NU_DIGITS, 2)) / 10**_NU_DIGITS  # `round` keeps a ratio such as 0.3 whole
