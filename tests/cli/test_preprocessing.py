import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.preprocessing import MaxAbsScaler

from widemargin import load
from widemargin.columns.consistency import check_data_model
from widemargin.columns.preprocessing import SparsePreprocessor
from widemargin.columns.task import Roles
from widemargin.columns.training_set import TrainingSet
from widemargin.tables.source import Source


def test_sparse_scaling_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    train = sp.random_array((20, 60), density=0.04, format="csr", rng=random, data_sampler=random.standard_normal)
    test = sp.random_array((20, 60), density=0.5, format="csr", rng=random)
    ours = SparsePreprocessor().fit(train)
    theirs = MaxAbsScaler().fit(train)
    assert ours.columns_.dtype == np.int64
    assert_array_equal(ours.columns_, np.flatnonzero(train.toarray().any(axis=0)))
    assert_array_equal(ours.scales_for(60), theirs.scale_)
    assert_array_equal(ours.scales_for(30), theirs.scale_[:30])
    assert_array_equal(ours.transform(test).toarray(), test.toarray() / theirs.scale_)


@pytest.mark.parametrize(
    "train",
    [sp.csr_array((1, 2)), sp.csr_array(([0.0], [1], [0, 1]), shape=(1, 2))],
    ids=["no entry", "a stored zero"],
)
def test_columns_without_a_value_stay_as_they_are(train):
    wider = sp.csr_array([[2.0, -3.0, 4.0]])
    assert_array_equal(SparsePreprocessor().fit(train).transform(wider).toarray(), wider.toarray())


def test_reading_and_scaling_follow_the_values_not_the_columns(tmp_path):
    columns = np.sort(np.random.default_rng(0).choice(2**27, (2000, 10), replace=False) + 1)
    lines = [f"{at % 2} " + " ".join(f"{column}:4" for column in row) for at, row in enumerate(columns)]
    (tmp_path / "a").write_text("\n".join(lines))
    tracemalloc.start()
    try:
        data = TrainingSet.read(Source(tmp_path / "a", "a"), Roles(), scale=True)
        scaled = data.preprocessor.fit_transform(data.X)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (scaled.data == 1).all()
    assert peak < 16 * 2**20  # a single byte for each column would be 128 MiB
    assert len(pickle.dumps(data.preprocessor)) < 20 * columns.size


@pytest.mark.parametrize("columns", [[0], [2, 0], [0, 0], [-1, 2], [0, 3], [0.0, 2.0], [[0, 2]]], ids=str)
def test_unsound_scaled_columns_are_refused(run, columns):
    run("train a -o m --scale", a="1 1:2 3:1\n-1 1:-4\n")
    model = load("m")
    assert_array_equal(model.preprocessor.columns_, [0, 2])
    model.preprocessor.columns_ = np.array(columns)
    with pytest.raises(ValueError, match="altered"):
        check_data_model(model)
