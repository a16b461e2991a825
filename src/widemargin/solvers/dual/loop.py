"""The one loop that solves the quadratic program in `solvers.problem`, and its stopping rule.

It is the decomposition method of Chang and Lin, "LIBSVM" (2011), section 4: improve a working set, shrink, and check
all the rows before stopping. Where the scores live is an object that the loop is given:

- `block.BlockScores` for a small problem. The loop is then compiled together with it.
- `local.LocalScores` for a large one, whose kernel values may come from all cores or from a GPU.
- `cluster.ClusterScores` for rows on a cluster.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

from widemargin.runtime.limits import Status

# Compiled code returns a status as its position here.
STATUSES: tuple[Status, ...] = ("converged", "max_iter", "max_time", "precision_limit", "degenerate")
CONVERGED, MAX_ITER, MAX_TIME, PRECISION_LIMIT, DEGENERATE, OVERFLOW = range(6)

NEGLIGIBLE = 1e-6  # of the tolerance: a score with a smaller error is as good as recomputed
DEVIATIONS = 6.0  # rounding errors add up like a random walk, which hardly ever strays this far
_AIM = 0.9  # of the tolerance, which leaves room for rounding
_MOST_IDLE_ROUNDS = 8  # one idle working set proves little, as the next has other variables
_MOST_FAILED_CHECKS = 4  # each check starts the search afresh from exact scores, so few are ever needed
_CRAWL = 1e-10  # of the gain so far: at that rate a fit would not end
_TOO_NOISY = 100.0  # times the violation that a round aims at. It is this large as the model of noise is pessimistic


class Rule(NamedTuple):
    tol: float
    max_steps: float
    needs_proof: bool = True  # False if the result is only a start for another solve
    is_separable: bool = False  # whether the classes are already known to have a margin


class Survey(NamedTuple):
    """The state of the active rows."""

    violation: float
    unit: float  # the violation that counts as 1
    noise: float  # the likely rounding error of a score as it stands
    least_noise: float  # and that of one computed afresh in float64
    is_rough: bool  # whether the kernel values are float32
    classes_touch: bool


class Round(NamedTuple):
    steps: int
    gain: float  # of the objective


class Scores(Protocol):
    """A point's ``beta`` and scores, wherever they are."""

    def survey(self) -> Survey: ...

    def may_go_on(self, steps: int, violation: float) -> bool:
        """Note the progress, and say whether there is time for another round."""

    def improve(self, violation: float, goal: float, max_steps: float) -> Round:
        """Optimise a working set, at most until its violation is ``goal``, and update the active rows' scores."""

    def unshrink(self) -> bool:
        """Make more rows active, or all, with their scores up to date. Return False if all already are."""

    def verify(self, negligible: float) -> None:
        """Recompute in float64 each score that could decide the violation, unless its error is negligible."""

    def use_float64(self) -> None: ...


def optimise(scores: Scores, rule: Rule) -> tuple[int, int]:
    """Return how the solve ended, and the steps that it took."""
    steps = idle_rounds = failed_checks = 0
    gained = 0.0
    while True:
        survey = scores.survey()
        allowed = rule.tol * survey.unit
        if survey.classes_touch and not rule.is_separable:
            return DEGENERATE, steps
        if not math.isfinite(survey.noise + survey.violation):
            return OVERFLOW, steps

        is_stuck = idle_rounds >= _MOST_IDLE_ROUNDS
        is_too_noisy = survey.noise > _TOO_NOISY * max(allowed, survey.violation / 1000)
        if survey.is_rough and (is_stuck or is_too_noisy or failed_checks > _MOST_FAILED_CHECKS):
            scores.use_float64()
            idle_rounds = failed_checks = 0
            continue

        goal = max(_AIM * allowed, survey.least_noise if failed_checks else survey.noise)
        if survey.violation > goal and not is_stuck:
            has_time = scores.may_go_on(steps, survey.violation * rule.tol / max(allowed, goal))
            if steps >= rule.max_steps:
                return MAX_ITER, steps
            if not has_time:
                return MAX_TIME, steps
            result = scores.improve(survey.violation, goal, rule.max_steps - steps)
            steps += result.steps
            gained += result.gain
            # Near the limit of float64, pivoting fails and SMO would crawl on for ever.
            is_near_limit = not survey.is_rough and survey.noise > allowed / _TOO_NOISY
            least_gain = _CRAWL * abs(gained) if is_near_limit else 0.0
            idle_rounds = 0 if result.gain > least_gain else idle_rounds + 1
            continue

        # The active rows look optimal. Look at the others, and then at scores that can be trusted.
        plausible = goal + DEVIATIONS * survey.noise if survey.is_rough else goal
        is_violated = False
        while not is_violated and scores.unshrink():
            is_violated = not is_stuck and scores.survey().violation > plausible
        if is_violated:
            continue
        if not rule.needs_proof:
            return CONVERGED, steps
        scores.verify(NEGLIGIBLE * allowed)
        survey = scores.survey()
        rounding = 2 * (survey.least_noise + NEGLIGIBLE * allowed)  # the violation is a difference of two scores
        allowed = rule.tol * survey.unit
        if survey.violation + rounding <= allowed:
            return CONVERGED, steps

        failed_checks += 1
        idle_rounds = 0
        is_all_noise = rounding > allowed and survey.violation < DEVIATIONS * rounding
        if not survey.is_rough and (is_all_noise or failed_checks > _MOST_FAILED_CHECKS):
            return PRECISION_LIMIT, steps


def status_of(ending: int) -> Status:
    if ending == OVERFLOW:
        raise ValueError("The scores overflow float64 and are not finite. Scale the data, or lower C.")
    return STATUSES[ending]
