"""The way in to the solver of the dual, wherever the Gram's rows are."""

from widemargin.gram.base import Gram
from widemargin.gram.sharded import ShardedGram
from widemargin.runtime.control import Control
from widemargin.solvers.dual import decomposition
from widemargin.solvers.dual.rounds import Rounds
from widemargin.solvers.problem import Point, Problem, Start


def solve(gram: Gram, problem: Problem, start: Start, control: Control) -> Point:
    if isinstance(gram, ShardedGram):
        return Rounds(gram, problem, start, control).run()
    return decomposition.solve(gram, problem, start, control)
