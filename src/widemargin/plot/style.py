"""Colours and shapes that stay apart for colour-blind readers, and in grey."""

from __future__ import annotations

from typing import TYPE_CHECKING

from widemargin.errors import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#777777")  # Okabe and Ito
_MARKERS = "o^sDvP*"
LINES = ("-", "--", "-.", ":")
INK = "#222222"


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def line(number: int) -> str:
    return LINES[number % len(LINES)]


def plain(text: object) -> str:
    """A user's text, which matplotlib must neither read as mathematics nor hide from a legend."""
    escaped = str(text).replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{escaped}" if escaped.startswith("_") else escaped


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        _, ax = import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax
