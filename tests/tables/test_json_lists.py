"""A JSON object of lists may hold columns, or each class's texts."""

import json

import pytest

from metaprompter_jax import InputError, Notice
from metaprompter_jax.tables.columns import Columns
from tests.tables.reading import examples, no_notice, table, written

BOTH_FLAGS = r"(?=.*--format=json_columns)(?=.*--format=json_classes)"
AS_COLUMNS = [("a", "c"), ("b", "d")]


def lists(folder, first, second, second_list="cd"):
    return written(folder, "a.json", json.dumps({first: ["a", "b"], second: [*second_list]}))


def as_classes(first, second, second_list="cd"):
    return [("a", first), ("b", first), *((text, second) for text in second_list)]


def test_the_names_of_a_text_and_a_label_settle_it(tmp_path):
    with no_notice():
        assert examples(lists(tmp_path, "text", "label")) == AS_COLUMNS
        assert examples(lists(tmp_path, "sentence", "intent")) == AS_COLUMNS
        assert examples(lists(tmp_path, "x", "y"), Columns(("x",), label="y")) == AS_COLUMNS


def test_lists_of_different_lengths_are_classes(tmp_path):
    with no_notice():
        assert examples(lists(tmp_path, "yes", "no", "c")) == as_classes("yes", "no", "c")
    with pytest.warns(Notice, match=BOTH_FLAGS):
        assert examples(lists(tmp_path, "review", "no", "c")) == as_classes("review", "no", "c")
    with pytest.raises(InputError, match=r"different lengths.*--format=json_classes"):
        examples(lists(tmp_path, "text", "label", "c"))


def test_a_likely_reading_comes_with_a_notice(tmp_path):
    with pytest.warns(Notice, match=f"{BOTH_FLAGS}.*read as classes"):
        assert examples(lists(tmp_path, "yes", "no")) == as_classes("yes", "no")
    with pytest.warns(Notice, match=f"{BOTH_FLAGS}.*read as columns"):
        assert table(lists(tmp_path, "text", "id")) == [["text", "id"], ["a", "c"], ["b", "d"]]


@pytest.mark.parametrize("keys", [("sentence", "polarity"), ("question", "review")])
def test_with_no_likely_reading_the_user_chooses(tmp_path, keys):
    path = lists(tmp_path, *keys)
    with pytest.raises(InputError, match=BOTH_FLAGS):
        examples(path)
    with no_notice():
        assert examples(path, format="json_classes") == as_classes(*keys)
        assert table(path, format="json_columns") == [[*keys], ["a", "c"], ["b", "d"]]


def test_a_format_overrides_the_names_and_reaches_under_a_key(tmp_path):
    inner = {"text": ["a", "b"], "label": ["c", "d"]}
    for content, records in (({"all": inner}, ""), ({"all": inner, "page": 1}, "all")):
        path = written(tmp_path, "a.json", json.dumps(content))
        assert examples(path, format="json_columns", records=records) == AS_COLUMNS
        assert examples(path, format="json_classes", records=records) == as_classes(*inner)


@pytest.mark.parametrize(
    ("layout", "content"),
    [
        ("json_columns", '{"a": ["x"], "b": ["y", "z"]}'),
        ("json_columns", '[{"text": "x"}]'),
        ("json_classes", '{"a": ["x"], "b": "y"}'),
        ("json_classes", "{}"),
    ],
)
def test_a_format_that_does_not_fit_is_refused(tmp_path, layout, content):
    with pytest.raises(InputError, match=f"--format={layout} needs an object"):
        examples(written(tmp_path, "a.json", content), format=layout)
