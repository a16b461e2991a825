"""The page's HTML. Labels and cells come from a user's file, so all text is escaped here."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from widemargin.report.description import as_text

_MOST_CELL_CHARACTERS = 200  # free text must not swamp a table
_IMAGE_WIDTH = 500  # in CSS pixels: two fit side by side
_NO_SCRIPTS_OR_REQUESTS = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 66rem; margin: 2rem auto; padding: 0 1rem }
main { display: flex; flex-wrap: wrap; gap: 0 2.5rem }
section { flex: 1 1 28rem; min-width: 0; overflow-x: auto } section.wide { flex-basis: 100% }
h1, td + td { overflow-wrap: anywhere } h2 { font-size: 1.1rem; margin: 1.6rem 0 .4rem } img { max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .7rem .15rem 0; border-bottom: 1px solid #ddd; text-align: left; vertical-align: top }
.wide td, .wide th { white-space: nowrap; font-size: .85rem }
"""


def document(title: str, sections: Iterable[str]) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{_NO_SCRIPTS_OR_REQUESTS}">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
        f"<h1>{escape(title)}</h1><main>{''.join(sections)}</main></html>"
    )


def section(title: str, body: str, *, wide: bool = False) -> str:
    """``body`` is HTML already."""
    opening = "<section class=wide>" if wide else "<section>"
    return f"{opening}<h2>{escape(title)}</h2>{body}</section>"


def picture_section(title: str, png: bytes) -> str:
    address = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return section(title, f'<img alt="{escape(title)}" width="{_IMAGE_WIDTH}" src="{address}">')


def facts_section(title: str, facts: Mapping[str, object]) -> str:
    """A table of names and values, without any that are nested."""
    rows = [(name.replace("_", " "), value) for name, value in facts.items() if not isinstance(value, dict)]
    return section(title, table(rows))


def table(rows: Iterable[Iterable[object]], header: Sequence[str] = ()) -> str:
    lines = [_row(row, "td") for row in rows]
    if header:
        lines.insert(0, _row(header, "th"))
    return f"<table>{''.join(lines)}</table>"


def _row(cells: Iterable[object], tag: str) -> str:
    texts = [escape(as_text(cell)[:_MOST_CELL_CHARACTERS]) for cell in cells]
    return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"
