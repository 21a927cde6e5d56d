import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metaprompter_jax import FewShotClassifier, InputError, Notice
from metaprompter_jax.auto.repeats import templates
from metaprompter_jax.auto.sources import sentences
from metaprompter_jax.auto.unlabelled import suggestions
from metaprompter_jax.auto.views import unit_rows
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")

TOPICS = tuple(tiny.TOPICS)
PILE, TRUTH = tiny.corpus(30, seed=5)


@given(st.integers(0, 1000), st.integers(0, 3))
def test_the_lazy_choice_is_the_greedy_one(seed, known):
    rng = np.random.default_rng(seed)
    vectors, weights = unit_rows(rng.normal(size=(20 + known, 8))), rng.random(20)
    chosen = list(range(20, 20 + known))

    def worth(rows):
        return (vectors[rows] @ vectors[:20].T).max(axis=0, initial=0) @ weights

    for _ in range(5):
        chosen.append(max(range(20), key=lambda row: worth([*chosen, row])))
    assert suggestions.cover(vectors[:20], vectors[20:], weights, 5).tolist() == chosen[known:]


def test_the_first_choices_reach_every_topic_of_an_uneven_pile(models):
    rows = [row for row, label in enumerate(TRUTH) if label == TOPICS[0] or row % 30 < 8]
    chosen = FewShotClassifier(**models).suggest([PILE[row] for row in rows], len(TOPICS) + 2)
    assert {TRUTH[rows[place]] for place in chosen} == set(TOPICS)


def test_later_choices_turn_to_a_class_that_has_no_example(models):
    fitted = FewShotClassifier(**models).fit(*tiny.corpus(6, TOPICS[1:]))
    assert TRUTH[fitted.suggest(PILE, 1)[0]] == TOPICS[0]


@pytest.mark.parametrize(
    "template",
    [
        "Automatic notice: order {id} left at {number}:00, tracking {id}X",
        "Automatic reply: {name} is out of the office in {place}.",
        "Automatic alert: {name} left a rating at https://example.org/{place}",
    ],
)
def test_a_template_gets_one_or_two_suggestions(models, template):
    rng = np.random.default_rng(0)

    def word():
        return "".join(rng.choice(list("abcdefghij"), 5))

    notices = [
        template.format(
            id=f"{rng.integers(2**30):x}7", number=i % 24, name=f"{word()} {word()}", place=word()
        )
        for i in range(200)
    ]
    chosen = FewShotClassifier(**models).suggest([*PILE, *notices], 20)
    assert 1 <= np.sum(chosen >= len(PILE)) <= 2


def test_a_greeting_and_a_footer_make_no_template():
    requests = ["my card got lost today", "where has that parcel gone", "i want all money back"]
    form = "Hello helpdesk, {} Kind regards, and thank you for your help, Ann"
    assert templates([form.format(request) for request in requests]) == [None] * 3


def test_nothing_is_offered_twice(models):
    fitted = FewShotClassifier(**models).fit(PILE[::15], TRUTH[::15])
    pile = [*PILE[:20], " ", None, *(f" {text.upper()}" for text in PILE[:20])]
    with pytest.warns(Notice, match="left to suggest: 18"):
        chosen = fitted.suggest(pile, 30)
    assert sorted(chosen) == sorted(set(range(20)) - {0, 15})
    assert len(fitted.suggest([], 3)) == len(fitted.suggest(pile, 0)) == 0


def test_later_rounds_encode_nothing(models, monkeypatch):
    classifier = FewShotClassifier(**models | {"model": "none"})
    first = classifier.suggest(PILE, 12)
    classifier.fit([PILE[row] for row in first], [TRUTH[row] for row in first], unlabelled=PILE)
    encoded, collect = [], sentences.collect
    monkeypatch.setattr(sentences, "collect", lambda *x: encoded.extend(x[2]) or collect(*x))
    assert set(classifier.suggest(PILE, 12)).isdisjoint(first) and not encoded
    classifier.suggest([*PILE, "golf golf golf"], 1)
    assert len(encoded) == 1


def test_a_large_pile_is_sampled_and_the_sample_grows_as_it_is_used(models, monkeypatch):
    monkeypatch.setattr(suggestions, "SAMPLE", 20)
    classifier, rows = FewShotClassifier(**models | {"model": "none"}), []
    for _ in range(3):
        rows += classifier.suggest(PILE, 15).tolist()
        classifier.fit([PILE[row] for row in rows], [TRUTH[row] for row in rows])
    assert len(set(rows)) == 45


@pytest.mark.parametrize("count", [-1, 2.5, True, "3", 5001])
def test_a_bad_count_is_refused_before_any_model_loads(count):
    with pytest.raises(InputError, match="count must be"):
        FewShotClassifier(sentence_model="absent").suggest(PILE, count)


def test_other_fits_say_why_they_cannot(models, model):
    fitted = FewShotClassifier(**models).fit(*tiny.corpus())
    with pytest.raises(InputError, match="single texts"):
        fitted.suggest([("a", "b")], 1)
    with pytest.raises(InputError, match="teacher"):
        fitted.distill(PILE, "tiny").suggest(PILE, 1)
    with pytest.raises(InputError, match="needs method='auto'"):
        FewShotClassifier(method="repverb", model=model).fit(*tiny.corpus()).suggest(PILE, 1)
