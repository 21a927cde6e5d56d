"""The ways in which a file gives several labels, or none."""

import json

import pytest

from metaprompter_jax import InputError
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.writers import write_table
from tests.tables.reading import labelled, written

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.errors.Notice")


def with_labels(path, *labels):
    write_table(path, ["text", "label"], ((f"text {n}", x) for n, x in enumerate(labels)))
    return path


@pytest.mark.parametrize(
    ("cells", "tags"),
    [
        (["[1]", "[1, 2]", "[]"], [["1"], ["1", "2"], []]),
        (["[0]", "[0 1]", "[1]"], [["0"], ["0", "1"], ["1"]]),
        (["{a}", '{a,"b, \\"c\\""}', "{}"], [["a"], ["a", 'b, "c"'], []]),
        (["{lost card}", "{1, 2}"], [["lost card"], ["1", "2"]]),
        (["[bug]", "{a} b", '{"a": 1}'], ["[bug]", "{a} b", '{"a": 1}']),
    ],
)
def test_lists_in_cells(tmp_path, cells, tags):
    assert labelled(with_labels(tmp_path / "a.csv", *cells)).labels == tags


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
@pytest.mark.parametrize("kind", [int, float, bool])
@pytest.mark.parametrize("rows", [["10", "00", "00", "01", "11"], ["100", "010"], ["00", "11"]])
def test_rows_of_flags_are_no_tags(tmp_path, name, kind, rows):
    path = with_labels(tmp_path / name, *([kind(int(x)) for x in row] for row in rows))
    with pytest.raises(InputError, match="a row of 0s and 1s"):
        labelled(path)


@pytest.mark.parametrize(("cell", "separator"), [("a|b", "|"), ('["a", "b"]', None)])
def test_a_blank_among_tags_is_asked_about(tmp_path, cell, separator):
    path = with_labels(tmp_path / "a.csv", cell, "[]", " ")
    columns = Columns(label_separator=separator)
    with pytest.raises(InputError, match=r"line 4 has.*--skip_unlabelled.*--empty_is_no_tag"):
        labelled(path, columns)
    file = labelled(path, columns, skip_unlabelled=True)
    assert (file.labels, file.pile) == ([["a", "b"], []], ["text 2"])
    file = labelled(path, Columns(label_separator=separator, empty_is_no_tag=True))
    assert file.labels == [["a", "b"], [], []] and not file.columns.empty_is_no_tag


def test_an_empty_list_among_single_labels_is_unlabelled(tmp_path):
    file = labelled(with_labels(tmp_path / "a.json", ["a"], [], ["b"]), skip_unlabelled=True)
    assert (file.labels, file.pile) == (["a", "b"], ["text 1"])


@pytest.mark.parametrize("ending", ["\n", ",\n"])
def test_a_column_for_each_tag(tmp_path, ending):
    content = "note,Review,b\ns,1,TRUE\nt,,x\nnote,review,b\nu,0,no\nv,,\n".replace("\n", ending)
    columns = Columns.take({"label_column": ["review", "b"]})
    file = labelled(written(tmp_path, "a.csv", content), columns, skip_unlabelled=True)
    assert (file.inputs, file.labels, file.pile) == ([*"stu"], [["Review", "b"], ["b"], []], ["v"])
    with pytest.raises(InputError, match="line 2 has '2' under 'b', where a tag needs 1 or 0"):
        labelled(written(tmp_path, "a.csv", "note,review,b\ns,1,2\n"), columns)
    with pytest.raises(InputError, match="--label_column, once for each column"):
        labelled(written(tmp_path, "a.csv", "text,a,b\ns,1,0\n"))


def test_an_object_of_flags(tmp_path):
    records = [{"text": "s", "labels": {"a": True, "b": x}} for x in (True, False)]
    assert labelled(written(tmp_path, "a.json", json.dumps(records))).labels == [["a", "b"], ["a"]]
