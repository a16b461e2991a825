"""How the linear, ridge and kernel Newton solvers stop, on a clock that ticks whenever it is read."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from tests.problems import counts, noisy, rbf, wavy
from widemargin.errors import InvalidKernelError
from widemargin.gram import bands, blocked
from widemargin.gram.binding import bind
from widemargin.gram.design import Design
from widemargin.gram.nystrom import NystromDesign
from widemargin.kernels import RBF, Sigmoid
from widemargin.runtime.control import Control, Options
from widemargin.runtime.limits import Limits
from widemargin.runtime.threads import OutOfTimeError
from widemargin.solvers.kernel_newton import bounds, solve_kernel_newton
from widemargin.solvers.linear.loss import Logistic, Piecewise
from widemargin.solvers.linear.multiclass import CrammerSinger, Softmax
from widemargin.solvers.linear.problem import LinearProblem
from widemargin.solvers.linear.solve import LinearMethod, solve_linear
from widemargin.solvers.perceptron import kernel_passes, linear_passes
from widemargin.solvers.ridge.dual import RidgeMethod, solve_dual
from widemargin.solvers.ridge.leave_one_out import leave_one_out
from widemargin.solvers.ridge.primal import solve_primal
from widemargin.solvers.ridge.problem import Ridge
from widemargin.solvers.ridge.tridiagonal import tridiagonalise

NEVER = 1e12  # a finite limit, so that every checkpoint reads the clock


@pytest.fixture
def run(monkeypatch):
    """Run a solver under limits that are counted in ticks. Return its result and the ticks that it took."""

    def run(solve, **limits):
        ticks = itertools.count()
        monkeypatch.setattr("widemargin.runtime.clock.now", lambda: next(ticks))
        control = Control(Options(tol=1e-6), Limits(**limits))
        with control.limits.enforced():
            return solve(control), next(ticks)

    return run


def gram_of(X, kernel=None):
    return bind(kernel or RBF(0.5), X, np.arange(len(X)))


class Linear:
    def __init__(self, method, X, make_loss, **penalties):
        self.method = method
        self.problem = lambda: LinearProblem(Design.of(X), make_loss(), **penalties)  # a solve changes its loss

    def solve(self, control):
        return solve_linear(self.problem(), self.method, control)

    def objective(self, solution):
        problem = self.problem()
        theta = np.vstack([solution.planes, solution.intercepts])
        return problem.primal(theta, problem.scores(theta))


class KernelLogistic:
    def __init__(self):
        X, y = noisy(400, classes=3)
        self.gram = gram_of(X)
        self.loss = Softmax(y, np.ones(400), 3)

    def solve(self, control):
        return solve_kernel_newton(self.gram, self.loss, control)

    def objective(self, solution):
        return bounds(self.gram, self.loss, solution.duals, solution.intercepts)[0]


class DualRidge:
    def __init__(self, method):
        self.X, y = wavy(400)
        self.method = method
        self.ridge = Ridge(y[:, None] + 3, np.ones((400, 1)), 0.1, fit_intercept=True)

    def solve(self, control):
        return solve_dual(gram_of(self.X), self.ridge, self.method, control)

    def objective(self, solution):
        scores = rbf(self.X, self.X, 0.5) @ solution.duals
        errors = self.ridge.targets - scores - solution.intercepts
        assert errors.mean() == pytest.approx(0, abs=1e-4)  # the intercept is right, even with no certificate
        return np.vdot(errors, errors) + self.ridge.alpha * np.vdot(solution.duals, scores)


class PrimalRidge:
    def __init__(self):
        X, y = wavy(2000)
        self.design = NystromDesign(gram_of(X), np.arange(30))
        self.ridge = Ridge(y[:, None] + 3, np.ones((2000, 1)), 0.1, fit_intercept=True)

    def solve(self, control):
        return solve_primal(self.design, self.ridge, control)

    def objective(self, solution):
        errors = self.ridge.targets - self.design.explicit() @ solution.planes - solution.intercepts
        return np.vdot(errors, errors) + self.ridge.alpha * np.vdot(solution.planes, solution.planes)


SIGNS = 2.0 * (np.arange(300) % 2) - 1
COSTS = np.ones(300)
CASES = {
    "logistic": lambda: Linear(LinearMethod.NEWTON, noisy(300, 10)[0], lambda: Logistic(SIGNS, COSTS)),
    "hinge": lambda: Linear(LinearMethod.NEWTON, noisy(300, 10)[0], lambda: Piecewise(SIGNS, COSTS)),
    "crammer-singer": lambda: Linear(
        LinearMethod.NEWTON, noisy(300, 10, 3)[0], lambda: CrammerSinger(np.arange(300) % 3, COSTS, 3)
    ),
    "coordinate descent": lambda: Linear(
        LinearMethod.COORDINATE_DESCENT, counts(300, 2000, 15) / 3, lambda: Piecewise(SIGNS, COSTS, squared=True)
    ),
    "proximal": lambda: Linear(
        LinearMethod.PROXIMAL, noisy(300, 450)[0], lambda: Logistic(SIGNS, COSTS / 20), l2=0.0, l1=1.0
    ),
    "row space": lambda: Linear(LinearMethod.ROW_SPACE, noisy(300, 700)[0], lambda: Logistic(SIGNS, COSTS)),
    "kernel logistic": KernelLogistic,
    "ridge, factorised": lambda: DualRidge(RidgeMethod.FACTORISE),
    "ridge, iterated": lambda: DualRidge(RidgeMethod.CONJUGATE_GRADIENTS),
    "ridge, primal": PrimalRidge,
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]()


def as_bytes(solution):
    return [array.tobytes() for array in (solution.intercepts, solution.duals, solution.planes) if array is not None]


def test_a_limit_that_is_not_reached_changes_nothing(case, run):
    free, _ = run(case.solve)
    limited, _ = run(case.solve, deadline=NEVER, cutoff=NEVER, max_iter=free.effort.iterations + 1)
    assert free.status == "converged"
    assert as_bytes(limited) == as_bytes(free)
    assert (limited.status, limited.certificate, limited.effort) == (free.status, free.certificate, free.effort)


def test_the_history_ends_once_with_the_certificate(case, run):
    solution, _ = run(case.solve)
    iterations = [steps for steps, _ in solution.effort.history]
    assert iterations == sorted(set(iterations))
    assert solution.effort.history[-1] == (solution.effort.iterations, solution.certificate.kkt_violation)


@pytest.mark.parametrize(("status", "limits"), [("max_iter", {"max_iter": 0}), ("max_time", {"deadline": 0})])
def test_no_step_is_taken_at_a_soft_limit(case, run, status, limits):
    solution, _ = run(case.solve, **limits)
    assert (solution.status, solution.effort.iterations) == (status, 0)
    assert solution.certificate.primal_objective == pytest.approx(case.objective(solution))


def test_the_cutoff_leaves_progress_or_raises(case, run):
    at_start = case.objective(run(case.solve, max_iter=0)[0])
    _, ticks = run(case.solve, deadline=NEVER, cutoff=NEVER)
    with pytest.raises(OutOfTimeError):
        run(case.solve, deadline=NEVER, cutoff=0)
    statuses = set()
    for cutoff in sorted({*np.linspace(1, ticks, 10).astype(int), ticks - 2}):
        try:
            solution, used = run(case.solve, deadline=NEVER, cutoff=cutoff)
        except OutOfTimeError:
            assert not statuses, "progress that an earlier cutoff kept was lost"
            continue
        objective = case.objective(solution)
        statuses.add(solution.status)
        assert used <= cutoff + 5
        assert objective < at_start
        if solution.certificate.is_known:
            assert solution.certificate.primal_objective == pytest.approx(objective)
    assert statuses == {"max_time", "converged"}


def test_leave_one_out_and_the_perceptron_stop_at_the_cutoff(run):
    X, y = wavy(300)
    ridge = Ridge(y[:, None], np.ones((300, 1)), 0.0, fit_intercept=False)
    for solve in (
        lambda control: leave_one_out(gram_of(X), ridge, np.ones(1), control),
        lambda _: list(itertools.islice(kernel_passes(gram_of(X), SIGNS, np.zeros(300)), 10)),
        lambda _: list(itertools.islice(linear_passes(X, SIGNS, np.zeros(4)), 10)),
    ):
        with pytest.raises(OutOfTimeError):
            run(solve, cutoff=2)


@pytest.fixture
def small_pieces(monkeypatch):
    """Cut small arrays as large ones are cut."""
    monkeypatch.setattr(bands, "_BAND_ENTRIES", 700)
    for name, value in {"LARGEST_IN_ONE_CALL": 20, "_FLOPS_IN_ONE_CALL": 1e3, "_TILE": 16, "_LONG_SIDE": 48}.items():
        monkeypatch.setattr(blocked, name, value)
    for module in ("tridiagonal", "long_calls"):
        monkeypatch.setattr(f"widemargin.solvers.ridge.{module}.LARGEST_IN_FOREGROUND", 40)


def test_cutting_the_work_keeps_the_optimum(case, run, request):
    whole, ticks = run(case.solve, cutoff=NEVER)
    optimum = case.objective(whole)
    request.getfixturevalue("small_pieces")
    cut, more_ticks = run(case.solve, cutoff=NEVER)
    assert cut.status == "converged"
    assert case.objective(cut) == pytest.approx(optimum, rel=2e-6)
    assert more_ticks >= ticks


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("size", [97, 129])
def test_blocked_algebra_against_numpy(size):
    X = np.random.default_rng(0).normal(size=(size, 150))
    matrix = blocked.row_products(X)
    assert_allclose(matrix, X @ X.T, atol=1e-10)
    factor = matrix.copy()
    assert blocked.cholesky(factor)
    assert not blocked.cholesky(matrix - 50 * np.eye(size))
    upper = np.triu(factor)
    assert_allclose(upper, np.linalg.cholesky(matrix).T, atol=1e-10)
    assert_allclose(blocked.inverse_of_upper(upper), np.linalg.inv(upper), atol=1e-10)
    assert_allclose(blocked.product(X.T, upper, is_right_upper=True), X.T @ upper, atol=1e-10)
    for target in (X[:, :1], X[:, :3]):
        assert_allclose(blocked.cholesky_solve(factor, target), np.linalg.solve(matrix, target), atol=1e-10)
    basis, diagonal, band = tridiagonalise(matrix.copy(), Control())
    assert_allclose(basis.T @ (np.diag(diagonal) + np.diag(band, 1) + np.diag(band, -1)) @ basis, matrix, atol=1e-9)


@pytest.mark.usefixtures("small_pieces")
def test_blocked_nystrom_features_drop_repeats_and_refuse_an_invalid_kernel():
    X, weights = wavy(200, 6)
    X[100:150] = X[:50]
    design = NystromDesign(gram_of(X), np.arange(150))
    features = design.explicit()
    assert design.width == 100
    assert_allclose(features[:150] @ features.T, rbf(X[:150], X, 0.5), atol=1e-9)
    bordered = np.column_stack([features, np.ones(200)])
    assert_allclose(design.moments(weights), bordered.T * weights @ bordered, atol=1e-9)
    with pytest.raises(InvalidKernelError):
        NystromDesign(gram_of(X, Sigmoid(2, -1)), np.arange(150))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_bands_do_not_change_the_perceptron(form, request):
    def last_plane():
        plane = np.zeros(11)
        list(itertools.islice(linear_passes(form(noisy(300, 10)[0]), SIGNS, plane), 3))
        return plane

    whole = last_plane()
    request.getfixturevalue("small_pieces")
    assert_array_equal(last_plane(), whole)
