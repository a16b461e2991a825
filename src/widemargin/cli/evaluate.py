"""``widemargin evaluate``"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import click

from widemargin.cli.files import load_data_model, output_stream
from widemargin.cli.options import DATA_FILE, MODEL_FILE, jobs_option, json_option, reads_a_file, report_option
from widemargin.cli.terminal import show_json, show_text
from widemargin.errors import import_extra
from widemargin.tables.source import Source

if TYPE_CHECKING:
    from widemargin.report.description import Facts
    from widemargin.report.evaluation import Evaluation

_MOST_CLASSES_SHOWN = 30  # a larger confusion matrix would wrap in a terminal


@click.command()
@click.argument("model_file", metavar="MODEL", type=MODEL_FILE)
@click.argument("file", type=DATA_FILE)
@click.option("--target", metavar="COLUMN", help="The column of true values.  [default: as in training]")
@json_option
@jobs_option
@report_option
@reads_a_file
def evaluate(
    model_file: str, source: Source, target: str | None, as_json: bool, n_jobs: int | None, report: str | None
) -> None:
    """Print how well MODEL predicts the targets in FILE."""
    from widemargin.report.evaluation import Evaluation
    from widemargin.report.metrics import metrics

    if report:
        import_extra("matplotlib", "plot")  # fail before the work, not after it
    model = load_data_model(model_file, n_jobs)
    has_target = model.task != "novelty"
    if model.schema and has_target:
        if target:
            model.schema.target.name = target
        if not model.schema.target.name:
            raise click.UsageError("This model was saved from Python, so name the column of true values with --target.")

    evaluation = Evaluation.of(model, model.read(source, with_target=has_target), in_detail=bool(report))
    if as_json:
        show_json(metrics(evaluation, with_confusion=True))
    elif model.labels:
        show_text(_for_a_classifier(metrics(evaluation), evaluation))
    else:
        show_text(metrics(evaluation))

    if report:
        from widemargin.report.page import render

        title = f"{os.path.basename(model_file)} on {os.path.basename(source.name)}"
        with output_stream(report) as stream:
            stream.write(render(evaluation, title))


def _for_a_classifier(measures: Facts, evaluation: Evaluation) -> Facts:
    """With accuracies as percentages, and the confusion matrix as aligned lines."""
    facts = dict(measures)
    for name in ("accuracy", "balanced_accuracy"):
        facts[name] = f"{facts[name]:.2%}"
    labels = evaluation.model.labels
    if len(labels) <= _MOST_CLASSES_SHOWN:
        digits = len(str(len(evaluation.truth)))
        lines = [" ".join(f"{count:{digits}}" for count in row) for row in evaluation.confusion().tolist()]
        facts["confusion matrix: a row for each true class"] = dict(zip(labels, lines, strict=True))
    return facts
