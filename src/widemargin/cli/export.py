"""``widemargin export``"""

import click

import widemargin
from widemargin.cli.files import output_stream, require_separate
from widemargin.cli.options import MODEL_FILE, OUTPUT_FILE


@click.command()
@click.argument("model_file", metavar="MODEL", type=MODEL_FILE)
@click.option("-o", "--output", required=True, type=OUTPUT_FILE, help="The file to write.")
@click.option(
    "--format", "kind", type=click.Choice(["onnx", "libsvm"]), help="[default: onnx for a name in .onnx, else libsvm]"
)
def export(model_file: str, output: str, kind: str | None) -> None:
    """Write MODEL as ONNX, or as a LIBSVM model."""
    require_separate(inputs=[model_file], outputs=[output])
    if kind is None:
        kind = "onnx" if output.lower().endswith(".onnx") else "libsvm"
    model = widemargin.load(model_file)
    if kind == "libsvm":
        widemargin.save_libsvm(model, output)
    else:
        with output_stream(output) as stream:
            stream.write(widemargin.to_onnx(model).SerializeToString())
