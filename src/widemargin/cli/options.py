"""The options and arguments that several subcommands share."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import click

from widemargin.cli.files import require_separate
from widemargin.cli.terminal import tell_notes
from widemargin.tables.source import Reading, opened

Command: TypeAlias = Callable[..., None]

DATA_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)
MODEL_FILE = click.Path(exists=True, dir_okay=False)
OUTPUT_FILE = click.Path(dir_okay=False, writable=True)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
report_option = click.option("--report", type=OUTPUT_FILE, help="Also write an HTML report.")
jobs_option = click.option("--jobs", "n_jobs", type=click.IntRange(1), help="The most threads.  [default: all cores]")

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def columns_option(name: str, text: str) -> Callable[[Command], Command]:
    """An option for column names, which may be repeated or joined by commas."""
    return click.option(name, multiple=True, callback=_split_names, metavar="COLUMNS", help=text)


def _split_names(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.strip() for value in values for name in value.split(","))


def _check_delimiter(_context: click.Context, _option: click.Parameter, value: str | None) -> str | None:
    if value is None:
        return None
    delimiter = _DELIMITER_NAMES.get(value, value)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise click.BadParameter("must be one character, 'tab' or 'space'")
    return delimiter


def _check_encoding(_context: click.Context, _option: click.Parameter, value: str) -> str:
    try:
        "".encode(value)  # unlike codecs.lookup, this also refuses codecs that are not for text
    except LookupError as error:
        raise click.BadParameter(str(error)) from error
    return value


# One for each field of Reading.
_READING_OPTIONS = [
    click.option("--format", type=click.Choice(["csv", "libsvm", "parquet", "excel"]), help="[default: from the file]"),
    click.option("--encoding", default="utf-8-sig", callback=_check_encoding, help="[default: UTF-8]"),
    click.option("--delimiter", callback=_check_delimiter, help="One character, 'tab' or 'space'."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--header/--no-header", default=None, help="Whether the first row names the columns."),
    click.option("--skip", type=click.IntRange(0), help="Lines above the table."),
    click.option("--sheet", help="The sheet of a workbook."),
    click.option("--missing", multiple=True, metavar="TEXT", help="Another spelling of a missing value."),
]


def reads_a_file(command: Command) -> Command:
    """Add the reading options. The command gets them, with its FILE argument, as an open ``source``."""

    @functools.wraps(command)
    def with_source(file: str, **options: Any) -> None:
        reading = Reading(**{field.name: options.pop(field.name) for field in dataclasses.fields(Reading)})
        require_separate(
            inputs=[file, options.get("model_file")],
            outputs=[options.get("output"), options.get("report")],
        )
        with opened(file, reading) as source:
            try:
                command(source=source, **options)
            finally:
                tell_notes(source)

    decorated: Command = with_source
    for option in reversed(_READING_OPTIONS):  # as stacked decorators apply: from the bottom up
        decorated = option(decorated)
    return decorated
