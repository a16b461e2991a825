"""A model file is never trusted, and a sound one is never refused."""

import copy
import json
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from libsvm import svmutil
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file

import widemargin as wm
from tests.formats.test_model_file import forge
from tests.problems import noisy
from widemargin.cli import main

SAMPLES = Path(__file__).parents[1] / "formats/samples"
QUERIES = pd.DataFrame(json.loads((SAMPLES / "version-1/expected.json").read_text())["queries"])
# These describe the fit, and no method reads them.
REMARKS = ("margin_", "n_iter_", "loo_errors_", "cv_results_", "mistakes_", "mistakes_per_pass_", "alphas")


def header_of(path):
    content = path.read_bytes()
    return json.loads(content[24 : 24 + struct.unpack("<Q", content[16:24])[0]])


def places(node, path=()):
    yield path, node
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield from places(child, (*path, key))


def replaced(place, value):
    def edit(header):
        for key in place[:-1]:
            header = header[key]
        header[place[-1]] = copy.deepcopy(value)

    return edit


def each_sample(test):
    return pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*/*.bin")), ids=lambda path: str(path)[-24:])(test)


@each_sample
def test_an_array_of_the_wrong_length_is_refused(sample, tmp_path):
    shapes = [(place, node) for place, node in places(header_of(sample)) if place[-1:] == ("shape",) and node]
    shapes = [
        (place, node)
        for place, node in shapes
        if node[-1] and not {*REMARKS, "free_support_", "bounded_support_"} & {*place}
    ]
    assert len(shapes) >= 2
    for place, shape in shapes:
        (path := tmp_path / "m").write_bytes(sample.read_bytes())
        forge(path, replaced(place, [*shape[:-1], shape[-1] - 1]))
        with pytest.raises(ValueError, match="valid model"):
            wm.load(path)


@each_sample
def test_a_forged_entry_is_refused_or_harmless(sample, tmp_path):
    rows = QUERIES if sample.name.startswith("table") else QUERIES[list("abcd")].to_numpy()
    entries = [
        place for place, _ in places(header_of(sample)) if place and not {"parameters", "fit_report_"} & {*place[:4]}
    ]
    random, refused = np.random.default_rng(0), 0
    for _ in range(100):
        (path := tmp_path / "m").write_bytes(sample.read_bytes())
        value = [None, -1, 0, 2**40, "x", "|b1", "<i8", [], {"float": "nan"}][random.integers(9)]
        forge(path, replaced(entries[random.integers(len(entries))], value))
        try:
            model = wm.load(path)
            methods = [name for name in ("predict", "decision_function", "predict_proba") if hasattr(model, name)]
            assert all(len(getattr(model, name)(rows)) == 4 for name in methods)
        except ValueError:
            refused += 1
    assert refused > 40


@pytest.fixture
def libsvm_text(tmp_path):
    X, y = noisy(60, classes=3)
    svmutil.svm_save_model(str(tmp_path / "m"), svmutil.svm_train(y, X, "-q"))
    return (tmp_path / "m").read_text()


def with_line(keyword, line):
    return lambda text: "".join(f"{line}\n" if old.startswith(keyword) else old for old in text.splitlines(True))


@pytest.mark.parametrize(
    "edit",
    [
        with_line("nr_sv", "nr_sv -5 100000 3"),
        with_line("nr_sv", "nr_sv 1 1 1"),
        with_line("label", "label 1 1 2"),
        with_line("label", "label 1 2"),
        with_line("label", "label 1.5 2 3"),
        with_line("gamma", "gamma 0.2 0.3"),
        with_line("gamma", "gamma 1_0"),
        with_line("gamma", "gamma 0.2\ncolour red"),
        with_line("gamma", "gamma 0.2\ngamma 0.3"),
        with_line("label", "label 0 1 2\nprobA 1 1 1"),
        lambda text: "rho 1 2 3\n" + with_line("rho", "")(text),
        lambda text: text.rstrip() + " # note\n",
    ],
)
def test_an_unsound_libsvm_model_is_refused(libsvm_text, edit, tmp_path):
    (tmp_path / "m").write_text(edit(libsvm_text))
    with pytest.raises(ValueError, match="not a valid LIBSVM model"):
        wm.load_libsvm(tmp_path / "m")


def test_two_classes_with_counts_that_are_no_counts_are_refused(tmp_path):
    wm.save_libsvm(wm.SVC().fit(*noisy()), path := tmp_path / "m")
    path.write_text(with_line("nr_sv", "nr_sv -5 100000")(path.read_text()))
    with pytest.raises(ValueError, match="not a valid LIBSVM model"):
        wm.load_libsvm(path)


def test_a_one_class_model_with_density_marks_loads(tmp_path):
    X, _ = noisy(200)
    svmutil.svm_save_model(path := str(tmp_path / "m"), theirs := svmutil.svm_train(np.ones(200), X, "-s 2 -b 1 -q"))
    assert "prob_density_marks" in Path(path).read_text()
    assert_array_equal(wm.load_libsvm(path).predict(X + 0.1), svmutil.svm_predict([], X + 0.1, theirs, "-q")[0])


@pytest.mark.parametrize("rows_with_feature_zero", [slice(None), slice(1)], ids=["all", "no support vector"])
def test_a_model_with_a_feature_zero_predicts_as_libsvm_does(rows_with_feature_zero, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = noisy(80)
    first = np.zeros(80)
    first[rows_with_feature_zero] = 1e-3
    X[0], X[:, 0] = X[y == 0].mean(axis=0), first * X[:, 0]
    X[0, 0] = 1e-3
    dump_svmlight_file(X, y, "a", zero_based=True)
    for command in ("train a -o m", "export m --format libsvm -o l"):
        result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
    theirs = svmutil.svm_predict([], [dict(enumerate(row)) for row in X], svmutil.svm_load_model("l"), "-q")
    wm.save_libsvm(wm.load_libsvm("l"), "again")
    for ours in (wm.load_libsvm("l"), wm.load_libsvm("again")):
        assert_array_equal(ours.predict(X), theirs[0])
        assert_allclose(ours.decision_function(X), wm.load("m").decision_function(X), atol=1e-10)
