"""A model drawn over its data."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_array, column_or_1d

from widemargin.plot.style import INK, axes, colour, marker, plain
from widemargin.runtime.arrays import Array

_RESOLUTION = 250
_BELOW = {"fontsize": "small", "loc": "upper center", "bbox_to_anchor": (0.5, -0.18), "ncols": 3, "frameon": False}


class _Slice:
    """Some features of ``X``, with the others held at their medians."""

    def __init__(self, model: Any, X: Any, features: tuple[Any, ...]) -> None:
        self.model, self.frame = model, X if hasattr(X, "columns") else None
        self.final = model[-1] if isinstance(model, Pipeline) else model
        rows = check_array(X, accept_sparse=True)
        self.rows = rows.toarray() if sp.issparse(rows) else rows
        names = [f"x{i}" for i in range(self.rows.shape[1])] if self.frame is None else list(X.columns)
        if not all(feature in names or feature in range(len(names)) for feature in features):
            raise ValueError(f"X has {len(names)} feature(s), and {features} are not all among them.")
        self.columns = [names.index(f) if f in names else f for f in features]
        self.names, self.points = [plain(names[column]) for column in self.columns], self.rows[:, self.columns]
        self.is_whole = len(features) == len(names)
        self.is_training_set = self._holds_the_support_vectors(X)

    def _holds_the_support_vectors(self, X: Any) -> bool:
        """Whether ``support_`` numbers these rows, and not others that are just as many."""
        if not hasattr(self.final, "free_support_") or self.final.shape_fit_[0] != len(self.rows):
            return False
        if not len(self.final.support_):
            return True
        rows = _safe_indexing(X, self.final.support_)
        for _, step in self.model.steps[:-1] if isinstance(self.model, Pipeline) else ():
            rows = step.transform(rows) if hasattr(step, "transform") else rows
        rows, vectors = (check_array(part, accept_sparse="csr") for part in (rows, self.final.support_vectors_))
        # A transformer's rounding can depend on the batch.
        return bool(abs(rows - vectors).max() <= 1e-6 * abs(vectors - vectors[[0] * rows.shape[0]]).max())

    def span(self, axis: int) -> Array:
        low, high = self.points[:, axis].min(), self.points[:, axis].max()
        return np.linspace(low - (0.08 * (high - low) or 1), high + (0.08 * (high - low) or 1), _RESOLUTION)

    def at(self, *coordinates: Array) -> Any:
        rows = np.tile(np.median(self.rows, axis=0), (coordinates[0].size, 1))
        rows[:, self.columns] = np.column_stack([values.ravel() for values in coordinates])
        return rows if self.frame is None else type(self.frame)(dict(zip(self.frame.columns, rows.T, strict=True)))

    def mark_support(self, ax: Any, points: Array) -> None:
        """Ring the support vectors, if these are the training rows."""
        if self.is_training_set:
            for name, shape, style in (("free", "o", "-"), ("bounded", "s", ":")):
                if len(rows := getattr(self.final, f"{name}_support_")):
                    ring = {"facecolors": "none", "edgecolors": INK, "linewidths": 0.9, "linestyles": style}
                    ax.scatter(*points[rows].T, s=110, marker=shape, label=f"{name} support vector", **ring)


def decision_boundary(
    model: Any, X: Any, y: Any = None, *, features: tuple[Any, Any] = (0, 1), slack: bool = True, ax: Any = None
) -> Any:
    """Draw a classifier's regions, boundary, margin lines, support vectors and slack.

    ``features`` are two positions or column names. The others are held at their medians. Slack is a line
    from a row to its margin, and is drawn for two classes and two features.
    """
    view, ax = _Slice(model, X, features), axes(ax)
    labels = np.zeros(len(view.points)) if y is None else column_or_1d(y)
    classes, grid = getattr(model, "classes_", np.array([1, -1])), np.meshgrid(view.span(0), view.span(1))
    scores = model.decision_function(view.at(*grid))
    regions = (model.predict(view.at(*grid))[:, None] == classes).argmax(axis=1).reshape(grid[0].shape)
    for number, label in enumerate(classes):
        ax.contourf(*grid, regions == number, [0.5, 1.5], colors=[colour(number)], alpha=0.12)
        if len(rows := view.points[(labels == label) | (y is None and number == 0)]):
            ax.scatter(*rows.T, s=18, color=colour(number), marker=marker(number), label=plain(label), zorder=3)
    if scores.ndim == 1:
        levels = {0: "-"} | ({-1: "--", 1: "--"} if hasattr(view.final, "margin_") else {})
        for level, style in levels.items():
            if scores.min() < level < scores.max():
                ax.contour(*grid, scores.reshape(regions.shape), [level], colors=INK, linestyles=style, linewidths=1)
        if slack and y is not None and view.is_whole and hasattr(view.final, "margin_"):
            _draw_slack(
                ax, grid, scores, view.points, np.where(labels == classes[1], 1, -1), model.decision_function(X)
            )
    view.mark_support(ax, view.points)
    ax.set(xlabel=view.names[0], ylabel=view.names[1], xlim=view.span(0)[[0, -1]], ylim=view.span(1)[[0, -1]])
    ax.legend(**_BELOW)
    return ax


def _draw_slack(ax: Any, grid: Any, surface: Array, points: Array, signs: Array, scores: Array) -> None:
    from scipy.spatial import KDTree

    places, label = np.column_stack([values.ravel() for values in grid]), "slack"
    for sign in (-1, 1):
        outside, inside = places[sign * surface >= 1], points[(signs == sign) & (sign * scores < 0.99)]
        if len(outside) and len(inside):
            ends = outside[KDTree(outside).query(inside)[1]]
            path = np.stack([inside, ends, np.full(inside.shape, np.nan)], axis=1).reshape(-1, 2)
            ax.plot(*path.T, color=INK, linewidth=0.6, alpha=0.6, label=label)
            label = ""


def regression(model: Any, X: Any, y: Any, *, feature: Any = 0, ax: Any = None) -> Any:
    """Draw a regressor along one feature, with its tube and support vectors if it has them."""
    view, ax, targets = _Slice(model, X, (feature,)), axes(ax), column_or_1d(y)
    line, fitted = view.span(0), model.predict(view.at(view.span(0)))
    ax.scatter(view.points, targets, s=14, color=colour(0), label="data")
    ax.plot(line, fitted, color=INK, label="fit")
    width = getattr(view.final, "epsilon", 0.0)
    if hasattr(view.final, "nu") and view.is_training_set and len(view.final.free_support_):
        width = np.abs(targets - model.predict(X))[view.final.free_support_].mean()  # they lie on the tube
    if width:
        ax.fill_between(line, fitted - width, fitted + width, color=colour(1), alpha=0.3, linewidth=0, label="tube")
    view.mark_support(ax, np.column_stack([view.points, targets]))
    ax.set(xlabel=view.names[0], ylabel="target")
    ax.legend(**_BELOW)
    return ax
