"""Proximal Newton steps for a smooth loss with an L1 penalty, as in newGLMNET (Yuan, Ho and Lin, 2012).

Each step minimises the penalty plus a quadratic model of the loss, by coordinate descent on a working set of features.
The intercept follows every move to its optimum, which centres the columns without making sparse ones dense.
"""

from __future__ import annotations

import numpy as np

from widemargin.backends.cpu.sparse import Csr, add_scaled_row, describe_row, row_dot
from widemargin.gram.bands import bands
from widemargin.gram.design import Design
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.jit import jit
from widemargin.solvers.linear.few_features import NEARLY_VIOLATING, working_set
from widemargin.solvers.linear.incumbent import Incumbent
from widemargin.solvers.linear.loss import TINY, Derivatives
from widemargin.solvers.linear.problem import LinearProblem, relative_gap

_FORCING = 0.1  # a model is solved until its worst violation is this share of what it was at first
_FINEST_VIOLATION = 0.5  # times the penalty and the gap that is aimed at: the dual bound loses about that share
_MOST_SWEEPS = 100  # of one model: one that needs more is too ill-conditioned for coordinate descent
_HOT = 0.1  # of the worst violation: the features above it, often near copies of each other, are visited again
_MOST_REVISITS = 30  # after each sweep. By then the others have moved too little for more to help
_ENTRIES_PER_VISIT = 10  # a visit to a feature costs this many entries beyond its own
_REACH = 2.0  # about how far a typical violator may move a score where the loss is flat
_MOST_STEPS = 40  # twice what a fit takes
_LEAST_SPREAD = 1e-10  # of a column's mean square: a smaller variance is lost in rounding
_SUFFICIENT_GAIN = 0.01  # of what the model's slope promises: Armijo's rule
_MOST_HALVINGS = 20  # of a step: a shorter one gains nothing


@jit
def _describe(columns: Csr | Array, first: int, curvature: Array, out: Array) -> None:
    for at in range(len(out)):
        out[at, 0], out[at, 1], out[at, 2], out[at, 3] = describe_row(columns, first + at, curvature)


@jit
def _sweep(
    columns: Csr | Array,
    order: Array,
    table: Array,
    weights: Array,
    violations: Array,
    curvature: Array,
    response: Array,
    shift: float,
    l1: float,
) -> float:
    """Minimise over each weight of ``order`` in turn, note its violation, and return the intercept's new ``shift``.

    ``response`` is what the weights' moves have added to the model's gradient in each row's score.
    """
    for feature in order:
        first_slope, total, mean, spread, ridge = table[feature]
        old = weights[feature]
        slope = first_slope + row_dot(columns, feature, response) + shift * total + ridge * old
        pulled = old * spread - slope
        new = (pulled - min(max(pulled, -l1), l1)) / spread
        violations[feature] = abs(new - old) * spread
        if new != old:
            add_scaled_row(columns, feature, new - old, curvature, response)
            weights[feature] = new
            shift -= (new - old) * mean
    return shift


class _Model:
    """The quadratic model on some features, whose ``columns`` are a design's rows. Arrays are ``[output, ...]``.

    Where the loss is flat a weight would race away and cut the whole step short. So the weights are damped, in
    proportion to the violations, which vanish at the optimum.
    """

    def __init__(
        self, problem: LinearProblem, columns: Design, weights: Array, descent: Array, derivatives: Derivatives
    ) -> None:
        self.weights = np.array(weights, order="C")
        self.shifts = np.zeros(len(weights))  # of the intercepts
        self._l1 = float(problem.l1)
        self._columns = columns
        self._compiled = columns.compiled_rows()
        self._coupling = None if derivatives.coupling is None else np.ascontiguousarray(derivatives.coupling.T)
        self._curvature = np.ascontiguousarray(derivatives.hessian_diagonal().T)
        self._intercept_slopes = -derivatives.beta.sum(axis=0)
        self._intercept_freedom = problem.fit_intercept / np.maximum(self._curvature.sum(axis=1), TINY)
        self._moves = np.zeros(self._curvature.shape)  # see `sweep`
        self._shared = np.zeros(columns.width)
        self._random = np.random.default_rng(0)

        is_used = weights != 0
        self._candidates = [np.flatnonzero(own) for own in is_used | (np.abs(descent) > NEARLY_VIOLATING * self._l1)]
        slopes = descent - problem.l2 * weights - self._l1 * np.sign(weights)
        violations = np.maximum(np.abs(slopes) - self._l1 * ~is_used, 0)
        self.first_violation = float(violations.max())
        self._violations = np.zeros(weights.shape)

        totals, squares, peaks, lengths = self._descriptions()
        means = totals * self._intercept_freedom[:, None]
        damping = peaks * (violations.mean() / _REACH)
        ridges = damping + problem.l2
        spreads = np.maximum(squares - totals * means, _LEAST_SPREAD * squares) + ridges + TINY
        # All that a visit needs of a feature lies side by side.
        self._tables = np.stack([-descent - damping * weights, totals, means, spreads, ridges], axis=-1)
        self._costs = lengths[0] + _ENTRIES_PER_VISIT

    def _descriptions(self) -> Array:
        columns = self._columns
        found = np.empty((len(self.weights), columns.rows, 4))
        for curvature, out in zip(self._curvature, found, strict=True):
            for band in bands(columns.rows, columns.entries / columns.rows):
                _describe(self._compiled, band.start, curvature, out[band])
        return found.transpose(2, 0, 1)

    def sweep(self) -> float:
        """Visit each candidate, and return the worst violation.

        With one output the moves are kept as the response itself. With several they are the changes of the scores,
        and reach the other outputs through one shared number for each row.
        """
        if self._coupling is None:
            return self._sweep_output(0, self._moves[0])
        worst = 0.0
        for output, (change, coupling) in enumerate(zip(self._moves, self._coupling, strict=True)):
            others = self._shared - coupling * (change + self.shifts[output])
            before = self.weights[output].copy()
            worst = max(worst, self._sweep_output(output, self._curvature[output] * change - coupling * others))
            change += self._columns.transposed_times((self.weights[output] - before)[:, None])[:, 0]
            self._shared = others + coupling * (change + self.shifts[output])
        return worst

    def _sweep_output(self, output: int, response: Array) -> float:
        order = self._candidates[output]
        self._random.shuffle(order)
        self.shifts[output] = -self._intercept_freedom[output] * (self._intercept_slopes[output] + response.sum())
        self._visit(output, order, response)
        violations = self._violations[output, order]
        worst = float(violations.max(initial=0))
        hot = order[violations > _HOT * worst]
        if len(hot):
            revisits = min(_MOST_REVISITS, int(self._costs[order].sum() / self._costs[hot].sum()))  # as dear as a sweep
            self._visit(output, np.tile(hot, revisits), response)
        return worst

    def _visit(self, output: int, order: Array, response: Array) -> None:
        for band in bands(len(order), self._columns.entries / self._columns.rows):
            self.shifts[output] = _sweep(
                self._compiled,
                order[band],
                self._tables[output],
                self.weights[output],
                self._violations[output],
                self._curvature[output],
                response,
                self.shifts[output],
                self._l1,
            )


class ProximalNewton:
    def __init__(self, problem: LinearProblem, best: Incumbent, control: Control) -> None:
        self._problem = problem
        self._best = best
        self._control = control
        self._theta = best.theta
        self._scores = problem.scores(self._theta)
        self._objective = problem.primal(self._theta, self._scores)

    def run(self, aim: float) -> None:
        """Improve ``best`` until its relative gap is within ``aim``, or coordinate descent has slowed down."""
        problem = self._problem
        best = self._best
        is_gaining = True
        for steps in range(_MOST_STEPS + 1):
            derivatives = problem.loss.derivatives(self._scores)
            pull = problem.pull(derivatives.beta)
            gap = relative_gap(self._objective, problem.dual(derivatives.beta, pull))
            best.limit = self._control.limits.reached(best.iterations)
            is_last = bool(best.limit) or not is_gaining or steps == _MOST_STEPS
            if gap <= aim or is_last:
                primal = problem.primal(self._theta, problem.scores(self._theta))
                best.offer(self._theta, primal, derivatives.beta, problem.dual(derivatives.beta))
                gap = best.gap
            best.history[best.iterations] = gap
            self._control.report_error(gap, "relative gap")
            if best.gap <= aim or is_last:
                return
            is_gaining = self._step(derivatives, pull, aim)
            best.iterations += 1

    def _step(self, derivatives: Derivatives, pull: Array, aim: float) -> bool:
        """Return whether another such step is worth taking."""
        problem = self._problem
        features = working_set(problem, self._theta, pull)
        unknowns = np.append(features, problem.design.width)  # and the intercept
        start = self._theta[unknowns]
        columns = problem.design.columns_as_rows(features)
        model = _Model(problem, columns, start[:-1].T, pull[features].T, derivatives)
        is_solved = self._solve(model, max(_FORCING * model.first_violation, _FINEST_VIOLATION * aim * problem.l1))

        direction = np.vstack([model.weights.T - start[:-1], model.shifts])
        change = columns.transposed_times(direction[:-1]) + direction[-1]
        promised = float(np.vdot(pull[unknowns], direction))
        promised += problem.penalty(start) - problem.penalty(start + direction)
        for halvings in range(_MOST_HALVINGS):
            length = 0.5**halvings
            moved = start + length * direction
            scores = self._scores + length * change
            objective = problem.primal(moved, scores)
            if objective < self._objective - _SUFFICIENT_GAIN * length * max(promised, 0.0):
                self._theta = np.zeros(self._theta.shape)
                self._theta[unknowns] = moved
                self._scores = scores
                self._objective = objective
                self._best.note_step(self._theta, derivatives.beta)
                return is_solved
        return False

    def _solve(self, model: _Model, goal: float) -> bool:
        for _ in range(_MOST_SWEEPS):
            self._control.progress.report(0.0)
            if model.sweep() <= goal:
                return True
            if self._control.limits.seconds_left <= 0:
                break
        return False
