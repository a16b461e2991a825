"""The kernel perceptron."""

from __future__ import annotations

from typing import Self

import numpy as np
from sklearn.utils import column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels

from widemargin.estimators import entries, rules
from widemargin.estimators.arguments import KernelArgument
from widemargin.estimators.kernel_based import KernelEstimator, Placed
from widemargin.estimators.scoring import Scoring
from widemargin.estimators.targets import classes_of, encode
from widemargin.fitting.perceptron import Memory, PerceptronFit, certify_perceptron, learn
from widemargin.fitting.rows import Features, TrainingRows
from widemargin.gram.binding import PRECOMPUTED
from widemargin.models.checks import require_array
from widemargin.models.kernel_model import KernelModel
from widemargin.models.outputs import ClassScores
from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array, UserData
from widemargin.runtime.control import Control, Options
from widemargin.runtime.documentation import documented
from widemargin.runtime.matrices import row_count


@documented(entries.SHARED)
class KernelPerceptron(Scoring[KernelModel[ClassScores]], KernelEstimator[ClassScores]):
    """The perceptron in a kernel's feature space. It visits the rows in the order given.

    The linear kernel gives the classic perceptron. More than two classes are learnt one against the rest. The support
    vectors are the rows that were ever got wrong, numbered on through calls of `partial_fit`. The report's
    ``kkt_violation`` is the share of rows that the last pass got wrong.

    Parameters
    ----------
    {kernel, degree, gamma, coef0}
    max_iter : int, default=1000
        The most passes. Fitting ends sooner after a pass with no mistake.
    average : bool, default=False
        Whether to predict with the mean of the models after each row, which does better on noisy data.
    {max_time, n_jobs, verbose}

    Attributes
    ----------
    {classes_, class_weight_, support_, support_vectors_, dual_coef_, intercept_, coef_, kernel_, shape_fit_}
    {planes_, shift_, n_iter_, n_features_in_, feature_names_in_, fit_report_}
    mistakes_ : ndarray of shape (n_samples,), or (n_classes, n_samples)
        How often each row of the last call was got wrong.
    mistakes_per_pass_ : ndarray of shape (n_iter_,)
        The number of mistakes in each pass.
    n_samples_seen_ : int
        The rows of all the calls.
    updates_ : ndarray of shape (2, n_scores, n_support)
        What `partial_fit` goes on from: the signed counts of mistakes, and those weighted by their time.
    visits_ : ndarray of shape (n_scores,)
        How many rows each score has visited.

    Examples
    --------
    >>> from widemargin import KernelPerceptron
    >>> X = [[0, 0], [1, 1], [0, 1], [1, 0]]
    >>> KernelPerceptron().fit(X, [0, 0, 1, 1]).predict(X)
    array([0, 0, 1, 1])
    """

    average: bool
    _rules = {**KernelEstimator._rules, "average": rules.BOOLEAN}
    mistakes_: Array
    mistakes_per_pass_: Array
    n_samples_seen_: int
    updates_: Array
    visits_: Array
    n_iter_: int

    def __init__(
        self,
        *,
        kernel: KernelArgument = "rbf",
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

    def _options(self) -> Options:
        return Options()

    def fit(self, X: UserData, y: UserData) -> Self:  # type: ignore[override]
        """Pass over the rows until none is wrong. There are no weights: the result depends on the order.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels or targets.
        """
        return super().fit(X, y)

    def _fit(
        self, X: Placed, y: UserData, sample_weight: UserData, control: Control, previous: Self | None
    ) -> PerceptronFit:
        rows, y = self._training_rows(X, y)
        return self._learn(self._blank(rows, classes_of(y)), rows, y, control)

    @available_if(lambda model: model.kernel != PRECOMPUTED)
    def partial_fit(self, X: UserData, y: UserData, classes: UserData = None) -> Self:
        """Make one pass over more rows. The first call settles ``gamma``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels or targets.
        classes : array-like of shape (n_classes,), default=None
            All the labels that there will be. The first call needs them.
        """
        memory = self._memory() if self.__sklearn_is_fitted__() else None
        if memory is None and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if memory is not None and classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
            raise ValueError(f"classes={classes!r} is not the same as on the last call to partial_fit.")

        def one_pass(draft: Self, control: Control) -> PerceptronFit:
            control = control.part(1.0, max_iter=1)
            if memory is None:
                rows, labels = draft._training_rows(Placed(X, None), y)
                return draft._learn(draft._blank(rows, classes_of(unique_labels(classes))), rows, labels, control)
            kind = TrainingRows if memory.model.width is None else Features
            return draft._learn(memory, kind(draft._query(X, memory.model)), column_or_1d(y, warn=True), control)

        self._update(one_pass, afresh=memory is None)
        if self.fit_report_.status == "max_time":
            self._warn_unless_converged()
        return self

    def _check_notes(self) -> None:
        super()._check_notes()
        require_array("counts of mistakes", self.updates_, np.float64, (2, *self._model.weights.T.shape))
        require_array("counts of visits", self.visits_, np.float64, self._model.intercepts.shape)

    def _blank(self, rows: TrainingRows, classes: Array) -> Memory:
        self.mistakes_per_pass_ = np.zeros(0, np.int64)
        distinct = rows.distinct(np.zeros(len(rows)), np.ones(len(rows)))
        return Memory.blank(rows, classes, self._chosen_kernel(rows, distinct))

    def _memory(self) -> Memory:
        """Learning goes on from the counts of mistakes, which an edit to the coefficients would not reach."""
        memory = Memory(self._current_model(), self.updates_, self.visits_, self.n_samples_seen_)
        if not memory.explains_its_model():
            raise ValueError("partial_fit cannot go on after dual_coef_ or intercept_ was edited. Call fit.")
        return memory

    def _learn(self, memory: Memory, rows: TrainingRows, y: UserData, control: Control) -> PerceptronFit:
        codes = encode(y, memory.model.outputs.classes, len(rows))
        found = learn(memory, rows, codes, control, average=self.average)
        self.updates_ = found.memory.updates
        self.visits_ = found.memory.visits
        self.n_samples_seen_ = found.memory.rows_seen
        self.mistakes_ = found.mistakes[0] if len(found.mistakes) == 1 else found.mistakes
        self.mistakes_per_pass_ = np.append(self.mistakes_per_pass_, found.mistakes_per_pass)
        self.n_iter_ = len(self.mistakes_per_pass_)
        return found

    def _certify(self, X: UserData, y: UserData, sample_weight: UserData) -> Certificate:
        model, X = self._audited(X)
        return certify_perceptron(model, X, encode(y, model.outputs.classes, row_count(X)))
