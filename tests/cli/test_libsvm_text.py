import pytest
from click.testing import CliRunner

from widemargin.cli import main

TRAIN = "+1 1:2 2:0.1\n+1 1:1.5\n-1 1:-2 3:0.1\n-1 1:-1\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, **files):
        for name, text in files.items():
            (tmp_path / name).write_text(text, newline="")
        return CliRunner().invoke(main, command.split(), catch_exceptions=False)

    return run


@pytest.mark.parametrize("test", ["1 1:2\n-1 1:-2\n", "\ufeff1 1:2 9:0.1\r\n\r\n-1 0:0.1 1:-2 # note\r\n"])
def test_a_test_file_may_use_other_features(run, test):
    assert run("train a -o m", a=TRAIN).exit_code == 0
    assert "100" in run("evaluate m b", b=test).stdout


def test_feature_zero_keeps_its_place(run):
    run("train a -o m", a="1 0:1 1:-1\n-1 0:-1 1:1\n")
    assert "100" in run("evaluate m b", b="-1 1:1\n1 1:-1\n").stdout


@pytest.mark.parametrize("line", ["1 1:x", "1 3:1 2:1", "one 1:1", "1 1:nan", "1 99999999999:1"])
def test_a_bad_line_is_named(run, line):
    result = run("train a -o m", a=TRAIN + line + "\n" + TRAIN)
    assert (result.exit_code, "a, line 5" in result.stderr) == (1, True)


def test_the_input_is_never_overwritten(run, tmp_path):
    assert run("train a -o a", a=TRAIN).exit_code == 2
    assert (tmp_path / "a").read_text() == TRAIN
