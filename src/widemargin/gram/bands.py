"""Cuts a pass over a large array into bands of rows, between which a fit can be stopped."""

from collections.abc import Iterator

from widemargin.runtime.threads import checkpoint

_BAND_ENTRIES = 1 << 21  # even a slow pass, with page faults or an exponential, takes under 0.1 s on so many


def bands(stop: int, entries_per_row: float, start: int = 0) -> Iterator[slice]:
    """Cover the rows from ``start`` to ``stop``, with a checkpoint before each band."""
    height = max(1, int(_BAND_ENTRIES / max(entries_per_row, 1)))
    for first in range(start, stop, height):
        checkpoint()
        yield slice(first, min(first + height, stop))
