"""The ``widemargin`` command. Each subcommand imports the library only when it runs."""

import gc
import warnings
from typing import Any

import click

from widemargin import __version__
from widemargin.cli.common import printable
from widemargin.cli.evaluate import evaluate
from widemargin.cli.export import export
from widemargin.cli.inspect import inspect
from widemargin.cli.predict import predict
from widemargin.cli.train import train
from widemargin.errors import MissingExtraError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise  # click ends quietly
            except (ValueError, OSError, MemoryError, MissingExtraError) as error:
                raise click.ClickException(printable(str(error)) or "Out of memory.") from error
            except KeyboardInterrupt:
                click.echo("Interrupted.", err=True)
                ctx.exit(130)


@click.group(
    cls=_Commands,
    commands=[train, predict, evaluate, inspect, export],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """Train and use support vector machines."""


def run() -> None:
    """The console script. Collecting the imports' objects, on the way in and out, would take a fifth of a short run."""
    gc.set_threshold(1_000_000)
    try:
        main()
    finally:
        gc.freeze()
