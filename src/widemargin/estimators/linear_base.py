"""What the linear estimators share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Set
from dataclasses import replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from widemargin.estimators import rules
from widemargin.estimators.base import Attributes, Estimator
from widemargin.estimators.views import View, float_rows, floats
from widemargin.models.linear_model import LinearModel, Meaning
from widemargin.models.outputs import ClassScores, Values
from widemargin.models.planes import Planes
from widemargin.runtime.arrays import Array, Matrix, UserData

AnyLinearModel = LinearModel[Values | ClassScores]


def _coefficients(model: AnyLinearModel) -> Matrix:
    if sp.issparse(model.planes.weights):
        return sp.csr_matrix(model.planes.sparse())
    return model.planes.dense()[0] if isinstance(model.outputs, Values) else model.planes.dense()


class LinearEstimator(Estimator[LinearModel[Meaning]]):
    C: float
    fit_intercept: bool
    _rules = {
        **Estimator._rules,
        "C": rules.POSITIVE,
        "fit_intercept": rules.BOOLEAN,
        "intercept_scaling": rules.POSITIVE,
        "random_state": rules.RANDOM_STATE,
        "dual": rules.BOOLEAN | rules.one_of(["auto"]),
    }

    _model_type = LinearModel
    coef_ = View(_coefficients)
    intercept_ = View[AnyLinearModel, Array](lambda model: model.intercepts)

    def __sklearn_is_fitted__(self) -> bool:
        """As in scikit-learn, a caller may set the coefficients in place of fitting."""
        return "_model" in vars(self) or "coef_" in vars(self)

    @abstractmethod
    def _outputs_from(self, attributes: Attributes) -> Meaning: ...

    def _model_from(self, attributes: Attributes, edited: Set[str]) -> LinearModel[Meaning]:
        outputs = self._outputs_from(attributes)
        weights = float_rows(attributes["coef_"])
        planes = Planes.of(weights[None] if weights.ndim == 1 else weights)
        if planes.width != vars(self).get("n_features_in_", planes.width):
            raise ValueError(f"its shapes disagree: coef_ has {planes.width} features, and not n_features_in_")
        intercepts = floats(attributes["intercept_"])
        return LinearModel(outputs, planes, intercepts if intercepts.ndim else np.full(len(planes), intercepts))

    def _scores(self, X: UserData) -> Array:
        model = self._current_model()
        return model.scores(self._query(X, model))

    def sparsify(self) -> Self:
        """Make ``coef_`` a sparse matrix, which saves memory if most of it is zero."""
        planes = self._current_model().planes
        return self._with_planes(replace(planes, weights=sp.csr_array(planes.weights)))

    def densify(self) -> Self:
        """Make ``coef_`` an array again."""
        planes = self._current_model().planes
        return self._with_planes(replace(planes, weights=floats(planes.weights)))

    def _with_planes(self, planes: Planes) -> Self:
        self._model = replace(self._model, planes=planes)
        vars(self).pop("coef_", None)
        return self
