import json

import numpy as np
import pytest

from widemargin import SVC, load

TRAIN = "+1 1:2 2:0.1\n+1 1:1.5\n-1 1:-2 3:0.1\n-1 1:-1\n"


@pytest.mark.parametrize("model", ["svc", "svc --scale", "logistic", "perceptron"])
@pytest.mark.parametrize("test", ["1 1:2\n-1 1:-2\n", "\ufeff1 1:2 9:0.1\r\n\r\n-1 0:0.1 1:-2 # note\r\n"])
def test_a_test_file_may_use_other_features(run, model, test):
    run(f"train a -o m --model {model}", a=TRAIN)
    assert json.loads(run("evaluate m b --json", b=test).stdout)["accuracy"] == 1
    assert run("predict m b").stdout == "prediction\n1\n-1\n"


def test_a_new_feature_counts_in_the_distance(run):
    run("train a -o m --gamma 0.5", a=TRAIN)
    X = np.array([[2, 0.1, 0, 0], [1.5, 0, 0, 0], [-2, 0, 0.1, 0], [-1, 0, 0, 0]])
    expected = SVC(gamma=0.5).fit(X, [1, 1, -1, -1]).decision_function([[1, 0, 0, 1]])[0]
    assert float(run("predict m b --scores", b="1 1:1 4:1\n").stdout.split(",")[-1]) == pytest.approx(expected)
    assert list(load("m").predict(X[:, :3])) == [1, 1, -1, -1]


def test_feature_zero_keeps_its_place(run):
    run("train a -o m", a="1 0:1 1:-1\n-1 0:-1 1:1\n")
    assert "100.00%" in run("evaluate m b", b="-1 1:1\n1 1:-1\n").stdout


@pytest.mark.parametrize("line", ["1 1:x", "1 3:1 2:1", "one 1:1", "1 1:nan", "1 99999999999:1"])
def test_a_bad_line_is_named(run, line):
    assert "a, line 5" in run("train a -o m", 1, a=TRAIN + line + "\n" + TRAIN).stderr


def test_a_huge_feature_number_is_refused(run):
    assert "limit" in run("train a -o m", 1, a=TRAIN + "1 2000000000:1\n").stderr
