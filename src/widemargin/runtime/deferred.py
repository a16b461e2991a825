"""Stand-ins for Numba and what it makes. Its import takes longer than a small prediction, which needs none of it."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

_registrations: list[Callable[[], object]] = []


class Module:
    """A module that is imported when one of its names is first read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools such as doctest probe every global for these
            raise AttributeError(name)
        return getattr(importlib.import_module(self._name), name)


class Intrinsic:
    """Numba's ``@intrinsic``, applied when compiled code first refers to it."""

    def __init__(self, typer: Callable[..., object]) -> None:
        self._typer = typer
        self._type: object = None

    def __call__(self, *_: object) -> Any:
        raise TypeError(f"{self._typer.__name__} can only be called from compiled code.")

    @property
    def _numba_type_(self) -> object:
        from widemargin.runtime import numba_internals

        if self._type is None:
            self._type = numba_internals.type_of_intrinsic(self._typer)
        return self._type


def before_compiling(register: Callable[[], object]) -> None:
    """Put off telling Numba about something until it next compiles."""
    _registrations.append(register)


def register_all() -> None:
    while _registrations:
        _registrations.pop()()
