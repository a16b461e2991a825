"""Docstring entries that several classes share, written once."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import TypeVar

Class = TypeVar("Class", bound=type)
Entries = Mapping[str, tuple[str, str]]  # by name: the type and the description

_PLACEHOLDER = re.compile(r"^\{([\w, ]+)\}$", re.MULTILINE)
_WIDTH = 100


def documented(entries: Entries) -> Callable[[Class], Class]:
    """Expand each line ``{name, name}`` of a class's docstring into those entries, with the constructor's defaults."""

    def decorate(kind: Class) -> Class:
        parameters = inspect.signature(kind).parameters

        def entry(name: str) -> str:
            type_name, description = entries[name]
            if name in parameters and parameters[name].default is not inspect.Parameter.empty:
                type_name += f", default={parameters[name].default!r}"
            return f"{name} : {type_name}\n" + textwrap.indent(textwrap.fill(description, _WIDTH), "    ")

        if kind.__doc__:  # python -OO drops it
            text = inspect.cleandoc(kind.__doc__)
            kind.__doc__ = _PLACEHOLDER.sub(lambda found: "\n".join(map(entry, found[1].split(", "))), text)
        return kind

    return decorate
