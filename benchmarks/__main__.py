"""Run sections of the benchmark, print their tables and, if asked, put them in the docs."""

import argparse
import re
from pathlib import Path

from benchmarks import (
    chart,
    cliffs,
    command,
    details,
    kernel_machines,
    kernel_svms,
    limits,
    linear_models,
    scaling,
    searches,
    start_up,
)

SECTIONS = {
    section.__name__: section
    for section in (
        kernel_svms.two_classes,
        kernel_svms.family,
        kernel_svms.wide,
        kernel_svms.small,
        kernel_svms.held_out,
        kernel_svms.cache_sizes,
        linear_models.linear,
        linear_models.logistic,
        linear_models.wide_linear,
        linear_models.linear_kernel,
        linear_models.linear_scale,
        kernel_machines.ridge_and_logistic,
        searches.searches,
        searches.automatic_search,
        command.command,
        scaling.growth,
        scaling.instructions,
        scaling.cluster,
        start_up.start_up,
        cliffs.cliffs,
        limits.limits,
        limits.hopeless_margins,
        details.overheads,
        details.options,
        details.known_accuracies,
    )
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--data", type=Path, help="a folder of NAME.npz data sets; without it, data is generated")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="replace the tables in this Markdown page")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    for name in arguments.sections or SECTIONS:
        text = SECTIONS[name](arguments.data)
        print(f"\n## {name}{'' if arguments.data else ' (generated stand-ins)'}\n\n{text}", flush=True)
        if arguments.write:
            marked = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
            arguments.write.write_text(marked.sub(f"\n{text}\n\n", arguments.write.read_text(), count=1))
    if arguments.write:
        chart.draw(arguments.write)


if __name__ == "__main__":
    main()
