"""Long work is cut up so that it can be stopped, and where it is cut changes no result."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from tests.problems import counts, noisy
from widemargin.backends.cpu import pairwise as pairwise_module
from widemargin.backends.cpu.pairwise import Pairwise, lane_weights
from widemargin.kernels import RBF
from widemargin.runtime import threads
from widemargin.runtime.arrays import FLOAT64
from widemargin.runtime.matrices import canonical

ROWS = 1100  # three runs of lanes


def with_column(X, column):
    return canonical(sp.hstack([X, column[:, None]], "csr"))


def merged_rows(count, filled):
    return with_column(counts(count, 100_000, filled), 1e9 * (np.arange(count) % 3 == 0))


DATA = {
    "dense": lambda: noisy(ROWS, 7)[0],
    "compressed": lambda: counts(ROWS, 120, 8).toarray(),
    "indexed": lambda: counts(ROWS, 5000, 8),
    "centred": lambda: with_column(counts(ROWS, 5000, 8), 1e9 + np.arange(ROWS) % 3),
    "merged": lambda: merged_rows(ROWS, 8),
}


def everything(X):
    everyone = np.arange(ROWS)
    some = np.arange(23)
    pairwise = Pairwise(RBF(0.2).traced(), X, everyone)
    other_form = X[:23].toarray() if sp.issparse(X) else sp.csr_array(X[:23])
    rows = pairwise.foreign_rows(other_form, some, FLOAT64)
    panel, lanes = pairwise.panel(everyone, FLOAT64)
    weights = lane_weights(np.sin(everyone), panel, lanes)
    return [
        pairwise.sensitivity,
        pairwise.store(rows, some, panel),
        pairwise.multiply(rows, some, panel, weights),
        *pairwise.multiply_both_ways(rows, some, panel, weights, np.cos(some)),
    ]


@pytest.mark.parametrize("name", DATA)
def test_short_slices_give_the_same_bits(name, monkeypatch):
    X = DATA[name]()
    expected = everything(X)
    monkeypatch.setattr(threads, "_HAND_OFF_SECONDS", 1e-9)
    monkeypatch.setattr(threads, "_SLICE_SECONDS", 1e-5 if name == "dense" else 1e-4)
    monkeypatch.setattr(pairwise_module, "_LONGEST_CALL_SECONDS", 1e-9)
    for found, whole in zip(everything(X), expected, strict=True):
        assert_array_equal(found, whole)


@pytest.mark.parametrize("name", DATA)
def test_setting_up_can_be_stopped(name):
    X = DATA[name]()
    with threads.until(-np.inf), pytest.raises(threads.OutOfTimeError):
        Pairwise(RBF(0.2).traced(), X, np.arange(ROWS))


@pytest.mark.parametrize("method", ["store", "multiply", "multiply_both_ways"])
def test_long_rows_merged_with_many_lanes_meet_checkpoints(method, monkeypatch):
    """Counts the steps of merging between checkpoints, with a sweep that does none of them."""
    lanes = np.arange(40_000)
    some = np.arange(8)
    pairwise = Pairwise(RBF(0.2).traced(), merged_rows(len(lanes), 4), lanes)
    assert pairwise.tiling.merged
    rows = pairwise.foreign_rows(merged_rows(len(some), 5000), some, FLOAT64)
    panel, _ = pairwise.panel(lanes, FLOAT64)
    steps = [0]

    def sweep(rows, which, panel, *_):
        entries = (rows.starts[which + 1] - rows.starts[which]).sum()
        steps[-1] += entries * (panel.runs[:, 1] - panel.runs[:, 0]).sum()

    monkeypatch.setattr(pairwise_module, "compiled_sweep", lambda *_: sweep)
    monkeypatch.setattr(threads, "raise_if_cancelled", lambda: steps.append(0))
    weights = np.ones((1, panel.norms.shape[1]))
    arguments = {"store": (), "multiply": (weights,), "multiply_both_ways": (weights, np.ones(len(some)))}
    getattr(pairwise, method)(rows, some, panel, *arguments[method])
    assert sum(steps) == len(rows.values) * panel.norms.shape[1]
    assert max(steps) < 2e7  # a tenth of a second, at 5 ns each
