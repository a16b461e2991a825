"""The chart of the benchmark page, drawn from that page's own tables."""

import re

import matplotlib.pyplot as plt

from widemargin.plot.style import COLOURS

PANELS = {"two_classes": "Two classes, dense", "family": "The rest of the family"}


def _ratios(text, section):
    """Each workload's name, and how many times faster it fits than scikit-learn and than the fastest peer."""
    lines = re.search(f"<!-- {section} -->\n\n(.*?)\n\n", text, re.DOTALL)[1].splitlines()[2:-1]
    rows = ([cell.strip() for cell in line.replace(",", "").split("|")] for line in lines if "not in means" not in line)
    return zip(*((row[1], float(row[5]), float(row[6])) for row in rows), strict=True)


def draw(page):
    figure, panels = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained", sharex=True)
    for ax, (section, title) in zip(panels, PANELS.items(), strict=True):
        names, usual, fastest = _ratios(page.read_text(), section)
        ax.barh(names, usual, 0.7, color=COLOURS[1], label="scikit-learn")
        ax.bar_label(
            ax.barh(names, fastest, 0.7, color=COLOURS[0], label="the fastest peer"), padding=-23, color="white"
        )
        ax.axvline(10, color="black", linestyle="dashed", linewidth=0.8)
        ax.set(title=title, xscale="log", xlim=1, xlabel="times faster to fit")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.invert_yaxis()
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(page.parent / "pictures" / "speed.png", dpi=90)
