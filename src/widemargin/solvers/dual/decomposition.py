"""The solver of the quadratic program in `problem`: working sets, shrinking, and a certified finish.

A round picks about a thousand violators, optimises them on their own square block, and updates the scores
of the active rows for the variables that moved. Large problems run on float32 kernel values for as long as
that is sound, but convergence is only ever declared on float64 scores.
"""

from __future__ import annotations

import math

import numpy as np

from widemargin.gram.base import DEAR, Gram
from widemargin.gram.square import Square, Workspace, add_rows
from widemargin.runtime.arrays import Array, inner
from widemargin.runtime.control import Control
from widemargin.solvers.dual import selection, smo
from widemargin.solvers.dual.direct import Direct, is_small
from widemargin.solvers.dual.ledger import DEVIATIONS, Ledger, is_too_noisy
from widemargin.solvers.dual.pivoting import Pivoting, seconds_to_start
from widemargin.solvers.problem import AIM, Point, Problem, Start, extremes_of, levels_of, violation_of

_INNER_REDUCTION = 0.2
_STEPS_PER_VARIABLE = 10
_WHOLE = 2048  # active variables that are all worked on at once
_MOST_REFINEMENTS = 4
_MOST_IDLE_ROUNDS = 8
_CRAWL = 1e-10  # of the gain so far
_PIVOT_SHARE = 0.1  # of the work so far that is risked on pivoting, and more as SMO drags on
_NEGLIGIBLE = 1e-6  # of the tolerance: a score with a smaller error is as good as recomputed
_VANISHING = 1e-13  # squared distance between the classes, as a share of the kernel's size


def solve(gram: Gram, problem: Problem, start: Start, control: Control) -> Point:
    if not Direct.suits(gram, problem, control):
        return _Decomposition(gram, problem, start, control).run()
    direct = (start.known and start.known.direct) or Direct(gram, problem)
    point = direct.solve(problem, start.beta, control)
    if point.status:
        control.progress.report(1.0)
        point.direct = direct
        return point
    del direct
    rest = control.part(1.0, max_iter=control.limits.max_iter - point.iterations)
    return _Decomposition(gram, problem, Start(point.beta, known=point), rest).run().after(point)


def progress_of(history: list[tuple[int, float]], tol: float) -> float:
    """How far the violation has come from its first value towards ``tol``, on a log scale."""
    first, last = history[0][1], history[-1][1]
    return math.log(first / last) / math.log(first / 0.7 / tol)


class _Decomposition:
    def __init__(self, gram: Gram, problem: Problem, start: Start, control: Control) -> None:
        self.problem, self.control, self.beta = problem, control, start.beta.copy()
        fast = gram if is_small(gram.size, gram) else gram.rough()
        self.ledger = Ledger(gram, fast, problem, self.beta)
        self.diagonal, self.workspace = gram.diagonal(), Workspace()
        self.copies = np.arange(0, len(self.beta), problem.rows)[:, None]
        self.chosen = np.arange(0)
        self.whole: tuple[Array, Gram, Square] | None = None
        self.history: list[tuple[int, float]] = []
        self.iterations = self.refinements = self.idle_rounds = 0
        # Modelled seconds, which decide when to pivot, and the objective's last gain for each of them.
        self.work, self.pivot_at, self.smo_rate = 0.0, 0.01, math.inf
        self.gained, self.is_near_limit = 0.0, False
        if start.known is not None:
            self.ledger.resume(start.known)
        self.ledger.wake(start.active if control.options.shrinking else None)

    @np.errstate(over="ignore", invalid="ignore")  # an unbounded problem overflows, which a round then reports
    def run(self) -> Point:
        status = ""
        while not status:
            status = self._advance()
        ledger = self.ledger
        if status not in ("converged", "precision_limit"):
            ledger.wake()
            if self.control.options.certified:
                ledger.verify(_NEGLIGIBLE * self._survey()[1])
        if self.control.options.certified:
            ledger.sharpen_objective()
        self.control.progress.report(1.0 if status == "converged" else 0.0)
        cost = self.iterations, ledger.kernel_values, self.history
        return Point(self.beta, ledger.scores, status, *cost, errors=ledger.errors)

    def _survey(self) -> tuple[float, float]:
        """Return the violation among the active rows, and how much of it `tol` allows."""
        self.extremes = extremes_of(self.problem, self.beta, self.ledger.scores, self.ledger.active)
        self.levels = levels_of(self.extremes)
        return violation_of(self.extremes), self.control.tol * self.problem.unit(self.levels)

    def _advance(self) -> str:
        """Do one round, or one check. Return the reason for stopping, if there is one."""
        ledger = self.ledger
        violation, allowed = self._survey()
        if self.problem.relative and not self.control.options.separable and self._classes_touch():
            return "degenerate"
        noise = ledger.noise()
        if not math.isfinite(noise + violation):
            raise ValueError("The scores overflow float64 and are not finite. Scale the data, or lower C.")
        if ledger.is_rough and (is_too_noisy(noise, violation, allowed) or self._is_stuck()):
            self._leave_float32()
            return ""
        goal = max(AIM * allowed, ledger.least_noise() if self.refinements else noise)
        self.is_near_limit = not ledger.is_rough and noise > allowed / 100
        if violation <= goal or self._is_stuck():
            return self._conclude(goal + DEVIATIONS * noise * ledger.is_rough)
        self.history.append((self.iterations, violation * self.control.tol / max(allowed, goal)))
        done = progress_of(self.history, self.control.tol)
        self.control.progress.report(0.99 * done, f"KKT violation {self.history[-1][1]:.2g}")
        if self.iterations >= self.control.limits.max_iter:
            return "max_iter"
        if self.control.limits.seconds_left < self._seconds_to_wake():
            return "max_time"
        self._shrink()
        is_slow = self.work > self.pivot_at and self.iterations > 2 * _STEPS_PER_VARIABLE * len(ledger.active)
        if is_slow and self._seconds_to_risk() > 2 * seconds_to_start(min(self._free_count(), self._capacity(16))):
            self._pivot_round(goal)
        else:
            self._smo_round(violation, goal)
        return ""

    def _is_stuck(self) -> bool:
        return self.idle_rounds >= _MOST_IDLE_ROUNDS

    def _seconds_to_wake(self) -> float:
        if self.control.limits.deadline == math.inf:
            return 0.0
        return self.ledger.pending_values * self.ledger.gram.seconds_per_value / 2

    def _classes_touch(self) -> bool:
        """Whether the two groups' weighted means coincide in feature space, as far as float64 can tell."""
        ledger = self.ledger
        weights = self.beta[ledger.active]
        if ledger.is_rough or np.count_nonzero(weights) < np.count_nonzero(self.beta):
            return False
        size = inner(np.abs(weights), np.abs(self.diagonal[ledger.active])) * self.problem.sums[0]
        return bool(inner(weights, ledger.scores[ledger.active]) <= _VANISHING * size)

    def _leave_float32(self) -> None:
        self.ledger.restart_exactly()
        self.refinements = self.idle_rounds = 0

    def _conclude(self, plausible: float) -> str:
        """The active rows look optimal. Check all the rows, on scores that can be trusted."""
        ledger = self.ledger
        if not ledger.is_current:
            ledger.wake()
            if self._survey()[0] > plausible and not self._is_stuck():
                return ""
        if not self.control.options.certified:
            return "converged"
        negligible = _NEGLIGIBLE * self._survey()[1]
        ledger.verify(negligible)
        violation, allowed = self._survey()
        floor = 2 * (ledger.least_noise() + negligible)
        if violation + floor <= allowed:
            return "converged"
        self.refinements += 1
        if ledger.is_rough:
            if self.refinements > _MOST_REFINEMENTS:
                self._leave_float32()
        elif self.refinements > _MOST_REFINEMENTS or (floor > allowed and violation < DEVIATIONS * floor):
            return "precision_limit"
        self.idle_rounds = 0
        return ""

    def _shrink(self) -> None:
        ledger = self.ledger
        if self.control.options.shrinking and len(ledger.active) > 256:
            keep = selection.contenders(self.problem, self.beta, ledger.scores, ledger.active, self.extremes)
            worthwhile = 0.4 if self.whole and ledger.gram.seconds_per_value > DEAR else 0.8
            if np.count_nonzero(keep) < worthwhile * len(keep):
                ledger.set_aside(~keep)
                self.chosen = self.chosen[np.isin(self.chosen % self.problem.rows, ledger.active, kind="table")]

    def _capacity(self, bytes_per_value: int) -> int:
        """The largest working set whose block fits the budget. A tiny one would crawl."""
        return max(256, min(math.isqrt(self.control.limits.budget // bytes_per_value), smo.LARGEST_WORKING_SET) - 192)

    def _free_count(self) -> int:
        return int(np.count_nonzero((self.beta > self.problem.lower) & (self.beta < self.problem.upper)))

    def _choose(self) -> bool:
        """Pick the working set, and return whether it is the whole active set."""
        ledger = self.ledger
        count, capacity = len(ledger.active) * len(self.copies), self._capacity(ledger.gram.dtype.itemsize)
        if ledger.gram.seconds_per_value > DEAR:
            whole, size = 2 * self._free_count() * len(self.copies) + 640, min(max(count // 16, 256), 1024)
        else:
            whole, size = _WHOLE, 2048 if count > 12000 else 1024
        if count <= min(whole, capacity) or (self.whole and self.whole[0] is ledger.active):
            self.chosen = (self.copies + ledger.active).ravel()
            return True
        self.chosen = selection.working_set(
            self.problem,
            self.beta,
            ledger.scores,
            ledger.active,
            self.extremes,
            self.chosen,
            min(size, capacity),
        )
        return False

    def _smo_round(self, violation: float, goal: float) -> None:
        ledger, rows = self.ledger, self.problem.rows
        if self.whole and not (self.whole[0] is ledger.active and self.whole[1] is ledger.gram):
            self.whole = None
        is_whole = self._choose()
        layout, borders = smo.arrange(self.problem, self.chosen)
        if self.whole:
            square, computed = self.whole[2], self.whole[2].slots[-1]
        else:
            square, computed = ledger.gram.square(layout % rows, self.workspace), 0
            self.whole = (ledger.active, ledger.gram, square) if is_whole else None
        before = self.beta[layout]
        tol = max(goal, violation * (1e-5 if is_whole else _INNER_REDUCTION))
        most = int(min(_STEPS_PER_VARIABLE * max(len(layout), 512), 4e8 / len(layout), self._steps_left()))
        arguments = self.beta, ledger.scores, self.diagonal, self.levels, (layout, borders), square
        steps = smo.improve(self.problem, *arguments, tol, most)
        ledger.kernel_values += int(square.slots[-1] - computed) * len(layout)
        change, effect = np.where(layout < 0, 0.0, self.beta[layout] - before), None
        if is_whole:
            spread = np.zeros(len(layout))
            add_rows(square, change, spread)
            by_row = np.empty(rows)
            by_row[layout[layout >= 0] % rows] = spread[layout >= 0]
            effect = by_row[ledger.active]
        self.smo_rate = self._commit(layout, change, steps, steps * (len(layout) * 2e-10 + 6e-8), effect)

    def _steps_left(self) -> float:
        return self.control.limits.max_iter - self.iterations

    def _commit(self, variables: Array, change: Array, steps: int, seconds: float, effect: Array | None) -> float:
        """Bring the scores up to date with a round. Return the objective's gain for each modelled second."""
        ledger, moved = self.ledger, change.nonzero()[0]
        variables, change = variables[moved], change[moved]
        rows = variables % self.problem.rows
        before, values = ledger.scores[rows], ledger.kernel_values
        ledger.apply(rows, change, effect)
        slope = self.problem.target[variables] - self.levels[self.problem.group[variables]]
        gain = inner(change, slope - (before + ledger.scores[rows]) / 2)
        self.gained += gain
        # Near the limit of float64, pivoting fails and SMO would crawl on for ever.
        self.idle_rounds = 0 if gain > _CRAWL * abs(self.gained) * self.is_near_limit else self.idle_rounds + 1
        seconds += 2e-4 + (ledger.kernel_values - values) * ledger.gram.seconds_per_value
        self.iterations += steps
        self.work += seconds
        return gain / seconds

    def _seconds_to_risk(self) -> float:
        return min(1.0, _PIVOT_SHARE + self.iterations / (2000 * self.problem.rows)) * self.work + 0.005

    def _pivot_round(self, goal: float) -> None:
        """Try Newton steps on a share of the work so far, and keep to them while they do better than SMO."""
        ledger, problem, capacity = self.ledger, self.problem, self._capacity(16)
        self.whole = None
        chosen = (self.copies + ledger.active).ravel()
        size = min(capacity, max(512, int(1.7 * self._free_count())))
        if len(chosen) > size:
            free = chosen[(self.beta[chosen] > problem.lower[chosen]) & (self.beta[chosen] < problem.upper[chosen])]
            chosen = selection.working_set(problem, self.beta, ledger.scores, ledger.active, self.extremes, free, size)
        rows, values = chosen % problem.rows, ledger.kernel_values
        if ledger.is_rough:
            ledger.recompute(np.unique(rows))
        ledger.kernel_values += len(rows) ** 2
        gradient = problem.target[chosen] - ledger.scores[rows] - self.levels[problem.group[chosen]]
        pivoting = Pivoting(problem, chosen, self.beta, gradient, ledger.exact.filled(rows, self.workspace))
        pivoting.run(goal, self._seconds_to_risk(), self._steps_left(), self.control)
        change, self.beta[chosen], self.chosen = pivoting.beta - self.beta[chosen], pivoting.beta, chosen
        seconds = pivoting.seconds + (ledger.kernel_values - values) * ledger.exact.seconds_per_value
        if self._commit(chosen, change, pivoting.steps, seconds, None) <= self.smo_rate:
            self.pivot_at = 2 * self.work
        else:
            self.pivot_at = self.work  # one SMO round comes between, to measure its rate again
            if ledger.is_rough:
                self._leave_float32()
