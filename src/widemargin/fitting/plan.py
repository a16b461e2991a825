"""The planner: every choice between the routes that a fit can take, with the costs that it rests on.

It looks at shapes, modelled costs and the memory budget. It never looks at a clock, at a limit on time or steps, or at
the number of threads, so none of those can change a result. `FitReport.plan` says what it chose.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.gram.base import Gram
from widemargin.gram.linear import LinearGram
from widemargin.gram.sharded import ShardedGram
from widemargin.runtime.arrays import Array, Matrix
from widemargin.runtime.control import Control
from widemargin.runtime.matrices import largest_entry
from widemargin.solvers.dual.local import Rounds, block_bytes
from widemargin.solvers.dual.stack import places_for
from widemargin.solvers.formulations import Formulation, HardMargin
from widemargin.solvers.linear.loss import Piecewise
from widemargin.solvers.linear.problem import LinearProblem
from widemargin.solvers.linear.solve import LinearMethod
from widemargin.solvers.problem import Problem
from widemargin.solvers.ridge.dual import RidgeMethod

# ---- Kernel values

_COSTLY_SECONDS = 1e-9  # for a value, as on any machine: above this, storing it is faster than computing it again
_STORE_SHARE = 0.92  # of the budget; the rest is for the working set's own block
_USUAL_SUPPORT = 0.5  # of the rows, where no pilot says better: so it is on embeddings
_ROWS_PER_SUPPORT_VECTOR = 1.3  # that a store needs, as some rows that are tried end without a coefficient
_SMALLEST_STORE = 256  # rows: with fewer, hardly any would be used twice
_NARROWEST_STORE = 0.65  # columns for each support vector: with fewer, the other rows would catch up too often to gain
_FEWEST_ROUGH_ROWS = 1000  # below this most problems are one float64 block, so a float32 copy of the rows is a waste
_BYTES_PER_FETCHED_ROW = 8192  # of the budget. A cluster's rounds must be large, as each costs two scheduler trips
_FEWEST_FETCHED_ROWS = 256  # whatever the budget: a smaller working set would crawl

# ---- One dual problem

_LARGEST_BLOCK = 2048  # variables: past this SMO's state leaves the fastest cache, and shrinking starts to pay
_BLOCK_SECONDS = 5e-4  # for all of a block's values: float32 would save less of that than its check costs
_EXACT_BLOCK_SECONDS = 2e-3  # the same where float32 is of no use: past this, rounds compute fewer of the values
_LARGEST_ROUGH_BLOCK = 3200  # variables, in float32: its state is half the size
_ROUGH_BLOCK_SECONDS = 8e-3  # for all of its values: past this, a store saves more of them than its rounds cost
_FINEST_ROUGH_TOL = 1e-4  # a block cannot turn to float64, and float32 seldom reaches a finer one
_TINY_ROWS = 256  # up to here, going far beyond tol is free, and makes equivalent inputs agree closely
PILOT_RATIO = 4  # a quarter of the rows is enough to tell which support vectors will end at a bound
_SMALLEST_PILOT = 500  # rows: fewer say too little about the boundary
_FEWEST_ROWS_FOR_PILOTS = 6000  # below this a solve from zero takes only a few rounds
_SUPPORT_GROWTH = 0.75  # as a power of the rows: near 1 where the labels are noisy, and 0.6 on clean images
FEWEST_BOUNDED = 0.08  # of a pilot's rows: with fewer at a bound, a start from zero moves fewer variables

# ---- The linear kernel

_FEWEST_PRIMAL_ROWS = 1500  # below this the dual solver alone is faster
_ROWS_PER_FEATURE = 10  # and with fewer than this, as a Newton step costs the square of the features
_LARGEST_WARM_DUAL = 5000  # rows: above this the primal solver beats even a warm dual one
_FIRST_COLUMN_SIZE = 10.0  # times an ordinary column's: large enough that the penalty hardly holds its weight back
_TOO_LARGE = 1e3  # times that: the dual's rounding, which grows with the square, then nears the default tol

# ---- Pairs of classes

_TINY_PAIRS = 384  # rows in all: up to here the pairs are polished, in float64
_LARGEST_STACKED = 4096  # rows of a pair: past this, shrinking saves more than the rounds' Python costs
_LONGEST_CHECK_SECONDS = 0.15  # for all of a stacked pair's values, as nothing can interrupt its float64 check
_STACK_SECONDS = 0.008  # of modelled work: its Python is then a tenth, and its blocks stay in the cache
_WORTH_TWO_STACKS = 1e-3  # seconds in all: less work than this is not worth waking a thread for
_STEP_SECONDS = 3e-10  # of SMO in a typical pair, for each entry of its square
_ROW_SECONDS = 4e-7  # of Python, to formulate and certify one row of a pair
_LEAN_SHARES = 8  # most stacks take under such a share of the budget, and go in a wave that uses more threads
_KEPT_BLOCKS_SHARE = 0.5  # of the budget, at most, for the blocks of classes against themselves
_FEWEST_PARALLEL_ROWS = 400  # smaller problems, solved one by one, are mostly Python, and would queue for the GIL
_BUDGET_SHARES = 4  # fixed, as the threads would otherwise set each pair's working set, and so its result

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


def starts_in_float32(rows: int, largest_problem: int) -> bool:
    has_pairs = largest_problem < rows
    return rows > (_TINY_PAIRS if has_pairs else _FEWEST_ROUGH_ROWS)


def fetched_rows(budget: int) -> int:
    """How many rows of a cluster the client works on by itself. A problem that is no larger is solved there."""
    return max(_FEWEST_FETCHED_ROWS, budget // _BYTES_PER_FETCHED_ROW)


def multiplies_through_the_plane(X: Matrix, largest_problem: int, cost: float, control: Control) -> bool:
    """For the linear kernel: whether to use `LinearGram`, which the primal start and `Beginning.PLANE` need."""
    may_have_large_columns = not largest_entry(X) * max(cost, 1.0) ** 0.5 < _TOO_LARGE  # an infinite cost always may
    is_wide = not sp.issparse(X) and largest_problem < _ROWS_PER_FEATURE * X.shape[1]
    has_room = block_bytes(largest_problem) // 2 <= control.limits.budget  # for all the values, in float32
    is_dual_faster = is_wide and has_room and control.tol >= _FINEST_ROUGH_TOL
    return (largest_problem >= _FEWEST_PRIMAL_ROWS and not is_dual_faster) or may_have_large_columns


class Place(Enum):
    """Where the loop's scores live."""

    BLOCK = "one block"
    LOCAL = "rounds"
    CLUSTER = "rounds on the cluster"


@dataclass(frozen=True)
class LoopPlan:
    place: Place
    rounds: Rounds  # also for a block that proves too hard
    polish: bool
    is_block_rough: bool

    def describe(self, *, is_stored: bool) -> str:
        if self.place is Place.BLOCK:
            return f"one {'float32' if self.is_block_rough else 'float64'} block"
        values = " on stored kernel values" if is_stored else ""
        return f"{self.place.value}{values} in {'float32, checked in float64' if self.rounds.in_float32 else 'float64'}"


def store_shape(gram: Gram, budget: int, support: int | None = None, rows: int | None = None) -> tuple[int, int] | None:
    """The width and the height of a store, which has every column if the support vectors' rows then about fit.

    It is for all the Gram's rows, or for so many.
    """
    rows = rows or gram.size
    fast = gram.rough()
    if fast.portable_seconds <= _COSTLY_SECONDS or isinstance(gram, ShardedGram):
        return None
    values = int(_STORE_SHARE * budget) // fast.dtype.itemsize
    expected = _USUAL_SUPPORT * rows if support is None else max(support, 1)
    width = max(math.isqrt(values), int(values / (_ROWS_PER_SUPPORT_VECTOR * expected)))
    if width >= rows or rows * rows // 2 <= budget // fast.dtype.itemsize:  # symmetry then makes a dropped row cheap
        width = rows
    height = min(width, values // width)
    is_useful = height >= min(rows, _SMALLEST_STORE) and width >= min(rows, _NARROWEST_STORE * expected)
    return (width, height) if is_useful else None


def _suits_a_rough_block(gram: Gram, tol: float) -> bool:
    return tol >= _FINEST_ROUGH_TOL and gram.rough().can_check


def for_loop(gram: Gram, problem: Problem, control: Control, support: int | None = None) -> LoopPlan:
    budget = control.limits.budget
    variables = len(problem.target)
    is_short = variables <= _LARGEST_BLOCK and gram.size**2 * gram.portable_seconds < _BLOCK_SECONDS
    is_cheap = is_short or gram.size <= _TINY_ROWS
    fast = gram if is_cheap else gram.rough()
    has_costly_values = fast.portable_seconds > _COSTLY_SECONDS
    rounds = Rounds(fast is not gram, has_costly_values, None if is_cheap else store_shape(gram, budget, support))
    is_block_rough = not is_cheap and _suits_a_rough_block(gram, control.tol)
    seconds = gram.size**2 * fast.portable_seconds
    if is_block_rough:
        is_small = variables <= _LARGEST_ROUGH_BLOCK and seconds < _ROUGH_BLOCK_SECONDS
    else:
        is_small = is_cheap or (variables <= _LARGEST_BLOCK and seconds < _EXACT_BLOCK_SECONDS)
    if isinstance(gram, ShardedGram):
        place = Place.CLUSTER
    elif is_small and block_bytes(variables) <= budget:
        place = Place.BLOCK
    else:
        place = Place.LOCAL
    return LoopPlan(place, rounds, problem.rows <= _TINY_ROWS, is_block_rough)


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


def for_beginning(
    gram: Gram, formulation: Formulation, budget: int, *, is_warm: bool, may_scale: bool = True
) -> Beginning:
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
    is_large = problem.rows >= _FEWEST_ROWS_FOR_PILOTS and not stores_whole_rows(gram, budget)
    return Beginning.PILOTS if is_large and is_bounded else Beginning.PLAIN


def stores_whole_rows(gram: Gram, budget: int, support: int | None = None, rows: int | None = None) -> bool:
    """Whether a solve computes each value about once, so that no pilot could save any. See `store_shape`."""
    shape = store_shape(gram, budget, support, rows)
    return shape is not None and shape[0] == (rows or gram.size)


def expected_support(pilot_support: int, pilot_rows: int, rows: int) -> int:
    return int(pilot_support * (rows / pilot_rows) ** _SUPPORT_GROWTH)


def pilot_sizes(gram: Gram, budget: int) -> list[int]:
    """Rising sizes of samples, and last the whole."""
    sizes = [gram.size]
    while sizes[0] >= PILOT_RATIO * _SMALLEST_PILOT and not stores_whole_rows(gram, budget, rows=sizes[0]):
        sizes.insert(0, sizes[0] // PILOT_RATIO)
    return sizes


class Group(NamedTuple):
    pairs: Array  # as rising positions in the list given
    is_stack: bool
    bytes: int


@dataclass(frozen=True)
class PairsPlan:
    waves: list[tuple[list[Group], int]]  # each has the most groups that may be solved at once
    stack_gram: Gram  # the form of the Gram that the stacks use
    has_blocks: bool  # whether they read `ClassBlocks`, and not rows that they compute
    kept_classes: Array  # those whose blocks against themselves are computed once for all the stacks
    budget: int  # for each pair that is solved alone
    polish: bool


def for_pairs(
    gram: Gram, firsts: Array, seconds: Array, counts: Array, control: Control, *, may_stack: bool
) -> PairsPlan:
    """The pairs are given by their classes, and ``counts`` are the rows of each class."""
    sizes = counts[firsts] + counts[seconds]
    polish = gram.size <= _TINY_PAIRS
    form = gram.rough() if not polish and _suits_a_rough_block(gram, control.tol) else gram
    is_stacked = (sizes <= _LARGEST_STACKED) & (sizes * sizes * gram.portable_seconds < _LONGEST_CHECK_SECONDS)
    is_stacked &= may_stack and not isinstance(gram, LinearGram | ShardedGram)
    has_blocks = bool(is_stacked.any()) and not form.can_move_square(places_for(int(sizes[is_stacked].max()), 2))

    classes = np.union1d(firsts[is_stacked], seconds[is_stacked]) if has_blocks else sizes[:0]
    kept_classes, budget = _blocks_to_keep(form, classes, counts, control.limits.budget)
    block_entries = counts[firsts] * counts[seconds] if len(kept_classes) else sizes * sizes
    blocks = form.dtype.itemsize * block_entries * has_blocks
    squares = block_bytes(sizes) * form.dtype.itemsize // 8
    is_stacked &= squares + blocks <= budget // 2  # so that two stacks can always run at once
    if np.count_nonzero(is_stacked) < 2:
        is_stacked[:] = False
        kept_classes = kept_classes[:0]
        budget = control.limits.budget

    own_budget = budget // min(len(sizes), _BUDGET_SHARES)
    alone = [
        Group(np.array([pair]), False, min(own_budget, 2 * block_bytes(int(sizes[pair]))))  # twice, for pivoting
        for pair in sorted(np.flatnonzero(~is_stacked), key=lambda pair: -sizes[pair])
    ]
    work = sizes * (_ROW_SECONDS + sizes * (_STEP_SECONDS + form.portable_seconds / 4))
    lean_bytes = budget / _LEAN_SHARES
    is_lean = squares + blocks <= lean_bytes
    heavy = _stacks(np.flatnonzero(is_stacked & ~is_lean), work, squares, blocks, lean_bytes)
    lean = _stacks(np.flatnonzero(is_stacked & is_lean), work, squares, blocks, lean_bytes)
    if sizes.max() < _FEWEST_PARALLEL_ROWS and not is_stacked.any():
        waves = [(alone, 1)]
    elif len(heavy) + len(lean) <= 2 * _LEAN_SHARES:  # too few to keep the threads busy in two waves
        waves = [_wave(alone + heavy + lean, budget)]
    else:
        waves = [_wave(groups, budget) for groups in (alone + heavy, lean) if groups]
    return PairsPlan(waves, form, has_blocks, kept_classes, own_budget, polish)


def _blocks_to_keep(gram: Gram, classes: Array, counts: Array, budget: int) -> tuple[Array, int]:
    """All these classes if their own blocks fit, or else none; and what that leaves of the budget."""
    padded = counts[classes] + 2 * gram.lane_multiple
    needed = gram.dtype.itemsize * int(counts[classes] @ padded)
    return (classes, budget - needed) if needed <= _KEPT_BLOCKS_SHARE * budget else (classes[:0], budget)


def _wave(groups: list[Group], budget: int) -> tuple[list[Group], int]:
    largest_first = np.cumsum(sorted((group.bytes for group in groups), reverse=True))
    return groups, max(2, int(np.searchsorted(largest_first, budget, side="right")))


def _stacks(pairs: Array, work: Array, squares: Array, blocks: Array, room: float) -> list[Group]:
    """Cut the pairs into stacks of about equal ``work``, each of whose ``blocks`` take about ``room`` bytes at most."""
    if not len(pairs):
        return []
    total = work[pairs].sum()
    count = 2 * math.ceil(total / (2 * _STACK_SECONDS)) if total > _WORTH_TWO_STACKS else 1
    shares = np.maximum(work[pairs] * (count / total), blocks[pairs] / room)
    numbers = (shares.cumsum() - shares / 2).astype(np.int64)
    stacks = np.split(pairs, 1 + np.flatnonzero(np.diff(numbers)))
    return [Group(stack, True, int(squares[stack].max() + blocks[stack].sum())) for stack in stacks]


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
