"""``widemargin evaluate``"""

from __future__ import annotations

import os
from typing import Any

import click

from widemargin.cli.common import (
    DATA_FILE,
    MODEL_FILE,
    jobs_option,
    json_option,
    load_for_files,
    output_stream,
    reads_a_file,
    report_option,
    show,
)
from widemargin.errors import import_extra

_MOST_CLASSES_SHOWN = 30


@click.command()
@click.argument("model_file", metavar="MODEL", type=MODEL_FILE)
@click.argument("file", type=DATA_FILE)
@click.option("--target", metavar="COLUMN", help="The column of true values.  [default: as in training]")
@json_option
@jobs_option
@report_option
@reads_a_file
def evaluate(
    model_file: str, source: Any, target: str | None, as_json: bool, n_jobs: int | None, report: str | None
) -> None:
    """Print how well MODEL predicts the targets in FILE."""
    from widemargin.report.metrics import Evaluation

    if report:
        import_extra("matplotlib", "plot")
    model = load_for_files(model_file, n_jobs)
    if model.schema and model.task != "novelty":
        model.schema.target.name = target or model.schema.target.name
        if not model.schema.target.name:
            raise click.UsageError("This model was saved from Python, so name the column of true values with --target.")
    evaluation = Evaluation.of(model, model.read(source, with_target=model.task != "novelty"), in_detail=bool(report))
    facts = evaluation.metrics()
    if model.labels and not as_json:
        facts |= {name: f"{facts[name]:.2%}" for name in ("accuracy", "balanced_accuracy")}
        labels, matrix, width = facts.pop("labels"), facts.pop("confusion_matrix"), len(str(facts["rows"]))
        lines = {
            label: " ".join(f"{count:{width}}" for count in row) for label, row in zip(labels, matrix, strict=True)
        }
        facts |= {"confusion matrix: a row for each true class": lines} if len(labels) <= _MOST_CLASSES_SHOWN else {}
    show(facts, as_json=as_json)
    if report:
        from widemargin.report.page import render

        with output_stream(report) as stream:
            stream.write(render(evaluation, f"{os.path.basename(model_file)} on {os.path.basename(source.name)}"))
