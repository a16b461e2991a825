import os
import shutil
import subprocess

import pytest

ATTACK = "<script>document.title='run'</script><b id=injected>"


def rendered(page):
    """The page's DOM after headless Chromium has loaded it."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs Chromium")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={page.parent / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    return subprocess.run(
        [browser, *flags, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=90
    ).stdout


@pytest.mark.parametrize(
    ("options", "headings"),
    [
        ("--target species --tune", ["Confusion matrix", "ROC curve", "Margins", "Tuning"]),
        ("--target mass", ["Residuals"]),
    ],
)
def test_the_report_in_a_browser(run, birds, tmp_path, options, headings):
    birds["species"], birds["note"] = birds.species.replace({"Gull": ATTACK, "Skua": "Tern"}), ATTACK
    birds.loc[0, "species"] = "Tern"
    run(f"train a {options} -o m --report r.html", a=birds.to_csv(index=False))
    page = rendered(tmp_path / "r.html")
    assert all(f"<h2>{heading}</h2>" in page for heading in [*headings, "Metrics", "Certificate"])
    assert ("<script" in page, "<b " in page, "&lt;script&gt;" in page, '"http' in page) == (False, False, True, False)


def test_the_wrong_label_comes_first(run, birds, tmp_path):
    run("train a --target species -o m", a=birds.to_csv(index=False))
    birds.loc[30, "species"] = "Skua"
    run("evaluate m b --report r.html", b=birds.to_csv(index=False))
    assert (tmp_path / "r.html").read_text().split("most slack")[1].split("<tr>")[2].startswith("<td>31</td>")
