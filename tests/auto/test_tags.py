import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from metaprompter_jax import FewShotClassifier, InputError, load
from metaprompter_jax.auto import views
from metaprompter_jax.auto.sources.sentences import SentenceSource
from metaprompter_jax.auto.tagging import tag_rule
from metaprompter_jax.auto.views import EncodedLabels, Prior
from metaprompter_jax.auto.weighing import weigh_yes_no
from metaprompter_jax.data.tags import indicators
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")

NAMES = ["animal", "fruit", "sport"]
TEXTS, TAGS = tiny.tagged(40)
NEW, TRUTH = tiny.tagged(30, seed=1)


def matrix(tags):
    return np.array([[int(name in text_tags) for name in NAMES] for text_tags in tags])


@pytest.fixture(scope="module")
def fitted(models):
    return FewShotClassifier(**models).fit(TEXTS, TAGS)


def test_a_text_gets_several_tags_or_none(fitted):
    predicted = fitted.predict(NEW)
    assert f1_score(matrix(TRUTH), matrix(predicted), average="micro") > 0.95
    assert {0, 1, 2} <= set(map(len, predicted))
    assert fitted.score(NEW, TRUTH) == np.mean(
        [a == b for a, b in zip(predicted, TRUTH, strict=True)]
    )
    sure = fitted.predict_proba(NEW) >= 0.9
    np.testing.assert_array_equal(matrix(fitted.predict(NEW, min_confidence=0.9)), sure)
    assert fitted.predict([]) == []


@pytest.mark.parametrize(
    "form",
    [
        lambda tags: list(map(set, tags)),
        lambda tags: list(map(tuple, tags)),
        matrix,
        lambda tags: scipy.sparse.csr_array(matrix(tags)),
        lambda tags: pd.DataFrame(matrix(tags), columns=NAMES)[NAMES[::-1]],
    ],
)
def test_tags_come_back_in_their_form_even_after_saving(models, form, tmp_path):
    FewShotClassifier(**models).fit(TEXTS, form(TAGS)).save(tmp_path)
    predicted, wanted = load(tmp_path).predict(TEXTS[:8]), form(TAGS[:8])
    assert type(predicted) is type(wanted)
    if scipy.sparse.issparse(predicted):
        predicted, wanted = predicted.toarray(), wanted.toarray()
    assert np.all(predicted == wanted)


def test_the_reports_figures_follow_from_its_left_out_rows(fitted):
    report = fitted.report_
    assert [row["label"] for row in report["left_out"]] == [
        TAGS[x["index"]] for x in report["left_out"]
    ]
    true, given = (matrix([x[key] for x in report["left_out"]]) for key in ("label", "prediction"))
    for average in ("micro", "macro"):
        assert report[f"{average}_f1"] == pytest.approx(f1_score(true, given, average=average))
    assert report["f1_interval"][0] < report["micro_f1"] <= report["f1_interval"][1]


def test_shuffled_tags_earn_no_promise(models):
    shuffled = [TAGS[row] for row in np.random.default_rng(0).permutation(len(TAGS))]
    fitted = FewShotClassifier(**models).fit(TEXTS, shuffled)
    assert fitted.report_["micro_f1"] < 0.65
    with pytest.raises(InputError, match="cannot support"):
        fitted.threshold_for(0.9)


def test_more_examples_give_what_one_fit_does_and_each_text_is_read_once(models, monkeypatch):
    alone = models | {"model": "none"}
    whole, read, usual = FewShotClassifier(**alone).fit(TEXTS, TAGS), [], SentenceSource._read
    monkeypatch.setattr(SentenceSource, "_read", lambda *a: read.extend(a[1]) or usual(*a))
    grown = FewShotClassifier(**alone).fit(TEXTS[:20], TAGS[:20]).partial_fit(TEXTS[20:], TAGS[20:])
    assert sorted(text for text in read if text in TEXTS) == sorted(TEXTS)
    np.testing.assert_allclose(grown.predict_proba(NEW), whole.predict_proba(NEW), atol=1e-4)
    grown.partial_fit(["tin gold", "iron tin cat"], [["metal"], ["metal", "animal"]])
    assert "metal" in grown.predict(["gold iron tin"])[0]
    assert grown.forget(["tin gold", "iron tin cat"]).classes_.tolist() == NAMES


def test_zero_shot_tags_and_then_examples(models):
    described = {name: tiny.TOPICS[name] for name in NAMES}
    named = FewShotClassifier.from_labels(described, tags=True, **models)
    assert named.predict_proba(["cat dog horse"]).argmax() == 0
    assert "animal" in named.predict(["cat dog horse"])[0]
    assert named.partial_fit(TEXTS, TAGS).predict(TEXTS[:5]) == TAGS[:5]
    # Names alone do not say whether a text may have several.
    plain = FewShotClassifier.from_labels(NAMES, **models)
    assert plain.partial_fit(TEXTS, TAGS).predict(TEXTS[:5]) == TAGS[:5]


def test_explain_shows_the_tags_of_the_nearest(fitted):
    [row] = fitted.explain(TEXTS[3:4])
    assert row["prediction"] == row["nearest"][0]["label"] == TAGS[3]


def test_one_tag_is_enough(models):
    tags = [[tag for tag in text_tags if tag == "fruit"] for text_tags in TAGS]
    fitted = FewShotClassifier(**models).fit(TEXTS, tags)
    assert fitted.predict(["pear plum apple", "golf polo chess"]) == [["fruit"], []]
    assert len(fitted.explain(["pear"])) == 1


@pytest.mark.parametrize(
    ("labels", "arguments", "message"),
    [
        ([["a"], "b"], {}, "Give every text a list"),
        ([[], []], {}, "no text has one"),
        ([["a"], [1]], {}, "only strings or only numbers"),
        ([["a"], [None]], {}, r"labels\[1\] has None"),
        (np.array([[0, 2], [1, 0]]), {}, "only 0 and 1"),
        ([["a"], ["b"]], {"method": "repverb"}, "need method='auto'"),
        ([["a", "no"], ["b"]], {"other_label": "no"}, "means none of the others"),
    ],
)
def test_bad_tags_are_refused(labels, arguments, message):
    with pytest.raises(InputError, match=message):
        FewShotClassifier(**arguments).fit(["cat", "dog"], labels)


def test_tags_cannot_join_examples_that_have_one_label(models):
    fitted = FewShotClassifier(**models).fit(*tiny.corpus(4, NAMES))
    with pytest.raises(InputError, match="These labels are tags"):
        fitted.partial_fit(["cat pear"], [["animal", "fruit"]])


def test_left_out_scores_equal_those_of_a_fit_without_the_example():
    x = views.unit_rows(np.random.default_rng(0).normal(size=(len(TAGS), 6)))
    members, names = indicators(TAGS, NAMES), np.eye(6)[:3]

    def labels(rows):
        return EncodedLabels.of_members(
            members[rows], True, np.arange(len(rows)), np.ones(len(rows))
        )

    every = np.arange(len(x))
    for fit in (lambda *a: views.ridge(*a, 0.5), lambda *a: views.class_means(*a, names)):
        for row in range(5):
            without = fit(x[every != row], labels(every[every != row]))
            wanted = x[row] @ without.weights + without.bias
            np.testing.assert_allclose(fit(x, labels(every)).held_out[row], wanted, atol=1e-9)


def test_with_flat_priors_the_weighing_is_logistic_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 2))
    truth, flat = rng.random(500) < expit(x @ [2, 1] - 1), Prior(0, 1e3)
    ours = weigh_yes_no(x.T, truth, [flat, flat], flat, np.ones(500))
    theirs = LogisticRegression(C=1e6, tol=1e-8).fit(x, truth)
    wanted = [*theirs.coef_[0], *theirs.intercept_]
    np.testing.assert_allclose([*ours.weights, ours.intercept], wanted, atol=1e-3)


def test_the_threshold_is_half_the_best_f1():
    labels = EncodedLabels.of_members(
        indicators([["a"], ["b"]], "ab"), True, np.arange(2), np.ones(2)
    )
    # In order: right, wrong, right, wrong. The first three give an F1 of 2 x 2 / (3 + 2).
    rule = tag_rule(np.array([[0.9, 0.1], [0.8, 0.7]]), labels, None)
    assert rule.tag_threshold == pytest.approx(0.4) and rule.always_tags


def test_probabilities_keep_the_order_of_a_frames_columns(models, tmp_path):
    frame = pd.DataFrame(matrix(TAGS), columns=NAMES)[["sport", "animal", "fruit"]]
    FewShotClassifier(**models).fit(TEXTS[:30], frame[:30]).save(tmp_path)
    fitted = load(tmp_path).partial_fit(TEXTS[30:], frame[30:][NAMES])
    assert fitted.classes_.tolist() == list(frame)
    np.testing.assert_array_equal(fitted.predict_proba(TEXTS) > 0.5, frame)
    assert fitted.score(TEXTS, frame) == fitted.score(TEXTS, frame.to_numpy()) == 1
