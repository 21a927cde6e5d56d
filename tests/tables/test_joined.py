"""Files that were joined end to end, and blank rows."""

import pytest

from metaprompter_jax import InputError, Notice
from metaprompter_jax.tables.writers import write_table
from tests.tables.reading import examples, table, written

MARK = "\ufeff"
PAIRS = [("Charged twice", "billing"), ("Parcel is late", "delivery")]


def joined(pattern):
    return "".join(MARK + pattern % pair for pair in PAIRS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("a.csv", "text,label\r\n%s,%s\r\n"),
        ("a.csv", '"text","label"\n"%s","%s"\n'),
        ("a.tsv", "text\tlabel\n%s\t%s\n"),
    ],
)
def test_a_header_behind_a_mark_is_no_example(tmp_path, name, pattern, encoding):
    path = written(tmp_path, name, joined(pattern).encode(encoding))
    with pytest.warns(Notice, match="line 3, which repeats the header"):
        assert examples(path, encoding=encoding.removesuffix("-le")) == PAIRS


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("a.jsonl", '{"text": "%s", "label": "%s"}\n'),
        ("a.json", '[\n{"text": "%s", "label": "%s"}\n]'),
        ("a.txt", "%s __label__%s\n"),
    ],
)
def test_joined_files_without_headers(tmp_path, name, pattern):
    assert examples(written(tmp_path, name, joined(pattern))) == PAIRS


def test_a_header_in_another_order_is_refused(tmp_path):
    path = written(tmp_path, "a.csv", f"text,label\na,x\n{MARK}label,text\ny,b\n")
    with pytest.raises(InputError, match="line 3 repeats the header in another order"):
        examples(path)


def test_a_mark_in_a_cell_reads_back(tmp_path):
    rows = [[f"{MARK}a", "x"], [f"b\n{MARK}c", "y"]]
    write_table(tmp_path / "a.csv", ["text", "label"], rows)
    assert table(tmp_path / "a.csv")[1:] == rows


def test_blank_rows_in_one_column(tmp_path):
    path = written(tmp_path, "a.csv", 'text\na\n\n""\n  \nb\n')
    assert [text.strip() for [text] in table(path)[1:]] == ["a", "", "", "b"]
    path = written(tmp_path, "a.csv", "a\n\nb\n")
    assert table(path, format="lines")[1:] == [["a"], [""], ["b"]]
