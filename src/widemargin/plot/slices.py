"""The one or two features along which a model is drawn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, indexable

from widemargin.plot.protocols import Machine
from widemargin.plot.style import plain
from widemargin.runtime.arrays import Array
from widemargin.runtime.matrices import row_count, take_rows
from widemargin.search.folds import Rows
from widemargin.search.pipelines import last_step

_RESOLUTION = 250  # points along a feature, at which a boundary looks smooth
_PADDING = 0.08  # of a feature's range, so that no row sits on the frame
_SAME_ROW = 1e-6  # of the support vectors' spread: a transformer's rounding can depend on the batch


class Slice:
    """Some features of ``X``, with the others held at their medians."""

    def __init__(self, model: object, X: Rows, features: Sequence[int | str]) -> None:
        self.final = last_step(model)
        self._frame = X if hasattr(X, "columns") else None
        rows = check_array(X, accept_sparse=True)
        self._rows = rows.toarray() if sp.issparse(rows) else rows
        names = [f"x{column}" for column in range(rows.shape[1])] if self._frame is None else list(X.columns)
        if not all(feature in names or feature in range(len(names)) for feature in features):
            raise ValueError(f"X has {len(names)} feature(s), and {features} are not all among them.")
        self._columns = [_position(feature, names) for feature in features]
        self.names = [plain(names[column]) for column in self._columns]
        self.points = self._rows[:, self._columns]
        self.is_whole = len(features) == len(names)
        self.machine: Machine | None = None  # the last step, if it has support vectors and these are its rows
        if hasattr(self.final, "free_support_"):
            machine = cast(Machine, self.final)
            if _was_fitted_on(machine, model, X):
                self.machine = machine

    def span(self, axis: int) -> Array:
        low = self.points[:, axis].min()
        high = self.points[:, axis].max()
        padding = _PADDING * (high - low) if high > low else 1
        return np.linspace(low - padding, high + padding, _RESOLUTION)

    def at(self, *coordinates: Array) -> ArrayLike:
        """Whole rows with these values of the chosen features, in the kind of container that the model knows."""
        rows = np.tile(np.median(self._rows, axis=0), (coordinates[0].size, 1))
        rows[:, self._columns] = np.column_stack([values.ravel() for values in coordinates])
        if self._frame is None:
            return rows
        return type(self._frame)(dict(zip(self._frame.columns, rows.T, strict=True)))


def _position(feature: int | str, names: Sequence[object]) -> int:
    return names.index(feature) if feature in names else int(feature)


def _was_fitted_on(machine: Machine, model: object, X: Rows) -> bool:
    """Whether ``support_`` numbers these rows, and not others that are just as many."""
    if machine.shape_fit_[0] != row_count(X):
        return False
    if not len(machine.support_):
        return True
    rows = take_rows(indexable(X)[0], machine.support_)
    if isinstance(model, Pipeline):
        for _, step in model.steps[:-1]:
            if hasattr(step, "transform"):
                rows = step.transform(rows)
    rows = check_array(rows, accept_sparse="csr")
    vectors = check_array(machine.support_vectors_, accept_sparse="csr")
    first_repeated = vectors[np.zeros(vectors.shape[0], int)]  # sparse rows do not broadcast
    spread = abs(vectors - first_repeated).max()
    return bool(abs(rows - vectors).max() <= _SAME_ROW * spread)
