import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from widemargin.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Write the files given by name, run the command in their folder, and require this exit code."""
    monkeypatch.chdir(tmp_path)

    def run(command, code=0, stdin=None, **files):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        result = CliRunner().invoke(main, command.split(), input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def birds():
    random, kind = np.random.default_rng(0), np.arange(90) % 3
    frame = pd.DataFrame(
        {
            "bird_id": np.arange(90) + 100,
            "bill": (40 + 5 * kind + random.normal(size=90)).round(2),
            "mass": (3000 + 400 * kind + 100 * random.normal(size=90)).round(1),
            "island": np.array(["North", "South Cape", "East"])[(kind + (random.random(90) < 0.2)) % 3],
            "note": [f"seen, {i} times" for i in range(90)],
            "species": np.array(["Gull", "Tern", "Skua"])[kind],
        }
    )
    frame.loc[[3, 40], "bill"] = frame.loc[[7], "island"] = None
    return frame
