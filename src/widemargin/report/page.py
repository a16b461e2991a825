"""One self-contained HTML page about a model and how it does on a file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from widemargin.report import markup
from widemargin.report.description import Facts, describe
from widemargin.report.evaluation import Evaluation
from widemargin.report.metrics import metrics
from widemargin.report.pictures import draw_pictures

if TYPE_CHECKING:
    from widemargin import GridSearchCV

_MOST_CLASSES_SHOWN = 40  # a larger confusion matrix is too big to read
_MOST_CLASSES_IN_HALF_WIDTH = 8  # a larger one needs the page's whole width
_PARAMETERS_SHOWN = ("C", "nu", "alpha", "epsilon")  # the kernel's own appear with the kernel


def render(
    evaluation: Evaluation,
    title: str,
    *,
    search: GridSearchCV | None = None,
    extra: Mapping[str, float] | None = None,
) -> bytes:
    """``search`` is the tuning to draw, and ``extra`` holds more metrics to list."""
    facts = describe(evaluation.model)
    measures = metrics(evaluation)
    measures.update(extra or {})

    sections = [markup.facts_section("Metrics", measures)]
    if 0 < len(evaluation.model.labels) <= _MOST_CLASSES_SHOWN:
        sections.append(_confusion_section(evaluation))
    for name, png in draw_pictures(evaluation, search).items():
        sections.append(markup.picture_section(name, png))
    sections.append(_certificate_section(facts))
    sections.append(_model_section(facts))
    sections.append(markup.section("Rows with the most slack", _worst_rows(evaluation), wide=True))
    return markup.document(title, sections).encode()


def _confusion_section(evaluation: Evaluation) -> str:
    labels = evaluation.model.labels
    rows = [[label, *counts] for label, counts in zip(labels, evaluation.confusion().tolist(), strict=True)]
    table = markup.table(rows, ["true \\ predicted", *labels])
    return markup.section("Confusion matrix", table, wide=len(labels) > _MOST_CLASSES_IN_HALF_WIDTH)


def _certificate_section(facts: Facts) -> str:
    certificate = _nested(facts, "certificate") or {"status": "none: the model was imported"}
    return markup.facts_section("Certificate", certificate)


def _model_section(facts: Facts) -> str:
    parameters = {name: value for name, value in _nested(facts, "parameters").items() if name in _PARAMETERS_SHOWN}
    shown = facts | parameters
    shown["columns"] = list(_nested(facts, "columns")) or ["by number"]
    return markup.facts_section("Model", shown)


def _nested(facts: Facts, name: str) -> Facts:
    """The group of facts under this name, which is empty if there is none."""
    group = facts.get(name)
    return group if isinstance(group, dict) else {}


def _worst_rows(evaluation: Evaluation) -> str:
    if not evaluation.worst:
        return "<p>None.</p>"
    model = evaluation.model

    def shown(outcome: float) -> str | float:
        return model.labels[int(outcome)] if model.labels else outcome

    measure = "error" if model.task == "regression" else "slack"
    header = ["row", measure, "true", "predicted", *evaluation.worst[0].cells]
    rows = [
        [row.number, row.slack, shown(row.truth), shown(row.predicted), *row.cells.values()] for row in evaluation.worst
    ]
    remark = "<p>These are the likeliest to have a wrong label. Rows count from 1, without the header.</p>"
    return remark + markup.table(rows, header)
