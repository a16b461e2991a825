"""``widemargin compile``. All its examples take minutes, so these tests check them and run a few."""

import pytest
from click.testing import CliRunner

import widemargin
from tests.test_hostile_machines import output_of, start
from widemargin.cli import examples, filling, main
from widemargin.estimators.kernel_based import NAMED_KERNELS
from widemargin.runtime import claims, code_files, workers

_FEW = """
from widemargin.cli import examples
examples.everything = lambda: [examples.Example("LinearSVC", {}), examples.Example("LogisticRegression", {}, classes=3)]
"""


def test_the_examples_are_valid_and_name_every_estimator_and_kernel():
    fits = [example for example in examples.everything() if isinstance(example, examples.Example)]
    for example in fits:
        getattr(widemargin, example.model)(**example.parameters)._validate_params()
    estimators = {name for name in widemargin.__all__ if hasattr(getattr(widemargin, name), "fit")}
    assert {example.model for example in fits} == estimators - {"GridSearchCV"}
    assert {example.parameters.get("kernel") for example in fits} >= set(NAMED_KERNELS)


def test_a_fit_compiles_nothing_afterwards_and_a_failed_worker_loses_nothing(tmp_path):
    compile_ = """
from widemargin.cli import main
from widemargin.runtime import workers
workers._PROGRAM = "raise SystemExit(1)"
main(["compile", "--jobs", "2"])
"""
    fit = """
import widemargin
from sklearn.datasets import load_iris
from widemargin.runtime import compiling
widemargin.LogisticRegression().fit(*load_iris(return_X_y=True))
print(compiling._state.missed)
"""
    assert str(tmp_path) in output_of(start(_FEW + compile_, NUMBA_CACHE_DIR=str(tmp_path)))
    assert output_of(start(fit, NUMBA_CACHE_DIR=str(tmp_path))).strip() == "0"


def test_an_example_whose_code_is_taken_is_put_off():
    finished = []

    class Example(str):
        def run(self, *, certify):
            if self == "first" and not finished:
                raise claims.TakenError
            finished.append(self)

    filling._run([Example("first"), Example("second")], certify=False)
    assert finished == ["second", "first"]


@pytest.mark.parametrize("fault", ["no folder", "full disk"])
def test_it_fails_if_the_code_cannot_be_kept(monkeypatch, tmp_path, fault):
    monkeypatch.setattr(examples, "everything", list)
    monkeypatch.setattr(workers, "affordable", lambda _: 0)
    if fault == "no folder":
        monkeypatch.setattr(code_files, "folders", lambda: code_files.Folders((tmp_path,), None))
    else:
        monkeypatch.setattr(code_files, "failed_writes", ["No space left on device"])
    result = CliRunner().invoke(main, ["compile"])
    assert result.exit_code == 1
    assert ("NUMBA_CACHE_DIR" if fault == "no folder" else "No space") in result.stderr
