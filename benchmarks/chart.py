"""The chart of the benchmark page, drawn from that page's own tables."""

import re

import matplotlib.pyplot as plt

from widemargin.plot.style import COLOURS

PANELS = {
    "two_classes": "Two classes, dense",
    "family": "The rest of the family",
    "wide": "Wide rows",
    "small": "Small, and many classes",
}


def _ratios(text, section):
    """Each workload's name, and how many times faster it fits than the fastest peer."""
    lines = re.search(f"<!-- {section} -->\n\n(.*?)\n\n", text, re.DOTALL)[1].splitlines()[2:-1]
    rows = ([cell.strip() for cell in line.split("|")] for line in lines if "not in means" not in line)
    return zip(*((row[1], float(row[4].replace(",", ""))) for row in rows), strict=True)


def draw(page):
    figure, panels = plt.subplots(2, 2, figsize=(11, 6.4), layout="constrained", sharex=True)
    for ax, (section, title) in zip(panels.flat, PANELS.items(), strict=True):
        names, ratios = _ratios(page.read_text(), section)
        bars = ax.barh(names, [ratio - 1 for ratio in ratios], 0.7, left=1, color=COLOURS[0])
        ax.bar_label(bars, [f"{ratio:g}" for ratio in ratios], padding=3)
        ax.axvline(1, color="black", linewidth=0.8)
        ax.set(title=title, xscale="log", xlim=(0.25, 60))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.invert_yaxis()
    figure.supxlabel("times faster to fit than the fastest peer")
    figure.savefig(page.parent / "pictures" / "speed.png", dpi=90)
