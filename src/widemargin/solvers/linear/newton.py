"""Newton's method with an exact line search, inside an augmented Lagrangian for whatever has a kink.

Newton steps do not care how the features are scaled. The L1 penalty is one more loss with a kink, on the
weights themselves. The method is that of Li, Sun and Toh (2018) for the lasso. A *round* minimises one augmented
Lagrangian, and the *decrement* is Newton's: twice the gain that the quadratic model promises.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.threads import checkpoint
from widemargin.solvers.line_search import line_search
from widemargin.solvers.linear.incumbent import Incumbent
from widemargin.solvers.linear.loss import Piecewise
from widemargin.solvers.linear.problem import LinearProblem, relative_gap
from widemargin.solvers.linear.system import NewtonSystem

# The rounds.
PROGRESS = 0.9  # a round that leaves more than this share of the gap has made none
_TIGHTENING = 2.5  # a stiffer round gains more, and takes more steps
_GENTLE_TIGHTENING = 1.5  # after a round that was already hard
_STEPS_OF_A_HARD_ROUND = 15
_MOST_TIGHTENING = 1e8  # in all: beyond it the Hessian is too ill-conditioned for float64
_SETTLED = 0.05  # a round ends when a step gains less than this share of the multipliers' movement
_MOST_STEPS_PER_ROUND = 300  # a round that needs more is crawling at the limit of float64
_MOST_IDLE_ROUNDS = 10  # the gap is not monotone, so a few prove nothing

# Decrements, as shares of the objective.
_SMALL_DECREMENT = 1e-9  # the steps may have ended, whatever an estimate of the gap says
_ROUNDING_DECREMENT = 1e-15  # too small to change the objective

# The Newton system.
_LOOSEST_ACCURACY = 0.2  # of conjugate gradients: far from the optimum a rough direction will do
_TIGHTEST_ACCURACY = 0.02  # near it, another Newton step is cheaper than more accuracy
_LEAST_L2 = 1e-200  # keeps the system invertible without a penalty
_LEAST_CURVATURE = 1e-100  # the same for the intercept, and for the L1 term of an empty column
_JOINT_INTERCEPT_DAMPING = 1e-9  # of the total curvature: moving all classes' intercepts together has none

# With no L2 term, a weight that the data hardly feels would race to its kink and cut every step short. So the L1
# term lends it curvature, more after a short step and less after a long one, as in Levenberg and Marquardt's method.
_FIRST_DAMPING = 1e-3
_LEAST_DAMPING = 1e-14
_SHORT_STEP = 0.3
_LONG_STEP = 0.7
_DAMPING_GROWTH = 3
_DAMPING_DECAY = 5
_FIRST_L1_STIFFNESS = 30  # smooths the kink over a change of weight that moves the scores by about 1 / 30

_ESTIMATE_MARGIN = 10  # the gradient's bound on the gap is loose, so the proof is tried this early
_FORECAST_MARGIN = 5  # an exact step whose decrement is this near the aim usually ends within it
_NEGLIGIBLE_LOSS = 1e-10  # of the total cost: with no penalty, separable data approach 0 and never reach it
_HARD_MARGIN_SHARE = 1e-6  # of C: coefficients below it are lost in the rounding of the margins


class Newton:
    def __init__(self, problem: LinearProblem, best: Incumbent, control: Control) -> None:
        loss = problem.loss
        self.problem = problem
        self.best = best
        self.control = control
        self.system = NewtonSystem(problem, control)
        self.theta = best.theta.copy()
        self.scores = problem.scores(self.theta)
        self.derivatives = loss.derivatives(self.scores)
        self.loss_descent = problem.pull(self.derivatives.beta)  # minus the loss's gradient
        self.objective = problem.primal(self.theta, self.scores)
        self.decrement = math.inf
        self.forecast: Array | None = None  # of beta, if the last step may have been the last
        self.tightened = 1.0
        self.damping = _FIRST_DAMPING
        self.least_cost = float(np.min(loss.costs, where=loss.costs > 0, initial=np.inf))
        self.lasso = self._first_lasso() if problem.l1 else None
        self.is_smooth = loss.is_smooth and self.lasso is None
        self.penalty = np.full((len(self.theta), 1), problem.l2 or _LEAST_L2)
        self.penalty[-1] = loss.intercept_damping() + _LEAST_CURVATURE

    def _first_lasso(self) -> Piecewise:
        """The L1 penalty, as an absolute loss on the weights."""
        problem = self.problem
        l1 = problem.l1
        weights = self.theta[:-1].ravel()
        lasso = Piecewise(np.zeros(len(weights)), np.full(len(weights), l1), 0.0)
        shares = problem.loss.costs[:, None] / problem.loss.costs.sum()
        feature_sizes = np.sqrt(problem.design.squares_times(shares)).repeat(problem.loss.outputs)
        lasso.stiffness[:] = _FIRST_L1_STIFFNESS * l1 * feature_sizes + _LEAST_CURVATURE
        if weights.any():  # a warm start: take the multipliers that it would have if it were optimal
            gradient = -self.loss_descent[:-1].ravel()
            lasso.centre[:] = np.where(weights != 0, -np.sign(weights) * l1, gradient.clip(-l1, l1))
        return lasso

    def run(self, aim: float) -> None:
        """Improve ``best`` until its relative gap is within ``aim``, or no more can be done."""
        best = self.best
        least_gap = math.inf
        idle = 0
        while idle < _MOST_IDLE_ROUNDS:
            best.limit = self.control.limits.reached(best.iterations)
            if best.limit:
                break
            steps, sufficient_cost = self._round(aim)
            best.iterations += 1
            if sufficient_cost is not None:
                self._finish_as_hard_margin(sufficient_cost, aim)
                return
            gap = self._assess() if idle else self._estimate_or_assess(aim)
            best.history[best.iterations] = gap
            self.control.report_error(gap, "relative gap")
            if best.gap <= aim:
                return
            is_still_moving = self._has_large_decrement() and steps < _MOST_STEPS_PER_ROUND
            if gap < PROGRESS * least_gap or is_still_moving:
                idle = 0
                self._recentre(_TIGHTENING if steps < _STEPS_OF_A_HARD_ROUND else _GENTLE_TIGHTENING)
            else:
                idle += 1
                self._recentre(1.0)
            least_gap = min(gap, least_gap)
        self._assess()

    def _has_large_decrement(self) -> bool:
        return self.decrement > _SMALL_DECREMENT * self.objective

    def _round(self, aim: float) -> tuple[int, float | None]:
        """Return the steps taken, and a smaller C with the same optimum if one came to light."""
        for steps in range(1, _MOST_STEPS_PER_ROUND + 1):
            self._step(aim)
            sufficient_cost = self._sufficient_cost()
            if sufficient_cost is not None:
                return steps, sufficient_cost
            if self.is_smooth or self.control.limits.seconds_left <= 0 or self._is_settled():
                break
            self.control.progress.report(0.0)
        return steps, None

    def _is_settled(self) -> bool:
        movement = self.problem.loss.movement(self.derivatives.beta)
        if self.lasso:
            movement += self.lasso.movement(self.lasso.derivatives(self.theta[:-1]).beta)
        return self.decrement <= _SETTLED * movement or self.decrement < _ROUNDING_DECREMENT * self.objective

    def _sufficient_cost(self) -> float | None:
        """A smaller C, if ours is so large that the margin is hard. Any separating ``|w|^2`` bounds ``beta``."""
        problem = self.problem
        weights = self.theta[:-1]
        limit = min(_HARD_MARGIN_SHARE, self.control.tol / 10) * self.least_cost
        if problem.l1 or not np.vdot(weights, weights) < limit:
            return None
        theta = problem.separating(self.theta, self.scores)
        if theta is None:
            return None
        bound = problem.l2 * float(np.vdot(theta[:-1], theta[:-1]))
        return 2 * bound if 0 < bound < limit else None

    def _finish_as_hard_margin(self, cost: float, aim: float) -> None:
        """A smaller C has the same optimum, and does not lose the coefficients in the rounding of the margins."""
        problem = self.problem
        best = self.best
        milder = replace(problem, loss=problem.loss.hinge_at(np.where(problem.loss.costs > 0, cost, 0.0)))
        found = Incumbent(self.theta, best.beta, iterations=best.iterations, history=best.history)
        try:
            Newton(milder, found, self.control).run(aim / 10)  # scaling it to separate will lose some of that
        finally:  # also when the time runs out, so that its steps are kept
            best.note_step(*found.latest)
            best.iterations = found.iterations
            best.limit = found.limit
        theta = problem.separating(found.theta, problem.scores(found.theta))
        if theta is None:
            theta = found.theta
        best.offer(theta, problem.primal(theta, problem.scores(theta)), found.beta, problem.dual(found.beta))

    def _update_derivatives(self) -> None:
        problem = self.problem
        before = self.derivatives.beta
        self.derivatives = problem.loss.derivatives(self.scores)
        if problem.loss.has_bounded_rows:
            self.loss_descent += problem.pull(self.derivatives.beta - before)  # which skips the zeros
        else:
            self.loss_descent = problem.pull(self.derivatives.beta)

    def _step(self, aim: float) -> None:
        self.forecast = None
        descent, penalty = self._descent_and_penalty()
        accuracy = (self.decrement / (self.objective or 1.0)) ** 0.25  # the root of the gradient's relative size
        accuracy = min(_LOOSEST_ACCURACY, max(_TIGHTEST_ACCURACY, accuracy))
        direction = self.system.solve(self.derivatives, penalty, descent, accuracy)
        self.decrement = float(np.vdot(descent, direction))
        if not math.isfinite(self.decrement):
            raise ValueError("The features' products overflow float64. Scale them, for example with MaxAbsScaler.")
        if self.decrement <= 0:
            self.decrement = 0.0
            return
        change = self.problem.scores(direction)
        if self.is_smooth and self.system.was_exact and self.decrement < _FORECAST_MARGIN * aim * self.objective:
            self.forecast = self.problem.loss.forecast(self.derivatives, change)
        length = self._step_length(direction, change)
        if length < _SHORT_STEP:
            self.damping = min(1.0, _DAMPING_GROWTH * self.damping)
        elif length > _LONG_STEP:
            self.damping = max(_LEAST_DAMPING, self.damping / _DAMPING_DECAY)
        if length == 0:
            self.decrement = 0.0
            return
        self.theta += length * direction
        self.best.note_step(self.theta, self.derivatives.beta)
        change *= length
        self.scores += change
        self._update_derivatives()

    def _descent_and_penalty(self) -> tuple[Array, Array]:
        """Minus the gradient, and what the penalties add to the diagonal of the Hessian."""
        problem = self.problem
        weights = self.theta[:-1]
        if problem.loss.outputs > 1:
            curvature = float(self.derivatives.hessian_diagonal().sum()) or problem.loss.costs.sum()
            self.penalty[-1] = _JOINT_INTERCEPT_DAMPING * curvature
        descent = self.loss_descent.copy()
        descent[:-1] -= problem.l2 * weights
        if self.lasso is None:
            return descent, self.penalty
        lasso = self.lasso.derivatives(weights)
        descent[:-1] += lasso.beta
        damping = self.damping / self.tightened * self.lasso.stiffness.reshape(weights.shape)
        penalty = self.penalty + np.zeros(descent.shape)
        penalty[:-1] += lasso.diagonal + damping
        return descent, penalty

    def _step_length(self, direction: Array, score_change: Array) -> float:
        problem = self.problem
        weights = self.theta[:-1]
        weight_change = np.ascontiguousarray(direction[:-1])
        l2_slope = problem.l2 * float(np.vdot(weights, weight_change))
        l2_curvature = problem.l2 * float(np.vdot(weight_change, weight_change))

        def derivatives(length: float) -> tuple[float, float]:
            checkpoint()
            slope, curvature = problem.loss.along(self.scores, score_change, length)
            if self.lasso:
                l1_slope, l1_curvature = self.lasso.along(weights, weight_change, length)
                slope += l1_slope
                curvature += l1_curvature
            return slope + l2_slope + length * l2_curvature, curvature + l2_curvature

        return line_search(derivatives, -self.decrement)

    def _estimate_or_assess(self, aim: float) -> float:
        """Return the relative gap. A quick estimate comes first, and the proof only once that passes."""
        problem = self.problem
        if self.is_smooth and problem.l2:
            if self.forecast is not None and self._has_large_decrement():
                return self._offer(self.forecast)
            descent = self.loss_descent[:-1] - problem.l2 * self.theta[:-1]
            estimate = float(np.vdot(descent, descent)) / (2 * problem.l2) / (self.objective or 1.0)
            if estimate > _ESTIMATE_MARGIN * aim and self._has_large_decrement():
                return estimate
            return self._offer(self.derivatives.beta)
        self.objective = problem.primal(self.theta, self.scores)
        if not self.is_smooth and (problem.l2 or problem.l1):
            estimate = relative_gap(self.objective, problem.dual(self.derivatives.beta, self.loss_descent))
            if estimate > aim:
                return estimate
        return self._offer(self.derivatives.beta)

    def _assess(self) -> float:
        """Return the relative gap, as proved."""
        self.objective = self.problem.primal(self.theta, self.scores)
        return self._offer(self.derivatives.beta)

    def _offer(self, beta: Array) -> float:
        """Offer the iterate to ``best``, with objectives computed afresh, and return the gap of that."""
        problem = self.problem
        best = self.best
        theta = self.theta
        if not (problem.l2 or problem.l1):  # there is no dual bound, but half the decrement estimates the gap
            best.offer(theta, self.objective)
            best.dual = self.objective
            if self.objective > _NEGLIGIBLE_LOSS * float(problem.loss.costs.sum()):
                best.dual -= min(self.objective, self.decrement / 2)
            return best.gap
        if self.lasso:
            is_at_kink = self.lasso.derivatives(theta[:-1]).diagonal > 0
            theta = theta.copy()
            theta[:-1][is_at_kink] = 0
        primal = problem.primal(theta, problem.scores(theta))
        if self.is_smooth:
            self.objective = primal
        best.offer(theta, primal, beta, problem.dual(beta))
        return best.gap

    def _recentre(self, tightening: float) -> None:
        if self.is_smooth:
            return
        tightening = min(tightening, _MOST_TIGHTENING / self.tightened)
        self.tightened *= tightening
        if self.lasso:
            self.lasso.recentre(self.lasso.derivatives(self.theta[:-1]).beta, tightening)
        self.problem.loss.recentre(self.derivatives.beta, tightening)
        self._update_derivatives()
