import doctest

from widemargin.columns import model


def test_the_example_in_the_docstring_runs():
    result = doctest.testmod(model)
    assert result.attempted
    assert not result.failed
