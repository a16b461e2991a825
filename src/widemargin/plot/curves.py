"""Plots that work in any number of dimensions."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import column_or_1d, indexable

from widemargin import losses
from widemargin.estimators.margins import signed_margins
from widemargin.plot.docstrings import with_shared_text
from widemargin.plot.protocols import Classifier
from widemargin.plot.style import INK, axes, colour, line, plain
from widemargin.runtime.arrays import Array
from widemargin.runtime.matrices import row_count, take_rows
from widemargin.search.pipelines import model_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS = 50
_MOST_CLASSES_APART = 6  # more outlines than this cannot be told apart
_MOST_SPECTRUM_ROWS = 2000  # the eigenvalues' cost is cubic, and about a second here
_FEWEST_UNMARKED_VALUES = 50  # from here on, the dots would merge into the line
_ROUNDING = 1e-14  # of the largest eigenvalue: smaller ones are float64's noise
_CLEARLY_NEGATIVE = 100  # times that noise
_LONGEST_LABEL = 50  # characters; a longer legend covers the curve


@with_shared_text
def margins(model: Classifier, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw the distribution of margins. Below 1 a row has slack, and below 0 it is classified wrongly.

    Parameters
    ----------
    model : estimator
        A fitted widemargin classifier, or a pipeline that ends in one.
    $X
    y : array-like of shape (n_samples,)
        Their true labels.
    $ax

    $returns

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import SVC, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> plot.margins(SVC().fit(X, y), X, y).get_ylabel()
    'rows'
    """
    values = signed_margins(model, X, y)  # it also refuses a label that the model does not know
    positions = {label: position for position, label in enumerate(model.classes_.tolist())}
    codes = np.array([positions[label] for label in column_or_1d(y).tolist()])
    return margin_histogram(values, codes, model.classes_, axes(ax))


def margin_histogram(values: Array, codes: Array, labels: Collection[object], ax: Axes) -> Axes:
    """``codes`` has the position in ``labels`` of each value's class."""
    edges = np.histogram_bin_edges(np.append(values, [0, 1]), _BINS).tolist()
    if len(labels) > _MOST_CLASSES_APART:
        labels = ["all classes"]
        codes = np.zeros(len(values), int)
    for code, label in enumerate(labels):
        own = values[codes == code]
        ax.hist(
            own, edges, label=plain(label), histtype="step", color=colour(code), linestyle=line(code), linewidth=1.5
        )
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.axvline(1, color=INK, linewidth=0.8, linestyle="--")
    ax.set(xlabel="margin (wrong below 0)", ylabel="rows")
    ax.legend(fontsize="small")
    return ax


@with_shared_text
def convergence(model: BaseEstimator, *, ax: Axes | None = None) -> Axes:
    """Draw a fit's distance from optimality, round by round, against its tolerance.

    Parameters
    ----------
    model : estimator
        A fitted widemargin estimator, or a pipeline that ends in one.
    $ax

    $returns

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import SVC, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> plot.convergence(SVC().fit(X, y == 1)).get_ylabel()
    'kkt_violation'
    """
    ax = axes(ax)
    final = model_of(model)
    iterations, errors = np.reshape(final.fit_report_.history, (-1, 2)).T
    ax.plot(iterations, errors, color=colour(0), marker=".", label=final.fit_report_.status)
    if hasattr(final, "tol"):
        ax.axhline(final.tol, color=INK, linestyle="--", linewidth=0.8, label="tol")
        ax.set_yscale("log", nonpositive="mask")
    ax.set(xlabel="iterations", ylabel="kkt_violation")
    ax.legend(fontsize="small")
    return ax


@with_shared_text
def spectrum(kernel: Callable[..., Array] | BaseEstimator, X: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw the eigenvalues of a Gram matrix on at most 2,000 evenly spaced rows. Crosses mark negative ones.

    Parameters
    ----------
    kernel : kernel, callable or estimator
        A kernel, a function ``kernel(X, Z)``, or a fitted kernel model, whose ``kernel_`` is taken.
    $X
    $ax

    $returns

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import kernels, plot
    >>> X, _ = load_iris(return_X_y=True)
    >>> ax = plot.spectrum(kernels.RBF(gamma=0.1), X)
    >>> len(plot.spectrum(kernels.RBF(gamma=10), X, ax=ax).lines)
    2
    """
    ax = axes(ax)
    function = cast(Callable[..., Array], getattr(kernel, "kernel_", kernel))
    count = row_count(X)
    rows = np.linspace(0, count - 1, min(count, _MOST_SPECTRUM_ROWS)).astype(int)
    sample = take_rows(indexable(X)[0], rows)
    values = np.linalg.eigvalsh(function(sample, sample))[::-1]
    ranks = np.arange(1, len(values) + 1)
    noise = _ROUNDING * np.abs(values).max()
    number = len(ax.lines)  # each spectrum on the same axes gets its own look
    ax.semilogy(
        ranks,
        values.clip(min=noise),
        label=plain(function)[:_LONGEST_LABEL],
        color=colour(number),
        linestyle=line(number),
        marker="." if len(values) < _FEWEST_UNMARKED_VALUES else None,
    )
    negative = values < -_CLEARLY_NEGATIVE * noise
    if negative.any():
        ax.scatter(ranks[negative], -values[negative], color=colour(5), marker="x", s=12, label="negative, by size")
    ax.set(xlabel="rank", ylabel="eigenvalue")
    ax.legend(fontsize="small")
    return ax


@with_shared_text
def loss_curves(*, ax: Axes | None = None) -> Axes:
    """Draw the losses side by side, against the margin.

    Parameters
    ----------
    $ax

    $returns

    Examples
    --------
    >>> from widemargin import plot
    >>> [curve.get_label() for curve in plot.loss_curves().lines]
    ['hinge', 'squared hinge', 'logistic', 'mistake']
    """
    ax = axes(ax)
    margin = np.linspace(-2, 3, 501)
    for number, loss in enumerate((losses.hinge, losses.squared_hinge, losses.logistic)):
        ax.plot(margin, loss(margin), line(number), color=colour(number), label=loss.__name__.replace("_", " "))
    ax.plot(margin, np.where(margin <= 0, 1, 0), line(3), color=INK, label="mistake")
    ax.set(xlabel="margin y f(x)", ylabel="loss", ylim=(-0.1, 3))
    ax.legend(fontsize="small")
    return ax
