"""The scores of a search."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
from sklearn.model_selection import GridSearchCV

from widemargin.plot.docstrings import with_shared_text
from widemargin.plot.style import axes, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DARKEST_PERCENTILE = 15  # a few hopeless cells would otherwise take all the colours


@with_shared_text
def heat_map(
    search: GridSearchCV,
    x: str | None = None,
    y: str | None = None,
    *,
    metric: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a fitted search's mean test scores over two parameters, taking the best over any others.

    A star marks the best cell. Empty cells were not finished.

    Parameters
    ----------
    search : GridSearchCV
        A fitted search, widemargin's or scikit-learn's.
    x : str, optional
        The parameter that runs across. By default the first, by name, that varies.
    y : str, optional
        The parameter that runs up. By default the next that varies.
    metric : str, optional
        Which of several metrics to draw. By default the one that ``refit`` names, or else the first.
    $ax

    $returns

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import SVC, GridSearchCV, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> search = GridSearchCV(SVC(), {"C": [0.1, 1, 10], "gamma": [0.01, 0.1]}).fit(X, y)
    >>> plot.heat_map(search).get_ylabel()
    'gamma'
    """
    ax = axes(ax)
    candidates = search.cv_results_["params"]
    metric = metric or _default_metric(search)
    scores = search.cv_results_[f"mean_test_{metric}"]
    x, y = _parameters_to_draw(candidates, x, y)
    across, x_labels = _positions(_column(candidates, x))
    up, y_labels = _positions(_column(candidates, y))
    cells = np.full((len(y_labels), len(x_labels)), np.nan)
    np.fmax.at(cells, (up, across), scores)
    if not np.isnan(cells).all():  # a search may have had no time for any score
        darkest = float(np.nanpercentile(cells, _DARKEST_PERCENTILE))
        image = ax.imshow(cells, origin="lower", aspect="auto", cmap="cividis", vmin=darkest)
        ax.figure.colorbar(image, ax=ax, label=plain(f"mean test {metric}"), extend="min")
        best = np.nanargmax(scores)  # the first of equals, as the search takes
        ax.scatter(across[best], up[best], marker="*", s=150, color="black")
    ax.set_xticks(range(len(x_labels)), x_labels, rotation=45, ha="right")
    ax.set_yticks(range(len(y_labels)), y_labels)
    ax.set(xlabel=plain(x.split("__")[-1]), ylabel=plain(y.split("__")[-1]))
    return ax


def _default_metric(search: GridSearchCV) -> str:
    metrics = [name.removeprefix("mean_test_") for name in search.cv_results_ if name.startswith("mean_test_")]
    return search.refit if search.refit in metrics else metrics[0]


def _parameters_to_draw(candidates: Sequence[Mapping[str, object]], x: str | None, y: str | None) -> tuple[str, str]:
    """The second is empty if the search had only one."""
    names = sorted({name for candidate in candidates for name in candidate})
    for chosen in (x, y):
        if chosen is not None and chosen not in names:
            raise ValueError(f"The search did not vary {chosen!r}, but {', '.join(names)}.")

    def is_constant(name: str) -> bool:
        return len(set(map(str, _column(candidates, name)))) == 1

    others = iter(sorted((name for name in names if name not in (x, y)), key=is_constant))
    x = x or next(others, "")
    y = y or next(others, "")
    return x, y


def _column(candidates: Sequence[Mapping[str, object]], name: str) -> list[object]:
    return [candidate.get(name) if name else "" for candidate in candidates]


def _positions(values: list[object]) -> tuple[list[int], list[str]]:
    """Each value's place along an axis, and the axis's labels: the numbers in order, and then all else by name."""
    keys = [float(value) if isinstance(value, Real) else str(value) for value in values]
    numbers = sorted({key for key in keys if isinstance(key, float)})
    words = sorted({key for key in keys if isinstance(key, str)})
    ordered = [*numbers, *words]
    labels = [f"{number:.3g}" for number in numbers]
    labels.extend(map(plain, words))
    return [ordered.index(key) for key in keys], labels
