"""A useful model from a fit whose time ran out before its first step: that of a sample, fitted in overtime.

The kernel SVMs, whose steps are short, have `salvage` instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from widemargin.fitting.fit import Fit
from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.threads import OutOfTimeError
from widemargin.solvers.solution import Solution

Result = TypeVar("Result", bound=Fit[object])

_SAMPLE_ROWS = 1000  # any of our solvers gets far on so few within the overtime


def require_progress(solutions: Sequence[Solution], control: Control) -> None:
    """Ask for the rescue if the time ran out with a problem untouched."""
    limits = control.limits
    is_untouched = any(solution.status == "max_time" and not solution.effort.iterations for solution in solutions)
    if is_untouched and limits.may_solve_late and limits.cutoff < math.inf:
        raise OutOfTimeError


def with_rescue(
    fit: Callable[[Array, Control], Result], weights: Array, codes: Array | None, control: Control
) -> Result:
    """``fit(weights, control)``, or the same with most weights zero. The sample has every class among ``codes``."""
    try:
        return fit(weights, control)
    except OutOfTimeError:
        limits = control.limits.overtime() if control.limits.may_solve_late else control.limits
    sample = _sample(weights, codes)
    sampled = np.zeros(len(weights))
    sampled[sample] = weights[sample]
    found = fit(sampled, replace(control, limits=replace(limits, cutoff=math.inf)))
    if len(sample) == np.count_nonzero(weights):
        return found
    plan = f"{found.report.plan}, on a sample of {len(sample):,} rows"
    return replace(found, report=replace(found.report, **vars(Certificate.unknown()), status="max_time", plan=plan))


def _sample(weights: Array, codes: Array | None) -> Array:
    rows = np.flatnonzero(weights)
    sample = np.random.default_rng(0).choice(rows, min(len(rows), _SAMPLE_ROWS), replace=False)
    if codes is None:
        return sample
    one_of_each = np.full(codes.max() + 1, rows[0])
    one_of_each[codes[rows]] = rows
    return np.union1d(sample, one_of_each)
