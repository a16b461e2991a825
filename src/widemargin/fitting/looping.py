"""Runs the one loop on a problem, in the place that the planner picks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.fitting import plan
from widemargin.fitting.plan import Place
from widemargin.gram.base import Gram
from widemargin.gram.sharded import ShardedGram
from widemargin.gram.square import Square
from widemargin.runtime import threads
from widemargin.runtime.arrays import FLOAT64, Array
from widemargin.runtime.control import Control
from widemargin.runtime.limits import Status
from widemargin.solvers.dual.cluster import solve_on_cluster
from widemargin.solvers.dual.local import LocalScores, solve_locally
from widemargin.solvers.dual.loop import CONVERGED, MAX_ITER, Rule
from widemargin.solvers.dual.stack import solve_stack
from widemargin.solvers.dual.stored import StoredScores
from widemargin.solvers.problem import Point, Problem, Start
from widemargin.solvers.solution import Effort

_LOOSE = 100.0  # times tol, or times the default tol if that is larger
_DEFAULT_TOL = 1e-3


def loose_tol(control: Control) -> float:
    """Enough to tell where a boundary lies."""
    return _LOOSE * max(control.tol, _DEFAULT_TOL)


def solve(
    gram: Gram,
    problem: Problem,
    start: Start,
    control: Control,
    *,
    needs_proof: bool = True,
    is_separable: bool = False,
) -> Point:
    chosen = plan.for_loop(gram, problem, control, start.support)
    rule = Rule(float(control.tol), float(control.limits.max_iter), needs_proof, is_separable)
    spent = Effort()
    if chosen.place is Place.BLOCK:
        rows = np.arange(gram.size)
        borders = np.array([0, gram.size])
        form = gram.rough() if chosen.is_block_rough else gram
        small = solve_small(form, None, rows, borders, [problem], start.beta, rule, control, chosen.polish)
        (point,) = small.points
        if small.is_settled[0]:
            return point
        spent = point.effort
        start = Start(point.beta, known=None if chosen.is_block_rough else point)
        rule = rule._replace(max_steps=rule.max_steps - spent.iterations)
    with control.limits.enforced():
        if chosen.place is Place.CLUSTER:
            assert isinstance(gram, ShardedGram)
            point = solve_on_cluster(gram, problem, start, rule, chosen.rounds, control)
        else:
            kind = StoredScores if chosen.rounds.store_shape else LocalScores
            point = solve_locally(gram, problem, start, rule, chosen.rounds, control, kind)
    return replace(point, effort=spent.then(point.effort))


class SmallResults(NamedTuple):
    points: list[Point]  # one for each variant
    is_settled: Array  # for each problem: False if it was too hard for a block
    steps: Array  # for each problem
    square_values: int  # how many of the kernel values were the square's


def solve_small(
    gram: Gram,
    square: Square | None,
    rows: Array,
    borders: Array,
    variants: Sequence[Problem],
    guess: Array,
    rule: Rule,
    control: Control,
    polish: bool,
) -> SmallResults:
    """See `stack.solve_stack`. So little work is finished even after the deadline."""
    limit: Status = "max_iter"
    if control.limits.seconds_left <= 0 and not control.limits.may_solve_late:
        rule = rule._replace(max_steps=0.0)
        limit = "max_time"
    with threads.until(math.inf if square is None else control.limits.overtime().cutoff):
        stack = solve_stack(gram, square, rows, borders, variants, guess, rule, control, polish=polish)
    is_stopped = (stack.endings == MAX_ITER) & (stack.steps >= rule.max_steps)
    is_settled = ((stack.endings == CONVERGED) | is_stopped).all(axis=0)
    slowest = stack.history[0, stack.steps[0].argmax()].tolist()
    history = tuple((int(steps), violation) for steps, violation in slowest if not math.isnan(steps))
    made, checked = stack.kernel_values.tolist()
    efforts = [Effort(int(stack.steps[0].sum()), made + checked, history)]
    efforts += [Effort()] * (len(variants) - 1)
    status: Status = limit if is_stopped.any() else "converged"
    errors = 0.0 if gram.dtype == FLOAT64 else math.inf  # only the scores that decide were made exact
    points = [Point(stack.beta[at], stack.scores[at], status, effort, errors) for at, effort in enumerate(efforts)]
    return SmallResults(points, is_settled, stack.steps[0], made)
