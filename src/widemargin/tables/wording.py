"""How much of a file a message may quote, so that it stays a few lines long."""

from collections.abc import Sequence

MOST_QUOTED_CHARACTERS = 60  # of a cell or a line
MOST_LISTED_NAMES = 30


def shortened_list(names: Sequence[str], most: int) -> str:
    """The first ``most`` names, and a count of the rest."""
    listed = ", ".join(names[:most])
    if len(names) > most:
        return f"{listed} and {len(names) - most} more"
    return listed
