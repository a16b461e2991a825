"""Preconditioned conjugate gradients, for a matrix that is known only by its products."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg.blas import daxpy

from widemargin.runtime.arrays import Array

Operator = Callable[[Array], Array]


def conjugate_gradients(
    product: Operator,
    precondition: Operator,
    target: Array,
    is_done: Callable[[int, Array, float], bool],
    dot: Callable[[Array, Array], Any] = np.vdot,
) -> tuple[Array, int]:
    """Solve ``product(x) = target`` from zero, and return ``x`` and the steps taken.

    ``is_done`` sees the steps so far, the residual, and the share that is left of its preconditioned norm.
    SciPy's solver offers neither that nor a way out when the matrix proves not to be positive definite.
    """
    solution, residual = np.zeros(target.shape), np.array(target, order="C")
    direction = np.array(precondition(residual), order="C")
    first = size = float(dot(residual, direction))
    steps = 0
    while size > 0 and not is_done(steps, residual, (size / first) ** 0.5):
        image = product(direction)
        curvature = float(dot(direction, image))
        if not curvature > 0:
            return solution if steps else direction, steps
        daxpy(direction.ravel(), solution.ravel(), a=size / curvature)
        daxpy(image.ravel(), residual.ravel(), a=-size / curvature)
        smoothed = precondition(residual)
        size, previous = float(dot(residual, smoothed)), size
        direction *= size / previous
        direction += smoothed
        steps += 1
    return solution, steps
