"""Plots that work in any number of dimensions."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _num_samples

from widemargin import losses
from widemargin.estimators.margins import signed_margins
from widemargin.estimators.targets import encode
from widemargin.plot.style import INK, LINES, axes, colour, plain
from widemargin.runtime.arrays import Array

_MOST_SPECTRUM_ROWS = 2000
_MOST_CLASSES_APART = 6


def margins(model: Any, X: Any, y: Any, *, ax: Any = None) -> Any:
    """Draw the distribution of margins. Below 1 a row has slack, and below 0 it is classified wrongly."""
    codes = encode(y, model.classes_, _num_samples(X))
    return margin_histogram(signed_margins(model, X, y), codes, model.classes_, axes(ax))


def margin_histogram(values: Array, codes: Array, labels: Any, ax: Any) -> Any:
    edges, apart = np.histogram_bin_edges(np.append(values, [0, 1]), 50), len(labels) <= _MOST_CLASSES_APART
    for code, label in enumerate(labels if apart else ["all classes"]):
        style = {"histtype": "step", "color": colour(code), "linestyle": LINES[code % len(LINES)], "linewidth": 1.5}
        ax.hist(values[codes == code] if apart else values, edges, label=plain(label), **style)
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.axvline(1, color=INK, linewidth=0.8, linestyle="--")
    ax.set(xlabel="margin (wrong below 0)", ylabel="rows")
    ax.legend(fontsize="small")
    return ax


def convergence(model: Any, *, ax: Any = None) -> Any:
    """Draw a fit's distance from optimality, round by round, against its tolerance."""
    ax, final = axes(ax), model[-1] if hasattr(model, "steps") else model
    iterations, errors = np.array(final.fit_report_.history).T
    ax.plot(iterations, errors, color=colour(0), marker=".", label=final.fit_report_.status)
    if hasattr(final, "tol"):
        ax.axhline(final.tol, color=INK, linestyle="--", linewidth=0.8, label="tol")
        ax.set_yscale("log", nonpositive="mask")
    ax.set(xlabel="iterations", ylabel="kkt_violation")
    ax.legend(fontsize="small")
    return ax


def spectrum(kernel: Any, X: Any, *, ax: Any = None) -> Any:
    """Draw the eigenvalues of a kernel's, or a fitted model's, Gram matrix on at most 2,000 evenly spaced rows."""
    ax, kernel, rows = axes(ax), getattr(kernel, "kernel_", kernel), _num_samples(X)
    sample = _safe_indexing(X, np.linspace(0, rows - 1, min(rows, _MOST_SPECTRUM_ROWS)).astype(int))
    values = np.linalg.eigvalsh(kernel(sample, sample))[::-1]
    ranks, rounding, number = np.arange(1, len(values) + 1), 1e-14 * np.abs(values).max(), len(ax.lines)
    style = {
        "color": colour(number),
        "linestyle": LINES[number % len(LINES)],
        "marker": "." * (len(values) < 50) or None,
    }
    ax.semilogy(ranks, values.clip(min=rounding), label=plain(kernel)[:50], **style)
    if (negative := values < -100 * rounding).any():
        ax.scatter(ranks[negative], -values[negative], color=colour(5), marker="x", s=12, label="negative, by size")
    ax.set(xlabel="rank", ylabel="eigenvalue")
    ax.legend(fontsize="small")
    return ax


def loss_curves(*, ax: Any = None) -> Any:
    """Draw the losses side by side, against the margin."""
    ax, margin = axes(ax), np.linspace(-2, 3, 501)
    for number, loss in enumerate((losses.hinge, losses.squared_hinge, losses.logistic)):
        ax.plot(margin, loss(margin), LINES[number], color=colour(number), label=loss.__name__.replace("_", " "))
    ax.plot(margin, margin <= 0, LINES[3], color=INK, label="mistake")
    ax.set(xlabel="margin y f(x)", ylabel="loss", ylim=(-0.1, 3))
    ax.legend(fontsize="small")
    return ax
