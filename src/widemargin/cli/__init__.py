"""The ``widemargin`` command. So that ``--help`` is quick, each subcommand imports the library only when it runs."""

import gc
import warnings

import click

from widemargin import __version__
from widemargin.cli.compile import compile_all
from widemargin.cli.evaluate import evaluate
from widemargin.cli.export import export
from widemargin.cli.inspect import inspect
from widemargin.cli.predict import predict
from widemargin.cli.terminal import printable
from widemargin.cli.train import train
from widemargin.errors import MissingExtraError

_INTERRUPTED_EXIT_CODE = 130  # the shell's convention: 128 plus the number of SIGINT
_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000  # high enough that importing the library seldom sets off the collector


class _Commands(click.Group):
    """Shows warnings, and the errors that a user can mend, as plain messages."""

    def invoke(self, ctx: click.Context) -> object:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise  # click ends quietly
            except (ValueError, OSError, MemoryError, MissingExtraError) as error:
                message = printable(str(error)) or "Out of memory."  # a MemoryError may have no text
                raise click.ClickException(message) from error
            except KeyboardInterrupt:
                click.echo("Interrupted.", err=True)
                ctx.exit(_INTERRUPTED_EXIT_CODE)


def _show_warning(message: Warning | str, *_origin: object, **_named_origin: object) -> None:
    click.echo(f"Warning: {message}", err=True)


@click.group(
    cls=_Commands,
    commands=[train, predict, evaluate, inspect, export, compile_all],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """Train and use support vector machines."""


def run() -> None:
    """The console script. Collecting the imports' objects, on the way in and out, would take a fifth of a short run."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        main()
    finally:
        gc.freeze()
