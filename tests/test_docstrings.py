"""The public docstrings, against the signatures, the fitted estimators and their own examples."""

import ast
import doctest
import inspect
import re
from pathlib import Path

import matplotlib
import pandas
import pytest
from matplotlib import pyplot

import widemargin
from tests.problems import noisy
from widemargin import kernels, losses, plot

INTERNALS = {"numba": "runtime/numba_internals.py", "sklearn": "search/sklearn_internals.py"}
# Each of these gives an estimator that takes it further attributes.
VARIANTS = [{}, {"kernel": "linear"}, {"probability": True}, {"n_centers": 10}]
OWN_VARIANTS = {
    kernels.FeatureMap: [{"kernel": kernels.Polynomial(2)}],
    widemargin.GridSearchCV: [{"estimator": widemargin.SVC(), "param_grid": {"C": [1, 2]}, "cv": 2}],
}


def is_ours(thing):
    return (inspect.isclass(thing) or inspect.isfunction(thing)) and thing.__module__.startswith("widemargin")


def exports(module):
    names = getattr(module, "__all__", [name for name in vars(module) if not name.startswith("_")])
    return {name: getattr(module, name) for name in names if is_ours(getattr(module, name))}


def methods(kind):
    for name in dir(kind):
        method = inspect.getattr_static(kind, name)
        method = inspect.unwrap(getattr(method, "__func__", getattr(method, "fn", method)))  # fn: under available_if
        if not name.startswith("_") and is_ours(method):
            yield method


PUBLIC = {name: thing for module in (widemargin, kernels, losses, plot) for name, thing in exports(module).items()}
CLASSES = {name: thing for name, thing in PUBLIC.items() if inspect.isclass(thing)}
ESTIMATORS = [name for name, kind in CLASSES.items() if hasattr(kind, "fit")]
METHODS = {method.__qualname__: method for kind in CLASSES.values() for method in methods(kind)}
EVERYTHING = PUBLIC | METHODS


def docstring(thing):
    """A method that has none inherits one, as in `help`. A class needs its own."""
    return inspect.cleandoc(thing.__doc__ or "") if inspect.isclass(thing) else inspect.getdoc(thing) or ""


def section(thing, title):
    parts = re.split(r"^(\w[\w ]*)\n-{3,}$", docstring(thing), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True)).get(title, "")


def entries(thing, title):
    heads = re.findall(r"^(\S[^:\n]*?)(?: :.*)?\n +\S", section(thing, title), flags=re.MULTILINE)
    return [name.lstrip("*\\") for head in heads for name in head.split(", ")]


def parameters(thing):
    if inspect.isclass(thing) and not inspect.isfunction(thing.__init__):
        return []
    return [name for name in inspect.signature(thing).parameters if name not in ("self", "cls")]


@pytest.mark.parametrize("name", EVERYTHING)
def test_the_documented_parameters_are_those_of_the_signature(name):
    thing = EVERYTHING[name]
    assert docstring(thing)
    assert sorted(entries(thing, "Parameters")) == sorted(parameters(thing))


def fitted_variants(kind):
    X, y = noisy(60)
    for options in OWN_VARIANTS.get(kind, VARIANTS):
        if set(options) <= set(parameters(kind)):
            yield kind(**options).fit(pandas.DataFrame(X, columns=list("abcd")), y)
            yield kind(**options).fit(X + 1e4, y)  # far from zero, for shift_ and planes_


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_fitted_attribute_is_documented(name):
    found = {
        attribute
        for model in fitted_variants(CLASSES[name])
        for attribute in dir(model)
        if attribute.endswith("_") and not attribute.startswith("_") and hasattr(model, attribute)
    }
    assert found
    assert not found - set(entries(CLASSES[name], "Attributes"))


@pytest.mark.parametrize("name", PUBLIC)
def test_every_class_and_function_has_an_example(name):
    assert ">>>" in section(PUBLIC[name], "Examples")


@pytest.mark.parametrize("name", [name for name, thing in EVERYTHING.items() if ">>>" in docstring(thing)])
def test_the_examples_run_as_written(name, tmp_path, monkeypatch):
    """Each starts with no names, so that a reader can paste it."""
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    examples = doctest.DocTestParser().get_doctest(docstring(EVERYTHING[name]), {}, name, None, None)
    said = []
    result = doctest.DocTestRunner(verbose=False).run(examples, out=said.append)
    pyplot.close("all")
    assert not result.failed, "".join(said)


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_private_names_of_other_libraries_are_imported_in_one_module_each():
    root = Path(widemargin.__file__).parent
    strays = []
    for path in root.rglob("*.py"):
        place = path.relative_to(root).as_posix()
        for name in imported_names(path):
            library, *parts = name.split(".")
            is_private = any(part.startswith("_") and not part.endswith("__") for part in parts)
            if is_private and INTERNALS.get(library, place) != place:
                strays.append(f"{place}: {name}")
    assert not strays
