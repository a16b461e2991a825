"""Opens format 1, which held an estimator's fitted attributes where format 2 holds its model."""

from __future__ import annotations

import numpy as np

from widemargin.columns.model import DataModel
from widemargin.columns.preprocessing import SparsePreprocessor
from widemargin.estimators.base import Attributes, Estimator, views_of


def restore_estimator(estimator: Estimator, fitted: Attributes) -> None:
    views = views_of(type(estimator))
    # `planes_` was None where there were none.
    estimator._adopt({name: value for name, value in fitted.items() if name in views and value is not None})
    if "support_" in fitted and len(fitted["support_"]) != len(estimator._model.rows):  # ridge takes that for pruning
        raise ValueError("its shapes disagree: support_ does not number the support vectors")
    estimator._restore(estimator._model, {name: value for name, value in fitted.items() if name not in views})


def restore_scales(model: DataModel) -> None:
    """Sparse rows had a scale for every column, and now only for those where it is not 1."""
    step = model.preprocessor
    if isinstance(step, SparsePreprocessor):
        if np.shape(step.scales_) != (model.estimator.n_features_in_,):
            raise ValueError("it has not one scale for each feature")
        step.columns_ = np.flatnonzero(step.scales_ != 1)
        step.scales_ = step.scales_[step.columns_]
