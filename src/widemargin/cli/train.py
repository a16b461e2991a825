"""``widemargin train``"""

from pathlib import Path
from typing import Any

import click


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="Model file.")
@click.option("--kernel", default="rbf", type=click.Choice(["linear", "poly", "rbf", "sigmoid"]))
@click.option("-C", "C", type=float, default=1.0, help="Cost of slack; inf for a hard margin.")
@click.option("--gamma", type=float, help="Kernel width.  [default: from the data]")
def train(file: Path, output: Path, **parameters: Any) -> None:
    """Fit a classifier to FILE, which is LIBSVM text."""
    from widemargin import SVC, save
    from widemargin.formats.libsvm_data import LibsvmModel, read_libsvm

    if output.exists() and output.samefile(file):
        raise click.UsageError("The output would overwrite the input.")
    model = SVC(**{name: value for name, value in parameters.items() if value is not None})
    save(LibsvmModel(model).fit(*read_libsvm(file)), output)
    report = model.fit_report_
    click.echo(f"{report.status} in {report.seconds:.2f} s, {len(model.support_):,} support vectors", err=True)
