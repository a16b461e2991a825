"""The loss of a private name of scikit-learn costs speed, "auto" and max_time, and nothing else."""

import re
from pathlib import Path

import pytest

from tests.problems import noisy
from tests.search.test_search import GRID, assert_same_search
from widemargin import SVC, GridSearchCV, plot
from widemargin.search import sklearn_internals
from widemargin.search.sklearn_internals import NAMES, Private
from widemargin.search.trials import Trials


def test_the_names_are_there_today():
    assert sklearn_internals.missing() == []


def test_no_private_name_is_imported():
    private = re.compile(r"^\s*(from|import) sklearn.*[. ]_\w", re.MULTILINE)
    for module in (sklearn_internals, plot):
        for file in Path(module.__file__).parent.glob("*.py"):
            assert not private.search(file.read_text()), file


@pytest.mark.parametrize("role", NAMES)
@pytest.mark.parametrize("lost", [Private("sklearn._gone", "name"), Private("sklearn.base", "BaseEstimator._gone")])
def test_without_a_name_the_plain_search_runs(role, lost, monkeypatch):
    monkeypatch.setitem(NAMES, role, lost)
    monkeypatch.setattr(Trials, "run", lambda *_: pytest.fail("our own search ran"))
    assert_same_search(SVC(), {"C": [1, 10]}, *noisy(), cv=2)
    for search in (GridSearchCV(SVC(), "auto"), GridSearchCV(SVC(), GRID, max_time=9)):
        with pytest.raises(ValueError, match=r"'auto' and max_time need .* lacks"):
            search.fit(*noisy())
