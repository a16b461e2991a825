"""What the support vector classifiers share: a problem for each pair of classes, and a vote among them."""

from __future__ import annotations

import functools
from abc import abstractmethod
from typing import Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from widemargin import losses
from widemargin.estimators import rules
from widemargin.estimators.arguments import ClassWeight, RandomState
from widemargin.estimators.base import Attributes
from widemargin.estimators.kernel_based import Placed
from widemargin.estimators.kernel_svm import KernelSVM
from widemargin.estimators.lazy import blockwise
from widemargin.estimators.targets import encode, known_labels, training_labels
from widemargin.estimators.views import View, counts, floats
from widemargin.fitting.labels import Labels
from widemargin.fitting.rows import TrainingRows
from widemargin.fitting.svm import SvmFit, fit_classes
from widemargin.fitting.svm_certificates import certify_classes, scores_against_other_classes
from widemargin.models.kernel_model import KernelModel
from widemargin.models.outputs import Votes
from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array, UserData
from widemargin.runtime.control import Control
from widemargin.runtime.matrices import row_count


def _offers_probabilities(model: VotingSVM) -> bool:
    if not model._wants_probabilities:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class VotingSVM(ClassifierMixin, KernelSVM[Votes]):
    probability: bool | str
    class_weight: ClassWeight
    decision_function_shape: str
    break_ties: bool
    random_state: RandomState
    _rules = {
        **KernelSVM._rules,
        "probability": rules.BOOLEAN | rules.one_of(["deprecated"]),  # scikit-learn's default, which means False
        "class_weight": rules.CLASS_WEIGHT,
        "decision_function_shape": rules.one_of(["ovr", "ovo"]),
        "break_ties": rules.BOOLEAN,
        "random_state": rules.RANDOM_STATE,
    }

    classes_ = View[KernelModel[Votes], Array](lambda model: model.outputs.classes)
    class_weight_ = View[KernelModel[Votes], Array](lambda model: model.outputs.class_weights)
    present_classes_ = View[KernelModel[Votes], Array](lambda model: model.outputs.present)
    n_support_ = View[KernelModel[Votes], Array](lambda model: model.outputs.centre_counts.astype(np.int32))
    probA_ = View[KernelModel[Votes], Array](lambda model: model.outputs.platt_parameters()[0])
    probB_ = View[KernelModel[Votes], Array](lambda model: model.outputs.platt_parameters()[1])
    margin_: float | Array
    n_iter_: Array

    @property
    def _wants_probabilities(self) -> bool:
        return bool(self.probability) and self.probability != "deprecated"

    @abstractmethod
    def _require_solvable(self, rows: TrainingRows, labels: Labels) -> None: ...

    def _fit(
        self, X: Placed, y: UserData, sample_weight: UserData, control: Control, previous: Self | None
    ) -> SvmFit[Votes]:
        rows, y = self._training_rows(X, y)
        labels = training_labels(y, sample_weight, self.class_weight)
        self._require_solvable(rows, labels)
        last = self._warm_model(previous, rows)
        if last is not None and not np.array_equal(last.outputs.classes, labels.classes):
            last = None
        folds = check_random_state(self.random_state) if self._wants_probabilities else None
        recipe = self._recipe()
        found = fit_classes(rows, labels, recipe, self._warm_weights(previous, last, rows), folds, control)
        with np.errstate(divide="ignore"):
            margins = 2 / np.sqrt(found.squared_norms.clip(min=0))
        self.margin_ = float(margins[0]) if len(margins) == 1 else margins
        self.n_iter_ = found.steps.astype(np.int32)
        return self._finished(found, rows, lambda model: certify_classes(model, rows.X, labels, recipe))

    def _certify(self, X: UserData, y: UserData, sample_weight: UserData) -> Certificate:
        model, rows = self._with_its_training_rows(X)
        return certify_classes(model, rows.X, known_labels(model.outputs, y, sample_weight, len(rows)), self._recipe())

    def _outputs_from(self, attributes: Attributes) -> Votes:
        classes = np.array(attributes["classes_"])
        return Votes(
            classes,
            floats(attributes.get("class_weight_", np.ones(len(classes)))),
            np.array(attributes.get("present_classes_", np.ones(len(classes), np.bool_))),
            counts(attributes["n_support_"]),
            Votes.sigmoids_from(floats(attributes.get("probA_", ())), floats(attributes.get("probB_", ()))),
        )

    @blockwise
    def decision_function(self, X: UserData) -> Array:
        """Return scores of shape (n_samples,) for two classes, where positive means ``classes_[1]``.

        For more, the shape is (n_samples, n_classes), or (n_samples, n_pairs) if ``decision_function_shape`` is "ovo".

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        """
        votes = self._current_model().outputs
        is_by_pair = self.decision_function_shape == "ovo" and votes.score_count > 1
        return self._scores(X, np.asarray if is_by_pair else votes.decisions)

    @blockwise
    def predict(self, X: UserData) -> Array:
        """Return the class with the most votes.

        If fitted with ``probability=True``, return the one with the largest probability times ``class_weight_``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        votes = self._current_model().outputs
        winners = functools.partial(votes.winners, break_ties=self.break_ties)
        return votes.classes.take(self._scores(X, winners, signs_only=not self.break_ties and votes.sigmoids is None))

    def score(self, X: UserData, y: UserData, sample_weight: UserData = None) -> float:
        """Return the accuracy.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels or targets.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts.
        """
        if sample_weight is None and type(y) is np.ndarray and y.dtype.kind in "biuU" and y.shape == (row_count(X),):
            predicted = self.predict(X)  # scikit-learn's checks cost more than this, and a search calls it often
            if predicted.dtype.kind == y.dtype.kind:
                return float(np.mean(predicted == y))
        return super().score(X, y, sample_weight)

    @available_if(_offers_probabilities)
    @blockwise
    def predict_proba(self, X: UserData) -> Array:
        """Return each class's probability, of shape (n_samples, n_classes).

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        """
        votes = self._current_model().outputs
        if votes.sigmoids is None:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return self._scores(X, votes.probabilities)

    @available_if(_offers_probabilities)
    @blockwise
    def predict_log_proba(self, X: UserData) -> Array:
        """Return the logarithm of `predict_proba`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _signed_margins(self, X: UserData, y: UserData) -> Array:
        """Each row's ``y f(x)``, in the pair of its class where that is least."""
        model, X = self._ready(X)
        classes = model.outputs.classes
        codes = encode(y, classes, row_count(X))
        with self._threads():
            scores = scores_against_other_classes(model, X, codes)
        is_first_of_pair = np.arange(len(classes) - 1) >= codes[:, None]
        is_positive = is_first_of_pair if len(classes) > 2 else ~is_first_of_pair
        return np.where(is_positive, scores, -scores).min(axis=1)

    def slack(self, X: UserData, y: UserData) -> Array:
        """Return each row's ``max(0, 1 - y f(x))``; with many classes, the largest over its class's pairs.

        Zero is on or outside the margin, up to 1 is inside it but on the right side, and above 1 is wrong.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels or targets.
        """
        return losses.hinge(self._signed_margins(X, y))
