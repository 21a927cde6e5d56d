import numpy as np
import pandas as pd
import pytest

from metaprompter_jax import InputError, Notice
from metaprompter_jax.data.word_pairs import as_word_pairs

ROW = {"sentence1": "🙂 naïve bank by the bank", "sentence2": "Bank on the embankment."}
SPANS = {"start1": 20, "end1": 24, "start2": 0, "end2": 4}
PAIR = (("🙂 naïve bank by the ", "bank", ""), ("", "Bank", " on the embankment."))


@pytest.mark.parametrize(
    "places",
    [
        SPANS,
        SPANS | {"word": "naïve", "label": True},
        {key: np.int64(value) for key, value in SPANS.items()},
        {key: f" {value}.0" for key, value in SPANS.items()},
        SPANS | {"start1": 19, "end2": 5},
        SPANS | {"word": "bank", "start2": float("nan"), "end2": pd.NA},
    ],
)
def test_every_way_to_give_the_place_finds_the_same_word(places):
    assert as_word_pairs([ROW | places]) == [PAIR]
    assert as_word_pairs(pd.DataFrame([ROW | places])) == [PAIR]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (ROW | {"word": "bank"}, "2 times in sentence1.*start1"),
        (ROW | {"word": "naïve"}, "0 times in sentence2.*start2 and end2"),
        (ROW, "which word"),
        (ROW | SPANS | {"end1": 25}, "24 characters of sentence1"),
        (ROW | SPANS | {"end1": 20}, "mark no word"),
        (ROW | SPANS | {"start1": -4}, "mark no word"),
        (ROW | SPANS | {"start1": 20.5}, "mark no word"),
        (ROW | SPANS | {"end2": None, "word": "bank"}, "mark no word"),
        (ROW | SPANS | {"sentence2": float("nan")}, "no text under 'sentence2'"),
        (("a bank", "the bank"), "not a mapping"),
    ],
)
def test_a_bad_row_is_named(row, message):
    with pytest.raises(InputError, match=rf"rows\[1\].*{message}"):
        as_word_pairs([ROW | SPANS, row])


def test_one_row_is_not_a_list_of_rows():
    with pytest.raises(InputError, match="must be a list"):
        as_word_pairs(ROW | SPANS)


def test_a_span_that_is_off_by_one_is_honoured_with_a_notice():
    with pytest.warns(Notice, match=r"the \[ban\]k"):
        [pair] = as_word_pairs([ROW | SPANS | {"end1": 23}])
    assert pair.first.target == "ban"
