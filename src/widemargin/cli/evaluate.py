"""``widemargin evaluate``"""

from pathlib import Path

import click

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("model", type=_FILE)
@click.argument("file", type=_FILE)
def evaluate(model: Path, file: Path) -> None:
    """Print the accuracy of MODEL on FILE."""
    from widemargin import load
    from widemargin.formats.libsvm_data import read_libsvm

    X, y = read_libsvm(file)
    click.echo(f"accuracy {(load(model).predict(X) == y).mean():.2%}")
