import csv
import gzip
import io
import json
import random
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from widemargin import SVC, load, save
from widemargin.cli import main
from widemargin.cli.train import _TASKS

TRAIN = "train a --target species -o m"


def as_csv(frame, **options):
    return frame.to_csv(index=False, **options)


def scores(run, file, options=""):
    run(f"train {file} --target species -o m {options}")
    return pd.read_csv(io.StringIO(run(f"predict m {file} --scores {options}").stdout)).iloc[:, 1:].to_numpy()


VARIANTS = {
    "semicolons and decimal commas": lambda f: as_csv(f, sep=";", decimal=","),
    "tabs": lambda f: as_csv(f, sep="\t"),
    "mark and CRLF": lambda f: "\ufeff" + as_csv(f, lineterminator="\r\n"),
    "all quoted": lambda f: as_csv(f, quoting=csv.QUOTE_ALL),
    "padded": lambda f: re.sub(",(?! )", " , ", as_csv(f.drop(columns="note"))),
    "padded before quotes": lambda f: re.sub(",(?! )", ", ", as_csv(f)),
    "letter case": lambda f: "".join(
        line.upper() if n % 2 == 0 else line for n, line in enumerate(as_csv(f).splitlines(True))
    ),
    "blank rows": lambda f: "\n" + as_csv(f).replace("\n110", "\n\n,,,,,\n  \n110") + ",,,,,\n",
    "title": lambda f: "Birds of 2020\n\n" + as_csv(f),
    "padded title": lambda f: "Birds,,,,,\nSource: survey,,,,,\n,,,,,\n" + as_csv(f),
    "missing values": lambda f: as_csv(f, na_rep="N/A").replace("N/A", "?", 1),
    "thousands and currency": lambda f: as_csv(f.assign(mass=f.mass.map("${:,.1f}".format))),
    "trailing delimiter": lambda f: as_csv(f).replace("\n", ",\n"),
    "index column": lambda f: f.to_csv(),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it_gives_the_same_model(run, birds, name):
    run("--version", clean=as_csv(birds), other=VARIANTS[name](birds))
    assert scores(run, "other") == pytest.approx(scores(run, "clean"))


@pytest.mark.parametrize("name", ["b.csv.gz", "b.tsv.bz2", "b.parquet", "b.xlsx", "utf-16"])
def test_other_containers(run, birds, name):
    run("--version", clean=as_csv(birds))
    if name.endswith(("parquet", "xlsx")):
        birds.to_parquet(name) if name.endswith("parquet") else birds.to_excel(
            name, index=False, startrow=2, startcol=1
        )
    else:
        birds.to_csv(name, index=False, sep="\t" if "tsv" in name else ",", encoding=name if name == "utf-16" else None)
    assert scores(run, name, "--encoding utf-16" * (name == "utf-16")) == pytest.approx(scores(run, "clean"))


def test_no_header_and_standard_input(run, birds):
    run(TRAIN, a=as_csv(birds))
    expected = run("predict m a").stdout
    assert run("predict m -", stdin=as_csv(birds, header=False)).stdout == expected
    assert run("predict m b", b=as_csv(birds.iloc[:, :-1], header=False)).stdout == expected
    run("train - --target last --ignore 1 -o m", stdin=as_csv(birds, header=False))
    assert run("predict m a").stdout == expected


def test_train_says_what_it_did_and_prediction_matches_by_name(run, birds):
    birds.loc[5, "species"] = None
    said = run(TRAIN, a=as_csv(birds)).stderr
    for words in (
        "classification into 3",
        "identifiers.*bird_id",
        "free text.*note",
        "median.*bill",
        r"island \(4\)",
        "1 row",
    ):
        assert re.search(words, said)
    other = birds.iloc[:, ::-1].assign(island=birds.island.replace("East", "West"))
    result = run("predict m b --keep bird_id", b=as_csv(other))
    assert f"{(other.island == 'West').sum()} row(s) have an unseen category in 'island'" in result.stderr
    table = pd.read_csv(io.StringIO(result.stdout))
    assert (list(table), list(table.bird_id)) == (["prediction", "bird_id"], list(birds.bird_id))
    assert list(load("m").predict(other)) == list(table.prediction)
    assert json.loads(run("inspect m --json").stdout)["columns"]["mass"] == "number"


@pytest.mark.parametrize("kind", _TASKS)
def test_every_model(run, birds, kind):
    target = {"classification": "--target species", "regression": "--target mass", "novelty": ""}[_TASKS[kind]]
    run(f"train a {target} --model {kind} -o m", a=as_csv(birds))
    facts = json.loads(run("evaluate m a --json").stdout)
    assert facts.get("accuracy", facts.get("r2", facts.get("outlier_share", 0) * 3)) > 0.8
    assert len(run("predict m a").stdout.splitlines()) == 91
    assert "converged" in run("inspect m").stdout


def test_tuning_cross_validation_and_probabilities(run, birds):
    said = run(f"{TRAIN} --tune --cv 2 --probability", a=as_csv(birds)).stderr
    assert float(re.search(r"accuracy on 2 folds: ([\d.]+)", said)[1]) > 0.9
    table = pd.read_csv(io.StringIO(run("predict m a --probabilities").stdout))
    assert list(table.iloc[:, 1:].idxmax(axis=1)) == [f"probability_{label}" for label in table.prediction]


def test_a_model_saved_from_python(run, birds):
    save(SVC(kernel="linear").fit(birds[["mass"]], birds.species), "m")
    assert json.loads(run("evaluate m a --target species --json", a=as_csv(birds)).stdout)["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda lines: [*lines[:9], "", "1,2", *lines[9:]], "a, line 11: found 2 cells.*column 'mass'"),
        (lambda lines: [*lines[:9], lines[9] + ",x", *lines[10:]], "a, line 10: found 7 cells"),
        (
            lambda lines: [*lines[:9], "", '1,forty,3,North,"x\ny",Gull', *lines[9:]],
            "a, line 11, column 'bill': 'forty'",
        ),
        (
            lambda lines: [
                *lines[:9],
                '1,2,3,North,x,"Gull',
                *(line.replace('"', "").replace("n, ", "") for line in lines[9:]),
            ],
            "line 10.*quote",
        ),
        (lambda lines: [lines[0].replace("mass", "bill"), *lines[1:]], "2 columns named 'bill'"),
        (lambda lines: [lines[0].replace("species", "kind"), *lines[1:]], "no column 'species'"),
        (lambda lines: lines[:1], "no rows"),
        (lambda lines: ["x;species", "1,234;a", "2,345;b"], "--decimal"),
    ],
)
def test_a_fault_is_named(run, birds, edit, message):
    assert re.search(message, run(TRAIN, 1, a="\n".join(edit(as_csv(birds).splitlines()))).stderr)


def test_faults_in_prediction_leave_no_output(run, birds, tmp_path):
    run(TRAIN, a=as_csv(birds))
    assert "lacks the column(s) 'mass'" in run("predict m b -o out", 1, b=as_csv(birds.drop(columns="mass"))).stderr
    assert (
        "--encoding" in run("predict m b -o out", 1, b=as_csv(birds).replace("North", "Nörth").encode("cp1252")).stderr
    )
    assert "damaged" in run("predict m b.gz -o out", 1, **{"b.gz": gzip.compress(as_csv(birds).encode())[:-30]}).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "command",
    [
        "train a --target species -o a",
        "predict m a -o a",
        "predict m a -o m",
        "evaluate m a --report link",
        "export m -o m",
    ],
)
def test_an_output_never_overwrites_an_input(run, birds, tmp_path, command):
    run(TRAIN, a=as_csv(birds))
    (tmp_path / "link").symlink_to("a")
    assert "overwrite" in run(command, 2).stderr


def test_text_stays_text_in_a_spreadsheet(run, birds):
    birds["species"], birds["=note"] = birds.species.replace("Gull", "=1+1"), "@SUM(A1)"
    run(TRAIN, a=as_csv(birds.assign(mass=-birds.mass)))
    rows = list(csv.reader(io.StringIO(run("predict m a --keep =note,mass").stdout)))
    assert rows[:2] == [["prediction", "'=note", "mass"], ["'=1+1", "'@SUM(A1)", str(-birds.mass[0])]]


def test_a_long_file_streams_in_batches(run, birds):
    run(TRAIN, a=as_csv(birds))
    short = run("predict m a").stdout.splitlines()
    long = as_csv(pd.concat([birds] * 1200))
    for text in (
        long,
        long[: len(long) * 3 // 4].rpartition("\n")[0] + "\n \n" + long[long.rfind("\n", 0, len(long) * 3 // 4) + 1 :],
    ):
        assert run("predict m b", b=text).stdout.splitlines() == short[:1] + short[1:] * 1200


def test_damaged_files_never_give_a_traceback(run, birds, tmp_path):
    run(TRAIN, a=as_csv(birds))
    run(
        "export n -o l",
        **{"n": (run("train s -o n", s="1 1:1 2:1\n-1 1:-1\n1 1:2\n"), (tmp_path / "n").read_bytes())[1]},
    )
    chance, codes = random.Random(0), []
    for _ in range(150):
        name, command = chance.choice(
            [("a", "train f --target species -o x"), ("a", "predict m f"), ("s", "train f -o x")]
        )
        content = bytearray((tmp_path / name).read_bytes()[:900])
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(content))
            content[at : at + chance.randint(0, 3)] = chance.choice(
                [b",", b"\n", b'"', b";", b":", b" ", b"\xff", b"\0", b"1e999", b""]
            )
        (tmp_path / "f").write_bytes(content)
        codes.append(CliRunner().invoke(main, command.split(), catch_exceptions=False).exit_code)
    assert set(np.unique(codes)) == {0, 1}


def test_help_imports_nothing_heavy():
    check = "import sys, widemargin.cli; assert not {'numpy', 'numba', 'sklearn', 'pyarrow'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
