"""``widemargin train``"""

from __future__ import annotations

import ast
import contextlib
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
_TUNING_FOLDS = 5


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
@jobs_option
@report_option
@reads_a_file
def train(
    source: Any, output: str, report: str | None, kind: str | None, tune: bool, cv: int | None, **options: Any
) -> None:
    """Fit a model to FILE: a table (CSV, TSV, Parquet, Excel), LIBSVM text, or - for standard input."""
    from widemargin.data.task import Roles
    from widemargin.data.training_set import TrainingSet

    roles = Roles(**{name: options.pop(name) for name in Roles.__dataclass_fields__})
    if kind and roles.task not in (None, _TASKS[kind]):
        raise click.UsageError(f"--model {kind} is for {_TASKS[kind]}, not {roles.task}.")
    if kind == "one-class" and (tune or cv):
        raise click.UsageError("--tune and --cv need a target to score against, and one-class has none.")
    if report:
        import_extra("matplotlib", "plot")
    roles.task, seed = _TASKS.get(kind or "", roles.task), options.pop("seed")
    data = TrainingSet.read(source, roles, options.pop("scale"))
    model, X, y = data.model, data.rows.X[data.used], data.y
    tell(f"Task: {data.task}{f' into {len(model.labels)} classes' * bool(model.labels)}, on {len(data.used):,} rows.")
    tell_notes(source)
    estimator = _estimator(_MODELS[data.task][kind or next(iter(_MODELS[data.task]))], seed, options)
    search, extra = _fit(model, estimator, X, y, _Folds(model, y, seed, cv), tune=tune, options=options)
    widemargin.save(model, output)
    fit = model.estimator.fit_report_
    vectors = f", {len(model.estimator.support_):,} support vectors" if hasattr(model.estimator, "n_support_") else ""
    tell(
        f"{type(estimator).__name__}: {fit.status} in {fit.seconds:.2f} s{vectors}, "
        f"duality gap {fit.duality_gap:.3g}. Saved {output}."
    )
    if report:
        from widemargin.data.metrics import Evaluation
        from widemargin.report.page import render

        evaluation = Evaluation.of(model, [data.rows], in_detail=True)
        with output_stream(report) as stream:
            stream.write(
                render(evaluation, f"{output} on its training data, {source.name}", search=search, extra=extra)
            )


def _estimator(name: str, seed: int, options: dict[str, Any]) -> Any:
    estimator, settings = getattr(widemargin, name)(), [setting.partition("=") for setting in options.pop("settings")]
    options |= {key.strip(): _literal(value.strip()) for key, _, value in settings}
    given, known = {key: value for key, value in options.items() if value is not None}, estimator.get_params()
    if unknown := sorted(
        given.keys() - known.keys() - ({"probability"} if hasattr(estimator, "predict_proba") else set())
    ):
        raise click.UsageError(f"{name} has no parameter {unknown[0]!r}. It has {', '.join(known)}.")
    defaults = {"kernel": "rbf", "gamma": "scale", "fit_intercept": True, "random_state": seed}
    estimator.set_params(**{key: value for key, value in (defaults | given).items() if key in known})
    estimator._validate_params()
    return estimator


class _Folds:
    """Shuffled, since files are often sorted."""

    def __init__(self, model: Any, y: Any, seed: int, wanted: int | None) -> None:
        self.model, self.y, self.seed, self.wanted = model, y, seed, wanted

    def splitter(self, count: int) -> Any:
        import numpy as np
        from sklearn.model_selection import KFold, StratifiedKFold

        is_stratified = self.model.labels and np.bincount(self.y).min() > count
        return (StratifiedKFold if is_stratified else KFold)(
            min(count, len(self.y)), shuffle=True, random_state=self.seed
        )


def _fit(model: Any, estimator: Any, X: Any, y: Any, folds: _Folds, *, tune: bool, options: dict[str, Any]) -> Any:
    """Fit ``model`` in place. Return the search, if any, and the cross-validated scores by name."""
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import Pipeline

    pipeline = Pipeline([("prepare", model.preprocessor)] * (model.preprocessor is not None) + [("model", estimator)])
    fitter, extra, metric = pipeline, {}, "accuracy" if model.labels else "r2"
    if tune:
        if fixed := [name for name in ("C", "gamma", "nu", "alpha") if options.get(name) is not None]:
            raise click.UsageError(f"--tune chooses {fixed[0]}, so do not give it too.")
        limits = {"cv": folds.splitter(_TUNING_FOLDS), "n_jobs": estimator.n_jobs, "max_time": estimator.max_time}
        fitter = widemargin.GridSearchCV(pipeline, "auto", **limits)
    if folds.wanted:  # around the tuning too, whose own best score is optimistic
        scores = cross_val_score(fitter, X, y, cv=folds.splitter(folds.wanted), error_score="raise")
        extra[f"cross-validated {metric}"] = float(scores.mean())
        tell(f"Cross-validated {metric} on {len(scores)} folds: {scores.mean():.4f} +- {scores.std():.4f}.")
    fitter.fit(X, y)
    if tune:
        pipeline, extra[f"tuning {metric}"] = fitter.best_estimator_, float(fitter.best_score_)
        best = ", ".join(f"{name.removeprefix('model__')}={value:.4g}" for name, value in fitter.best_params_.items())
        tell(f"Best of {len(fitter.cv_results_['params'])} candidates: {best}, {metric} {fitter.best_score_:.4f}.")
    model.estimator, model.preprocessor = pipeline[-1], pipeline.named_steps.get("prepare")
    return fitter if tune else None, extra
