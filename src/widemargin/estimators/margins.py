"""Each row's margin under any of our classifiers."""

from typing import Any

import numpy as np
from sklearn.utils.validation import _num_samples

from widemargin.estimators.targets import encode
from widemargin.models.machine import class_pairs
from widemargin.runtime.arrays import Array


def signed_margins(model: Any, X: Any, y: Any) -> Array:
    """``y f(x)`` for two classes. For more, the lead of a row's own class over its closest rival."""
    codes = encode(y, model.classes_, _num_samples(X))
    final, rows = (
        (model[-1], model[:-1].transform(X) if len(model) > 1 else X) if hasattr(model, "steps") else (model, X)
    )
    scores = final._scores(rows, np.asarray) if hasattr(final, "n_support_") else final.decision_function(rows)
    if len(model.classes_) == 2:
        return np.where(codes, 1, -1) * scores.ravel()
    if hasattr(final, "n_support_"):
        first, second = class_pairs(len(model.classes_))
        return np.where(first == codes[:, None], scores, np.where(second == codes[:, None], -scores, np.inf)).min(
            axis=1
        )
    is_own = codes[:, None] == np.arange(scores.shape[1])
    return scores[is_own] - np.where(is_own, -np.inf, scores).max(axis=1)
