"""The text that several plots' docstrings share."""

import inspect
from collections.abc import Callable
from string import Template
from typing import TypeVar

Function = TypeVar("Function", bound=Callable[..., object])

_SHARED = {
    "X": "X : array-like or sparse matrix of shape (n_samples, n_features)\n    The rows, as the model takes them.",
    "ax": "ax : matplotlib.axes.Axes, optional\n    Where to draw. By default, on a new figure.",
    "returns": "Returns\n-------\nax : matplotlib.axes.Axes\n    The axes that were drawn on.",
}


def with_shared_text(function: Function) -> Function:
    """Fill in each ``$name`` that stands on a line of the docstring."""
    if function.__doc__ is not None:  # python -OO strips docstrings
        function.__doc__ = Template(inspect.cleandoc(function.__doc__)).substitute(_SHARED)
    return function
