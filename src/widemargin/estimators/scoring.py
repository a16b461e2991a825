"""Prediction for the classifiers that give each class a score."""

from __future__ import annotations

from typing import Protocol, TypeVar

import numpy as np
from sklearn.base import ClassifierMixin

from widemargin.estimators.base import Attributes, Estimator, Fitted
from widemargin.estimators.lazy import blockwise
from widemargin.estimators.views import View, floats
from widemargin.models.outputs import ClassScores
from widemargin.runtime.arrays import Array, UserData


class _HasClassScores(Fitted, Protocol):
    @property
    def outputs(self) -> ClassScores: ...


Model = TypeVar("Model", bound=_HasClassScores)


class Scoring(ClassifierMixin, Estimator[Model]):
    _is_logistic = False
    classes_ = View[_HasClassScores, Array](lambda model: model.outputs.classes)
    class_weight_ = View[_HasClassScores, Array](lambda model: model.outputs.class_weights)

    def _outputs_from(self, attributes: Attributes) -> ClassScores:
        classes = np.array(attributes["classes_"])
        return ClassScores(classes, floats(attributes.get("class_weight_", np.ones(len(classes)))), self._is_logistic)

    @blockwise
    def decision_function(self, X: UserData) -> Array:
        """Return scores of shape (n_samples, n_classes), or (n_samples,) for ``classes_[1]`` of two classes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        """
        return self._current_model().outputs.decisions(self._scores(X))

    @blockwise
    def predict(self, X: UserData) -> Array:
        """Return the class with the highest score.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        """
        scores = self.decision_function(X)
        winners = (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)
        return self._current_model().outputs.classes.take(winners)


class SoftmaxScoring(Scoring[Model]):
    _is_logistic = True

    @blockwise
    def predict_log_proba(self, X: UserData) -> Array:
        """Return the logarithm of `predict_proba`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        """
        return self._current_model().outputs.log_probabilities(self._scores(X))

    @blockwise
    def predict_proba(self, X: UserData) -> Array:
        """Return each class's probability, of shape (n_samples, n_classes).

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        """
        return np.exp(self.predict_log_proba(X))
