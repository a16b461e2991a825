"""The planner: every choice between the routes that a fit can take, with the costs that it rests on.

It looks at shapes, modelled costs and the memory budget. It never looks at a clock, at a limit on time or steps, or at
the number of threads, so none of those can change a result. `FitReport.plan` says what it chose.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

import numpy as np

from widemargin.gram.base import Gram
from widemargin.gram.linear import LinearGram
from widemargin.gram.sharded import ShardedGram
from widemargin.gram.stored import bytes_to_store
from widemargin.runtime.arrays import Array, Matrix
from widemargin.runtime.matrices import largest_entry
from widemargin.solvers.dual.block import places_for
from widemargin.solvers.dual.local import Rounds, block_bytes
from widemargin.solvers.formulations import Formulation, HardMargin
from widemargin.solvers.linear.loss import Piecewise
from widemargin.solvers.linear.problem import LinearProblem
from widemargin.solvers.linear.solve import LinearMethod
from widemargin.solvers.problem import Problem
from widemargin.solvers.ridge.dual import RidgeMethod

# ---- Kernel values

_COSTLY_SECONDS = 1e-9  # for a value: above this, reading it from memory is faster than computing it again
_FEWEST_ROUGH_ROWS = 1500  # below this most problems are one float64 block, so a float32 copy of the rows is a waste
_BYTES_PER_FETCHED_ROW = 8192  # of the budget. A cluster's rounds must be large, as each costs two scheduler trips
_FEWEST_FETCHED_ROWS = 256  # whatever the budget: a smaller working set would crawl

# ---- One dual problem

_LARGEST_BLOCK = 2048  # variables: past this SMO's state leaves the fastest cache, and shrinking starts to pay
_BLOCK_SECONDS = 1.5e-3  # for all of a block's values: float32 would save less of that than its check costs
_TINY_ROWS = 256  # up to here, going far beyond tol is free, and makes equivalent inputs agree closely
PILOT_RATIO = 4  # a quarter of the rows is enough to tell which support vectors will end at a bound
_SMALLEST_PILOT = 500  # rows: fewer say too little about the boundary
_FEWEST_ROWS_FOR_PILOTS = 6000  # below this a solve from zero takes only a few rounds
FEWEST_BOUNDED = 0.08  # of a pilot's rows: with fewer at a bound, a start from zero moves fewer variables

# ---- The linear kernel

_FEWEST_PRIMAL_ROWS = 1500  # below this the dual solver alone is faster
_LARGEST_WARM_DUAL = 5000  # rows: above this the primal solver beats even a warm dual one
_FIRST_COLUMN_SIZE = 10.0  # times an ordinary column's: large enough that the penalty hardly holds its weight back
_TOO_LARGE = 1e3  # times that: the dual's rounding, which grows with the square, then nears the default tol

# ---- Pairs of classes

_WORTH_STORING = 6  # pairs: with four classes or more, each class's own block serves three pairs
_STACK_ROWS = 24_000  # of one call: its arrays then stay in the cache, and there are calls enough for the threads
_WORTH_TWO_STACKS = 1600  # rows in all: less work than this is not worth waking a thread for
_FEWEST_PARALLEL_ROWS = 400  # smaller problems, solved one by one, are mostly Python, and would queue for the GIL
_BUDGET_SHARES = 4  # fixed, as the threads would otherwise set each pair's working set, and so its result
_LEAST_SHARE = 8 << 20  # bytes, even when stored values have taken the whole budget

# ---- Linear models and ridge

_WIDE = 1000  # features: past this, a Newton step on sparse rows costs more than many passes of coordinate descent
_TINY_ENTRIES = 1 << 13  # up to here, going far beyond tol is nearly free, and makes equivalent inputs agree
_FINEST_GAP = 1e-14  # what float64 can reach
_MANY_WEIGHTS = 256  # with an L1 penalty: up to here, Hessians cost less than the sweeps of coordinate descent
_LONG_ROW = 100  # entries: with fewer, even a Hessian is cheap
_MILD_COST = 3.0  # C times a row's squared norm: up to here, as for unit embeddings, the dual needs only tens of passes
_PASSES_OF_THE_DUAL = 50  # what coordinate descent takes, against about rows cubed for Newton's method in their span
_CHEAP_PASS = 100_000  # entries: so many passes over fewer cost less than the Python of Newton's method
_FEW_ROWS = 500  # their dot products cost as much as the passes over the features of one output's solve
_LEAST_PARALLEL_WORK = 150_000  # entries: below this a linear solve is mostly Python, and would queue for the GIL
_ENTRIES_PER_ROW = 20  # what a row's loss costs, beside its features
_LARGEST_PRIMAL_RIDGE = 3000  # features: their Cholesky factor then takes a quarter of a second
_LARGEST_FACTORISED_RIDGE = 1500  # rows: up to here, a factorisation is faster than building a preconditioner


def starts_in_float32(largest_problem: int) -> bool:
    return largest_problem > _FEWEST_ROUGH_ROWS


def fetched_rows(budget: int) -> int:
    """How many rows of a cluster the client works on by itself. A problem that is no larger is solved there."""
    return max(_FEWEST_FETCHED_ROWS, budget // _BYTES_PER_FETCHED_ROW)


def multiplies_through_the_plane(X: Matrix, largest_problem: int, cost: float) -> bool:
    """For the linear kernel: whether to use `LinearGram`, which the primal start and `Beginning.PLANE` need."""
    may_have_large_columns = not largest_entry(X) * max(cost, 1.0) ** 0.5 < _TOO_LARGE  # an infinite cost always may
    return largest_problem >= _FEWEST_PRIMAL_ROWS or may_have_large_columns


class Place(Enum):
    """Where the loop's scores live."""

    BLOCK = "one float64 block"
    LOCAL = "rounds"
    CLUSTER = "rounds on the cluster"


@dataclass(frozen=True)
class LoopPlan:
    place: Place
    rounds: Rounds  # also for a block that proves too hard
    polish: bool

    def __str__(self) -> str:
        if self.place is Place.BLOCK:
            return self.place.value
        return f"{self.place.value} in {'float32, checked in float64' if self.rounds.in_float32 else 'float64'}"


def for_loop(gram: Gram, problem: Problem, budget: int) -> LoopPlan:
    variables = len(problem.target)
    is_cheap = gram.size**2 * gram.portable_seconds < _BLOCK_SECONDS
    fast = gram if is_cheap else gram.rough()
    rounds = Rounds(in_float32=fast is not gram, has_costly_values=fast.seconds_per_value > _COSTLY_SECONDS)
    if isinstance(gram, ShardedGram):
        place = Place.CLUSTER
    elif is_cheap and variables <= _LARGEST_BLOCK and block_bytes(variables) <= budget:
        place = Place.BLOCK
    else:
        place = Place.LOCAL
    return LoopPlan(place, rounds, polish=problem.rows <= _TINY_ROWS)


class Beginning(Enum):
    """Where the loop's first point comes from."""

    PLAIN = ""
    WARM = "a warm start"
    PILOTS = "pilots"
    PRIMAL = "a start from the primal solver"
    PLANE = "the plane kept beside the dual"


def first_column_size(problem: Problem, sizes: Array) -> float:
    """What large columns are scaled down to. A margin that is relative has no unit but the other columns."""
    if problem.largest_unit:
        return _FIRST_COLUMN_SIZE * float(np.quantile(sizes[sizes > 0], 0.5, method="lower"))
    return _FIRST_COLUMN_SIZE / float(np.mean(problem.upper - problem.lower)) ** 0.5


def _has_large_columns(gram: LinearGram, problem: Problem) -> bool:
    if problem.sums.sum() != 0 or not gram.diagonal().any():  # without a zero sum nothing cancels, and w is large too
        return False
    return bool(0 < _TOO_LARGE * first_column_size(problem, gram.column_sizes) < gram.column_sizes.max())


def for_beginning(gram: Gram, formulation: Formulation, *, is_warm: bool, may_scale: bool = True) -> Beginning:
    problem = formulation.problem
    is_bounded = np.isfinite(problem.upper).all()
    if isinstance(gram, LinearGram):
        if may_scale and _has_large_columns(gram, problem):
            return Beginning.PLANE
        has_primal = formulation.primal_loss is not None and is_bounded and gram.size >= _FEWEST_PRIMAL_ROWS
        if (has_primal or isinstance(formulation, HardMargin)) and (not is_warm or gram.size > _LARGEST_WARM_DUAL):
            return Beginning.PRIMAL
    if is_warm:
        return Beginning.WARM
    return Beginning.PILOTS if problem.rows >= _FEWEST_ROWS_FOR_PILOTS and is_bounded else Beginning.PLAIN


def pilot_sizes(rows: int) -> list[int]:
    """Rising sizes of samples, and last the whole."""
    sizes = [rows]
    while sizes[0] >= PILOT_RATIO * _SMALLEST_PILOT:
        sizes.insert(0, sizes[0] // PILOT_RATIO)
    return sizes


@dataclass(frozen=True)
class PairsPlan:
    groups: list[Array]  # of pairs, as positions in the sizes given. A group of several is a stack
    stored: Gram | None  # the form of the Gram whose values are computed once for all the pairs
    budget: int  # for each group
    at_once: int
    polish: bool


def for_pairs(gram: Gram, sizes: Array, budget: int, *, may_stack: bool, is_calibrated: bool) -> PairsPlan:
    """``sizes`` are the rows of each pair, largest first."""
    shares = min(len(sizes), _BUDGET_SHARES)
    own_budget = budget // shares
    fits_a_stack = (sizes <= _LARGEST_BLOCK) & (block_bytes(sizes) <= own_budget)
    small = np.flatnonzero(fits_a_stack & may_stack & gram.can_move_square(places_for(sizes, 2)))
    if len(small) < 2:
        small = small[:0]
    alone = np.arange(len(sizes) - len(small))

    stored = None
    if len(alone) >= _WORTH_STORING or (len(alone) and is_calibrated):
        stored = _form_to_store(gram, budget)
    if stored is not None:
        budget -= bytes_to_store(stored)
        own_budget = max(budget // shares, min(own_budget, _LEAST_SHARE))
    total = int(sizes[small].sum())
    stacks = min(len(small), max(2 if total >= _WORTH_TWO_STACKS else 1, total // _STACK_ROWS))
    groups = [*alone[:, None], *(small[first::stacks] for first in range(stacks))]
    at_once = max(shares, budget // (2 * int(block_bytes(sizes[0]))))  # a block, and as much again for pivoting
    if sizes[0] < _FEWEST_PARALLEL_ROWS and not stacks:
        at_once = 1
    return PairsPlan(groups, stored, own_budget, at_once, polish=gram.size <= 1.5 * _TINY_ROWS)


def _form_to_store(gram: Gram, budget: int) -> Gram | None:
    for form in (gram, gram.rough()):
        if form.seconds_per_value > _COSTLY_SECONDS and bytes_to_store(form) <= budget:
            return form
    return None


@dataclass(frozen=True)
class LinearPlan:
    method: LinearMethod
    aim: float | None  # a gap to strive for beyond tol

    def __str__(self) -> str:
        return self.method.value


def for_linear(problem: LinearProblem, tol: float, *, is_warm: bool, problems: int = 1) -> LinearPlan:
    """So many ``problems`` share the design."""
    design = problem.design
    if design.entries <= _TINY_ENTRIES and not design.is_sparse:
        return LinearPlan(LinearMethod.NEWTON, min(tol, _FINEST_GAP))
    if not design.is_stored:
        return LinearPlan(LinearMethod.NEWTON, None)
    if problem.l1:
        has_many_weights = design.width * problem.loss.outputs > _MANY_WEIGHTS
        return LinearPlan(LinearMethod.PROXIMAL if has_many_weights else LinearMethod.NEWTON, None)
    if is_warm or not problem.l2:
        return LinearPlan(LinearMethod.NEWTON, None)
    has_easy_dual = _has_easy_dual(problem)
    has_few_rows = design.rows <= min(_FEW_ROWS * (problems * problem.loss.outputs) ** 0.5, design.width / 2)
    are_passes_cheap = design.entries < _CHEAP_PASS + design.rows**3 / _PASSES_OF_THE_DUAL
    if has_few_rows and not design.is_sparse and not (has_easy_dual and are_passes_cheap):
        return LinearPlan(LinearMethod.ROW_SPACE, None)
    return LinearPlan(LinearMethod.COORDINATE_DESCENT if has_easy_dual else LinearMethod.NEWTON, None)


def _has_easy_dual(problem: LinearProblem) -> bool:
    design = problem.design
    loss = problem.loss
    if not isinstance(loss, Piecewise) or problem.l2 != 1:
        return False
    if design.width > (min(_WIDE, design.rows) if design.is_sparse else design.rows):
        return True
    if design.entries < _LONG_ROW * design.rows:
        return False
    return bool(np.max(loss.costs * design.row_squares()) <= _MILD_COST)


def linear_problems_at_once(entries: int, rows: int, problems: int) -> int:
    return problems if entries + _ENTRIES_PER_ROW * rows > _LEAST_PARALLEL_WORK else 1


class Basis(Enum):
    """What the functions of ridge or logistic regression are sums of."""

    FEATURES = "primal"
    CENTRES = "primal on Nystrom features"
    ROWS = "dual"


def for_basis(rows: int, plain_width: int | None, centres: int | None, *, is_ridge: bool) -> Basis:
    """``plain_width`` is the number of features if the kernel is linear and they are in this process."""
    is_approximate = centres is not None and centres < rows
    if plain_width is not None:
        # As many centres as features span them all, and the features themselves lose no digits.
        spans_all = centres is None or centres >= min(rows, plain_width)
        if spans_all and (not is_ridge or plain_width <= min(rows, _LARGEST_PRIMAL_RIDGE)):
            return Basis.FEATURES
    return Basis.CENTRES if is_approximate else Basis.ROWS


def for_dual_ridge(rows: int, alpha: float) -> RidgeMethod:
    is_factorised = rows <= _LARGEST_FACTORISED_RIDGE or alpha == 0  # conjugate gradients need some regularisation
    return RidgeMethod.FACTORISE if is_factorised else RidgeMethod.CONJUGATE_GRADIENTS
