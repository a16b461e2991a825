"""The kernel perceptron."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils import column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import _num_samples

from widemargin.estimators.integrity import NUMBERS, class_score_count, require_array
from widemargin.estimators.kernel_based import KernelEstimator
from widemargin.estimators.scoring import ScoringMixin
from widemargin.estimators.targets import Labels, encode
from widemargin.gram.binding import PRECOMPUTED, bind
from widemargin.kernels.builtin import is_linear
from widemargin.models.expansion import Expansion
from widemargin.models.machine import KernelMachine
from widemargin.models.report import Certificate, FitReport
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.threads import parallel_map
from widemargin.solvers.perceptron import kernel_passes, linear_passes


class KernelPerceptron(ScoringMixin, KernelEstimator):
    """The perceptron in a kernel's feature space. It visits the rows in the order given.

    More than two classes are learnt one against the rest.

    Parameters
    ----------
    kernel, degree, gamma, coef0, max_time, n_jobs, verbose
        As in `SVC`. The linear kernel gives the classic perceptron.
    max_iter : int, default=1000
        The most passes. Fitting ends sooner after a pass with no mistake.
    average : bool, default=False
        Whether to predict with the mean of the models after each row, which does better on noisy data.

    Attributes
    ----------
    mistakes_ : ndarray of shape (n_samples,), or (n_classes, n_samples)
        How often each row of the last call was got wrong.
    mistakes_per_pass_ : ndarray of shape (n_iter_,)
    support_, support_vectors_
        The rows that were ever got wrong, numbered on through calls of `partial_fit`.
    classes_, dual_coef_, intercept_, coef_, kernel_, n_iter_
    fit_report_ : FitReport
        Its ``kkt_violation`` is the share of rows that the last pass got wrong.
    """

    _parameter_constraints = KernelEstimator._parameter_constraints | {"average": ["boolean"]}

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        max_iter: int = 1000,
        average: bool = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any) -> Self:  # type: ignore[override]
        """Pass over the rows until none is wrong. There are no weights: the result depends on the order."""
        return super().fit(X, y)

    def _fit(self, X: Any, y: Any, sample_weight: Any, control: Control, previous: Any) -> FitReport:
        X, y = self._training_data(X, y)
        self._begin(X, Labels.of(y, None, None).classes)
        return self._learn(X, y, control)

    @available_if(lambda model: model.kernel != PRECOMPUTED)
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Make one pass over more rows. The first call needs all the ``classes``, and settles ``gamma``."""
        is_first = not hasattr(self, "classes_")
        if classes is None and is_first:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if not (classes is None or is_first or np.array_equal(unique_labels(classes), self.classes_)):
            raise ValueError(f"classes={classes!r} is not the same as on the last call to partial_fit.")

        if not is_first:
            self._require_unedited()

        def learn(draft: KernelPerceptron, control: Control) -> FitReport:
            rows, labels = draft._training_data(X, y) if is_first else (draft._query(X), column_or_1d(y, warn=True))
            if is_first:
                draft._begin(rows, Labels.of(unique_labels(classes), None, None).classes)
            return draft._learn(rows, labels, control.part(1.0, max_iter=1))

        return self._update(learn, afresh=is_first)

    def _begin(self, X: Any, classes: Array) -> None:
        rows, outputs = _num_samples(X), 1 if len(classes) == 2 else len(classes)
        self.classes_, self.kernel_ = classes, self._resolve_kernel(X, self._distinct(X, np.zeros(rows), np.ones(rows)))
        self._keep_support(X, np.arange(0), np.zeros((outputs, 0)), np.zeros(outputs))
        # Each row's signed count of mistakes, and the same with each weighted by the visits before it.
        self.updates_, self.visits_ = np.zeros((2, outputs, 0)), np.zeros(outputs)
        self.mistakes_per_pass_, self.n_samples_seen_ = np.zeros(0, np.int64), 0

    def _signs(self, y: Any, rows: int) -> Array:
        positive = np.arange(len(self.classes_))[-len(self.visits_) :]
        return np.where(encode(y, self.classes_, rows) == positive[:, None], 1.0, -1.0)

    def _passes(self, X: Any, signs: Array) -> list[Iterator[Array]]:
        counts, rows = self.updates_[0], signs.shape[1]
        last = KernelMachine(Expansion(self.kernel_, self._centres_of_machine(), counts.T), counts.sum(axis=1))
        gram = bind(self.kernel_, X, np.arange(rows))  # also refuses values that overflow
        if is_linear(self.kernel_):
            planes = last.coefficients.toarray() if sp.issparse(last.coefficients) else last.coefficients
            return [
                linear_passes(X, s, np.append(w, b)) for s, w, b in zip(signs, planes, last.intercepts, strict=True)
            ]
        return [kernel_passes(gram, s, scores) for s, scores in zip(signs, last.scores(X).T, strict=True)]

    def _learn(self, X: Any, y: Any, control: Control) -> FitReport:
        signs = self._signs(y, _num_samples(X))
        passes, rows, tallies = self._passes(X, signs), signs.shape[1], []
        updates, visits, unfinished, status = (
            np.zeros((2, *signs.shape)),
            self.visits_.copy(),
            list(range(len(signs))),
            "",
        )
        while unfinished and not status:
            wrong = dict(zip(unfinished, parallel_map(lambda output: next(passes[output]), unfinished), strict=True))
            for output, mistakes in wrong.items():
                updates[:, output, mistakes] += signs[output, mistakes] * [
                    np.ones(len(mistakes)),
                    visits[output] + mistakes,
                ]
                visits[output] += rows
            tallies.append(sum(map(len, wrong.values())))
            unfinished, status = (
                [output for output in wrong if len(wrong[output])],
                control.limits.reached(len(tallies)) or "",
            )
            control.progress.report(len(tallies) / max(control.limits.max_iter, 1), f"{tallies[-1]} mistakes")
        self._absorb(X, updates, visits, tallies)
        status = "converged" if not unfinished else "not_separated" if status == "max_iter" else status
        history = tuple((number + 1, tally / signs.size) for number, tally in enumerate(tallies))
        values = 0 if is_linear(self.kernel_) else rows * sum(tallies)
        return FitReport(
            float(tallies[-1]), 0.0, float(tallies[-1]), history[-1][1], 0.0, status, len(tallies), 0.0, values, history
        )

    def _absorb(self, X: Any, updates: Array, visits: Array, tallies: list[int]) -> None:
        new = np.flatnonzero(updates[0].any(axis=0))
        earlier, numbers = self._vectors, np.append(self.support_, self.n_samples_seen_ + new)
        self.updates_, self.visits_ = np.concatenate([self.updates_, updates[:, :, new]], axis=2), visits
        coefficients = self.updates_[0] - self.average * self.updates_[1] / visits[:, None]
        self._keep_support(X, new, coefficients[:, :0], coefficients.sum(axis=1))
        if len(numbers) > len(new):
            self.support_vectors_ = _stacked(earlier, self._vectors)
        self.support_, self.dual_coef_ = numbers, coefficients
        self.mistakes_ = np.abs(updates[0, 0] if len(visits) == 1 else updates[0]).astype(np.int64)
        self.mistakes_per_pass_ = np.append(self.mistakes_per_pass_, tallies)
        self.n_iter_, self.n_samples_seen_ = len(self.mistakes_per_pass_), self.n_samples_seen_ + updates.shape[2]

    def _score_count(self) -> int:
        return class_score_count(self)

    def _check_attributes(self) -> None:
        super()._check_attributes()
        require_array(self, "updates_", NUMBERS, (2, *self.dual_coef_.shape))
        require_array(self, "visits_", NUMBERS, self.intercept_.shape)

    def _require_unedited(self) -> None:
        """Learning goes on from the counts of mistakes, which an edit to the coefficients would not reach."""
        self._adopt_edits()
        last, averaged = self.updates_[0], self.updates_[0] - self.updates_[1] / self.visits_[:, None]
        is_whole = any(np.array_equal(self.dual_coef_, coefficients) for coefficients in (last, averaged))
        if not (is_whole and np.allclose(self.intercept_, self.dual_coef_.sum(axis=1))):
            raise ValueError("partial_fit cannot go on after dual_coef_ or intercept_ was edited. Call fit.")

    def _class_scores(self, X: Any) -> Array:
        return self._scores(X, np.asarray)

    def _certify(self, X: Any, y: Any, sample_weight: Any) -> Certificate:
        """The objective is the number of mistakes, and none is the best there can be."""
        X = self._query(X)
        scores = self._fresh_machine(X).scores(X).T
        wrong = self._signs(y, scores.shape[1]) * scores <= 0
        return Certificate(float(wrong.sum()), 0.0, float(wrong.sum()), float(wrong.mean()), 0.0)


def _stacked(earlier: Any, later: Any) -> Any:
    if sp.issparse(earlier) or sp.issparse(later):
        return sp.vstack([sp.csr_array(earlier), sp.csr_array(later)], format="csr")
    return np.concatenate([earlier, later]) if isinstance(earlier, np.ndarray) else [*earlier, *later]
