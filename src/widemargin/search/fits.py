"""The two ways to fit a candidate on a fold: by its own ``fit``, or with work shared along its chain."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from widemargin.backends.formula import Formula
from widemargin.estimators.base import Estimator
from widemargin.estimators.kernel_svm import KernelSVM
from widemargin.estimators.voting import VotingSVM
from widemargin.kernels import RBF, ChiSquared, Cosine, Kernel, Laplacian, Linear
from widemargin.kernels.builtin import is_linear
from widemargin.runtime.arrays import Array
from widemargin.search.folds import Fold, Rows, Side
from widemargin.search.pipelines import Tunable, model_of
from widemargin.search.plan import is_dear, is_wide
from widemargin.search.timetable import held_to, quietly_held_to, status_of

_AMPLE_ITERATIONS = 100  # a linear model's solver converges in fewer, so such a max_iter does not bind


class Trial(Protocol):
    model: Estimator

    def prepare(self) -> None:
        """Do the work that comes before the model's fit."""

    def fit(self, seconds: float) -> None:
        """Fit the model, for at most so long."""

    def to_score(self, side: Side) -> tuple[Tunable, Rows, Rows]:
        """The estimator, rows and targets that a scorer gets."""

    @property
    def owes_a_warning(self) -> bool:
        """Whether the fit did not converge, and has not said so."""


class PlainTrial:
    """A clone's own ``fit`` on the raw rows, as in scikit-learn's search."""

    owes_a_warning = False

    def __init__(self, estimator: Tunable, fold: Fold) -> None:
        self._whole = clone(estimator)
        self._fold = fold
        self.model = model_of(self._whole)

    def prepare(self) -> None:
        pass

    def fit(self, seconds: float) -> None:
        with quietly_held_to(seconds, self.model):
            self._whole.fit(*self._fold.raw("train"), **self._fold.fit_arguments())

    def to_score(self, side: Side) -> tuple[Tunable, Rows, Rows]:
        return self._whole, *self._fold.raw(side)


@dataclass
class Handover:
    """What one trial of a chain leaves for the next."""

    may_share_distances: bool
    model: Estimator | None = None
    formula: Formula | None = None
    matrices: Mapping[Side, Array] | None = None  # that formula's values, if sharing them pays


class SharingTrial:
    """The model alone, on the fold's prepared rows or their kernel values, from the last trial's solution."""

    def __init__(self, estimator: Tunable, fold: Fold, handover: Handover, *, scores_whole: bool) -> None:
        """``scores_whole`` says that the scorer must get the whole pipeline, as it may look into it."""
        self._estimator = estimator
        self._fold = fold
        self._handover = handover
        self._scores_whole = scores_whole
        self._inputs: Mapping[Side, Rows] = {}
        self.model = _light_clone(model_of(estimator))
        self._previous = handover.model if _ignores_its_start(self.model) else None

    def prepare(self) -> None:
        parts = self._fold.prepared().parts
        self._inputs = {side: part.X for side, part in parts.items()}
        model = self.model
        if not self._handover.may_share_distances or not isinstance(model, KernelSVM):
            return
        if _can_take_kernel_values(model) and is_wide(parts["train"].X):
            matrices = self._kernel_matrices(model)
            if matrices is not None:
                self._inputs = matrices
                model.kernel = "precomputed"

    def _kernel_matrices(self, model: KernelSVM) -> Mapping[Side, Array] | None:
        handover = self._handover
        prepared = self._fold.prepared()
        train = prepared.parts["train"]
        kernel = model._kernel_for(train.X, prepared.fit_arguments.get("sample_weight"))
        if not isinstance(kernel, Kernel):
            return None
        if handover.formula != kernel.traced():
            handover.formula = kernel.traced()
            handover.matrices = None  # freed before the next ones are made
            if not is_linear(kernel) and self._fold.values().serves(kernel, is_dear):
                values = self._fold.values()
                handover.matrices = {
                    side: values.matrix(kernel, part.rows, train.rows) for side, part in prepared.parts.items()
                }
        return handover.matrices

    def fit(self, seconds: float) -> None:
        prepared = self._fold.prepared()
        targets = prepared.parts["train"].y
        with held_to(seconds, self.model):
            self.model._fit_quietly(self._inputs["train"], targets, previous=self._previous, **prepared.fit_arguments)
        self._handover.model = self.model

    def to_score(self, side: Side) -> tuple[Tunable, Rows, Rows]:
        prepared = self._fold.prepared()
        # A step's fit_transform may differ from its transform, so training rows go through the steps again.
        must_transform = side == "train" and prepared.steps is not None
        if isinstance(self._estimator, Pipeline) and (self._scores_whole or must_transform):
            steps = [] if prepared.steps is None else prepared.steps.steps
            name = self._estimator.steps[-1][0]
            return Pipeline([*steps, (name, self.model)]), *self._fold.raw(side)
        return self.model, self._inputs[side], prepared.parts[side].y

    @property
    def owes_a_warning(self) -> bool:
        return status_of(self.model) != "converged"


def _light_clone(model: Estimator) -> Estimator:
    """A copy of an unfitted model. `clone` would cost a good part of a small fit."""
    model = copy.copy(model)
    if hasattr(model, "random_state") and isinstance(model.random_state, np.random.RandomState):
        model.random_state = copy.deepcopy(model.random_state)  # each fit draws the same, as a clone would
    return model


def _ignores_its_start(model: Estimator) -> bool:
    """Whether any start leads to the same model. A step limit, or a kernel with local optima, makes the start count."""
    if not hasattr(model, "kernel"):
        return model.max_iter == -1 or model.max_iter >= _AMPLE_ITERATIONS
    if model.max_iter != -1:
        return False
    if model.kernel == "poly":
        return getattr(model, "coef0", 0) >= 0
    is_convex_by_name = model.kernel in ("linear", "rbf", "laplacian", "chi2", "cosine")
    return is_convex_by_name or type(model.kernel) in (Linear, RBF, Laplacian, ChiSquared, Cosine)


def _can_take_kernel_values(model: KernelSVM) -> bool:
    """Whether a precomputed kernel gives the same fit. Some options look at the rows themselves."""
    if not isinstance(model.kernel, Kernel | str):
        return False
    class_weight = getattr(model, "class_weight", None)
    drops_a_class = isinstance(class_weight, dict) and not all(class_weight.values())
    is_calibrated = isinstance(model, VotingSVM) and model._wants_probabilities
    is_on_a_device = getattr(model, "device", None) not in (None, "cpu")
    return _ignores_its_start(model) and not (drops_a_class or is_calibrated or is_on_a_device)
