"""How long a new process may predict without compiled code, which takes seconds to build and tenths of one to load.

A script that predicts a few rows never needs it. A server uses the allowance up in its first calls, and then has it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from widemargin.backends.cpu.tiles import compiled_sweep
from widemargin.runtime.jit import jit

Function = TypeVar("Function", bound=Callable[..., None])

_SECONDS = 0.25  # modelled, never measured: about what loading compiled code from its cache takes
_LEAST_SECONDS = 2e-3  # charged for any step, so that a server on a small model has compiled within about 100 calls
_left = _SECONDS


def covers(seconds: float) -> bool:
    """Whether work that takes this long uncompiled should be done so. After one refusal, nothing is."""
    global _left
    if _left < 0:
        return False
    has_tiles = compiled_sweep.cache_info().currsize > 0  # so a process that fits gets the same bits from every call
    _left = -1.0 if has_tiles else _left - max(seconds, _LEAST_SECONDS)
    return _left >= 0


def compiled_unless_covered(function: Function) -> Callable[[float], Function]:
    """Return a chooser between a loop and its compiled form. It takes the seconds that the interpreter needs."""
    compiled = jit(function)
    return lambda seconds: function if covers(seconds) else compiled
