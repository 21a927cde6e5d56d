"""Jobs as releases left them. Never write their files again: users have such files.

`stored/` is from commit 242b710, and `stored_2/` has the second format of the notes.
"""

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
    pile = read_pile(folder / "pile.csv", Columns(("message",)), FileFormat())
    with open_store(folder / name, pile) as store:
        rows = {key: int(item.cells[0]) for key, item in store.items.items()}
        assert sorted(rows.values()) == list(range(19))
        labels = [first_labels] * 2 + [("animal",)] * 3 + [("fruit",)] * 5 + [("sport",)] * 5
        expected = dict(enumerate(labels)) | {16: ("other",)}
        assert {rows[key]: tags for key, tags in store.labels.items()} == expected
        assert {rows[key] for key in store.skipped()} == {15, 17}
        assert {rows[key]: tags for key, tags in store.notes.kept.items()} == {16: ("other",)}
        history = [(x["labels"], x["metric"], x["value"]) for x in store.notes.history]
        assert history == [(15, metric, estimates[0]), (16, metric, estimates[1])]
        store.label(list(rows)[-1], ["fruit"], None)
        notes = store.notes
    assert (folder / name).read_bytes().startswith((STORED / name).read_bytes())
    with open_store(folder / name, pile) as store:
        assert store.notes == notes


def test_a_job_of_the_second_format_resumes_whole(tmp_path):
    folder = shutil.copytree(STORED.with_name("stored_2"), tmp_path / "job")
    before = (folder / "labels.csv").read_bytes()
    pile = read_pile(folder / "pile.csv", Columns(), FileFormat())
    with open_store(folder / "labels.csv", pile, classes=["frut", "spare"]) as store:
        texts = {key: item.text for key, item in store.items.items()}
        labels = {"plum": ("fruit",), "cat golf": ("animal", "sport"), "hello": ()}
        assert {texts[key]: tags for key, tags in store.labels.items()} == labels
        assert store.counts(store.labels) == {"animal": 1, "fruit": 1, "spare": 0, "sport": 1}
        assert [texts[key] for key in store.skipped()] == ["polo"]
        assert {texts[key]: tags for key, tags in store.notes.kept.items()} == {"hello": ()}
        assert [point["value"] for point in store.notes.history] == [0.5]
    assert (folder / "labels.csv").read_bytes() == before
