"""Preconditioned conjugate gradients, for a matrix that is known only by its products."""

from collections.abc import Callable
from typing import SupportsFloat

import numpy as np
from scipy.linalg.blas import daxpy

from widemargin.runtime.arrays import Array
from widemargin.runtime.threads import OutOfTimeError, checkpoint

Operator = Callable[[Array], Array]


def conjugate_gradients(
    product: Operator,
    precondition: Operator,
    target: Array,
    is_done: Callable[[int, Array, float], bool],
    dot: Callable[[Array, Array], SupportsFloat] = np.vdot,
    after_step: Callable[[float], None] | None = None,
) -> tuple[Array, int]:
    """Solve ``product(x) = target`` from zero, and return ``x`` and the steps taken.

    ``is_done`` sees the steps so far, the residual, and the share that is left of its preconditioned norm.
    SciPy's solver offers neither that nor a way out when the matrix proves not to be positive definite.
    ``after_step`` is told how far each step went along the last argument of ``product``.

    Out of time, it returns the steps that are complete, if any are. The caller's next checkpoint raises again.
    """
    solution = np.zeros(target.shape)
    residual = np.array(target, order="C")
    direction = np.array(precondition(residual), order="C")
    first_norm = squared_norm = float(dot(residual, direction))
    steps = 0
    try:
        while squared_norm > 0 and not is_done(steps, residual, (squared_norm / first_norm) ** 0.5):
            checkpoint()
            image = product(direction)
            curvature = float(dot(direction, image))
            if not curvature > 0:
                return (solution if steps else direction), steps
            length = squared_norm / curvature
            daxpy(image.ravel(), residual.ravel(), a=-length)
            preconditioned = precondition(residual)
            daxpy(direction.ravel(), solution.ravel(), a=length)
            steps += 1
            if after_step is not None:
                after_step(length)
            previous_norm = squared_norm
            squared_norm = float(dot(residual, preconditioned))
            direction *= squared_norm / previous_norm
            direction += preconditioned
    except OutOfTimeError:
        if steps == 0:
            raise
    return solution, steps
