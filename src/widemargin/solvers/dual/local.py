"""The rounds of a large problem whose scores are in this process.

A round picks about a thousand violators, optimises them on their own square block of kernel values, and updates the
active rows' scores for the variables that moved. It uses SMO, or pivoting for as long as that gains faster. Such
choices rest on modelled seconds, as a clock would make fits irreproducible.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from widemargin.gram.base import Gram
from widemargin.gram.square import Square, Workspace, add_rows
from widemargin.runtime.arrays import Array, inner
from widemargin.runtime.control import Control
from widemargin.runtime.sizes import Size
from widemargin.runtime.threads import OutOfTimeError
from widemargin.solvers.dual import noise, selection, smo
from widemargin.solvers.dual.kept_scores import KeptScores
from widemargin.solvers.dual.loop import NEGLIGIBLE, Round, Rule, Survey, optimise, status_of
from widemargin.solvers.dual.pivoting import Pivoting, seconds_to_start
from widemargin.solvers.dual.record import Record
from widemargin.solvers.optimality import extremes_of, measure
from widemargin.solvers.problem import Point, Problem, Start
from widemargin.solvers.solution import Effort

_REDUCTION = 0.2  # of the violation, in a round: solving a part more exactly is undone by the next part
_WHOLE_REDUCTION = 1e-5  # and where the working set is all the active rows: as far as float32 gradients stay true
_STEPS_PER_VARIABLE = 10  # in a round, after which shrinking and pivoting get a turn
_FEWEST_VARIABLES = 512  # a round's Python costs as much as the steps on this many
_LONGEST_ROUND = 4e8  # steps times variables: under 0.2 s, which Ctrl-C must wait for
_FEWEST_TO_SHRINK = 256  # rows
_KEEP_BLOCK = 0.4  # shrinking discards a block of costly values, so more than this share of rows would keep it
_SMALLEST_BLOCK = 256  # variables, whatever the budget: a smaller working set would crawl
_BLOCK_PADDING = 192  # variables that a layout's padding and a panel's can add

_ROUND_SECONDS = 2e-4  # of Python
_STEP_SECONDS = 6e-8  # of SMO
_STEP_SECONDS_PER_VARIABLE = 2e-10
_FIRST_PIVOT_SECONDS = 0.01  # a solve that ends sooner has nothing to gain
_SLOW_STEPS = 20  # for each active row: most problems end in a tenth of this
_PIVOT_SHARE = 0.1  # of the work so far is risked on pivoting, and more as SMO drags on
_STEPS_TO_RISK_ALL = 2000  # for each row
_PIVOT_BYTES = 16  # for each value of a pivoting block: itself, and the Cholesky factor's
_PIVOT_HEADROOM = 1.7  # variables in a pivoting block for each free one, so that others can join

# Two classes this close have, at best, a margin that it would take hours to find: see `_classes_touch`.
_HOPELESS_SECONDS = 2.0
_HOPELESS_DISTANCE = 4e-8
_LOOK_SECONDS = 0.5


def block_bytes(variables: Size) -> Size:
    """Of a float64 block."""
    return 8 * (variables + _BLOCK_PADDING) ** 2


class Rounds(NamedTuple):
    """How the plan wants the rounds run."""

    in_float32: bool
    has_costly_values: bool  # then working sets are smaller, as their blocks are most of the work
    store_shape: tuple[int, int] | None = None  # the width and the height of a store, if there is one


class _Block(NamedTuple):
    """The square of all the active rows, which serves round after round."""

    active: Array
    gram: Gram
    square: Square


class LocalScores(Record):
    """A `loop.Scores`."""

    def __init__(self, gram: Gram, problem: Problem, start: Start, rounds: Rounds, control: Control) -> None:
        super().__init__(control)
        self.problem = problem
        self.beta = start.beta.copy()
        self.kept = KeptScores(gram, gram.rough() if rounds.in_float32 else gram, problem, self.beta, start.known)
        self.steps = 0
        self._has_costly_values = rounds.has_costly_values
        self._diagonal = gram.diagonal()
        self._workspace = Workspace()
        self._chosen = np.arange(0)
        self._block: _Block | None = None
        self._midpoints = np.empty(len(problem.sums))
        self._seconds = 0.0
        self._next_look = _HOPELESS_SECONDS
        self._largest_pivoting_set = self._capacity(_PIVOT_BYTES, control.limits.budget)
        self._next_pivot = _FIRST_PIVOT_SECONDS
        self._smo_rate = math.inf  # the objective's gain for each second of the last SMO round

    def begin(self, is_active: Array | None) -> None:
        self.kept.begin(is_active)

    def survey(self) -> Survey:
        kept = self.kept
        self._extremes = extremes_of(self.problem, self.beta, kept.scores, kept.active)
        violation, unit = measure(self._extremes, self.problem.largest_unit, self._midpoints)
        return Survey(violation, unit, *kept.noises(), kept.is_rough, self._classes_touch())

    def _classes_touch(self) -> bool:
        """Whether the two classes' weighted means coincide in feature space, which leaves no margin.

        Their distance bounds the margin from above. A long solve that has brought it near zero counts too.
        """
        kept = self.kept
        if not self.problem.largest_unit or kept.is_rough:
            return False
        if np.count_nonzero(self.beta[kept.active]) < np.count_nonzero(self.beta):
            return False
        is_long = self._seconds > _HOPELESS_SECONDS
        distance = noise.relative_distance(self.beta, kept.scores, self._diagonal, self.problem.sums[0])
        return distance <= (_HOPELESS_DISTANCE if is_long else noise.VANISHING)

    def unshrink(self) -> bool:
        if self.kept.is_whole:
            return False
        self.kept.unshrink()
        return True

    def verify(self, negligible: float) -> None:
        self.kept.verify(negligible)

    def use_float64(self) -> None:
        self.kept.use_float64()

    def improve(self, violation: float, goal: float, max_steps: float) -> Round:
        self._shrink()
        result = self._pivot(goal, max_steps) if self._should_pivot() else self._smo(violation, goal, max_steps)
        self.steps += result.steps
        if self.problem.largest_unit and self._seconds > self._next_look:  # `_classes_touch` needs every support vector
            self._next_look = self._seconds + _LOOK_SECONDS
            self.kept.unshrink()
        return result

    def _shrink(self) -> None:
        kept = self.kept
        if not self.control.options.shrinking or len(kept.active) <= _FEWEST_TO_SHRINK:
            return
        most = _KEEP_BLOCK if self._block and self._has_costly_values else selection.WORTH_SHRINKING
        marks = selection.rows_to_keep(self.problem, self.beta, kept.scores, kept.active, self._extremes, most)
        if marks is not None:
            self._keep(marks)

    def _keep(self, marks: Array) -> None:
        self.kept.shrink(marks)
        is_active = np.zeros(self.problem.rows, np.bool_)
        is_active[self.kept.active] = True
        self._chosen = self._chosen[is_active[self._chosen % self.problem.rows]]

    def _room(self) -> int:
        """The bytes that a working set's block may take."""
        return self.control.limits.budget

    def _make_room_to_pivot(self, needed_bytes: int) -> None:
        pass

    def _capacity(self, bytes_per_value: int, room: int) -> int:
        """The largest working set whose block fits in so many bytes."""
        side = min(math.isqrt(room // bytes_per_value), smo.LARGEST_WORKING_SET)
        return max(_SMALLEST_BLOCK, side - _BLOCK_PADDING)

    def _free_count(self) -> int:
        return int(np.count_nonzero(self.problem.is_free(self.beta)))

    def _sizes(self, variables: int) -> tuple[int, int]:
        """Up to how many active variables are one working set, and the size of one otherwise. Found by trial."""
        if not self._has_costly_values:
            return 2048, 2048 if variables > 12_000 else 1024
        twins = len(self.beta) // self.problem.rows
        return 2 * twins * self._free_count() + 640, min(max(variables // 16, 256), 1024)

    def _violators(self, previous: Array, size: int) -> Array:
        kept = self.kept
        return selection.working_set(self.problem, self.beta, kept.scores, kept.active, self._extremes, previous, size)

    def _smo(self, violation: float, goal: float, max_steps: float) -> Round:
        kept = self.kept
        problem = self.problem
        if self._block and not (self._block.active is kept.active and self._block.gram is kept.gram):
            self._block = None
        everything = problem.variables_of(kept.active)
        capacity = self._capacity(kept.gram.dtype.itemsize, self._room())
        largest_whole, size = self._sizes(len(everything))
        is_whole = self._block is not None or len(everything) <= min(largest_whole, capacity)
        self._chosen = everything if is_whole else self._violators(self._chosen, min(size, capacity))
        if not len(self._chosen):
            return Round(0, 0.0)
        chosen = smo.arranged(problem, self._chosen)
        layout = chosen.layout

        rows = np.where(layout < 0, layout.max(), layout) % problem.rows  # any of its own rows will do as padding
        square = self._block.square if self._block else self._square(rows)
        rows_before = int(square.slots[-1])
        self._block = _Block(kept.active, kept.gram, square) if is_whole else None
        tol = max(goal, violation * (_WHOLE_REDUCTION if is_whole else _REDUCTION))
        steps, change = self._iterate(square, chosen, tol, max_steps)
        kept.kernel_values += (int(square.slots[-1]) - rows_before) * len(layout)
        effect = self._effect_on_active_rows(square, layout, change) if is_whole else None
        return self._finish(layout, steps, change, effect)

    def _iterate(self, square: Square, chosen: smo.WorkingSet, tol: float, max_steps: float) -> tuple[int, Array]:
        """Return the steps of SMO, and the change at each place of the layout."""
        problem = self.problem
        layout = chosen.layout
        before = self.beta[layout]
        most = min(_STEPS_PER_VARIABLE * max(len(layout), _FEWEST_VARIABLES), _LONGEST_ROUND / len(layout), max_steps)
        state = smo.new_state(len(layout), square.values.dtype)
        smo.load(problem, self.beta, self.kept.scores, self._diagonal, self._midpoints, layout, state)
        steps = smo.iterate(square, state, chosen, self.beta, problem.lower, problem.upper, tol, int(most))
        return steps, np.where(layout < 0, 0.0, self.beta[layout] - before)

    def _finish(self, layout: Array, steps: int, change: Array, effect: Array | None) -> Round:
        seconds = steps * (_STEP_SECONDS + _STEP_SECONDS_PER_VARIABLE * len(layout))
        gain, self._smo_rate = self._commit(layout, change, seconds, effect)
        return Round(steps, gain)

    def _square(self, rows: Array) -> Square:
        kept = self.kept
        square = kept.gram.square(rows, self._workspace)
        if square.slots[-1]:
            kept.kernel_values += kept.gram.values_to_fill(len(rows))
        return square

    def _effect_on_active_rows(self, square: Square, layout: Array, change: Array) -> Array:
        spread = np.zeros(len(layout))
        add_rows(square, change, spread, spread)
        by_row = np.empty(self.problem.rows)
        by_row[layout[layout >= 0] % self.problem.rows] = spread[layout >= 0]
        return by_row[self.kept.active]

    def _commit(self, variables: Array, change: Array, seconds: float, effect: Array | None) -> tuple[float, float]:
        """Bring the scores up to date with a round. Return the objective's gain, and that for each second."""
        kept = self.kept
        problem = self.problem
        moved = change.nonzero()[0]
        variables, change = variables[moved], change[moved]
        rows = variables % problem.rows
        scores_before = kept.scores[rows]
        values_before = kept.kernel_values
        kept.update(rows, change, effect)
        targets = problem.target[variables] - self._midpoints[problem.group[variables]]
        gain = inner(change, targets - (scores_before + kept.scores[rows]) / 2)
        seconds += _ROUND_SECONDS + (kept.kernel_values - values_before) * kept.gram.seconds_per_value
        self._seconds += seconds
        return gain, gain / seconds

    def _seconds_to_risk(self) -> float:
        share = min(1.0, _PIVOT_SHARE + self.steps / (_STEPS_TO_RISK_ALL * self.problem.rows))
        return share * self._seconds + _FIRST_PIVOT_SECONDS / 2

    def _should_pivot(self) -> bool:
        if self._seconds <= self._next_pivot or self.steps <= _SLOW_STEPS * len(self.kept.active):
            return False
        return self._seconds_to_risk() > 2 * seconds_to_start(min(self._free_count(), self._largest_pivoting_set))

    def _pivot(self, goal: float, max_steps: float) -> Round:
        """Try Newton steps on a share of the work so far, and keep to them while they do better than SMO."""
        kept = self.kept
        problem = self.problem
        self._block = None
        chosen = problem.variables_of(kept.active)
        size = min(self._largest_pivoting_set, max(_FEWEST_VARIABLES, int(_PIVOT_HEADROOM * self._free_count())))
        if len(chosen) > size:
            chosen = self._violators(chosen[problem.is_free(self.beta)[chosen]], size)
        self._make_room_to_pivot(block_bytes(len(chosen)) * _PIVOT_BYTES // 8)
        rows = chosen % problem.rows
        values_before = kept.kernel_values
        if kept.is_rough:
            kept.recompute(np.unique(rows))
        kept.kernel_values += kept.exact.values_to_fill(len(rows))
        gradient = problem.target[chosen] - kept.scores[rows] - self._midpoints[problem.group[chosen]]
        pivoting = Pivoting(problem, chosen, self.beta, gradient, kept.exact.filled(rows, self._workspace))
        pivoting.run(goal, self._seconds_to_risk(), max_steps, self.control)

        change = pivoting.beta - self.beta[chosen]
        self.beta[chosen] = pivoting.beta
        self._chosen = chosen
        seconds = pivoting.seconds + (kept.kernel_values - values_before) * kept.exact.seconds_per_value
        gain, rate = self._commit(chosen, change, seconds, None)
        if rate <= self._smo_rate:
            self._next_pivot = 2 * self._seconds
        else:
            self._next_pivot = self._seconds  # one SMO round comes between, to measure its rate again
            if kept.is_rough:
                kept.use_float64()
        return Round(pivoting.steps, gain)


@np.errstate(over="ignore", invalid="ignore")  # an unbounded problem overflows, which the loop then reports
def solve_locally(
    gram: Gram,
    problem: Problem,
    start: Start,
    rule: Rule,
    rounds: Rounds,
    control: Control,
    kind: type[LocalScores] = LocalScores,
) -> Point:
    """Return a point with every row's score or, if the cutoff comes first, with none."""
    scores = kind(gram, problem, start, rounds, control)
    kept = scores.kept
    try:
        scores.begin(start.active if control.options.shrinking else None)
        status = status_of(optimise(scores, rule)[0])
        if status not in ("converged", "precision_limit"):  # those have just checked every row
            kept.unshrink()
            if rule.needs_proof:
                kept.verify(NEGLIGIBLE * rule.tol * scores.survey().unit)
        if rule.needs_proof:
            kept.sharpen_objectives()
    except OutOfTimeError:
        return Point(scores.beta, None, "max_time", Effort(scores.steps, kept.kernel_values, tuple(scores.history)))
    if status == "converged":
        control.progress.report(1.0)
    effort = Effort(scores.steps, kept.kernel_values, tuple(scores.history))
    store = kept.store if status == "converged" and rule.needs_proof else None  # others are followed by a new store
    return Point(scores.beta, kept.scores, status, effort, kept.errors, store=store)
