"""The perceptron's fit: passes over some rows, which go on from whatever was learnt before."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from widemargin.fitting.fit import Fit
from widemargin.fitting.rescue import with_rescue
from widemargin.fitting.rows import TrainingRows
from widemargin.gram.binding import PRECOMPUTED, AnyKernel
from widemargin.models.kernel_model import KernelModel
from widemargin.models.outputs import ClassScores
from widemargin.models.planes import without_empty_columns
from widemargin.models.report import Certificate, FitReport
from widemargin.runtime.arrays import Array, Matrix
from widemargin.runtime.control import Control
from widemargin.runtime.limits import Status
from widemargin.runtime.matrices import stacked, take_rows
from widemargin.runtime.threads import OutOfTimeError, parallel_map
from widemargin.solvers.perceptron import kernel_passes, linear_passes


@dataclass(frozen=True)
class Memory:
    """All that learning goes on from. The model's centres are the rows that were ever got wrong."""

    model: KernelModel[ClassScores]
    updates: (
        Array  # [2, score, centre]: the signed count of mistakes, and that with each weighted by the visits before it
    )
    visits: Array  # of rows, for each score
    rows_seen: int

    @classmethod
    def blank(cls, rows: TrainingRows, classes: Array, kernel: AnyKernel) -> Memory:
        outputs = ClassScores(classes, np.ones(len(classes)))
        count = outputs.score_count
        nobody = np.arange(0)
        model = KernelModel(
            outputs, kernel, rows.centres(nobody), np.zeros((0, count)), np.zeros(count), nobody, rows.shape
        )
        return cls(model, np.zeros((2, count, 0)), np.zeros(count), 0)

    def weights(self, *, average: bool) -> Array:
        """``[centre, score]``, of the last model or of the mean of the models after each visit."""
        counts, aged = self.updates
        return (counts - aged / self.visits[:, None] if average else counts).T

    def explains_its_model(self) -> bool:
        model = self.model
        if np.shape(self.updates) != (2, *model.weights.T.shape) or np.shape(self.visits) != model.intercepts.shape:
            return False
        is_whole = any(np.array_equal(model.weights, self.weights(average=average)) for average in (False, True))
        return is_whole and np.allclose(model.intercepts, model.weights.sum(axis=0))

    def rebuilt(self, *, average: bool) -> KernelModel[ClassScores]:
        weights = self.weights(average=average)
        return replace(self.model, weights=weights, intercepts=weights.sum(axis=0))


@dataclass(frozen=True)
class PerceptronFit(Fit[KernelModel[ClassScores]]):
    memory: Memory
    mistakes: Array  # [score, row]
    mistakes_per_pass: list[int]


def _signs(codes: Array, outputs: ClassScores) -> Array:
    positive = np.arange(len(outputs.classes))[-outputs.score_count :]
    return np.where(codes == positive[:, None], 1.0, -1.0)


def _certificate(mistakes: float, chances: int) -> Certificate:
    """The objective is the number of mistakes, and none is the best there can be."""
    return Certificate(float(mistakes), 0.0, float(mistakes), float(mistakes / chances), 0.0)


def certify_perceptron(model: KernelModel[ClassScores], X: Matrix, codes: Array) -> Certificate:
    wrong = _signs(codes, model.outputs) * model.scores(X).T <= 0
    return _certificate(wrong.sum(), wrong.size)


def learn(memory: Memory, rows: TrainingRows, codes: Array, control: Control, *, average: bool) -> PerceptronFit:
    def fit(weights: Array, part: Control) -> PerceptronFit:
        return _learn(memory, rows, np.flatnonzero(weights), codes, part, average)

    return with_rescue(fit, np.ones(len(rows)), codes, control)


def _passes(last: KernelModel[ClassScores], rows: TrainingRows, chosen: Array, signs: Array) -> list[Iterator[Array]]:
    gram = rows.gram(last.kernel, chosen)  # it also refuses values that overflow
    X = rows.X if len(chosen) == len(rows) else take_rows(rows.X, chosen)
    if not last.is_linear:
        return [kernel_passes(gram, *each) for each in zip(signs, last.scores(X).T, strict=True)]
    X, columns = without_empty_columns(X)
    planes = np.column_stack([last.linear_planes.in_columns(columns), last.intercepts])
    return [linear_passes(X, *each) for each in zip(signs, planes, strict=True)]


def _learn(
    memory: Memory, rows: TrainingRows, chosen: Array, codes: Array, control: Control, average: bool
) -> PerceptronFit:
    signs = _signs(codes[chosen], memory.model.outputs)
    updates = np.zeros((2, len(signs), len(rows)))
    visits = memory.visits.copy()
    unfinished = list(range(len(signs)))
    tallies: list[int] = []
    status: Status | None = None
    with control.limits.enforced():
        passes = _passes(memory.rebuilt(average=False), rows, chosen, signs)
        while unfinished and status is None:
            try:
                wrong = parallel_map(lambda score: next(passes[score]), unfinished)
            except OutOfTimeError:
                if not tallies:
                    raise
                status = "max_time"
                break
            for score, mistakes in zip(unfinished, wrong, strict=True):
                updates[0, score, chosen[mistakes]] += signs[score, mistakes]
                updates[1, score, chosen[mistakes]] += signs[score, mistakes] * (visits[score] + mistakes)
                visits[score] += len(chosen)
            tallies.append(sum(map(len, wrong)))
            unfinished = [score for score, mistakes in zip(unfinished, wrong, strict=True) if len(mistakes)]
            status = control.limits.reached(len(tallies))
            control.progress.report(len(tallies) / max(control.limits.max_iter, 1), f"{tallies[-1]} mistakes")

    is_linear = memory.model.is_linear
    report = FitReport(
        **vars(_certificate(tallies[-1], signs.size)),
        status="converged" if not unfinished else "max_time" if status == "max_time" else "not_separated",
        iterations=len(tallies),
        seconds=0.0,
        kernel_values=0 if is_linear else len(chosen) * sum(tallies),
        history=tuple((number + 1, tally / signs.size) for number, tally in enumerate(tallies)),
        plan="primal: passes over the rows" if is_linear else "dual: passes over the rows",
    )
    learnt = _remembering(memory, rows, updates, visits)
    return PerceptronFit(learnt.rebuilt(average=average), report, learnt, np.abs(updates[0]).astype(np.int64), tallies)


def _remembering(memory: Memory, rows: TrainingRows, updates: Array, visits: Array) -> Memory:
    earlier = memory.model
    new = np.flatnonzero(updates[0].any(axis=0))
    centres = rows.centres(new)
    if len(earlier.rows) and earlier.kernel != PRECOMPUTED:
        centres = _joined(earlier.centres, centres)
    updates = np.concatenate([memory.updates, updates[:, :, new]], axis=2)
    numbers = np.append(earlier.rows, memory.rows_seen + new)
    model = replace(earlier, centres=centres, weights=updates[0].T, rows=numbers, training_shape=rows.shape)
    return Memory(model, updates, visits, memory.rows_seen + len(rows))


def _joined(earlier: Matrix, later: Matrix) -> Matrix:
    if sp.issparse(earlier) or sp.issparse(later):
        return stacked([earlier, later])
    return np.concatenate([earlier, later]) if isinstance(earlier, np.ndarray) else [*earlier, *later]
