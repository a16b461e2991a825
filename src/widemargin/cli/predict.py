"""``widemargin predict``"""

from __future__ import annotations

from typing import Any

import click

from widemargin.cli.common import DATA_FILE, MODEL_FILE, jobs_option, load_for_files, output_stream, reads_a_file


@click.command()
@click.argument("model_file", metavar="MODEL", type=MODEL_FILE)
@click.argument("file", type=DATA_FILE)
@click.option("-o", "--output", type=click.Path(dir_okay=False, allow_dash=True), help="[default: standard output]")
@click.option("--scores", is_flag=True, help="Add the decision scores.")
@click.option("--probabilities", is_flag=True, help="Add each class's probability.")
@click.option("--keep", multiple=True, metavar="COLUMNS", help="Copy these columns of FILE.")
@jobs_option
@reads_a_file
def predict(
    model_file: str,
    source: Any,
    output: str | None,
    scores: bool,
    probabilities: bool,
    keep: tuple[str, ...],
    n_jobs: int | None,
) -> None:
    """Write CSV with MODEL's prediction for each row of FILE."""
    from widemargin.tables import csv_output

    model, keep = load_for_files(model_file, n_jobs), tuple(name.strip() for value in keep for name in value.split(","))
    if probabilities and not hasattr(model.estimator, "predict_proba"):
        raise click.UsageError("This model has no probabilities. Train with --probability, or a logistic model.")
    if scores and model.task == "regression":
        raise click.UsageError("A regression model has no scores beside its prediction.")
    if keep and not model.schema:
        raise click.UsageError("--keep needs a table, and this model reads LIBSVM text.")
    if hasattr(model.estimator, "decision_function_shape"):
        model.estimator.decision_function_shape = "ovr"
    labels = csv_output.text_cells(model.labels)
    with output_stream(output) as stream:
        for number, rows in enumerate(model.read(source, with_target=False, expected=keep)):
            estimator, X = model.features(rows.X)
            outcomes = model.outcomes(estimator, X)
            columns = (
                [("prediction", labels.take(outcomes))] if model.labels else csv_output.named("prediction", outcomes)
            )
            columns += csv_output.named("score", estimator.decision_function(X), model.labels) if scores else []
            columns += (
                csv_output.named("probability", estimator.predict_proba(X), model.labels) if probabilities else []
            )
            for at in (rows.batch.table.require(name, "--keep") for name in keep):
                columns.append((rows.batch.table.names[at], csv_output.text_cells(rows.batch.columns[at])))
            csv_output.write(stream, columns, with_header=number == 0)
