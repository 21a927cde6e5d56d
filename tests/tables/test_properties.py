import contextlib
import gzip
import io
import json
import zipfile

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from metaprompter_jax import InputError
from metaprompter_jax.tables.writers import WithByteOrderMark, write_table
from tests.tables.reading import examples, table, written

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.errors.Notice")

PIECES = [*"ab ,;|\t\n\r\"'=-5é\0\x1f\uffff😀", "_x000D_", "_x0041", "text", "label", ', "a",']
CELL = st.lists(st.sampled_from(PIECES), max_size=6).map("".join) | st.text(max_size=6)
NAMES = st.sampled_from(
    [["text"], ["text", "label"], ["Anfrage", "prediction", "confidence"], ["", "a;b", "text"]]
)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".json", ".jsonl", ".xlsx"])
@example(names=["Anfrage", "prediction", "confidence"], cells=[("text", "label", "a")])
@given(names=NAMES, cells=st.lists(st.tuples(CELL, CELL, CELL), min_size=1, max_size=6))
def test_what_is_written_reads_back(tmp_path_factory, suffix, names, cells):
    rows = [list(row[: len(names)]) for row in cells]
    # A blank row is spacing.
    rows = [row if "".join(row).strip() else ["a", *row[1:]] for row in rows]
    path = tmp_path_factory.mktemp("table") / f"a{suffix}"
    write_table(WithByteOrderMark(path) if suffix == ".tsv" else path, names, rows)
    assert [[cell or "" for cell in row] for row in table(path)] == [names, *rows]


def _samples():
    frame = pd.DataFrame({"text": ['a, "b"', "c\nd", "é"], "label": ["x", "y", "x"]})
    frame.to_excel(book := io.BytesIO(), index=False)
    return {
        "a.csv": frame.to_csv().encode(),
        "a.txt": frame.to_csv(sep="\t").encode(),
        "a.csv.gz": gzip.compress(frame.to_csv().encode(), mtime=0),
        "a.json": frame.to_json(orient="table").encode(),
        "a.jsonl": frame.to_json(orient="records", lines=True).encode(),
        "a.parquet": frame.to_parquet(),
        "a.xlsx": book.getvalue(),
    }


SAMPLES = _samples()
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 1, 9, 10**6]), st.binary(max_size=2)),
    min_size=1,
    max_size=3,
)


def damaged(data, edits):
    for share, dropped, added in edits:
        at = int(share * len(data))
        data = data[:at] + added + data[at + dropped :]
    return data


def read_both_ways(path):
    for read in (table, examples):
        with contextlib.suppress(InputError):
            read(path)


@pytest.mark.parametrize("name", SAMPLES)
@given(edits=EDITS)
def test_damage_gives_only_an_input_error(tmp_path_factory, name, edits):
    read_both_ways(written(tmp_path_factory.mktemp("bad"), name, damaged(SAMPLES[name], edits)))


@given(st.sampled_from(["sheet1.xml", "workbook.xml", "styles.xml", ".rels", "].xml"]), EDITS)
def test_damage_inside_a_workbook_gives_only_an_input_error(tmp_path_factory, part, edits):
    path = tmp_path_factory.mktemp("bad") / "a.xlsx"
    with zipfile.ZipFile(io.BytesIO(SAMPLES["a.xlsx"])) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, damaged(old.read(name), edits if name.endswith(part) else []))
    read_both_ways(path)


KEYS = st.sampled_from(
    ["text", "label", "data", "annotations", "result", "value", "choices", "columns", "a.b", ""]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.sampled_from(["a", "", "\ud83d"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=10,
)


@settings(max_examples=5 * settings().max_examples)
@given(st.lists(VALUES, min_size=1, max_size=2))
def test_json_of_any_shape_gives_only_an_input_error(tmp_path_factory, values):
    content = "\n".join(map(json.dumps, values))
    read_both_ways(written(tmp_path_factory.mktemp("json"), "a.json", content))
