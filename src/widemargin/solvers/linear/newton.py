"""Newton's method with an exact line search, inside an augmented Lagrangian for whatever has a kink.

Newton steps do not care how the features are scaled. The L1 penalty is one more loss with a kink, on the
weights themselves. The method is that of Li, Sun and Toh (2018) for the lasso.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from widemargin.runtime.control import Control
from widemargin.solvers.linear.loss import Piecewise, Response
from widemargin.solvers.linear.problem import LinearProblem, LinearSolution, relative_gap
from widemargin.solvers.linear.system import NewtonSystem

_TIGHTENING = 2.5
_SETTLED = 0.05  # a round ends when a step gains less than this share of the multipliers' movement
_MOST_TIGHTENING = 1e8
_MOST_STEPS_PER_ROUND = 300
_MOST_IDLE_ROUNDS = 10
_MOST_TRIALS = 200  # of a line search: enough to halve its bracket down to float64's last digit
_FLAT = 0.05  # a line search ends where the slope is this share of the first


def line_search(derivatives: Callable[[float], tuple[float, float]], first_slope: float) -> float:
    """Find the minimum of a convex function of the step length, from its first two derivatives.

    A row far larger than the rest puts a wall in the way, which Newton's guesses approach only slowly. So the
    bracket is halved whenever they fail to do that.
    """
    low, low_slope = 0.0, first_slope
    high = high_slope = width_before = width_before_that = math.inf
    length = 1.0
    for _ in range(_MOST_TRIALS):
        slope, curvature = derivatives(length)
        if abs(slope) <= -_FLAT * first_slope:
            return length
        if slope < 0:
            low, low_slope = length, slope
        else:
            high, high_slope = length, slope
        width = high - low
        if width <= 1e-15 * low:
            break
        guess = length - slope / curvature if curvature > 0 else math.nan
        if high == math.inf:
            length = min(guess, 4 * length) if guess > length else 4 * length
        elif width > width_before_that / 2:
            length = low + width / 2
        elif low < guess < high:
            length = guess
        else:
            share = low_slope / (low_slope - high_slope) if math.isfinite(high_slope) else 0.0
            length = low + width * min(max(share, 0.01), 0.9)
        width_before_that, width_before = width_before, width
    # Short of the wall the next step would not feel it, and would be this one again. So end on it, if that is safe.
    return high if (high - low) * high_slope < -first_slope * low else low


class Newton:
    def __init__(self, problem: LinearProblem, best: LinearSolution, control: Control) -> None:
        self.problem, self.best, self.control = problem, best, control
        self.system = NewtonSystem(problem, control)
        self.theta = best.theta.copy()
        self.scores = problem.scores(self.theta)
        self.response = problem.loss.respond(self.scores)
        self.pull = problem.pull(self.response.beta)
        self.tightened, self.decrement, self.damping = 1.0, math.inf, 1e-3
        self.sufficient_cost = 0.0
        self.least_cost = float(np.min(problem.loss.costs, where=problem.loss.costs > 0, initial=np.inf))
        self.lasso = self._lasso() if problem.l1 else None
        self.is_smooth = problem.loss.is_smooth and not self.lasso
        self.objective = problem.primal(self.theta, self.scores)
        self.negligible = 0.0 if problem.l2 or problem.l1 else 1e-10 * float(problem.loss.costs.sum())
        # Without curvature in some row, the intercept's step would be infinite.
        self.penalty = np.full((len(self.theta), 1), problem.l2 or 1e-200)
        self.penalty[-1] = (1e-12 if problem.loss.is_smooth else 1e-6) * problem.loss.costs.mean() * isinstance(
            problem.loss, Piecewise
        ) + 1e-100

    def _lasso(self) -> Piecewise:
        problem, weights = self.problem, self.theta[:-1].ravel()
        lasso = Piecewise(np.zeros(len(weights)), np.full(len(weights), problem.l1), 0.0)
        # At first the kink is smoothed over a change of weight that moves the scores by about 1 / 30.
        shares = problem.loss.costs[:, None] / problem.loss.costs.sum()
        sizes = np.sqrt(problem.design.squares_times(shares)).repeat(problem.loss.outputs)
        lasso.stiffness[:] = 30 * problem.l1 * sizes + 1e-100
        lasso.centre[:] = np.where(
            weights != 0,
            -np.sign(weights) * problem.l1,
            (-self.pull[:-1].ravel()).clip(-problem.l1, problem.l1) * weights.any(),
        )
        return lasso

    def run(self, aim: float) -> None:
        """Improve ``best`` until its relative gap is within ``aim``, or no more can be done."""
        best, idle, record = self.best, 0, math.inf
        while not (best.status or idle >= _MOST_IDLE_ROUNDS):
            steps = self._round() if best.iterations < self.control.limits.max_iter else 0
            if self.sufficient_cost:
                return self._finish_as_hard_margin(aim)
            gap = self._assess(aim, thorough=idle > 0 or not steps or self.control.limits.seconds_left < 0)
            best.iterations += steps > 0
            best.history.append((best.iterations, gap))
            self.control.report_error(gap, "relative gap")
            if best.gap <= aim:
                return
            if not steps or self.control.limits.seconds_left < 0:
                best.status = "max_time" if steps else "max_iter"
            progress = gap < 0.9 * record or (self.decrement > 1e-9 * self.objective and steps < _MOST_STEPS_PER_ROUND)
            idle, record = 0 if progress else idle + 1, min(gap, record)
            self._recentre(1.0 if idle else _TIGHTENING if steps < 15 else 1.5)
        self._assess(aim, thorough=True)

    def _round(self) -> int:
        steps = 0
        while steps < _MOST_STEPS_PER_ROUND:
            steps += 1
            self._step()
            if self._is_cost_excessive() or self.is_smooth or self.control.limits.seconds_left < 0:
                break
            movement = self.problem.loss.movement(self.response.beta)
            movement += self.lasso.movement(self._lasso_response().beta) if self.lasso else 0.0
            if self.decrement <= _SETTLED * movement or self.decrement < 1e-15 * self.objective:
                break
            self.control.progress.report(0.0)
        return steps

    def _is_cost_excessive(self) -> bool:
        """Whether C is so large that the margin is a hard one. Any separating ``|w|^2`` bounds the coefficients."""
        problem, weights = self.problem, self.theta[:-1]
        limit = min(1e-6, self.control.tol / 10) * self.least_cost
        if problem.l1 or not np.vdot(weights, weights) < limit:
            return False
        theta = problem.separating(self.theta, self.scores)
        size = math.inf if theta is None else problem.l2 * float(np.vdot(theta[:-1], theta[:-1]))
        self.sufficient_cost = 2 * size if size < limit else 0.0
        return size < limit

    def _finish_as_hard_margin(self, aim: float) -> None:
        """A smaller C has the same optimum, and does not lose the coefficients in the rounding of the margins."""
        problem, best = self.problem, self.best
        milder = replace(problem, loss=problem.loss.hinge_at(self.sufficient_cost * (problem.loss.costs > 0)))
        found = LinearSolution(self.theta, best.beta, iterations=best.iterations + 1, history=best.history)
        Newton(milder, found, self.control).run(aim / 10)
        theta = problem.separating(found.theta, problem.scores(found.theta))
        theta = found.theta if theta is None else theta
        best.offer(theta, problem.primal(theta, problem.scores(theta)), found.beta, problem.dual(found.beta))
        best.status, best.iterations = found.status, found.iterations

    def _lasso_response(self) -> Response:
        assert self.lasso
        return self.lasso.respond(self.theta[:-1])

    def _respond(self) -> None:
        before, self.response = self.response.beta, self.problem.loss.respond(self.scores)
        if isinstance(self.problem.loss, Piecewise) and not self.problem.loss.is_smooth:
            self.pull += self.problem.pull(self.response.beta - before)  # most rows stay at their bounds
        else:
            self.pull = self.problem.pull(self.response.beta)

    def _step(self) -> None:
        problem, weights, penalty = self.problem, self.theta[:-1], self.penalty
        if problem.loss.outputs > 1:  # moving all classes' intercepts together has no curvature
            penalty[-1] = 1e-9 * (float(self.response.own_curvature().sum()) or problem.loss.costs.sum())
        descent = self.pull.copy()
        descent[:-1] -= problem.l2 * weights
        if self.lasso:
            response, penalty = self._lasso_response(), penalty + np.zeros(descent.shape)
            descent[:-1] += response.beta
            penalty[:-1] += response.diagonal + self.damping / self.tightened * self.lasso.stiffness.reshape(
                weights.shape
            )
        accuracy = min(0.2, max(0.02, (self.decrement / (self.objective or 1.0)) ** 0.25))
        direction = self.system.solve(self.response, penalty, descent, accuracy)
        self.decrement = float(np.vdot(descent, direction))
        if not math.isfinite(self.decrement):
            raise ValueError("The features' products overflow float64. Scale them, for example with MaxAbsScaler.")
        if self.decrement <= 0:
            self.decrement = 0.0
            return
        turn, change = np.ascontiguousarray(direction[:-1]), problem.scores(direction)
        reach, size = problem.l2 * float(np.vdot(weights, turn)), problem.l2 * float(np.vdot(turn, turn))

        def derivatives(length: float) -> tuple[float, float]:
            slope, curvature = problem.loss.along(self.scores, change, length)
            more = self.lasso.along(weights, turn, length) if self.lasso else (0.0, 0.0)
            return slope + more[0] + reach + length * size, curvature + more[1] + size

        length = line_search(derivatives, -self.decrement)
        self.decrement *= length > 0
        # With no L2 term, a weight that the data hardly feels would race to its kink and cut every step short.
        self.damping = (
            min(1.0, 3 * self.damping) if length < 0.3 else max(1e-14, self.damping / (1 + 4 * (length > 0.7)))
        )
        self.theta += length * direction
        change *= length
        self.scores += change
        self._respond()

    def _assess(self, aim: float, *, thorough: bool) -> float:
        """Return the relative gap. A quick estimate comes first, and the proof only once that passes."""
        problem, theta, beta = self.problem, self.theta, self.response.beta
        if self.is_smooth and problem.l2 and not thorough:
            residual = self.pull[:-1] - problem.l2 * theta[:-1]
            estimate = float(np.vdot(residual, residual)) / (2 * problem.l2) / (self.objective or 1.0)
            if estimate > 10 * aim and self.decrement > 1e-9 * self.objective:
                return estimate
        self.objective = problem.primal(theta, self.scores)
        if not (problem.l2 or problem.l1):  # there is no dual bound, but half the decrement estimates the gap
            self.best.offer(theta, self.objective)
            self.best.dual = self.objective - min(self.objective, self.decrement / 2) * (
                self.objective > self.negligible
            )
            return self.best.gap
        if not self.is_smooth and not thorough:
            estimate = relative_gap(self.objective, problem.dual(beta, self.pull))
            if estimate > aim:
                return estimate
        if self.lasso:
            theta = theta.copy()
            theta[:-1][self._lasso_response().diagonal > 0] = 0
        self.best.offer(theta, problem.primal(theta, problem.scores(theta)), beta, problem.dual(beta))
        return self.best.gap

    def _recentre(self, tightening: float) -> None:
        if self.is_smooth:
            return
        tightening = min(tightening, _MOST_TIGHTENING / self.tightened)
        self.tightened *= tightening
        if self.lasso:
            self.lasso.recentre(self._lasso_response().beta, tightening)
        self.problem.loss.recentre(self.response.beta, tightening)
        self._respond()
