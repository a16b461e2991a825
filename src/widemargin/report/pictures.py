"""The page's pictures, as PNG."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from sklearn.metrics import roc_curve

from widemargin.errors import import_extra
from widemargin.plot import heat_map
from widemargin.plot.curves import margin_histogram
from widemargin.plot.style import INK, axes, colour
from widemargin.report.evaluation import Evaluation
from widemargin.runtime.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from widemargin import GridSearchCV

_INCHES = (5, 3.6)  # half of the page's width
_DOTS_PER_INCH = 160  # more than the page shows, for dense screens
_MOST_POINTS = 5000  # more would only hide one another
_GUIDE_WIDTH = 0.8  # thinner than the lines that show data


def draw_pictures(evaluation: Evaluation, search: GridSearchCV | None) -> dict[str, bytes]:
    """Those that suit the model, by title."""
    pictures = {}
    if evaluation.model.task == "regression":
        pictures["Residuals"] = _png(lambda ax: _draw_residuals(ax, evaluation))
    scores = evaluation.two_class_scores()
    if scores is not None:
        pictures["ROC curve"] = _png(lambda ax: _draw_roc(ax, *scores))
    if np.isfinite(evaluation.margins).any():
        pictures["Margins"] = _png(lambda ax: _draw_margins(ax, evaluation))
    if search is not None:
        pictures["Tuning"] = _png(lambda ax: heat_map(search, ax=ax))
    return pictures


def _png(draw: Callable[[Axes], object]) -> bytes:
    figure = import_extra("matplotlib.figure", "plot").Figure(_INCHES, layout="constrained")
    draw(axes(figure.subplots()))
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the tables show such labels in the browser's fonts
        figure.savefig(image, format="png", dpi=_DOTS_PER_INCH)
    return image.getvalue()


def _draw_residuals(ax: Axes, evaluation: Evaluation) -> None:
    step = 1 + len(evaluation.truth) // _MOST_POINTS
    residuals = evaluation.truth - evaluation.predicted
    ax.scatter(evaluation.predicted[::step], residuals[::step], s=5, alpha=0.4, color=colour(0))
    ax.axhline(0, color=INK, linewidth=_GUIDE_WIDTH)
    ax.set(xlabel="predicted", ylabel="true minus predicted")


def _draw_roc(ax: Axes, truth: Array, scores: Array) -> None:
    false_positive_rate, true_positive_rate, _ = roc_curve(truth, scores)
    ax.plot(false_positive_rate, true_positive_rate, color=colour(0))
    ax.plot([0, 1], [0, 1], ":", color=INK, linewidth=_GUIDE_WIDTH)
    ax.set(xlabel="false positive rate", ylabel="true positive rate")


def _draw_margins(ax: Axes, evaluation: Evaluation) -> None:
    has_margin = np.isfinite(evaluation.margins)
    margins = evaluation.margins[has_margin]
    if evaluation.model.labels:
        margin_histogram(margins, evaluation.truth[has_margin], evaluation.model.labels, ax)
    else:
        margin_histogram(margins, np.zeros(len(margins)), ["rows"], ax)
