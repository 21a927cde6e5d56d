import pytest

from metaprompter_jax import InputError, Notice
from metaprompter_jax.text import labels
from tests import tiny


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("card_lost", "card lost"),
        ("BookFlight", "book flight"),
        ("alarm/set", "alarm set"),
        ("HTTPError", "http error"),
        ("CDs_and_Vinyl", "cds and vinyl"),
        ("FOOD & DRINK", "food drink"),
        ("ÜberWeisung", "über weisung"),
        ("शिकायत", "शिकायत"),
    ],
)
def test_names_are_split_into_words(name, words):
    assert labels.split_name(name) == words.split()


@pytest.mark.real_models
def test_roberta_scores_the_mid_sentence_token(hub_tokenizer):
    reference, ours = hub_tokenizer("FacebookAI/roberta-base")
    assert reference.convert_ids_to_tokens(labels.label_pieces(ours, ["pasta"]).ids[0]) == [
        "Ġpasta"
    ]


def test_every_distinct_piece_counts_equally(backbone):
    pieces = labels.label_pieces(backbone.tokenizer, ["card_lost", "x"], {"x": ["cats", "cat dog"]})
    weights_by_piece = [
        {tiny.VOCABULARY[i]: weight for i, weight in zip(*row, strict=True) if weight}
        for row in zip(*pieces, strict=True)
    ]
    assert weights_by_piece[0] == {"card": 0.5, "lost": 0.5}
    assert weights_by_piece[1] == pytest.approx({"cat": 1 / 3, "##s": 1 / 3, "dog": 1 / 3})


def test_labels_with_the_same_words_are_reported(backbone):
    names = ["card_lost", "LostCard", "card_stolen"]
    with pytest.warns(Notice, match="'card_lost', 'LostCard' get the same"):
        labels.report_shared_words(names, labels.label_pieces(backbone.tokenizer, names))


@pytest.mark.parametrize(
    ("names", "meaningful"),
    [
        ([3, 10], False),
        (["A17", "B2", "C"], False),
        (["class_1", "class_2"], False),
        (["LABEL_0", "LABEL_1", "LABEL_2"], False),
        ([True, False], False),
        (["alarm", "alarm/set"], True),
        (["tax", "loan", "401k"], True),
        (["猫", "犬"], True),
    ],
)
def test_codes_are_told_from_names(names, meaningful):
    assert labels.names_have_meaning(names, None) == meaningful


def test_label_words_give_codes_a_meaning():
    assert labels.names_have_meaning([0, 1], {0: ["bad"], 1: ["good"]})


@pytest.mark.parametrize("words", [{"c": ["x"]}, {"a": "word"}, {"a": []}, {"a": [""]}, ["a"]])
def test_wrong_label_words_are_refused(words):
    with pytest.raises(InputError, match="label_words"):
        labels.check_label_words(words, ["a", "b"])
