import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from tests.problems import counts, noisy, rbf
from widemargin.backends.cluster.shards import Shards, connected
from widemargin.gram.binding import bind, bind_on_cluster
from widemargin.gram.linear import LinearGram
from widemargin.gram.sharded import ShardedGram
from widemargin.gram.square import Workspace, add_rows, retarget
from widemargin.gram.stored import with_stored_values
from widemargin.kernels import RBF

ROWS = 700
CHOSEN = np.random.default_rng(0).permutation(ROWS)[:-20]
DATA = {
    "dense": lambda: noisy(ROWS, 7)[0] + 100,
    "float32": lambda: noisy(ROWS, 7)[0].astype(np.float32),
    "mostly constant": lambda: counts(ROWS, 120, 8).toarray() + 3,
    "banded": lambda: counts(ROWS, 500, 70).toarray() / 3,
    "dense in bands": lambda: np.random.default_rng(0).normal(size=(ROWS, 1100)) / 20,
    "sparse": lambda: counts(ROWS, 400, 8),
    "sparse with an offset": lambda: sp.hstack([counts(ROWS, 5000, 8), 1e9 + np.arange(ROWS)[:, None] % 3], "csr"),
    "wide": lambda: counts(ROWS, 5000, 60) / 3,
}


def build(name, place=lambda X: (X, {})):
    X = DATA.get(name, DATA["dense"])()
    dense = (X.toarray() if sp.issparse(X) else X).astype(float)
    matrix, chosen = rbf(dense, dense, 0.2), CHOSEN
    if name.startswith("linear"):
        X = DATA["sparse" if "sparse" in name else "float32"]()[chosen].astype(float)
        return LinearGram(X), (X @ X.T).toarray() if sp.issparse(X) else X @ X.T
    if name == "precomputed":
        gram = bind("precomputed", matrix, chosen)
    elif name in DATA:
        X, options = place(X)
        gram = (
            bind_on_cluster(RBF(0.2), X, chosen, 256) if isinstance(X, Shards) else bind(RBF(0.2), X, chosen, **options)
        )
    else:
        gram = bind(lambda A, B: rbf(A, B, 0.2), X, chosen)
    if name == "shared":
        gram = with_stored_values(gram, gram, np.arange(gram.size)[::-1])
    return gram, matrix[np.ix_(chosen, chosen)]


VIEWS = pytest.mark.parametrize("view", ["whole", "subset", "rough"])


@VIEWS
@pytest.mark.parametrize("name", [*DATA, "precomputed", "callable", "shared", "linear", "linear sparse"])
def test_gram_in_memory(name, view):
    check_contract(*build(name), view)


@VIEWS
@pytest.mark.parametrize("name", DATA)
def test_gram_on_a_device(name, view, device):
    check_contract(*build(name, lambda X: (X, {"device": device})), view)


@VIEWS
@pytest.mark.parametrize("name", ["dense", "mostly constant", "wide"])
@pytest.mark.xdist_group("cluster")
def test_gram_on_a_cluster(name, view, client):
    with connected() as cluster:
        gram, matrix = build(name, lambda X: (Shards(cluster, da.from_array(X, (150, -1), asarray=False)), {}))
        assert isinstance(gram, ShardedGram)
        check_contract(gram, matrix, view)


def check_contract(gram, matrix, view):
    random = np.random.default_rng(1)
    if view == "subset":
        kept = random.permutation(gram.size)[:400]
        gram, matrix = gram.subset(kept), matrix[np.ix_(kept, kept)]
    gram = gram.rough() if view == "rough" else gram
    error = 6 * np.finfo(gram.dtype).eps * gram.sensitivity().max()
    assert error < (1e-3 if view == "rough" else 1e-12)
    rows, columns = random.integers(gram.size, size=301), random.integers(gram.size, size=531)
    assert gram.size == len(matrix)
    assert_allclose(gram.diagonal(), matrix.diagonal(), atol=error)
    assert_allclose(gram.block(rows, columns), matrix[np.ix_(rows, columns)], atol=error)
    for weights in (random.normal(size=531), random.normal(size=(531, 3))):
        expected = matrix[np.ix_(rows, columns)] @ weights
        assert_allclose(gram.matvec(rows, columns, weights), expected, atol=30 * error)
    values, bound = gram.bounded_matvec(rows, columns, weights[:, 0].copy())
    assert (abs(values - expected[:, 0]) <= bound + 1e-12).all()
    assert (gram.matvec(rows, columns[:0], np.zeros(0)) == 0).all()
    for square in (gram.square(rows, Workspace()), gram.filled(rows, Workspace())):
        weights, out = random.normal(size=301), np.zeros(301)
        add_rows(square, weights, out)
        assert_allclose(out, matrix[np.ix_(rows, rows)] @ weights, atol=30 * error)


@pytest.mark.parametrize("rough", [False, True])
@pytest.mark.parametrize("name", [*DATA, "callable"])
def test_a_product_against_other_rows(name, rough):
    (gram, matrix), random = build(name), np.random.default_rng(1)
    gram, X = gram.rough() if rough else gram, DATA.get(name, DATA["dense"])()
    rows, columns, weights = (
        random.integers(gram.size, size=99),
        random.integers(gram.size, size=77),
        random.normal(size=77),
    )
    others, expected = X[CHOSEN[columns]], matrix[np.ix_(rows, columns)] @ weights
    assert_allclose(gram.against(rows, others, weights), expected, atol=1e-4 if rough else 1e-12)
    values, bound = gram.bounded_against(rows, others, weights)
    assert (abs(values - expected) <= bound).all()


@pytest.mark.parametrize("name", ["dense", "float32"])
def test_a_movable_square_is_that_of_whichever_rows_it_is_given(name):
    (gram, matrix), random = build(name), np.random.default_rng(1)
    square = gram.movable_square(150)
    for size in (150, 7, 64, 33):
        rows, weights, out = random.integers(gram.size, size=size), random.normal(size=size), np.zeros(size)
        retarget(square, rows)
        add_rows(square, weights, out)
        assert_allclose(out, matrix[np.ix_(rows, rows)] @ weights, atol=1e-12)


@pytest.mark.parametrize("X", [noisy(2300, 5)[0], counts(2300, 3000, 30)], ids=["dense", "sparse"])
def test_the_symmetric_product_is_the_plain_one(X):
    everyone, weights = np.arange(2300), np.random.default_rng(0).normal(size=(2300, 1))
    gram = bind(RBF(0.2), X, everyone)
    assert_allclose(gram.times(weights), gram.matvec(everyone, everyone, weights), atol=1e-11)
    assert_allclose(gram.rough().times(weights), gram.times(weights), atol=1e-3)
