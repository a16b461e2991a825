import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from tests.problems import counts, noisy, rbf
from widemargin.backends.cluster.shards import Shards, connected
from widemargin.backends.cpu.closures import call
from widemargin.gram.binding import bind, bind_on_cluster
from widemargin.gram.class_blocks import ClassBlocks
from widemargin.gram.linear import LinearGram
from widemargin.gram.row_source import exact_product
from widemargin.gram.sharded import ShardedGram
from widemargin.gram.square import PADDING, Workspace, add_rows
from widemargin.gram.store import Store
from widemargin.kernels import RBF
from widemargin.runtime.jit import jit

ROWS = 700
CHOSEN = np.random.default_rng(0).permutation(ROWS)[:-20]
DATA = {
    "dense": lambda: noisy(ROWS, 7)[0] + 100,
    "float32": lambda: noisy(ROWS, 7)[0].astype(np.float32),
    "mostly constant": lambda: counts(ROWS, 120, 8).toarray() + 3,
    "banded": lambda: counts(ROWS, 500, 70).toarray() / 3,
    "nested": lambda: np.random.default_rng(0).normal(size=(ROWS, 203)) / 9,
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
    return gram, matrix[np.ix_(chosen, chosen)]


VIEWS = pytest.mark.parametrize("view", ["whole", "subset", "rough"])


@VIEWS
@pytest.mark.parametrize("name", [*DATA, "precomputed", "callable", "linear", "linear sparse"])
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
    values, bound, _ = gram.product(rows, columns, weights[:, 0].copy())
    assert (abs(values - expected[:, 0]) <= bound + 1e-12).all()
    assert (gram.matvec(rows, columns[:0], np.zeros(0)) == 0).all()
    for square in (gram.square(rows, Workspace()), gram.filled(rows, Workspace())):
        weights, out = random.normal(size=301), np.zeros(301)
        add_rows(square, weights, out, out)
        assert_allclose(out, matrix[np.ix_(rows, rows)] @ weights, atol=30 * error)
    wide = np.empty((len(rows) + 1, gram.width_for(len(columns))), gram.dtype)
    gram.filler(columns)(rows, wide)
    assert_allclose(wide[: len(rows), : len(columns)], matrix[np.ix_(rows, columns)], atol=error)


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


@jit
def call_closure(closure, arguments):
    call(closure, arguments)


def retarget(square, number, rows, layout):
    square.slots[:-1] = -1
    square.slots[-1] = 0
    call_closure(square.retarget, (number, rows, layout))


def assert_square_is(square, expected):
    weights, out = np.random.default_rng(0).normal(size=len(expected)), np.zeros(len(expected))
    add_rows(square, weights, out, out)
    assert_allclose(out, expected @ weights, atol=1e-11 if square.values.dtype == float else 1e-4)


def form_of(name, rough):
    gram, matrix = build(name)
    return gram.rough() if rough else gram, matrix


ROUGH = pytest.mark.parametrize("rough", [False, True])


@ROUGH
@pytest.mark.parametrize("name", ["dense", "float32", "mostly constant", "sparse"])
def test_a_movable_square_is_that_of_whichever_rows_it_is_given(name, rough):
    gram, matrix = form_of(name, rough)
    square = gram.movable_square(150, Workspace())
    for size in (150, 7, 64, 33):
        rows = np.random.default_rng(size).integers(gram.size, size=size)
        retarget(square, 0, rows, rows)
        assert_square_is(square, matrix[np.ix_(rows, rows)])


@ROUGH
@pytest.mark.parametrize("gap", [0, 5])
@pytest.mark.parametrize("name", ["nested", "wide", "precomputed", "callable"])
def test_the_square_of_two_classes_is_put_together_from_their_blocks(name, gap, rough):
    gram, matrix = form_of(name, rough)
    members = np.split(np.random.default_rng(0).permutation(gram.size), [1, 129, 150, 200])
    firsts, seconds = np.array([0, 1, 1, 3]), np.array([4, 3, 4, 4])
    square, _ = ClassBlocks(gram, members, np.array([0, 1, 3, 4])).square(firsts, seconds, 640 + PADDING, Workspace())
    for number, (first, second) in enumerate(zip(firsts, seconds, strict=True)):
        rows = np.concatenate([members[first], np.full(gap, -1), members[second], np.full(3, -1)])
        retarget(square, number, rows, rows)
        weights, out = np.where(rows < 0, 0, np.cos(rows)), np.zeros(len(rows))
        add_rows(square, weights, out, out)
        expected = np.where(rows < 0, 0, matrix[np.ix_(rows, rows)] @ weights)
        assert_allclose(out, expected, atol=1e-4 if rough else 1e-11)


@pytest.mark.parametrize("name", [name for name in DATA if name not in ("wide", "sparse with an offset")])
def test_compiled_code_recomputes_a_product_in_float64(name):
    gram, matrix = form_of(name, rough=True)
    random = np.random.default_rng(1)
    check = gram.check(np.arange(gram.size))
    for height, width, shared in (600, 650, 590), (170, 600, 0), (1, 3, 1), (133, 130, 70):
        rows, columns = random.integers(gram.size, size=height), random.integers(gram.size, size=width)
        rows[:shared] = columns[:shared]
        weights, out = random.normal(size=width), np.empty(height)
        exact_product(check.checker, check.positions[rows], check.positions[columns], weights, shared, out)
        assert_allclose(out, matrix[np.ix_(rows, columns)] @ weights, atol=1e-11)


@ROUGH
@pytest.mark.parametrize(("width", "height"), [(680, 680), (680, 90), (201, 201), (301, 70)])
@pytest.mark.parametrize("name", ["nested", "wide", "callable"])
def test_a_store_gives_the_plain_values_whatever_it_has_dropped(name, width, height, rough):
    gram, matrix = form_of(name, rough)
    store = Store(gram, width, height)
    random = np.random.default_rng(0)
    for _ in range(12):
        focus = random.permutation(gram.size)[: random.integers(1, width + 1)]
        store.focus(focus)
        chosen = random.choice(focus, random.integers(1, height + 1))
        store.load(chosen)
        assert_square_is(store.square(chosen, Workspace()), matrix[np.ix_(chosen, chosen)])
        rows, columns = (random.integers(gram.size, size=random.integers(1, 900)) for _ in range(2))
        weights = random.normal(size=len(columns))
        values, bound, _ = store.product(rows, columns, weights)
        assert (abs(values - matrix[np.ix_(rows, columns)] @ weights) <= bound + 1e-12).all()
        assert bound.max() < 0.01


def test_a_store_with_room_computes_each_value_once():
    gram, _ = form_of("nested", rough=True)
    store = Store(gram, gram.size, gram.size)
    batches = np.array_split(np.random.default_rng(0).permutation(gram.size), 17)
    for rows in batches * 2:
        store.load(rows)
    assert store.take_count() == (gram.size**2 + sum(len(rows) ** 2 for rows in batches)) / 2
    everyone = np.arange(gram.size)
    assert store.product(everyone, everyone, np.ones(gram.size)).computed == 0


@ROUGH
@pytest.mark.parametrize("signs", ["mixed", "positive", "negative"])
@pytest.mark.parametrize("X", [noisy(4000, 150)[0] / 9, counts(4000, 3000, 150)], ids=["dense", "sparse"])
def test_the_symmetric_product_is_the_plain_one(X, signs, rough, monkeypatch):
    monkeypatch.setattr("widemargin.gram.symmetric._BAND_SECONDS", 0)
    random = np.random.default_rng(0)
    everyone, weights = np.arange(4000), random.normal(size=4000)
    weights = {"mixed": weights, "positive": abs(weights), "negative": -abs(weights)}[signs]
    exact = bind(RBF(0.02), X, everyone)
    gram = exact.rough() if rough else exact
    assert_allclose(gram.times(weights), exact.matvec(everyone, everyone, weights), atol=1e-3 if rough else 1e-11)
    rows, columns = random.integers(4000, size=(2, 4000))  # with repeats
    values, bound, computed = gram.product(rows, columns, weights)
    assert (abs(values - exact.matvec(rows, columns, weights)) <= bound).all()
    assert computed < 0.95 * 4000**2
