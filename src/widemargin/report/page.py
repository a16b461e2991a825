"""One self-contained HTML page about a model and how it does on a file."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable, Iterable
from html import escape
from typing import Any

import numpy as np
from sklearn.metrics import roc_curve

from widemargin.errors import import_extra
from widemargin.plot import heat_map
from widemargin.plot.curves import margin_histogram
from widemargin.plot.style import INK, axes, colour
from widemargin.report.description import as_text, describe
from widemargin.report.metrics import Evaluation

_MOST_CLASSES_SHOWN = 40
_MOST_POINTS = 5000
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 66rem; margin: 2rem auto; padding: 0 1rem }
main { display: flex; flex-wrap: wrap; gap: 0 2.5rem }
section { flex: 1 1 28rem; min-width: 0; overflow-x: auto } section.wide { flex-basis: 100% }
h1, td + td { overflow-wrap: anywhere } h2 { font-size: 1.1rem; margin: 1.6rem 0 .4rem } img { max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .7rem .15rem 0; border-bottom: 1px solid #ddd; text-align: left; vertical-align: top }
.wide td, .wide th { white-space: nowrap; font-size: .85rem }
"""


def _table(rows: Iterable[Iterable[Any]], header: Iterable[Any] = ()) -> str:
    def line(cells: Iterable[Any], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(as_text(cell)[:200])}</{tag}>" for cell in cells) + "</tr>"

    return "<table>" + line(header, "th") * bool(header) + "".join(line(row, "td") for row in rows) + "</table>"


def _facts(facts: dict[str, Any]) -> str:
    return _table((name.replace("_", " "), value) for name, value in facts.items() if not isinstance(value, dict))


def _section(title: str, body: str, *, wide: bool = False) -> str:
    return f"<section{' class=wide' * wide}><h2>{escape(title)}</h2>{body}</section>"


def _picture(title: str, draw: Callable[[Any], Any]) -> str:
    figure, image = import_extra("matplotlib.figure", "plot").Figure((5, 3.6), layout="constrained"), io.BytesIO()
    draw(axes(figure.subplots()))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the tables show such labels in the browser's fonts
        figure.savefig(image, format="png", dpi=160)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return _section(title, f'<img alt="{escape(title)}" width="500" src="{source}">')


def _roc(ax: Any, truth: Any, scores: Any) -> None:
    ax.plot(*roc_curve(truth, scores)[:2], color=colour(0))
    ax.plot([0, 1], [0, 1], ":", color=INK, linewidth=0.8)
    ax.set(xlabel="false positive rate", ylabel="true positive rate")


def _residuals(ax: Any, evaluation: Evaluation) -> None:
    shown = slice(None, None, 1 + len(evaluation.truth) // _MOST_POINTS)
    ax.scatter(
        evaluation.predicted[shown], (evaluation.truth - evaluation.predicted)[shown], s=5, alpha=0.4, color=colour(0)
    )
    ax.axhline(0, color=INK, linewidth=0.8)
    ax.set(xlabel="predicted", ylabel="true minus predicted")


def _worst_rows(evaluation: Evaluation) -> str:
    labels, rows = evaluation.model.labels, evaluation.worst
    header = [
        "row",
        "slack" if evaluation.model.task != "regression" else "error",
        "true",
        "predicted",
        *(rows[0]["cells"] if rows else ()),
    ]
    outcomes = [
        [labels[int(row[key])] if labels else float(row[key]) for key in ("truth", "predicted")] for row in rows
    ]
    body = _table(
        ([r["row"], float(r["slack"]), *o, *r["cells"].values()] for r, o in zip(rows, outcomes, strict=True)), header
    )
    return (
        "<p>These are the likeliest to have a wrong label. Rows count from 1, without the header.</p>" + body
        if rows
        else "<p>None.</p>"
    )


def render(evaluation: Evaluation, title: str, *, search: Any = None, extra: dict[str, Any] | None = None) -> bytes:
    model, facts, measures = evaluation.model, describe(evaluation.model), evaluation.metrics() | (extra or {})
    labels, matrix = measures.pop("labels", []), measures.pop("confusion_matrix", [])
    sections = [_section("Metrics", _facts(measures))]
    if 0 < len(labels) <= _MOST_CLASSES_SHOWN:
        rows = ([label, *counts] for label, counts in zip(labels, matrix, strict=True))
        sections.append(
            _section("Confusion matrix", _table(rows, ["true \\ predicted", *labels]), wide=len(labels) > 8)
        )
    if model.task == "regression":
        sections.append(_picture("Residuals", lambda ax: _residuals(ax, evaluation)))
    if scores := evaluation.two_class_scores():
        sections.append(_picture("ROC curve", lambda ax: _roc(ax, *scores)))
    if (known := np.isfinite(evaluation.margins)).any():
        margins, codes = evaluation.margins[known], evaluation.truth[known] * bool(labels)
        sections.append(_picture("Margins", lambda ax: margin_histogram(margins, codes, labels or ["rows"], ax)))
    if search is not None:
        sections.append(_picture("Tuning", lambda ax: heat_map(search, ax=ax)))
    sections.append(
        _section("Certificate", _facts(facts.get("certificate", {"status": "none: the model was imported"})))
    )
    shown = {name: value for name, value in facts["parameters"].items() if name in ("C", "nu", "alpha", "epsilon")}
    sections.append(_section("Model", _facts(facts | shown | {"columns": list(facts.get("columns", ["by number"]))})))
    sections.append(_section("Rows with the most slack", _worst_rows(evaluation), wide=True))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        '<meta http-equiv="Content-Security-Policy" content="'
        "default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1><main>{''.join(sections)}</main></html>"
    ).encode()
