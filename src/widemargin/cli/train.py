"""``widemargin train``"""

from __future__ import annotations

import ast
import contextlib
import os
from typing import Any

import click

import widemargin
from widemargin.cli.common import (
    DATA_FILE,
    OUTPUT_FILE,
    jobs_option,
    output_stream,
    reads_a_file,
    report_option,
    tell,
    tell_notes,
)
from widemargin.errors import import_extra

_CLASSIFIERS = {
    "svc": "SVC",
    "nu-svc": "NuSVC",
    "linear-svc": "LinearSVC",
    "logistic": "LogisticRegression",
    "kernel-logistic": "KernelLogisticRegression",
    "perceptron": "KernelPerceptron",
}
_REGRESSORS = {
    "svr": "SVR",
    "nu-svr": "NuSVR",
    "linear-svr": "LinearSVR",
    "ridge": "KernelRidge",
    "ridge-cv": "KernelRidgeCV",
}
_MODELS = {"classification": _CLASSIFIERS, "regression": _REGRESSORS, "novelty": {"one-class": "OneClassSVM"}}
_TASKS = {name: task for task, models in _MODELS.items() for name in models}


def _literal(text: str) -> Any:
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    with contextlib.suppress(ValueError):
        return float(text)
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)


def _names(_: Any, __: Any, values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.strip() for value in values for name in value.split(","))


def _columns(name: str, text: str) -> Any:
    return click.option(f"--{name}", multiple=True, callback=_names, metavar="COLUMNS", help=text)


@click.command()
@click.argument("file", type=DATA_FILE)
@click.option("-o", "--output", required=True, type=OUTPUT_FILE, help="The model file to write.")
@click.option("--target", metavar="COLUMN", help="A table's column to predict: a name, a number from 1, or 'last'.")
@click.option("--task", type=click.Choice(["classification", "regression"]), help="[default: from the target]")
@click.option("--model", "kind", type=click.Choice(list(_TASKS), case_sensitive=False), help="[default: svc or svr]")
@click.option(
    "--kernel", type=click.Choice(["rbf", "linear", "poly", "sigmoid", "laplacian", "chi2"]), help="[default: rbf]"
)
@click.option("-C", "--C", "C", type=float, help="The cost of slack; inf for a hard margin.")
@click.option("--gamma", type=_literal, metavar="FLOAT", help="The kernel's width, or 'scale' or 'auto'.")
@click.option("--degree", type=int)
@click.option("--coef0", type=float)
@click.option("--nu", type=float)
@click.option("--epsilon", type=float, help="The tube's half-width, on the standardised target.")
@click.option("--alpha", type=float, help="Ridge's regularisation.")
@click.option("--tol", type=float)
@click.option("--max-time", type=float, help="The most seconds for the fit, and for tuning.")
@click.option("--class-weight", type=click.Choice(["balanced"]))
@click.option("--probability", is_flag=True, default=None, help="Fit probabilities for svc and nu-svc.")
@click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="Any other parameter of the model.")
@click.option("--tune", is_flag=True, help="Choose C and gamma by cross-validation.")
@click.option("--cv", type=click.IntRange(2), metavar="K", help="Estimate the score on K folds.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Draws the folds.")
@_columns("features", "Use only these columns.")
@_columns("ignore", "Leave out these columns.")
@_columns("categorical", "Treat these columns as categories.")
@_columns("numeric", "Treat these columns as numbers.")
@click.option("--scale/--no-scale", default=None, help="[default: scale a table, and not LIBSVM text]")
@click.option("--scheduler", metavar="ADDRESS", help="Tune and fit on this Dask cluster.")
@click.option("--device", metavar="cuda[:N]", help="Compute kernel values on this GPU.")
@jobs_option
@report_option
@reads_a_file
def train(
    source: Any, output: str, report: str | None, kind: str | None, tune: bool, cv: int | None, **options: Any
) -> None:
    """Fit a model to FILE: a table (CSV, TSV, Parquet, Excel), LIBSVM text, or - for standard input."""
    from widemargin.cli.fitting import Fitting, build_estimator, connect
    from widemargin.columns.task import Roles
    from widemargin.columns.training_set import TrainingSet

    roles = Roles(**{name: options.pop(name) for name in Roles.__dataclass_fields__})
    if kind and roles.task not in (None, _TASKS[kind]):
        raise click.UsageError(f"--model {kind} is for {_TASKS[kind]}, not {roles.task}.")
    if kind == "one-class" and (tune or cv):
        raise click.UsageError("--tune and --cv need a target to score against, and one-class has none.")
    if report:
        import_extra("matplotlib", "plot")
    roles.task, seed = _TASKS.get(kind or "", roles.task), options.pop("seed")
    scale, scheduler, settings = options.pop("scale"), options.pop("scheduler"), options.pop("settings")
    options |= {key.strip(): _literal(value.strip()) for key, _, value in (one.partition("=") for one in settings)}
    given = {key: value for key, value in options.items() if value is not None}
    if tune and (fixed := [name for name in ("C", "gamma", "nu", "alpha") if name in given]):
        raise click.UsageError(f"--tune chooses {fixed[0]}, so do not give it too.")
    data = TrainingSet.read(source, roles, scale)
    model, X, y = data.model, data.rows.X[data.used], data.y
    tell(f"Task: {data.task}{f' into {len(model.labels)} classes' * bool(model.labels)}, on {len(data.used):,} rows.")
    tell_notes(source)
    fitting = Fitting(
        model, build_estimator(_MODELS[data.task][kind or next(iter(_MODELS[data.task]))], seed, given), X, y, seed
    )
    with connect(scheduler):
        fitting.run(tune=tune, folds=cv, on_cluster=bool(scheduler))
    widemargin.save(model, output)
    fit = model.estimator.fit_report_
    vectors = f", {len(model.estimator.support_):,} support vectors" if hasattr(model.estimator, "n_support_") else ""
    tell(
        f"{type(model.estimator).__name__}: {fit.status} in {fit.seconds:.2f} s{vectors}, "
        f"duality gap {fit.duality_gap:.3g}. Saved {output}."
    )
    if report:
        from widemargin.report.metrics import Evaluation
        from widemargin.report.page import render

        evaluation = Evaluation.of(model, [data.rows], in_detail=True)
        with output_stream(report) as stream:
            title = f"{os.path.basename(output)} on its training data, {os.path.basename(source.name)}"
            stream.write(render(evaluation, title, search=fitting.search, extra=fitting.scores))
