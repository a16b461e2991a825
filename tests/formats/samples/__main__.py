"""Write a sample of every kind of model in the current format version, with what each must predict."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file

from tests.formats.test_model_file import MODELS
from tests.problems import noisy
from widemargin import load, save
from widemargin.cli import main
from widemargin.formats.model_file import VERSION

folder = Path(__file__).parent / f"version-{VERSION}"
folder.mkdir()  # a released version's samples are never written again
X, y = (part[:30] for part in noisy(classes=3))
table = pd.DataFrame(X, columns=list("abcd")).assign(colour=["red", "green", None] * 10)
for number, model in enumerate(MODELS):
    save(clone(model).fit(X, y), folder / f"{number}-{type(model).__name__}.bin")
with TemporaryDirectory() as scratch:
    table.assign(kind=[f"class {label}" for label in y]).to_csv(f"{scratch}/a.csv", index=False)
    dump_svmlight_file(X, y, f"{scratch}/a.txt", zero_based=False)
    for name, arguments in {
        "table-classes": [f"{scratch}/a.csv", "--target", "kind"],
        "table-numbers": [f"{scratch}/a.csv", "--target", "a", "--ignore", "kind"],
        "scaled-libsvm": [f"{scratch}/a.txt", "--scale"],
    }.items():
        main(["train", *arguments, "-o", str(folder / f"{name}.bin")], standalone_mode=False)
queries, expected = table[:4], {}
for path in sorted(folder.glob("*.bin")):
    model, rows = load(path), queries if path.name.startswith("table") else X[:4]
    methods = [name for name in ("predict", "decision_function", "predict_proba") if hasattr(model, name)]
    expected[path.name] = {name: getattr(model, name)(rows).tolist() for name in methods}
(folder / "expected.json").write_text(json.dumps({"queries": queries.to_dict("list"), "results": expected}))
