"""One-against-one classification: every pair of classes is a problem on a subset of one Gram."""

from __future__ import annotations

import functools
import itertools
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from widemargin.fitting import plan
from widemargin.fitting.calibration import FOLDS, Calibration
from widemargin.fitting.looping import loose_tol
from widemargin.fitting.problems import Formulate, Problems, Solved, solve_alone, unsolved
from widemargin.fitting.stacks import Stacker
from widemargin.gram.base import Gram
from widemargin.gram.class_blocks import ClassBlocks
from widemargin.models.report import Certificate
from widemargin.models.voting import class_pairs
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.limits import Limits
from widemargin.runtime.threads import OutOfTimeError, parallel_map

_SAMPLE_SECONDS = 0.25  # for the pairs that a limit left unreached, which keeps the fit within its second of lateness
_SECONDS_PER_SQUARED_ROW = 1e-8  # of a small pair's steps, beside its kernel values
_LARGEST_SAMPLE = 1000  # rows of a pair, so that it is one block


class PairRows(NamedTuple):
    """Some pairs' rows, end to end. With two classes the second is positive, and otherwise the first of a pair."""

    borders: Array
    rows: Array
    signs: Array
    columns: Array  # which of its row's weights, one for each other class, each coefficient is


class Pairs:
    def __init__(self, labels: Array, present: Array) -> None:
        self._labels = labels
        self._by_class = np.argsort(labels, kind="stable")
        self.counts = np.bincount(labels, minlength=len(present))
        self._firsts = self.counts.cumsum() - self.counts
        self.classes = np.array(class_pairs(len(present)))
        self.sizes = self.counts[self.classes].sum(axis=0)
        self.contested = np.flatnonzero(present[self.classes].all(axis=0))

    def members(self) -> list[Array]:
        """The rows of each class."""
        return np.split(self._by_class, self._firsts[1:])

    def rows_of(self, numbers: Array, *, is_stacked: bool = False) -> PairRows:
        classes = self.classes[:, numbers]
        in_turn = classes.T.ravel()
        counts = self.counts[in_turn]
        shifts = self._firsts[in_turn] - (counts.cumsum() - counts)
        rows = self._by_class[np.arange(counts.sum()) + shifts.repeat(counts)]
        if not is_stacked:
            rows.sort()  # back into random order, which the pilots of a large problem rely on
        first, second = classes.repeat(self.sizes[numbers], axis=1)
        is_first = self._labels[rows] == first
        sign = -1.0 if len(self.counts) == 2 else 1.0
        borders = np.append(0, self.sizes[numbers].cumsum())
        return PairRows(borders, rows, np.where(is_first, sign, -sign), np.where(is_first, second - 1, first))


@dataclass(frozen=True)
class Classification:
    """The arrays have an entry for each row of the Gram, apart from ``present``."""

    formulate: Formulate
    may_stack: bool  # whether `formulate` treats each row on its own, so that pairs can go end to end
    labels: Array
    weights: Array  # with the class weights in them
    present: Array
    warm: Array | None = None  # coefficients to start from, as [row, other class]
    calibration: Calibration | None = None

    def problems(self, pairs: Pairs, numbers: Array, *, is_stacked: bool) -> Problems:
        borders, rows, signs, columns = pairs.rows_of(numbers, is_stacked=is_stacked)
        warm = None if self.warm is None else self.warm[rows, columns]
        calibration = None if self.calibration is None else self.calibration.on_rows(rows)
        return Problems(self.formulate, numbers, borders, rows, signs, self.weights[rows], warm, calibration)


def solve_pairs(gram: Gram, task: Classification, control: Control) -> list[Solved]:
    pairs = Pairs(task.labels, task.present)
    parts = _solve_in_turn(gram, task, pairs, pairs.contested, control)
    unreached = [part.numbers for part in parts if not part.is_reached]
    if unreached and control.limits.may_solve_late:
        sampled = _solve_on_a_sample(gram, task, np.concatenate(unreached), control)
        parts = [part for part in parts if part.is_reached] + sampled
    return [part if part.is_reached else _by_the_priors(part, task) for part in parts]


def _by_the_priors(unreached: Solved, task: Classification) -> Solved:
    """With no model at all, a pair's score is the log-odds of its first class."""
    totals = np.bincount(task.labels, task.weights, len(task.present))
    first, second = (classes[unreached.numbers] for classes in class_pairs(len(totals)))
    return replace(unreached, solution=replace(unreached.solution, intercepts=np.log(totals[first] / totals[second])))


def _solve_in_turn(gram: Gram, task: Classification, pairs: Pairs, numbers: Array, control: Control) -> list[Solved]:
    if len(pairs.sizes) == 1:
        return [solve_alone(gram, task.problems(pairs, numbers, is_stacked=False), control, 1.0)]
    numbers = np.sort(numbers)
    firsts, seconds = pairs.classes[:, numbers]
    chosen = plan.for_pairs(gram, firsts, seconds, pairs.counts, control, may_stack=task.may_stack)
    members = pairs.members()
    blocks = None
    if len(chosen.kept_classes):
        with suppress(OutOfTimeError), control.limits.enforced():
            blocks = ClassBlocks(chosen.stack_gram, members, chosen.kept_classes)

    def solve(stacker: Stacker, group: plan.Group) -> list[Solved]:
        share = len(group.pairs) / len(numbers)
        limits = control.limits.overtime() if group.is_stack else control.limits  # a stack is soon done
        if share < 1 and limits.seconds_left <= 0:
            return [unsolved(numbers[group.pairs])]
        problems = task.problems(pairs, numbers[group.pairs], is_stacked=group.is_stack)
        part = control.part(share, budget=chosen.budget)
        return stacker.solve(problems, part, share) if group.is_stack else [solve_alone(gram, problems, part, share)]

    by_group = []
    for groups, at_once in chosen.waves:
        stacker = Stacker(gram, chosen.stack_gram, pairs.classes, members, chosen.has_blocks, blocks, chosen.polish)
        by_group += parallel_map(functools.partial(solve, stacker), groups, at_once)
    first, *others = itertools.chain.from_iterable(by_group)
    results = [first.with_more_values(blocks.computed if blocks else 0), *others]
    unreached = [part.numbers for part in results if not part.is_reached]
    return [part for part in results if part.is_reached] + ([unsolved(np.concatenate(unreached))] if unreached else [])


def _solve_on_a_sample(gram: Gram, task: Classification, numbers: Array, control: Control) -> list[Solved]:
    """One pair without a model can outvote all the others, so those that time ran out for get a sample's."""
    sizes = Pairs(task.labels, task.present).sizes[numbers].astype(np.float64)
    solves = 1 if task.calibration is None else FOLDS
    seconds = solves * (_SECONDS_PER_SQUARED_ROW + gram.seconds_per_value) * (sizes @ sizes)
    share = min(math.sqrt(_SAMPLE_SECONDS / 2 / seconds), _LARGEST_SAMPLE / sizes.max())
    everyone = _share_of_each_class(task.labels, share)
    calibration = None
    if task.calibration is not None:  # drawn anew, as a class may now be too small to hold any row out
        calibration = Calibration.drawn(
            task.labels[everyone], task.calibration.counts[everyone], np.random.RandomState(0)
        )
    sample = replace(
        task, labels=task.labels[everyone], weights=task.weights[everyone], warm=None, calibration=calibration
    )
    limits = Limits.starting_now(_SAMPLE_SECONDS, control.limits.max_iter, control.limits.budget)
    hurried = replace(control, limits=replace(limits, cutoff=limits.deadline)).part(0.0, tol=loose_tol(control))
    parts = _solve_in_turn(gram.subset(everyone), sample, Pairs(sample.labels, task.present), numbers, hurried)
    return [
        replace(
            part,
            rows=everyone[part.rows],
            solution=replace(part.solution, status="max_time", certificate=Certificate.unknown()),
            route="a sample" if part.is_reached else part.route,
        )
        for part in parts
    ]


def _share_of_each_class(labels: Array, share: float) -> Array:
    """The rows are in random order, so each class's first are a sample. None is left without a row."""
    by_class = np.argsort(labels, kind="stable")
    ranks = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return np.sort(by_class[ranks < share * np.bincount(labels)[labels[by_class]]])
