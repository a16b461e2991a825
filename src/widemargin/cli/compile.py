"""``widemargin compile``"""

import click

from widemargin.cli.terminal import show_text


@click.command("compile")
@click.option("-j", "--jobs", type=click.IntRange(min=1), help="How many processes to use.  [default: all cores]")
def compile_all(jobs: int | None) -> None:
    """Compile all the built-in cases now, so that no fit waits for it."""
    from widemargin.cli.filling import fill
    from widemargin.runtime import code_files, processor

    folders = code_files.folders()
    if folders.writable is None:
        tried = ", ".join(map(str, folders.readable))
        raise click.ClickException(f"No cache folder can be written ({tried}). Set NUMBA_CACHE_DIR to one that can.")
    fill(jobs)
    if code_files.failed_writes:
        raise click.ClickException(f"Not all the code could be saved: {code_files.failed_writes[0]}")
    show_text({"folder": str(folders.writable), "processor": processor.name()})
