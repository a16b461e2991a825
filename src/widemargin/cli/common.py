"""Options and habits that the subcommands share. Nothing heavy is imported here."""

from __future__ import annotations

import functools
import json
import os
import sys
from collections.abc import Callable
from contextlib import contextmanager
from typing import Any

import click

from widemargin.tables.source import Reading, opened

DATA_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)
MODEL_FILE = click.Path(exists=True, dir_okay=False)
OUTPUT_FILE = click.Path(dir_okay=False, writable=True)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
report_option = click.option("--report", type=OUTPUT_FILE, help="Also write an HTML report.")
jobs_option = click.option("--jobs", "n_jobs", type=click.IntRange(1), help="The most threads.  [default: all cores]")


def _delimiter(_: Any, __: Any, value: str | None) -> str | None:
    value = {"tab": "\t", "\\t": "\t", "space": " "}.get(value or "", value)
    if value is not None and (len(value) != 1 or not value.isascii() or value in '"\r\n'):
        raise click.BadParameter("must be one character, 'tab' or 'space'")
    return value


def _encoding(_: Any, __: Any, value: str) -> str:
    try:
        return "".encode(value).decode(value) or value
    except LookupError as error:
        raise click.BadParameter(str(error)) from error


_READING = [
    click.option("--format", type=click.Choice(["csv", "libsvm", "parquet", "excel"]), help="[default: from the file]"),
    click.option("--encoding", default="utf-8-sig", callback=_encoding, help="[default: UTF-8]"),
    click.option("--delimiter", callback=_delimiter, help="One character, 'tab' or 'space'."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--header/--no-header", default=None, help="Whether the first row names the columns."),
    click.option("--skip", type=click.IntRange(0), help="Lines above the table."),
    click.option("--sheet", help="The sheet of a workbook."),
    click.option("--missing", multiple=True, metavar="TEXT", help="Another spelling of a missing value."),
]


def reads_a_file(command: Callable[..., None]) -> Callable[..., None]:
    """Add the reading options. The command gets them, with its FILE argument, as an open ``source``."""

    @functools.wraps(command)
    def wrapped(file: str, **options: Any) -> None:
        reading = Reading(**{name: options.pop(name) for name in Reading.__dataclass_fields__})
        require_separate([file, options.get("model_file")], [options.get("output"), options.get("report")])
        with opened(file, reading) as source:
            try:
                command(source=source, **options)
            finally:
                tell_notes(source)

    return functools.reduce(lambda function, option: option(function), reversed(_READING), wrapped)


def require_separate(inputs: list[str | None], outputs: list[str | None]) -> None:
    """Refuse, before any work, an output that would replace another file of this run or cannot be made."""
    taken = [name for name in inputs if name]
    for output in filter(None, outputs):
        for other in taken:
            if _is_same(output, other):
                raise click.UsageError(f"The output {output} would overwrite {other}. Choose another name.")
        if not os.path.isdir(os.path.dirname(os.path.abspath(output))):
            raise click.UsageError(f"The folder for {output} does not exist.")
        taken.append(output)


def _is_same(output: str, other: str) -> bool:
    try:
        return os.path.samestat(os.stat(output), os.fstat(sys.stdin.fileno()) if other == "-" else os.stat(other))
    except OSError:
        return os.path.realpath(output) == os.path.realpath(other)


def printable(text: str) -> str:
    """A file's text must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def tell(message: str) -> None:
    click.echo(printable(message), err=True)


def tell_notes(source: Any) -> None:
    while source.notes:
        tell(source.notes.pop(0))


def show(facts: dict[str, Any], *, as_json: bool, indent: str = "") -> None:
    from widemargin.report.description import as_text

    if as_json:
        click.echo(json.dumps(facts, indent=2, allow_nan=False))
        return
    for name, value in facts.items():
        label = name if indent else name.replace("_", " ")
        click.echo(
            printable(indent + (label if isinstance(value, dict) else f"{label:<{22 - len(indent)}} {as_text(value)}"))
        )
        if isinstance(value, dict):
            show(value, as_json=False, indent=indent + "  ")


def load_for_files(path: str, n_jobs: int | None = None) -> Any:
    from widemargin import load
    from widemargin.columns.model import DataModel

    model = DataModel.around(load(path))
    model.estimator.n_jobs = n_jobs
    return model


@contextmanager
def output_stream(path: str | None) -> Any:
    from widemargin.formats.atomic import replacing

    if path in (None, "-"):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with replacing(path or "") as stream:
            yield stream
