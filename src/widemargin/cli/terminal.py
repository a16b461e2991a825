"""What the command prints: results on standard output, and all else on standard error."""

from __future__ import annotations

import json
from collections.abc import Mapping

import click

from widemargin.tables.source import Source

_VALUE_COLUMN = 22  # where values line up: past the longest name of a metric
_INDENT = "  "


def printable(text: str) -> str:
    """Escape control characters: a file's text must not steer the terminal."""
    return "".join(map(_escaped, text))


def tell(message: str) -> None:
    click.echo(printable(message), err=True)


def tell_notes(source: Source) -> None:
    """Print the notes that have not been printed yet."""
    while source.notes:
        tell(source.notes.pop(0))


def show_json(facts: Mapping[str, object]) -> None:
    click.echo(json.dumps(facts, indent=2, allow_nan=False))


def show_text(facts: Mapping[str, object]) -> None:
    for name, value in facts.items():
        _show_fact(name.replace("_", " "), value)


def _show_fact(label: str, value: object, indent: str = "") -> None:
    """Nested names keep their underscores, as they are those of parameters, columns or classes."""
    from widemargin.report.description import as_text

    if isinstance(value, dict):
        click.echo(printable(indent + label))
        for name, part in value.items():
            _show_fact(name, part, indent + _INDENT)
    else:
        padded = (indent + label).ljust(_VALUE_COLUMN)
        click.echo(printable(f"{padded} {as_text(value)}"))


def _escaped(character: str) -> str:
    if character.isprintable() or character == "\n":
        return character
    return repr(character).strip("'")
