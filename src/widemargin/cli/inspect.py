"""``widemargin inspect``"""

import click

from widemargin.cli.files import load_data_model
from widemargin.cli.options import MODEL_FILE, json_option
from widemargin.cli.terminal import show_json, show_text


@click.command()
@click.argument("model_file", metavar="MODEL", type=MODEL_FILE)
@json_option
def inspect(model_file: str, as_json: bool) -> None:
    """Print MODEL's parameters, columns, margin and certificate."""
    from widemargin.report.description import describe

    model = load_data_model(model_file)
    if as_json:
        show_json(describe(model, unknown=None))
    else:
        show_text(describe(model))
