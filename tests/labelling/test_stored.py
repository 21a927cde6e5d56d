"""Jobs as commit 242b710 left them. Never write `stored/` again: users have such files."""

import shutil
from pathlib import Path

import pytest

from metaprompter_jax.labelling.pile import read_pile
from metaprompter_jax.labelling.store import open_store
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.tables.columns import Columns

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    ("name", "first_labels", "metric", "estimates"),
    [
        ("labels.csv", ("animal",), "accuracy", [1.0, 1.0]),
        ("labels.tsv", ("animal",), "accuracy", [1.0, 1.0]),
        ("tags.jsonl", ("animal", "sport"), "micro-F1", [0.9677, 0.9091]),
    ],
)
def test_a_stored_job_resumes_whole(tmp_path, name, first_labels, metric, estimates):
    folder = shutil.copytree(STORED, tmp_path / "job")
    pile = read_pile(folder / "pile.csv", Columns(("message",)), FileFormat(), "other")
    with open_store(folder / name, pile) as store:
        rows = {key: int(item.cells[0]) for key, item in store.items.items()}
        assert sorted(rows.values()) == list(range(19))
        labels = [first_labels] * 2 + [("animal",)] * 3 + [("fruit",)] * 5 + [("sport",)] * 5
        expected = dict(enumerate(labels)) | {16: ("other",)}
        assert {rows[key]: tags for key, tags in store.labels.items()} == expected
        marks = {rows[key]: mark for key, mark in store.marks.items()}
        assert marks == {15: "skipped", 16: "kept", 17: "skipped"}
        history = [(point["labels"], point["metric"], point["value"]) for point in store.history]
        assert history == [(15, metric, estimates[0]), (16, metric, estimates[1])]
        store.label(list(rows)[-1], ["fruit"], [])
    assert (folder / name).read_bytes().startswith((STORED / name).read_bytes())
