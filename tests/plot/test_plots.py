import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.problems import noisy, wavy
from widemargin import SVC, LinearSVC, NuSVR, OneClassSVM, plot
from widemargin.estimators.margins import signed_margins


@pytest.fixture
def ax():
    ax = Figure().subplots()
    yield ax
    ax.figure.savefig(io.BytesIO())


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_two_named_features_of_a_pipeline_with_awkward_labels(ax):
    X, y = noisy(classes=3)
    frame, labels = pd.DataFrame(X, columns=list("abcd")), np.array(["$\\x$", "_b", "c"])[y]
    model = make_pipeline(StandardScaler(), SVC()).fit(frame, labels)
    assert plot.decision_boundary(model, frame, labels, features=("d", "a"), ax=ax) is ax
    assert (ax.get_xlabel(), len(legend(ax))) == ("d", 5)
    with pytest.raises(ValueError, match="not all among"):
        plot.decision_boundary(model, frame, labels, features=("z", 0), ax=ax)


def test_rings_are_on_the_support_vectors(ax):
    X, _ = noisy(features=2)
    model = OneClassSVM(nu=0.2).fit(X)
    plot.decision_boundary(model, X, ax=ax)
    assert (ax.collections[-1].get_offsets() == X[model.bounded_support_]).all()


def test_the_tube_that_nu_found_is_drawn(ax):
    X, y = wavy()
    assert "tube" in legend(plot.regression(NuSVR().fit(X, y), X, y, feature=1, ax=ax))


@pytest.mark.parametrize("model", [SVC(), LinearSVC(multi_class="crammer_singer")])
@pytest.mark.parametrize("classes", [2, 4])
def test_margins_are_what_slack_measures(model, classes, ax):
    X, y = noisy(classes=classes)
    assert np.allclose(np.maximum(0, 1 - signed_margins(model.fit(X, y), X, y)), model.slack(X, y))
    assert len(legend(plot.margins(model, X, y, ax=ax))) == classes
