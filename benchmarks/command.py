"""The command as a whole process, beside LIBSVM's and beside a few lines of Python."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from sklearn.datasets import dump_svmlight_file

from benchmarks.data import Data
from benchmarks.measure import figure, isolated, seconds, table
from benchmarks.scaling import noisy_waves

WIDEMARGIN = Path(sys.executable).with_name("widemargin")
TABLES = {
    "penguins": ("species", "accuracy"),
    "titanic": ("Survived", "accuracy"),
    "housing": ("median_house_value", "r2"),
}
_IN_PYTHON = """
import sys, pandas, widemargin
widemargin.load(sys.argv[1]).predict(pandas.read_csv(sys.argv[2]))
"""


def _run(*command):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout


def _cost(*command):
    """Seconds, and peak memory in MiB."""
    started, process = time.perf_counter(), subprocess.Popen(command)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def _training(folder, scratch):
    X, y, *_ = Data("a9a", sparse=True).load(folder)
    dump_svmlight_file(X, y, str(data := scratch / "a9a"), zero_based=False)
    ours = WIDEMARGIN, "train", data, "-o", scratch / "model", "--gamma", 1 / X.shape[1]
    _run(*ours)
    row = ["`train` on a9a, and `svm-train` with the same parameters", seconds(lambda: _run(*ours), 10)]
    if not shutil.which("svm-train"):
        return [row[0], f"{row[1]:.2f} s", "not installed", ""]
    theirs = seconds(lambda: _run("svm-train", "-q", data, scratch / "theirs"))
    return [row[0], f"{row[1]:.2f} s", f"{theirs:.1f} s", f"{figure(theirs / row[1])} times faster"]


def _write_waves(path, rows):
    X, y = noisy_waves(rows, 8)
    pa.csv.write_csv(pa.table({f"x{at}": column.round(4) for at, column in enumerate(X.T)} | {"y": y}), path)


def _prediction(scratch):
    model, data, costs = scratch / "model", scratch / "rows.csv", []
    _write_waves(data, 5000)
    _run(WIDEMARGIN, "train", data, "--target", "y", "-o", model)
    for rows in (5000, 500_000, 5_000_000):
        isolated(_write_waves, data, rows)
        costs.append(_cost(WIDEMARGIN, "predict", model, data, "-o", scratch / "out.csv"))
    (ours, memory), (theirs, _) = costs[-1], _cost(sys.executable, "-c", _IN_PYTHON, model, data)
    title = "`predict` on 5 million CSV rows, and pandas with `predict`"
    return [
        [title, f"{ours:.1f} s", f"{theirs:.1f} s", f"{figure(ours / theirs)} of the time"],
        ["Its peak memory, and that for 500,000 rows", f"{memory:,.0f} MiB", f"{costs[1][1]:,.0f} MiB", ""],
    ]


def _tuning(path, scratch):
    """Hold out each fifth of a small table in turn, and one fifth of a large one."""
    (target, metric), (header, *lines) = TABLES[path.stem], path.read_text().splitlines()
    folds, scores, times = np.random.default_rng(0).permutation(len(lines)) % 5, [], []
    for fold in range(5 if len(lines) < 5000 else 1):
        for name, chosen in (("train.csv", folds != fold), ("test.csv", folds == fold)):
            (scratch / name).write_text("\n".join([header, *np.array(lines)[chosen]]))
        train = WIDEMARGIN, "train", scratch / "train.csv", "--target", target, "--tune", "-o", scratch / "model"
        times.append(seconds(lambda train=train: _run(*train), most=1))
        scores.append(
            json.loads(_run(WIDEMARGIN, "evaluate", scratch / "model", scratch / "test.csv", "--json"))[metric]
        )
    return [
        f"`train --tune` on {path.stem}",
        f"{np.median(times):.1f} s",
        "",
        f"held-out {metric} {np.mean(scores):.3f}",
    ]


def command(folder):
    with tempfile.TemporaryDirectory() as name:
        scratch, tables = Path(name), [folder / "files" / f"{stem}.csv" for stem in TABLES if folder]
        rows = [["`--help`", f"{seconds(lambda: _run(WIDEMARGIN, '--help'), 1):.2f} s", "", ""]]
        rows += [*isolated(_prediction, scratch), _training(folder, scratch)]
        rows += [_tuning(path, scratch) for path in tables if path.exists()]
    return table(["Whole process", "Ours", "The other", ""], rows)
