"""The rounds of a large problem whose kernel values are costly, and so are kept in a `Store`.

A round stores the rows of some violators, and then runs SMO on all the stored rows, where they lie. A problem that
needs many more steps than it has rows goes on in ordinary rounds, whose small blocks are read from the store.
"""

from __future__ import annotations

import numpy as np

from widemargin.gram.base import Gram
from widemargin.gram.square import PADDING, Square
from widemargin.gram.store import Store
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.solvers.dual import selection, smo
from widemargin.solvers.dual.local import LocalScores, Rounds
from widemargin.solvers.dual.loop import Round
from widemargin.solvers.optimality import multipliers_of
from widemargin.solvers.problem import Problem, Start

# A round adds this share of the rows so far, within these limits: early guesses are poor, and late rounds are dear.
_GROWTH = 0.3
_FEWEST_NEW_ROWS = 128
_MOST_NEW_ROWS = 512
_NEAR_MISS = 0.05  # of the worst violation: a row that is further than this on the right side may never move
_GROWING_REDUCTION = 0.5  # of the violation, while many rows are still to come that will undo a finer solve
_SETTLED_REDUCTION = 0.01
_STEPS_PER_ROW = 5  # that is stored. Embeddings take under 3; with more, the short steps of a small block are faster
_MOST_FREE = 0.9  # of a narrow store's columns: with more, too few violators could join the free variables
_NEAR_ROWS = 3  # for each free or violating row: nearly all later violators are among so many


class StoredScores(LocalScores):
    """A `loop.Scores`. Whenever the store is given up, it goes on as `LocalScores`."""

    def __init__(self, gram: Gram, problem: Problem, start: Start, rounds: Rounds, control: Control) -> None:
        super().__init__(gram, problem, start, rounds, control)
        assert rounds.store_shape is not None
        inherited = start.known.store if start.known else None
        if inherited and inherited.gram.dtype == self.kept.gram.dtype:
            self.kept.store = inherited
        else:
            self.kept.store = Store(self.kept.gram, *rounds.store_shape)
        self._is_near: Array | None = None
        self._steps_before = 0  # the active rows were last chosen

    @property
    def _narrow_store(self) -> Store | None:
        """The store, if it has only some of the columns."""
        store = self.kept.store
        return store if store and store.width < self.problem.rows else None

    @property
    def _steps_left_in_place(self) -> int:
        store = self.kept.store
        if store is None or len(self.problem.sums) * (store.width + PADDING) > smo.LARGEST_WORKING_SET:
            return 0
        return _STEPS_PER_ROW * max(store.count, _MOST_NEW_ROWS) - (self.steps - self._steps_before)

    def begin(self, is_active: Array | None) -> None:
        store = self._narrow_store
        if store and is_active is not None:
            store.focus(np.flatnonzero(is_active)[: store.width])
        super().begin(is_active if store else None)

    def unshrink(self) -> bool:
        """The rows that were near the boundary come first. If one violates, the far ones need not catch up twice."""
        kept = self.kept
        if kept.is_whole or not self._narrow_store:
            return super().unshrink()
        self._steps_before = self.steps
        if self._is_near is not None and np.count_nonzero(self._is_near[kept.active]) < self._is_near.sum():
            kept.unshrink(self._is_near)
        else:
            kept.unshrink()
            slacks = selection.slacks(self.problem, self.beta, kept.scores)
            self._is_near = selection.least(slacks, _NEAR_ROWS * int(np.count_nonzero(slacks < 0)))
        return True

    def _shrink(self) -> None:
        """A narrow store serves only as many active rows as it has columns: those nearest the boundary."""
        kept = self.kept
        store = self._narrow_store
        if store and (not self.control.options.shrinking or self._free_count() > _MOST_FREE * store.width):
            kept.store = None
        elif store:
            if len(kept.active) > store.width:
                self._keep_the_nearest(store.width)
            store.focus(kept.active)
        if self._steps_left_in_place <= 0:
            super()._shrink()

    def _keep_the_nearest(self, count: int) -> None:
        kept = self.kept
        problem = self.problem
        slacks = selection.slacks(problem, self.beta, kept.scores)
        # A step needs a violator from each side, and all the worst may be on one.
        both_sides = self._violators(kept.active[:0], int((1 - _MOST_FREE) * count))
        slacks[both_sides % problem.rows] = -np.inf
        self._keep(selection.least(slacks[kept.active], count))
        self.survey()

    def _room(self) -> int:
        store = self.kept.store
        return max(0, super()._room() - (store.bytes if store else 0))

    def _make_room_to_pivot(self, needed_bytes: int) -> None:
        if needed_bytes > self._room():
            self.kept.store = None

    def _sizes(self, variables: int) -> tuple[int, int]:
        largest_whole, size = super()._sizes(variables)
        store = self.kept.store
        return (min(largest_whole, store.height), min(size, store.height)) if store else (largest_whole, size)

    def _square(self, rows: Array) -> Square:
        store = self.kept.store
        if store is None:
            return super()._square(rows)
        store.load(rows)
        self.kept.kernel_values += store.take_count()
        return store.square(rows, self._workspace)

    def _smo(self, violation: float, goal: float, max_steps: float) -> Round:
        kept = self.kept
        problem = self.problem
        store = kept.store
        if store is None or self._steps_left_in_place <= 0:
            return super()._smo(violation, goal, max_steps)
        self._block = None
        multipliers = multipliers_of(problem, self.beta, kept.scores)
        is_growing = self._store_violators(store, multipliers)

        square, rows = store.in_place(len(problem.sums))
        is_active = np.zeros(problem.rows + 1, np.bool_)  # the last is for places with no row
        is_active[kept.active] = True
        variables = selection.variable_by_row(problem, self.beta, kept.scores, multipliers)
        layout = np.where(is_active[rows], variables[:, rows], -1).ravel()
        chosen = smo.WorkingSet(layout, np.arange(len(problem.sums) + 1) * len(rows), True)
        tol = max(goal, violation * (_GROWING_REDUCTION if is_growing else _SETTLED_REDUCTION))
        steps, change = self._iterate(square, chosen, tol, min(max_steps, self._steps_left_in_place))
        if not steps and not is_growing:  # a pair that cannot be reached from here, such as a row's own twins
            return super()._smo(violation, goal, max_steps)
        return self._finish(layout, steps, change, None)

    def _store_violators(self, store: Store, multipliers: Array) -> bool:
        """Store the rows of the worst of those that have none. Return whether there were many."""
        kept = self.kept
        missing = kept.active[~store.holds(kept.active)]
        size = int(min(max(_GROWTH * store.count, _FEWEST_NEW_ROWS), _MOST_NEW_ROWS, store.height // 2))
        # `working_set` takes any variable past the opposite extreme, so it is given extremes near the multipliers.
        middles = multipliers[:, None]
        extremes = middles + _NEAR_MISS * (self._extremes - middles)
        new = selection.working_set(self.problem, self.beta, kept.scores, missing, extremes, missing[:0], size)
        store.load(new % self.problem.rows)
        kept.kernel_values += store.take_count()
        return 2 * len(new) > size
