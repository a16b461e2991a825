"""Runs the code in the docs. `make pictures` keeps what the guide draws."""

import os
import re
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs_and_draws_the_pictures(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(ROOT / "docs/pictures" if os.environ.get("KEEP_PICTURES") else tmp_path)
    text = page.read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    plt.close("all")
    assert all(Path(name).exists() for name in re.findall(r"\]\(pictures/(.*?)\)", text))
    assert all((page.parent / link).exists() for link in re.findall(r"\]\(([\w./-]+)[#)]", text))
