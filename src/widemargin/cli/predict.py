"""``widemargin predict``"""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from widemargin.cli.files import load_data_model, output_stream
from widemargin.cli.options import DATA_FILE, MODEL_FILE, columns_option, jobs_option, reads_a_file
from widemargin.tables.source import Source

if TYPE_CHECKING:
    from widemargin.columns.model import DataModel
    from widemargin.runtime.arrays import Matrix
    from widemargin.tables.csv_output import OutputColumn
    from widemargin.tables.table import Batch


@click.command()
@click.argument("model_file", metavar="MODEL", type=MODEL_FILE)
@click.argument("file", type=DATA_FILE)
@click.option("-o", "--output", type=click.Path(dir_okay=False, allow_dash=True), help="[default: standard output]")
@click.option("--scores", is_flag=True, help="Add the decision scores.")
@click.option("--probabilities", is_flag=True, help="Add each class's probability.")
@columns_option("--keep", "Copy these columns of FILE.")
@jobs_option
@reads_a_file
def predict(
    model_file: str,
    source: Source,
    output: str | None,
    scores: bool,
    probabilities: bool,
    keep: tuple[str, ...],
    n_jobs: int | None,
) -> None:
    """Write CSV with MODEL's prediction for each row of FILE."""
    from widemargin.tables import csv_output

    model = load_data_model(model_file, n_jobs)
    if probabilities and not hasattr(model.estimator, "predict_proba"):
        raise click.UsageError("This model has no probabilities. Train with --probability, or a logistic model.")
    if scores and model.task == "regression":
        raise click.UsageError("A regression model has no scores beside its prediction.")
    if keep and not model.schema:
        raise click.UsageError("--keep needs a table, and this model reads LIBSVM text.")
    if "decision_function_shape" in model.estimator.get_params(deep=False):
        model.estimator.set_params(decision_function_shape="ovr")  # the columns of scores are named by class

    with output_stream(output) as stream:
        for number, rows in enumerate(model.read(source, with_target=False, expected=keep)):
            columns = _predicted_columns(model, rows.X, scores=scores, probabilities=probabilities)
            if rows.batch is not None:
                columns += [_kept_column(rows.batch, name) for name in keep]
            csv_output.write(stream, columns, with_header=number == 0)


def _predicted_columns(model: DataModel, X: Matrix, *, scores: bool, probabilities: bool) -> list[OutputColumn]:
    from widemargin.tables.csv_output import OutputColumn, number_columns, text_cells

    estimator, features = model.features(X)
    outcomes = model.outcomes(estimator, features)
    if model.labels:
        columns = [OutputColumn("prediction", text_cells(model.labels).take(outcomes))]
    else:
        columns = number_columns("prediction", outcomes)
    if scores:
        columns += number_columns("score", estimator.decision_function(features), model.labels)
    if probabilities:
        columns += number_columns("probability", estimator.predict_proba(features), model.labels)
    return columns


def _kept_column(batch: Batch, name: str) -> OutputColumn:
    from widemargin.tables.csv_output import OutputColumn, text_cells

    at = batch.table.require(name, "--keep")
    return OutputColumn(batch.table.names[at], text_cells(batch.columns[at]))
