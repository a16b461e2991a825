"""Colours and shapes that stay apart for colour-blind readers, and in grey."""

from typing import Any

from widemargin.errors import import_extra

COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#777777")  # Okabe and Ito
_MARKERS = "o^sDvP*"
LINES = ("-", "--", "-.", ":")
INK = "#222222"


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def plain(text: Any) -> str:
    """A user's text, which matplotlib must neither read as mathematics nor hide from a legend."""
    return str(text).replace("$", r"\$").replace("_", "\N{ZERO WIDTH SPACE}_", str(text).startswith("_"))


def axes(ax: Any) -> Any:
    ax = ax or import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax
