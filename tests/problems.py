"""Seeded data, and slow, obvious references that share no code with the package."""

import clarabel
import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from widemargin import kernels


def blobs(classes=2, size=20, spread=0.5, seed=0):
    y = np.repeat(np.arange(classes), size)
    centres = 3.0 * np.column_stack([y % 2 + y // 4 * 2, y // 2 % 2])
    return centres + spread * np.random.default_rng(seed).normal(size=(len(y), 2)), y


def noisy(rows=120, features=4, classes=2, seed=0):
    random = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    centres = 1.2 * np.eye(features)[y % features] * (1 - 2 * (y // features))[:, None]
    return random.normal(size=(rows, features)) + centres, y


def one_signal(rows, features, classes=2, seed=0):
    """Standard normal rows, labelled by the first feature plus standard normal noise."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features))
    signal = X[:, 0] + random.normal(size=rows)
    return X, np.digitize(signal, np.quantile(signal, np.arange(1, classes) / classes))


def wavy(rows=100, features=3, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * random.normal(size=rows)


def counts(rows, features, filled, seed=0):
    """Sparse rows with a few common columns and many rare ones."""
    random = np.random.default_rng(seed)
    columns = (features ** random.random(rows * filled) - 1).astype(int)
    places = np.repeat(np.arange(rows), filled), columns
    return sp.csr_array((random.random(len(columns)), places), shape=(rows, features))


def rbf(X, Z, gamma):
    return np.exp(-gamma * cdist(X, Z, "sqeuclidean"))


def chi_squared(X, Z):
    return np.array([((x - Z) ** 2 / np.where(x + Z > 0, x + Z, 1)).sum(axis=1) for x in X])


def cosine(X, Z):
    X, Z = (A / np.where(A.any(axis=1), np.linalg.norm(A, axis=1), 1)[:, None] for A in (X, Z))
    return X @ Z.T


KERNELS = {
    "linear": (kernels.Linear(), lambda X, Z: X @ Z.T),
    "polynomial": (kernels.Polynomial(3, 0.2, 1), lambda X, Z: (0.2 * X @ Z.T + 1) ** 3),
    "rbf": (kernels.RBF(sigma=2), lambda X, Z: rbf(X, Z, 1 / 8)),
    "sigmoid": (kernels.Sigmoid(0.1, -0.3), lambda X, Z: np.tanh(0.1 * X @ Z.T - 0.3)),
    "laplacian": (kernels.Laplacian(0.2), lambda X, Z: np.exp(-0.2 * cdist(X, Z, "cityblock"))),
    "chi_squared": (kernels.ChiSquared(0.3), lambda X, Z: np.exp(-0.3 * chi_squared(X, Z))),
    "cosine": (kernels.Cosine(), cosine),
    "combined": (
        1 + 2 * kernels.Linear() * kernels.RBF(0.1) + kernels.Laplacian(0.2) ** 2,
        lambda X, Z: 1 + 2 * X @ Z.T * rbf(X, Z, 0.1) + np.exp(-0.4 * cdist(X, Z, "cityblock")),
    ),
}


def solve_qp(P, q, A, b, G, h):
    """Minimise ``x'Px / 2 + q'x`` with ``Ax = b`` and ``Gx <= h``. Return x, the optimum and A's multipliers."""
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-10
    cones = [clarabel.ZeroConeT(len(b)), clarabel.NonnegativeConeT(len(h))]
    constraints = sp.csc_matrix(sp.vstack([sp.csr_matrix(A), sp.csr_matrix(G)]))
    solver = clarabel.DefaultSolver(sp.triu(P, format="csc"), q, constraints, np.append(b, h), cones, settings)
    solution = solver.solve()
    assert str(solution.status) in ("Solved", "AlmostSolved")
    return np.array(solution.x), solution.obj_val, np.array(solution.z[: len(b)])


def solve_box_qp(P, q, A, b, upper):
    """The same with ``0 <= x <= upper``."""
    eye, finite = np.eye(len(q)), np.isfinite(upper)
    bounds = np.vstack([-eye, eye[finite]]), np.append(np.zeros(len(q)), upper[finite])
    return solve_qp(P, np.asarray(q, float), np.atleast_2d(A), np.atleast_1d(b), *bounds)
