"""A model drawn over its data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import column_or_1d

from widemargin.plot.docstrings import with_shared_text
from widemargin.plot.protocols import Classifier, Detector, Regressor
from widemargin.plot.slices import Slice
from widemargin.plot.style import INK, axes, colour, marker, plain
from widemargin.runtime.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_INSIDE_MARGIN = 0.99  # a free support vector's margin is 1 only to within tol, and it has no slack to draw


@with_shared_text
def decision_boundary(
    model: Classifier | Detector,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    features: tuple[int | str, int | str] = (0, 1),
    slack: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a classifier's regions, boundary, margin lines, support vectors and slack.

    Support vectors are ringed only if ``X`` is the training set.

    Parameters
    ----------
    model : estimator
        A fitted classifier or one-class model, or a pipeline that ends in one.
    $X
    y : array-like of shape (n_samples,), optional
        Their labels. Without them, all rows are drawn alike.
    features : pair of int or str, default=(0, 1)
        The positions or column names of the two features to draw. The others are held at their medians.
    slack : bool, default=True
        Whether to draw a line from each row with slack to its margin. It needs two classes and two features.
    $ax

    $returns

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from widemargin import SVC, plot
    >>> X, y = make_moons(noise=0.2, random_state=0)
    >>> plot.decision_boundary(SVC().fit(X, y), X, y).get_xlabel()
    'x0'
    """
    view = Slice(model, X, features)
    ax = axes(ax)
    classes = getattr(model, "classes_", np.array([1, -1]))
    labels = np.full(len(view.points), classes[0]) if y is None else column_or_1d(y)
    across = view.span(0)
    up = view.span(1)
    grid = np.meshgrid(across, up)
    places = view.at(*grid)
    scores = model.decision_function(places)
    predicted = model.predict(places).reshape(grid[0].shape)
    for number, label in enumerate(classes):
        ax.contourf(*grid, predicted == label, [0.5, 1.5], colors=[colour(number)], alpha=0.12)
        rows = view.points[labels == label]
        if len(rows):
            ax.scatter(
                rows[:, 0], rows[:, 1], s=18, color=colour(number), marker=marker(number), label=plain(label), zorder=3
            )
    if scores.ndim == 1:
        has_margin = hasattr(view.final, "margin_")
        _draw_levels(ax, grid, scores, [0, -1, 1] if has_margin else [0])
        if slack and has_margin and view.is_whole and y is not None:
            signs = np.where(labels == classes[1], 1, -1)
            _draw_slack(ax, grid, scores, view.points, signs, model.decision_function(X))
    _ring_support_vectors(ax, view, view.points)
    ax.set(xlabel=view.names[0], ylabel=view.names[1], xlim=(across[0], across[-1]), ylim=(up[0], up[-1]))
    _legend_below(ax)
    return ax


def _draw_levels(ax: Axes, grid: Sequence[Array], surface: Array, levels: Sequence[int]) -> None:
    for level in levels:
        if surface.min() < level < surface.max():
            style = "-" if level == 0 else "--"
            ax.contour(*grid, surface.reshape(grid[0].shape), [level], colors=INK, linestyles=style, linewidths=1)


def _draw_slack(ax: Axes, grid: Sequence[Array], surface: Array, points: Array, signs: Array, scores: Array) -> None:
    """Join each row that has slack to the nearest point of the grid that is beyond its margin."""
    from scipy.spatial import KDTree  # slow to import

    places = np.column_stack([values.ravel() for values in grid])
    label = "slack"
    for sign in (-1, 1):
        beyond = places[sign * surface >= 1]
        starts = points[(signs == sign) & (sign * scores < _INSIDE_MARGIN)]
        if len(beyond) and len(starts):
            _, nearest = KDTree(beyond).query(starts)
            breaks = np.full(starts.shape, np.nan)  # NaN lifts the pen
            path = np.stack([starts, beyond[nearest], breaks], axis=1).reshape(-1, 2)
            ax.plot(*path.T, color=INK, linewidth=0.6, alpha=0.6, label=label)
            label = ""  # once in the legend is enough


@with_shared_text
def regression(model: Regressor, X: ArrayLike, y: ArrayLike, *, feature: int | str = 0, ax: Axes | None = None) -> Axes:
    """Draw a regressor along one feature, with its tube and support vectors if it has them.

    Parameters
    ----------
    model : estimator
        A fitted regressor, or a pipeline that ends in one.
    $X
    y : array-like of shape (n_samples,)
        Their targets.
    feature : int or str, default=0
        The position or column name of the feature to draw. The others are held at their medians.
    $ax

    $returns

    Examples
    --------
    >>> import numpy as np
    >>> from widemargin import SVR, plot
    >>> X = np.linspace(0, 6, 50)[:, None]
    >>> y = np.sin(X[:, 0])
    >>> plot.regression(SVR().fit(X, y), X, y).get_ylabel()
    'target'
    """
    view = Slice(model, X, (feature,))
    ax = axes(ax)
    targets = column_or_1d(y)
    across = view.span(0)
    fitted = model.predict(view.at(across))
    ax.scatter(view.points, targets, s=14, color=colour(0), label="data")
    ax.plot(across, fitted, color=INK, label="fit")
    width = getattr(view.final, "epsilon", 0.0)
    if hasattr(view.final, "nu") and view.machine is not None and len(view.machine.free_support_):
        residuals = np.abs(targets - model.predict(X))
        width = residuals[view.machine.free_support_].mean()  # they lie on the tube
    if width:
        ax.fill_between(across, fitted - width, fitted + width, color=colour(1), alpha=0.3, linewidth=0, label="tube")
    _ring_support_vectors(ax, view, np.column_stack([view.points, targets]))
    ax.set(xlabel=view.names[0], ylabel="target")
    _legend_below(ax)
    return ax


def _ring_support_vectors(ax: Axes, view: Slice, points: Array) -> None:
    if view.machine is None:
        return
    kinds = [("free", view.machine.free_support_, "o", "-"), ("bounded", view.machine.bounded_support_, "s", ":")]
    for name, rows, shape, style in kinds:
        if len(rows):
            ax.scatter(
                points[rows, 0],
                points[rows, 1],
                s=110,
                marker=shape,
                label=f"{name} support vector",
                facecolors="none",
                edgecolors=INK,
                linewidths=0.9,
                linestyles=style,
            )


def _legend_below(ax: Axes) -> None:
    ax.legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=3, frameon=False)
