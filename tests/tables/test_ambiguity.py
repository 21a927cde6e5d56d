"""A file with two readings gets a notice that names the line, and a flag settles it."""

import functools

import pytest

from metaprompter_jax import InputError, Notice
from metaprompter_jax.data.episodes import thin
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.labelled import read_labelled
from tests.tables.reading import examples, no_notice, table, written


def test_a_quotation_that_may_swallow_rows_of_tsv(tmp_path):
    path = written(tmp_path, "a.tsv", 'text\tlabel\r\n"Order:\tA1\ncat"\ta\r\n"say ""hi"""\tb\r\n')
    quoted = [["Order:\tA1\ncat", "a"], ['say "hi"', "b"]]
    plain = [['"Order:', "A1"], ['cat"', "a"], ['"say ""hi"""', "b"]]
    with pytest.warns(Notice, match="line 2 opens a quotation.*--quoting=none"):
        assert table(path)[1:] == quoted
    with no_notice():
        assert table(path, quoting="standard")[1:] == quoted
        assert table(path, quoting="none")[1:] == plain


@pytest.mark.parametrize("text", ["Hi,\n\nit is late\nBo", "Hi,\nit is late, again", "a\nb"])
@pytest.mark.parametrize("rest", [[], ["label"]])
def test_a_text_of_several_lines_needs_no_notice(tmp_path, text, rest):
    rows = [["text", *rest], [text, *("a" for _ in rest)]]
    content = "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in rows)
    with no_notice():
        assert table(written(tmp_path, "a.csv", content)) == rows


def test_quotation_marks_that_cannot_be_quoting(tmp_path):
    path = written(tmp_path, "a.tsv", 'text\n"Great" service\nfine\n')
    with pytest.raises(InputError, match=r"line 2 has a stray.*--quoting=none"):
        table(path)
    assert table(path, quoting="none") == [["text"], ['"Great" service'], ["fine"]]


def test_lines_of_a_file_whose_name_suggests_another_format(tmp_path):
    with pytest.warns(Notice, match="may have another format.*--format=lines"):
        assert table(written(tmp_path, "a.yml", "nlu:\n")) == [["text"], ["nlu:"]]


@pytest.mark.parametrize(
    "rows",
    [
        [["Feedback"], ["late"], ["bill"], ["text"], ["where"]],
        [["Anfrage", "Art"], ["late", "a"], ["bill", "b"], ["text", "label"], ["where", "a"]],
    ],
)
def test_a_cell_is_not_taken_for_the_header(tmp_path, rows):
    path = written(tmp_path, "a.csv", "".join(",".join(row) + "\n" for row in rows))
    with pytest.warns(Notice, match="line 4 is read as data.*--header_row=4"):
        assert table(path) == rows
    with no_notice():
        assert (table(path, header_row=1), table(path, header_row=4)) == (rows, rows[3:])


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        ("a.txt", "Export 2024\nid,text\n1,a\n2,b\n", [["id", "text"], ["1", "a"], ["2", "b"]]),
        ("a.csv", "Export 2024\n\ntext\na, b\nc\n", [["text"], ["a, b"], ["c"]]),
        ("a.csv", "By,Bo\nOn,Monday\n\ntext,label\na,x\n", [["text", "label"], ["a", "x"]]),
        ("a.csv", "Export;;\nNr;Wort;Art\n1;a;x\n", [["Nr", "Wort", "Art"], ["1", "a", "x"]]),
        ("a.csv", "Review,\nWort,Art\na,x\n", [["Wort", "Art"], ["a", "x"]]),
    ],
)
def test_titles_are_skipped_with_a_notice(tmp_path, name, content, rows):
    with pytest.warns(Notice, match="Rows skipped above it.*--header_row"):
        assert table(written(tmp_path, name, content)) == rows


def test_lines_that_may_be_a_table(tmp_path):
    path = written(tmp_path, "a.txt", "Nr\tWort\n1\ta\n")
    with pytest.warns(Notice, match="--format=csv"):
        assert table(path) == [["text"], ["Nr\tWort"], ["1\ta"]]
    with no_notice():
        assert table(path, format="csv") == [["Nr", "Wort"], ["1", "a"]]
        assert table(path, format="lines") == [["text"], ["Nr\tWort"], ["1\ta"]]


def test_a_file_with_no_header_and_its_own_separator(tmp_path):
    path = written(tmp_path, "a.csv", "x~late, again\ny~bill\n")
    pairs = examples(path, Columns(("2",), label="1"), header=False, separator="~")
    assert pairs == [("late, again", "x"), ("bill", "y")]


@pytest.mark.parametrize(
    "form", [{"separator": "::"}, {"separator": '"'}, {"header": False, "header_row": 2}]
)
def test_flags_that_make_no_sense(form):
    with pytest.raises(InputError, match=next(iter(form))):
        FileFormat(**form)


def test_each_example_keeps_its_place_through_thinning(tmp_path):
    path = written(tmp_path, "a.csv", 'text,label\n"a\na",x\n\nb,y\nc,y\n')
    places = {"a\na": "line 2", "b": "line 5", "c": "line 6"}
    for most, count in ((0, 3), (1, 2)):
        choose = functools.partial(thin, most=most, seed=0)
        file = read_labelled(path, Columns(), FileFormat(), choose=choose)
        assert file.places == [places[text] for text in file.inputs]
        assert len(file.places) == count
