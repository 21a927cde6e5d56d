import json

import pytest

from tests import tiny
from tests.experiments.test_binaries import run

pytestmark = pytest.mark.slow


def test_the_comparison_systems_binary(model, tmp_path):
    out = tmp_path / "out.json"
    flags = [f"--raw_dir={tiny.write_similarity_sets(tmp_path / 'raw')}", f"--output={out}"]
    for size in ([], ["--full"]):
        table = run("similarity.comparisons", *flags, *size, "--norun")
        assert table.count("not run") == 22
    assert "| sst2 | test | manual | roberta-large | steps=0 | not run | 85.2 |" in table

    table = run("similarity.comparisons", *flags, "--systems=majority", "--datasets=sick")
    assert "| sick | test | majority |  |  | 50.0 (38.1 to 61.9) | 56.7 |" in table
    assert "| sick | balanced | majority |  |  | 33.3 (" in table

    change = json.dumps({"model": str(model), "learning_rate": 5e-3, "template": "{text} {mask}"})
    flags += ["--systems=pet", "--datasets=sst2", "--draws=2", f"--change={change}"]
    table = run("similarity.comparisons", *flags)
    *_, first, second = json.loads(out.read_text())
    assert (first["cell"]["seed"], second["cell"]["seed"], first["cell"]["steps"]) == (0, 1, 24)
    assert f"| {(first['right'] + second['right']) / 0.8:.1f} (" in table and first["right"] > 35
    assert run("similarity.comparisons", *flags, "--norun") == table
