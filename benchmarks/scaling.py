"""Ten times the rows, narrower vector instructions, one thread, and a cluster."""

import os
import time
from functools import partial
from unittest import mock

import numpy as np
import psutil

import widemargin
from benchmarks import workloads
from benchmarks.measure import figure, fit_cost, isolated, peak_mebibytes, table

TARGETS = {
    "the host's": {},
    "AVX2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"},
    "baseline x86-64": {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"},
}


def noisy_waves(rows, features, seed=0):
    """Classes that overlap, so that the support vectors grow with the rows."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features))
    return X, np.sin(X[:, 0] * 2) + X[:, 1] * X[:, 2] + 0.3 * random.normal(size=rows) > 0


def _fit(X, y, **parameters):
    model = widemargin.SVC(**parameters)
    model.fit(X[:12_000], y[:12_000])
    cost = fit_cost(partial(model.fit, X, y))
    assert model.fit_report_.status == "converged"
    return *cost, len(y) * len(model.support_), model.fit_report_.kernel_values


def _grow(rows):
    return _fit(*noisy_waves(rows, 10))


def growth(_):
    found = {rows: isolated(_grow, rows) for rows in (50_000, 150_000, 500_000)}
    first_seconds, _, first_floor, _ = found[50_000]
    lines = [
        [f"{rows:,}", *map(figure, (seconds, seconds / first_seconds, floor / first_floor, values / floor, memory))]
        for rows, (seconds, memory, floor, values) in found.items()
    ]
    return table(["Rows x 10", "Fit, s", "Time's growth", "Floor's growth", "Kernel values / floor", "Peak MiB"], lines)


def _on_threads(workload, folder):
    X, y, *_ = workload.data.load(folder)
    return " / ".join(figure(_fit(X, y, **workload.parameters, n_jobs=n_jobs)[0]) for n_jobs in (1, 2))


def instructions(folder):
    chosen, lines = [workloads.TWO_CLASSES[i] for i in (1, 5)], []
    for title, settings in TARGETS.items():
        with mock.patch.dict(os.environ, settings):
            lines.append([title, *(isolated(_on_threads, workload, folder) for workload in chosen)])
    return table(["Fit on 1 / 2 threads, s", *(workload.title for workload in chosen)], lines)


def _traffic():
    """Every process is local, so loopback carries all that they send."""
    return psutil.net_io_counters(pernic=True)["lo"].bytes_recv


def _on_two_workers(rows, features):
    import dask.array as da
    from distributed import Client

    from widemargin.solvers.dual.cluster import ClusterScores

    chunks = [partial(noisy_waves, rows // 10, features, seed) for seed in range(10)]
    X, y = (np.concatenate(parts) for parts in zip(*(chunk() for chunk in chunks), strict=True))
    alone = _fit(X, y, n_jobs=1)[0]
    rounds, plain = [], ClusterScores.improve

    def counted(self, *arguments):
        before, started = _traffic(), time.perf_counter()
        gain = plain(self, *arguments)
        rounds.append((_traffic() - before, time.perf_counter() - started))
        return gain

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        lazy = da.map_blocks(
            lambda block_id: chunks[block_id[0]]()[0], chunks=((rows // 10,) * 10, (features,)), meta=X[:0]
        )
        model = widemargin.SVC().fit(lazy[:30_000], y[:30_000])
        with mock.patch.object(ClusterScores, "improve", counted):
            memory, report = peak_mebibytes(partial(model.fit, lazy, y), every=0.05), model.fit_report_
    assert widemargin.certify(model, X, y).kkt_violation <= model.tol
    sent, seconds = np.array(rounds).T
    figures = alone, report.seconds, alone / report.seconds, np.median(sent) / 2**20, sent.max() / 2**20, seconds.min()
    sizes = " / ".join(f"{size:,.0f}" for size in (memory, X.nbytes / 2**20, model.support_vectors_.nbytes / 2**20))
    return [f"{rows:,} x {features}", *map(figure, figures[:3]), len(rounds), *map(figure, figures[3:]), sizes]


def cluster(_):
    header = ["Rows", "One thread, s", "Two workers, s", "x", "Rounds", "Median round, MiB", "Largest, MiB"]
    lines = [isolated(_on_two_workers, rows, 10) for rows in (200_000, 700_000)]
    return table([*header, "Shortest round, s", "Client's peak / data / support vectors, MiB"], lines)
