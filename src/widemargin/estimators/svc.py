"""The support vector classifiers."""

from __future__ import annotations

import math
import operator
import warnings
from abc import abstractmethod
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils._param_validation import Hidden, Interval, StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import _num_samples

from widemargin import losses
from widemargin.errors import NotSeparableError
from widemargin.estimators.integrity import FLAGS, NUMBERS, require, require_array, require_classes
from widemargin.estimators.kernel_svm import KernelSVM
from widemargin.estimators.lazy import blockwise
from widemargin.estimators.targets import Labels, encode, row_weights
from widemargin.fitting.binary import summarise
from widemargin.fitting.calibration import as_counts, draw_folds
from widemargin.fitting.distinct import Distinct, row_hashes
from widemargin.fitting.pairs import PairSplitter, PairsSolution, PairTraining
from widemargin.models import voting
from widemargin.models.machine import KernelMachine, class_pairs
from widemargin.models.report import Certificate, FitReport
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.solvers.formulations import Formulation, HardMargin, NuMargin, SoftMargin, nu_total


def _wants_probability(model: Any) -> bool:
    if not model.probability or model.probability == "deprecated":
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class _Classifier(ClassifierMixin, KernelSVM):
    _parameter_constraints = KernelSVM._parameter_constraints | {
        "probability": [
            "boolean",
            Hidden(StrOptions({"deprecated"})),
        ],  # scikit-learn's default, meaning False
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "random_state": ["random_state"],
    }

    @abstractmethod
    def _formulate(self, signs: Array, weights: Array) -> Formulation: ...

    @abstractmethod
    def _require_solvable(self, X: Any, labels: Labels, distinct: Distinct) -> None: ...

    def _fit(self, X: Any, y: Any, sample_weight: Any, control: Control, previous: Any) -> FitReport:
        X, y = self._training_data(X, y)
        labels = Labels.of(y, sample_weight, self.class_weight)
        self.classes_, self.class_weight_ = labels.classes, labels.class_weight
        distinct = self._distinct(X, labels.codes, labels.weights * labels.present[labels.codes])
        self._require_solvable(X, labels, distinct)
        codes = labels.codes[distinct.rows]
        weights = distinct.weights * labels.class_weight[codes]
        gram, offsets = self._bind(X, distinct, control, int(np.sort(np.bincount(codes))[-2:].sum()))
        training = PairTraining(gram, codes, weights, labels.present, self._formulate, getattr(self, "nu", 0.0))
        training.may_stack = self._is_standard
        if previous is not None and previous._was_fitted_on(X) and np.array_equal(previous.classes_, self.classes_):
            training.warm = distinct.gather(previous._coefficients_by_row(len(y))) * self._warm_scale(previous)
        if hasattr(self, "predict_proba"):
            training.calibration = as_counts(distinct.weights), draw_folds(codes, check_random_state(self.random_state))
        parts = training.run(control)
        self._lay_out(X, labels, distinct, parts)
        planes = {int(part.numbers[0]): part.solution.plane for part in parts if part.solution.plane is not None}
        return self._finish(summarise([part.solution for part in parts]), offsets, planes, (X, y, sample_weight))

    def _lay_out(self, X: Any, labels: Labels, distinct: Distinct, parts: list[PairsSolution]) -> None:
        """Set the fitted attributes in scikit-learn's shapes: see its user guide on ``dual_coef_``."""
        classes = len(self.classes_)
        first, second = class_pairs(classes)

        def joined(name: str) -> Array:
            return np.concatenate(list(map(operator.attrgetter(name), parts)))

        numbers, pair_of = joined("numbers"), joined("pair_of")
        shared_out = distinct.share_out(*(joined(f"solution.{name}") for name in ("support", "coefficients", "bounds")))
        owner, rows, coefficients, at_bound = shared_out
        pair_of, own = pair_of[owner], labels.codes[rows]
        used = np.flatnonzero(np.bincount(rows, minlength=1))
        support = used[np.argsort(labels.codes[used], kind="stable")]
        place = np.empty(len(labels.codes), np.int64)
        place[support] = np.arange(len(support))
        weights = np.zeros((classes - 1, len(support)))
        weights[np.where(own == first[pair_of], second[pair_of] - 1, first[pair_of]), place[rows]] = coefficients

        def by_pair(values: Any, absent: Any) -> Array:
            spread = np.full(len(first), absent)
            spread[numbers] = values
            return spread

        walkover = labels.present[first] * 1.0 - labels.present[second]
        self._keep_support(X, support, weights, by_pair(joined("intercepts"), walkover))
        self.n_support_ = np.bincount(labels.codes[support], minlength=classes).astype(np.int32)
        self.present_classes_ = labels.present
        bounded = np.bincount(place[rows], at_bound, len(support)) > 0
        self.free_support_, self.bounded_support_ = self.support_[~bounded], self.support_[bounded]
        with np.errstate(divide="ignore"):
            margins = by_pair(2 / np.sqrt(joined("squared_norms").clip(min=0)), math.inf)
        self.margin_ = float(margins[0]) if classes == 2 else margins
        self.n_iter_ = by_pair(joined("steps"), 0).astype(np.int32)
        self.probA_ = self.probB_ = np.empty(0)
        if hasattr(self, "predict_proba"):
            self.probA_ = -by_pair(joined("sigmoids")[:, 0], 1.0)
            self.probB_ = by_pair(joined("sigmoids")[:, 1], 0.0) * self._offset_sign

    @property
    def _offset_sign(self) -> int:
        """LIBSVM's sigmoid is for the first class, which with two classes has the negative scores."""
        return 1 if len(self.classes_) == 2 else -1

    def _score_count(self) -> int:
        return math.comb(require_classes(self), 2)

    def _check_dual_coef(self, count: int, scores: int) -> None:
        super()._check_dual_coef(count, len(self.classes_) - 1)

    def _check_attributes(self) -> None:
        super()._check_attributes()
        require_array(self, "present_classes_", FLAGS, self.classes_.shape)
        require(self.present_classes_.sum() >= 2, self, "fewer than two classes are present")
        require_array(self, "probA_", NUMBERS, self.intercept_.shape, (0,))
        require_array(self, "probB_", NUMBERS, self.probA_.shape)

    def _restore(self) -> None:
        self.__dict__.setdefault("class_weight_", np.ones(len(self.classes_)))  # LIBSVM's files have none
        super()._restore()

    def _segments(self) -> tuple[int, ...]:
        return tuple(self.n_support_.tolist()) if len(self.classes_) > 2 else ()

    @blockwise
    def decision_function(self, X: Any) -> Array:
        """Return scores of shape (n_samples,) for two classes, where positive means ``classes_[1]``.

        For more, the shape is (n_samples, n_classes), or (n_samples, n_pairs) if ``decision_function_shape``
        is ``"ovo"``.
        """
        return self._scores(X, self._decisions)

    def _decisions(self, scores: Array) -> Array:
        if len(self.classes_) == 2:
            return scores[:, 0]
        return scores if self.decision_function_shape == "ovo" else voting.class_scores(scores, self.present_classes_)

    def _winners(self, scores: Array) -> Array:
        if len(self.probA_):
            return (self._probabilities(scores) * self.class_weight_).argmax(axis=1)
        if len(self.classes_) == 2:
            return (scores[:, 0] > 0).astype(np.intp)
        if self.break_ties:
            return self._decisions(scores).argmax(axis=1)
        return voting.most_voted(scores, self.present_classes_)

    @blockwise
    def predict(self, X: Any) -> Array:
        """Return the class with the most votes.

        If fitted with ``probability=True``, return the one with the largest probability times ``class_weight_``.
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        signs_only = not (self.break_ties or len(getattr(self, "probA_", ())))
        winners = self._scores(X, self._winners, signs_only=signs_only)
        return self.classes_.take(winners)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy."""
        if sample_weight is None and type(y) is np.ndarray and y.dtype.kind in "biuU" and y.shape == (_num_samples(X),):
            predicted = self.predict(X)  # scikit-learn's checks cost more than this, and a search calls it often
            if predicted.dtype.kind == y.dtype.kind:
                return float(np.mean(predicted == y))
        return super().score(X, y, sample_weight)

    def _probabilities(self, scores: Array) -> Array:
        if not len(self.probA_):
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return voting.probabilities(scores, self.present_classes_, -self.probA_, self.probB_ * self._offset_sign)

    @available_if(_wants_probability)
    @blockwise
    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, of shape (n_samples, n_classes)."""
        return self._scores(X, self._probabilities)

    @available_if(_wants_probability)
    @blockwise
    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _own_scores(self, X: Any, codes: Array, machine: Any) -> Array:
        """Each row's score against each other class, laid out as the rows of ``dual_coef_`` are."""
        first, second = class_pairs(len(self.classes_))
        own = np.zeros((len(codes), len(self.classes_) - 1))
        for code in np.unique(codes):
            rows, pairs = np.flatnonzero(codes == code), (first == code) | (second == code)
            own[rows] = machine.scores(_safe_indexing(X, rows), lambda scores, pairs=pairs: scores[:, pairs])
        return own

    def slack(self, X: Any, y: Any) -> Array:
        """Return each row's ``max(0, 1 - y f(x))``; with many classes, the largest over its class's pairs.

        Zero is on or outside the margin, up to 1 is inside it but on the right side, and above 1 is wrong.
        """
        X = self._query(X)
        codes, classes = encode(y, self.classes_, _num_samples(X)), len(self.classes_)
        with self._threads():
            scores = self._own_scores(X, codes, self._machine)
        signs = np.where(np.arange(classes - 1) >= codes[:, None], 1, -1) * -self._offset_sign
        return losses.hinge((signs * scores).min(axis=1))

    def _judge(self, machine: KernelMachine, X: Any, y: Any, sample_weight: Any) -> Certificate:
        classes = len(self.classes_)
        codes = encode(y, self.classes_, _num_samples(X))
        weights = row_weights(sample_weight, len(codes)) * self.class_weight_[codes]
        scores, coefficients = self._own_scores(X, codes, machine), self._coefficients_by_row(len(codes))
        split, parts = PairSplitter(codes, np.bincount(codes, weights, classes) > 0), []
        for number in split.contested.tolist():
            pair = split([number])
            formulation, places = self._formulate(pair.signs, weights[pair.rows]), (pair.rows, pair.columns)
            parts.append(self._judge_score(machine, number, formulation, coefficients[places], scores[places]))
        if not parts:
            raise ValueError("certify needs the labels that the model was fitted on, but y has one class.")
        return Certificate.total(parts)


class SVC(_Classifier):
    """The support vector classifier, with a soft or a hard margin.

    Parameters
    ----------
    C : float, default=1.0
        The cost of slack. ``float("inf")`` asks for a hard margin, and raises `NotSeparableError` if there
        is none.
    kernel : str, Kernel or callable, default="rbf"
        "linear", "poly", "rbf", "sigmoid", "laplacian", "chi2" or "precomputed"; a kernel from
        `widemargin.kernels`; or a function that returns the values between two sets of rows.
    degree : int, default=3
    gamma : "scale", "auto" or float, default="scale"
    coef0 : float, default=0.0
        The parameters of a named kernel. "scale" is ``1 / (n_features * X.var())``, and "auto" is
        ``1 / n_features``.
    shrinking : bool, default=True
        Whether to set aside rows that look settled. They are checked again before the fit ends.
    probability : bool, default=False
        Whether to fit probabilities. `predict` then returns the class whose probability, times its class
        weight, is largest.
    tol : float, default=1e-3
        The largest KKT violation, in float64, that counts as converged.
    cache_size : float, default=200
        The budget for stored kernel values, in MiB.
    class_weight : dict or "balanced", optional
    verbose : bool, default=False
        Whether to show the progress bar at once, even if standard error is not a terminal.
    max_iter : int, default=-1
        The most solver steps for each pair of classes, or -1 for no limit.
    decision_function_shape : "ovr" or "ovo", default="ovr"
    break_ties : bool, default=False
        Whether scores settle a tied vote. Otherwise the first class wins it.
    random_state : int or RandomState, optional
        Draws the folds for ``probability=True``. Nothing else is random.
    max_time : float, optional
        The most seconds to spend.
    n_jobs : int, optional
        The most threads to use; by default all cores. It does not change the result.
    warm_start : bool, default=False
        Whether to start from the last fit, if its support vectors are still in place in ``X``.
    device : "cpu", "cuda" or "cuda:N", optional
        Where to compute kernel values. By default, wherever ``X`` is.

    Attributes
    ----------
    classes_, class_weight_, coef_, dual_coef_, fit_status_, intercept_, n_features_in_, feature_names_in_,
    n_iter_, n_support_, probA_, probB_, shape_fit_, support_, support_vectors_
        As in scikit-learn.
    fit_report_ : FitReport
    kernel_ : Kernel, callable or "precomputed"
        The kernel, with ``gamma`` worked out.
    margin_ : float, or ndarray of shape (n_pairs,)
        The margin's full width in feature space, ``2 / |w|``.
    free_support_, bounded_support_ : ndarray
        The rows of ``support_`` that are below their bound in every pair, and those that reach it.
    planes_ : ndarray of shape (n_pairs, n_features)
        Only for the linear kernel on very large features: ``coef_``, which ``dual_coef_`` cannot give exactly.
    shift_ : ndarray of shape (n_features,)
        Only for the linear kernel on features far from zero: what was subtracted while solving.
    present_classes_ : ndarray of bool
        The classes that had any weight. The others are never predicted.
    """

    _parameter_constraints = _Classifier._parameter_constraints | {"C": [Interval(Real, 0, None, closed="right")]}

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _formulate(self, signs: Array, weights: Array) -> Formulation:
        return HardMargin(signs, weights) if math.isinf(self.C) else SoftMargin(signs, self.C * weights)

    def _require_solvable(self, X: Any, labels: Labels, distinct: Distinct) -> None:
        if math.isinf(self.C) and self._can_compare(X):
            hashes = row_hashes(X)[distinct.rows]
            order = np.argsort(hashes)
            for at in np.flatnonzero(np.diff(hashes[order]) == 0):
                one, other = sorted(distinct.rows[order[at : at + 2]])
                if labels.codes[one] != labels.codes[other] and not abs(X[[one]] - X[[other]]).sum():
                    raise NotSeparableError(
                        f"The classes cannot be separated: rows {one} and {other} are equal but have different "
                        "labels, so there is no hard margin. Use a finite C, such as C=1."
                    )


class NuSVC(_Classifier):
    """The support vector classifier, with ``nu`` in place of ``C``.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the weight lies inside the margin, and at least this share is support vectors.

    The other parameters, and the attributes, are those of `SVC`.
    """

    _parameter_constraints = _Classifier._parameter_constraints | {"nu": [Interval(Real, 0, 1, closed="right")]}

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _formulate(self, signs: Array, weights: Array) -> Formulation:
        return NuMargin(signs, weights, nu_total(self.nu, weights[signs > 0].sum(), weights[signs < 0].sum()))

    def _require_solvable(self, X: Any, labels: Labels, distinct: Distinct) -> None:
        totals = np.bincount(labels.codes, labels.weights)[labels.present]
        plain, weighted = _largest_nu(totals), _largest_nu(totals * labels.class_weight[labels.present])
        if self.nu > max(plain, weighted) + 1e-12:
            raise ValueError(
                f"specified nu is infeasible: with classes of weight {totals.min():g} and {totals.max():g}, the "
                f"largest feasible nu is {max(plain, weighted):.12g}. Lower nu, or use class_weight='balanced'."
            )
        if self.nu > weighted + 1e-12:
            message = f"class_weight leaves room for a nu of {weighted:.4g} at most, so that replaces {self.nu}."
            warnings.warn(message, stacklevel=4)


def _largest_nu(totals: Array) -> float:
    return math.floor(2 * totals.min() / (totals.min() + totals.max()) * 1e12 + 0.01) / 1e12
