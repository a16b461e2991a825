"""``widemargin train``"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import click

import widemargin
from widemargin.cli.files import output_stream
from widemargin.cli.options import DATA_FILE, OUTPUT_FILE, columns_option, jobs_option, reads_a_file, report_option
from widemargin.cli.parameters import build_estimator, given_parameters, parse_value
from widemargin.cli.terminal import tell, tell_notes
from widemargin.errors import import_extra
from widemargin.tables.source import Source

if TYPE_CHECKING:
    from widemargin.cli.fitting import Fitting
    from widemargin.columns.model import DataModel
    from widemargin.columns.rows import Rows
    from widemargin.columns.training_set import TrainingSet
    from widemargin.estimators.base import Estimator

# For each task, the values of --model and the names of their classes.
_MODELS = {
    "classification": {
        "svc": "SVC",
        "nu-svc": "NuSVC",
        "linear-svc": "LinearSVC",
        "logistic": "LogisticRegression",
        "kernel-logistic": "KernelLogisticRegression",
        "perceptron": "KernelPerceptron",
    },
    "regression": {
        "svr": "SVR",
        "nu-svr": "NuSVR",
        "linear-svr": "LinearSVR",
        "ridge": "KernelRidge",
        "ridge-cv": "KernelRidgeCV",
    },
    "novelty": {"one-class": "OneClassSVM"},
}
_TASKS = {kind: task for task, models in _MODELS.items() for kind in models}
_DEFAULT_KINDS = {"classification": "svc", "regression": "svr"}
_TUNED_PARAMETERS = ("C", "gamma", "nu", "alpha")
_LARGEST_SEED = 2**32 - 1  # NumPy's RandomState takes no more


@click.command()
@click.argument("file", type=DATA_FILE)
@click.option("-o", "--output", required=True, type=OUTPUT_FILE, help="The model file to write.")
@click.option("--target", metavar="COLUMN", help="A table's column to predict: a name, a number from 1, or 'last'.")
@click.option("--task", type=click.Choice(["classification", "regression"]), help="[default: from the target]")
@click.option("--model", "kind", type=click.Choice(list(_TASKS), case_sensitive=False), help="[default: svc or svr]")
@click.option(
    "--kernel",
    type=click.Choice(["rbf", "linear", "poly", "sigmoid", "laplacian", "chi2", "cosine"]),
    help="[default: rbf]",
)
@click.option("-C", "--C", "C", type=float, help="The cost of slack; inf for a hard margin.")
@click.option("--gamma", type=parse_value, metavar="FLOAT", help="The kernel's width, or 'scale' or 'auto'.")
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
@click.option("--seed", type=click.IntRange(0, _LARGEST_SEED), default=0, help="Draws the folds.")
@columns_option("--features", "Use only these columns.")
@columns_option("--ignore", "Leave out these columns.")
@columns_option("--categorical", "Treat these columns as categories.")
@columns_option("--numeric", "Treat these columns as numbers.")
@click.option("--scale/--no-scale", default=None, help="[default: scale a table, and not LIBSVM text]")
@click.option("--scheduler", metavar="ADDRESS", help="Tune and fit on this Dask cluster.")
@click.option("--device", metavar="cuda[:N]", help="Compute kernel values on this GPU.")
@jobs_option
@report_option
@reads_a_file
def train(
    *,
    source: Source,
    output: str,
    report: str | None,
    target: str | None,
    task: str | None,
    kind: str | None,
    settings: tuple[str, ...],
    tune: bool,
    cv: int | None,
    seed: int,
    features: tuple[str, ...],
    ignore: tuple[str, ...],
    categorical: tuple[str, ...],
    numeric: tuple[str, ...],
    scale: bool | None,
    scheduler: str | None,
    **estimator_options: object,
) -> None:
    """Fit a model to FILE: a table (CSV, TSV, Parquet, Excel), LIBSVM text, or - for standard input."""
    from widemargin.cli.fitting import Fitting, connect
    from widemargin.columns.task import Roles
    from widemargin.columns.training_set import TrainingSet

    task = _agreed_task(kind, task)
    if task == "novelty" and (tune or cv):
        raise click.UsageError("--tune and --cv need a target to score against, and one-class has none.")
    if report:
        import_extra("matplotlib", "plot")  # fail before the work, not after it
    given = given_parameters(estimator_options, settings)
    if tune:
        _require_left_to_tune(given)

    data = TrainingSet.read(source, Roles(target, task, features, ignore, categorical, numeric), scale)
    tell(_task_summary(data))
    tell_notes(source)

    class_name = _MODELS[data.task][kind or _DEFAULT_KINDS[data.task]]
    model = data.model_with(build_estimator(class_name, seed, given))
    fitting = Fitting(model, data.X, data.y, seed)
    with connect(scheduler):
        fitting.run(tune=tune, folds=cv, on_cluster=bool(scheduler))
    widemargin.save(model, output)
    tell(f"{_fit_summary(model.estimator)}. Saved {output}.")

    if report:
        title = f"{os.path.basename(output)} on its training data, {os.path.basename(source.name)}"
        _write_report(report, title, model, data.rows, fitting)


def _agreed_task(kind: str | None, task: str | None) -> str | None:
    """The task that --model and --task ask for. None leaves it to the target."""
    if kind is None:
        return task
    if task not in (None, _TASKS[kind]):
        raise click.UsageError(f"--model {kind} is for {_TASKS[kind]}, not {task}.")
    return _TASKS[kind]


def _require_left_to_tune(given: dict[str, object]) -> None:
    for name in _TUNED_PARAMETERS:
        if name in given:
            raise click.UsageError(f"--tune chooses {name}, so do not give it too.")


def _task_summary(data: TrainingSet) -> str:
    task = data.task
    if data.labels:
        task += f" into {len(data.labels)} classes"
    return f"Task: {task}, on {len(data.used):,} rows."


def _fit_summary(estimator: Estimator) -> str:
    fit = estimator.fit_report_
    parts = [f"{type(estimator).__name__}: {fit.status} in {fit.seconds:.2f} s"]
    if hasattr(estimator, "n_support_") and hasattr(estimator, "support_"):
        parts.append(f"{len(estimator.support_):,} support vectors")
    gap = f"{fit.duality_gap:.3g}" if fit.is_known else "unknown"
    parts.append(f"duality gap {gap}")
    return ", ".join(parts)


def _write_report(path: str, title: str, model: DataModel, rows: Rows, fitting: Fitting) -> None:
    from widemargin.report.evaluation import Evaluation
    from widemargin.report.page import render

    evaluation = Evaluation.of(model, [rows], in_detail=True)
    with output_stream(path) as stream:
        stream.write(render(evaluation, title, search=fitting.search, extra=fitting.scores))
