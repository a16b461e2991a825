"""The scores of a search."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np

from widemargin.plot.style import axes, plain


def heat_map(
    search: Any, x: str | None = None, y: str | None = None, *, metric: str | None = None, ax: Any = None
) -> Any:
    """Draw a fitted search's mean test scores over two parameters, taking the best over any others.

    By default they are the first two that vary. A star marks the best cell. Empty cells were not finished.
    """
    results, ax = search.cv_results_, axes(ax)
    metrics = [name.removeprefix("mean_test_") for name in results if name.startswith("mean_test_")]
    metric = metric or (search.refit if search.refit in metrics else metrics[0])
    columns = {name: [p.get(name) for p in results["params"]] for name in sorted(set().union(*results["params"]))}
    if unknown := {x, y} - {None, *columns}:
        raise ValueError(f"The search did not vary {unknown.pop()!r}, but {', '.join(columns)}.")
    others = sorted(set(columns) - {x, y}, key=lambda name: (len(set(map(str, columns[name]))) < 2, name))
    x, y = x or others.pop(0), y or next(iter(others), "")
    (across, x_labels), (up, y_labels) = (
        _positions(columns.get(name, [""] * len(results["params"]))) for name in (x, y)
    )
    cells = np.full((len(y_labels), len(x_labels)), np.nan)
    np.fmax.at(cells, (up, across), results[f"mean_test_{metric}"])
    # A few hopeless cells would otherwise take all the colours.
    image = ax.imshow(cells, origin="lower", aspect="auto", cmap="cividis", vmin=np.nanpercentile(cells, 15))
    ax.figure.colorbar(image, ax=ax, label=plain(f"mean test {metric}"), extend="min")
    best = np.nanargmax(results[f"mean_test_{metric}"])  # the first of equals, as the search takes
    ax.scatter(across[best], up[best], marker="*", s=150, color="black")
    ax.set_xticks(range(len(x_labels)), x_labels, rotation=45, ha="right")
    ax.set_yticks(range(len(y_labels)), y_labels)
    ax.set(xlabel=plain(x.split("__")[-1]), ylabel=plain(y.split("__")[-1]))
    return ax


def _positions(values: list[Any]) -> tuple[list[int], list[str]]:
    keys = [(0, value) if isinstance(value, Real) else (1, str(value)) for value in values]
    ordered = sorted(set(keys))
    return [ordered.index(key) for key in keys], [
        plain(value if is_text else f"{value:.3g}") for is_text, value in ordered
    ]
