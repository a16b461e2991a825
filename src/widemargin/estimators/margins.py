"""Each row's margin under any classifier."""

import numpy as np
from sklearn.pipeline import Pipeline

from widemargin.estimators.targets import encode
from widemargin.estimators.voting import VotingSVM
from widemargin.runtime.arrays import Array, UserData


def signed_margins(model: UserData, X: UserData, y: UserData) -> Array:
    """``y f(x)`` for two classes. For more, the lead of a row's own class over its closest rival."""
    if isinstance(model, Pipeline):
        return signed_margins(model[-1], model[:-1].transform(X) if len(model) > 1 else X, y)
    if isinstance(model, VotingSVM):
        return model._signed_margins(X, y)
    scores = model.decision_function(X)
    codes = encode(y, model.classes_, len(scores))
    if len(model.classes_) == 2:
        return np.where(codes, 1, -1) * scores.ravel()
    is_own = codes[:, None] == np.arange(scores.shape[1])
    return scores[is_own] - np.where(is_own, -np.inf, scores).max(axis=1)
