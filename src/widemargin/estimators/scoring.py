"""Prediction for the classifiers that give each class a score."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils._param_validation import StrOptions

from widemargin import losses
from widemargin.estimators.lazy import blockwise
from widemargin.runtime.arrays import Array

CLASS_WEIGHT = {"class_weight": [StrOptions({"balanced"}), dict, None]}


class ScoringMixin(ClassifierMixin):
    @abstractmethod
    def _class_scores(self, X: Any) -> Array:
        """A column for each class, or one column for the second of two."""

    @blockwise
    def decision_function(self, X: Any) -> Array:
        """Return scores of shape (n_samples, n_classes), or (n_samples,) for ``classes_[1]`` of two classes."""
        scores = self._class_scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @blockwise
    def predict(self, X: Any) -> Array:
        """Return the class with the highest score."""
        scores = self.decision_function(X)
        return self.classes_.take((scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1))


class SoftmaxMixin(ScoringMixin):
    @blockwise
    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        scores = self._class_scores(X)
        return -losses.logistic(scores * [-1, 1]) if scores.shape[1] == 1 else log_softmax(scores, axis=1)

    @blockwise
    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, of shape (n_samples, n_classes)."""
        return np.exp(self.predict_log_proba(X))
