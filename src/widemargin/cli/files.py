"""The model that a subcommand loads, and the files that it writes."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING

import click

import widemargin

if TYPE_CHECKING:
    from widemargin.columns.model import DataModel


def load_data_model(path: str, n_jobs: int | None = None) -> DataModel:
    """Load any model file as a model that reads data files."""
    from widemargin.columns.model import DataModel

    model = DataModel.around(widemargin.load(path))
    model.estimator.set_params(n_jobs=n_jobs)
    return model


@contextmanager
def output_stream(path: str | None) -> Iterator[IO[bytes]]:
    """Standard output, or a file that appears only if the block ends well."""
    from widemargin.formats.atomic import replacing

    if path is None or path == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with replacing(path) as stream:
            yield stream


def require_separate(inputs: list[str | None], outputs: list[str | None]) -> None:
    """Refuse, before any work, an output that would replace another file of this run or cannot be made."""
    taken = [name for name in inputs if name]
    for output in filter(None, outputs):
        for other in taken:
            if _is_same_file(output, other):
                raise click.UsageError(f"The output {output} would overwrite {other}. Choose another name.")
        if not os.path.isdir(os.path.dirname(os.path.abspath(output))):
            raise click.UsageError(f"The folder for {output} does not exist.")
        taken.append(output)


def _is_same_file(output: str, other: str) -> bool:
    try:
        output_status = os.stat(output)
        other_status = os.fstat(sys.stdin.fileno()) if other == "-" else os.stat(other)
    except OSError:  # one of them does not exist yet
        return os.path.realpath(output) == os.path.realpath(other)
    return os.path.samestat(output_status, other_status)
