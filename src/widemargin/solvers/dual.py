"""The way in to the solver of the dual, wherever the Gram's rows are."""

from widemargin.compute.control import Control
from widemargin.gram.base import Gram
from widemargin.gram.sharded import ShardedGram
from widemargin.solvers import decomposition
from widemargin.solvers.problem import Point, Problem, Start
from widemargin.solvers.rounds import Rounds


def solve(gram: Gram, problem: Problem, start: Start, control: Control) -> Point:
    if isinstance(gram, ShardedGram):
        return Rounds(gram, problem, start, control).run()
    return decomposition.solve(gram, problem, start, control)
