"""``widemargin inspect``"""

import click

from widemargin.cli.common import MODEL_FILE, json_option, load_for_files, show


@click.command()
@click.argument("model_file", metavar="MODEL", type=MODEL_FILE)
@json_option
def inspect(model_file: str, as_json: bool) -> None:
    """Print MODEL's parameters, columns, margin and certificate."""
    from widemargin.report.description import describe

    show(describe(load_for_files(model_file)), as_json=as_json)
