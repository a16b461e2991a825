import dataclasses
import json
import re

import pytest

from widemargin import SVC, Certificate

FIGURES = dataclasses.asdict(Certificate.unknown())


@pytest.fixture
def trained(run, monkeypatch):
    """The result of a training whose fit had no time for its certificate."""
    fit = SVC.fit

    def fit_without_certificate(self, X, y):
        fit(self, X, y)
        self.fit_report_ = dataclasses.replace(self.fit_report_, **FIGURES)
        return self

    monkeypatch.setattr(SVC, "fit", fit_without_certificate)
    return run("train a -o m --report r.html", a="1 1:2\n1 1:1\n-1 1:-2\n-1 1:-1\n")


def test_train_and_its_page_say_unknown(trained, tmp_path):
    assert "duality gap unknown." in trained.stderr
    page = (tmp_path / "r.html").read_text()
    assert page.count("<td>unknown</td>") == len(FIGURES)
    assert "<td>nan</td>" not in page


def test_inspect_says_unknown(trained, run):
    text = run("inspect m").stdout
    certificate = json.loads(run("inspect m --json").stdout)["certificate"]
    for name in FIGURES:
        assert re.search(rf"{name} +unknown\n", text)
        assert certificate[name] is None
