"""Solves a stack of small pairs of classes, and sends on those that the stack could not settle."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from widemargin.fitting.looping import SmallResults, solve_small
from widemargin.fitting.problems import Problems, Solved, calibrated, conclude, is_denied, solve_alone, unsolved
from widemargin.gram.base import Gram
from widemargin.gram.class_blocks import ClassBlocks
from widemargin.gram.square import Square, Workspace
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.threads import OutOfTimeError
from widemargin.solvers.dual.loop import Rule
from widemargin.solvers.dual.stack import places_for
from widemargin.solvers.formulations import Formulation
from widemargin.solvers.problem import Point
from widemargin.solvers.solution import Effort


@dataclass(frozen=True)
class Stacker:
    """What the stacks of one fit share."""

    exact: Gram
    gram: Gram  # the float32 form of `exact`, or that itself
    classes: Array  # [first or second, pair]
    members: list[Array]  # the rows of each class
    has_blocks: bool
    blocks: ClassBlocks | None  # of `gram`; if None, each stack computes those that it needs
    polish: bool
    # Fresh memory is slow, so each stack leaves its own to the next.
    idle: list[Workspace] = field(default_factory=list)

    def solve(self, problems: Problems, control: Control, share: float) -> list[Solved]:
        """The problems are pairs in their own order, each with the rows of its first class and then its second's."""
        if control.limits.overtime().seconds_left <= 0:
            return [unsolved(problems.numbers)]
        variants = problems.variants()
        guess = np.zeros(len(problems.rows)) if problems.warm is None else variants[0].beta_of(problems.warm)
        rule = Rule(float(control.tol), float(control.limits.max_iter))
        stack = [variant.problem for variant in variants]
        try:
            workspace = self.idle.pop()
        except IndexError:
            workspace = Workspace()
        try:
            with control.limits.overtime().enforced():
                square, computed = self._square(problems, workspace)
            small = solve_small(
                self.gram, square, problems.rows, problems.borders, stack, guess, rule, control, self.polish
            )
        except OutOfTimeError:
            return [unsolved(problems.numbers)]
        del square
        if small.is_settled.all():  # or else its memory is needed for those that go on alone
            self.idle.append(workspace)
        del workspace
        copied = small.square_values if self.has_blocks else 0
        computed += small.points[0].effort.kernel_values - copied

        route = f"stacked {self.gram.dtype.name} blocks"
        results = self._settled(problems, variants, small, route, control)
        reached = replace(problems, warm=small.points[0].beta)
        for number in np.flatnonzero(~small.is_settled) if results else range(len(problems.numbers)):
            hard = reached.some(np.array([number]), slice(*problems.borders[number : number + 2]))
            steps = int(small.steps[number])
            alone = solve_alone(self.exact, hard, control.after(steps, 0.0), share / len(problems.numbers))
            results.append(_after(alone, route, steps))
        return [results[0].with_more_values(computed), *results[1:]]

    def _square(self, problems: Problems, workspace: Workspace) -> tuple[Square, int]:
        """Return it, and how many values were computed beforehand."""
        largest = int(np.diff(problems.borders).max())
        capacity = places_for(largest, 2)
        if not self.has_blocks:
            return self.gram.movable_square(capacity, workspace), 0
        classes = self.classes[:, problems.numbers]
        blocks = self.blocks or ClassBlocks(self.gram, self.members, np.unique(classes))
        square, computed = blocks.square(classes[0], classes[1], capacity, workspace)
        return square, computed + (0 if self.blocks else blocks.computed)

    def _settled(
        self, problems: Problems, variants: list[Formulation], small: SmallResults, route: str, control: Control
    ) -> list[Solved]:
        """Nothing, if no problem is settled or if their certificate, which has the last word, denies it."""
        if not small.is_settled.any():
            return []
        points = small.points
        if not small.is_settled.all():
            places = small.is_settled[problems.owners()]
            problems = problems.some(np.flatnonzero(small.is_settled), places)
            variants = problems.variants()
            points = [_on_places(point, places) for point in points]
        steps = small.steps[small.is_settled]
        whole = replace(points[0], effort=Effort(int(steps.sum()), 0, points[0].effort.history))
        solved = conclude(problems, variants[0], whole, steps, route)
        return [] if is_denied(solved, control) else [calibrated(solved, problems, variants, points)]


def _after(solved: Solved, route: str, steps: int) -> Solved:
    """Count the stack's steps, and name its route, before those of what followed."""
    if not solved.is_reached:
        return solved
    solution = replace(solved.solution, effort=Effort(steps).then(solved.solution.effort))
    return replace(solved, solution=solution, steps=solved.steps + steps, route=f"{route}, then {solved.route}")


def _on_places(point: Point, places: Array) -> Point:
    assert point.scores is not None
    return replace(point, beta=point.beta[places], scores=point.scores[places])
