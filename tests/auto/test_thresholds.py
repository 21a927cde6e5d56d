from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from metaprompter_jax import FewShotClassifier, InputError, Notice, load
from metaprompter_jax.auto.left_out import LeftOut
from metaprompter_jax.auto.thresholds import held_out_threshold, threshold_for, wilson
from metaprompter_jax.estimators.evaluation import evaluate
from metaprompter_jax.runtime.decision import DecisionRule
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")


def scored(probabilities, true, **rule):
    return LeftOut(
        classes=list(range(len(true[0]))),
        rule=DecisionRule(**rule),
        indices=np.arange(len(true)),
        true=np.array(true, bool),
        probabilities=np.array(probabilities, float),
    )


def left_out(answers):
    """Each answer is the first class, with its confidence and whether it is right."""
    answers = list(answers)
    return scored([[p, 0] for p, _ in answers], [[right, not right] for _, right in answers])


def test_held_out_labels_give_a_threshold_and_an_unknown_label_is_a_mistake():
    confidence = np.linspace(0.99, 0.6, 80)
    probabilities = np.stack([confidence, 1 - confidence], axis=1)
    asked = {"probabilities": probabilities, "rule": DecisionRule(), "precision": 0.9}
    for wrong in ("b", "new"):
        truth = [["a"]] * 40 + [[wrong]] * 40
        assert held_out_threshold(truth, ["a", "b"], **asked) == confidence[39]
    with pytest.raises(InputError, match="cannot support a precision of 90%"):
        held_out_threshold([["a"], ["b"]] * 40, ["a", "b"], **asked)
    with pytest.raises(InputError, match="None of the labels"):
        held_out_threshold([[0]] * 80, ["a", "b"], **asked)


def test_the_bound_is_wilsons():
    wanted = scipy.stats.binomtest(17, 20).proportion_ci(0.8, "wilson")
    z = scipy.stats.norm.ppf(0.9)
    np.testing.assert_allclose([wilson(0.85, 20, -z), wilson(0.85, 20, z)], wanted)


def test_a_promise_needs_enough_right_answers():
    # With a margin of 2, n answers that are all right support n / (n + 4).
    perfect = [(0.99 - i / 100, True) for i in range(37)]
    assert threshold_for(left_out([*perfect, (0.5, False)]), 0.9, 2) == pytest.approx(0.63)
    with pytest.raises(InputError, match=r"precision of 90%\. The most that they support is 89%"):
        threshold_for(left_out(perfect[:35]), 0.9, 2)
    with pytest.raises(InputError, match="cannot support"):
        threshold_for(left_out([(0.9, True)] * 50 + [(0.9, False)] * 50), 0.9)


@given(st.lists(st.tuples(st.floats(0.01, 0.99), st.booleans())), st.floats(0.3, 0.9))
def test_an_offer_holds_on_the_examples_and_a_lower_one_asks_no_more(others, precision):
    answers = [(1.0, True)] * 30 + others  # The first thirty support any such promise.
    least = threshold_for(left_out(answers), precision)
    assert np.mean([right for p, right in answers if p >= least]) > precision
    assert threshold_for(left_out(answers), precision - 0.1) <= least


def test_the_promise_holds_where_the_true_precision_is_known():
    rng, reached = np.random.default_rng(0), []
    for _ in range(200):
        confidence = np.append(rng.uniform(0.6, 1, 300), np.ones(30))
        answers = zip(confidence, rng.random(330) < confidence, strict=True)
        least = threshold_for(left_out(answers), 0.9)
        uniform = 300 * (1 - least) / 0.4
        reached.append((uniform * (least + 1) / 2 + 30) / (uniform + 30))
    assert np.mean(np.array(reached) >= 0.88) > 0.95


def test_a_wrong_tag_that_no_text_looks_like_does_not_set_the_threshold():
    true = np.eye(6, dtype=bool)[np.arange(360) % 6]
    probabilities = np.where(true, 0.95, np.random.default_rng(0).uniform(0, 0.02, true.shape))
    true[0, 3], probabilities[0, 3] = True, 0.0003
    assert threshold_for(scored(probabilities, true, tag_threshold=0.5), 0.8) == 0.95


@pytest.mark.parametrize("tag_threshold", [None, 0.4])
def test_right_answers_of_other_earn_no_precision_or_coverage(tag_threshold):
    # Of a class's answers, the 40 sure ones are right and the 60 others are not.
    probabilities = np.repeat(
        [[0.9, 0.1], [0.6, 0.4], [0.05, 0.95], [0.2, 0.8]], [40, 60, 590, 10], 0
    )
    labels = np.repeat(["real", "other", "real"], [40, 650, 10])
    true = labels[:, None] == np.array([["real", "other"]])
    rule = {"other": 1, "tag_threshold": tag_threshold}
    assert threshold_for(scored(probabilities, true, **rule), 0.8) == 0.9
    report = evaluate(
        labels[:, None].tolist(), ["real", "other"], probabilities, DecisionRule(0.5, **rule)
    )
    assert (report["precision"], report["coverage"]) == (0.4, 0.8)


@pytest.mark.parametrize("tags", [False, True])
def test_no_figure_or_promise_leaves_out_classes_that_have_only_names(models, tags):
    def examples(topics):
        texts, labels = tiny.corpus(12, topics)
        return texts, [[label] for label in labels] if tags else labels

    names = list(tiny.TOPICS)
    fitted = FewShotClassifier.from_labels(names, tags=tags, **models)
    report = fitted.partial_fit(*examples(names[:4])).report_
    assert report["estimated_accuracy"] is report["interval"] is report.get("micro_f1") is None
    with pytest.raises(InputError, match="'sport', 'weather' have none"):
        fitted.threshold_for(0.8)
    assert fitted.partial_fit(*examples(names[4:])).report_["estimated_accuracy"] > 0.9
    assert 0 < fitted.threshold_for(0.8) < 1


@pytest.mark.parametrize("name", ["auto_other", "auto_tags", "student_small", "student_tiny"])
def test_an_earlier_folder_gives_thresholds_that_hold_on_its_report(models, name):
    folder = Path(__file__).parents[1] / "estimators/format_2" / name
    old = load(folder, sentence_model=models["sentence_model"])
    least, rows = old.threshold_for(0.5), old.report_["left_out"]
    right = [
        label in np.atleast_1d(row["label"])
        for row in rows
        for label, probability in row["scores"]
        if probability >= least and label != old.other_label
    ]
    assert len(right) > 3 and np.mean(right) > 0.5


def test_a_precision_is_saved_applied_and_kept_up(models, tmp_path):
    texts, labels = tiny.corpus(12, ["animal", "fruit", "sport"])
    FewShotClassifier(precision=0.8, **models).fit(texts, labels).save(tmp_path)
    loaded, new = load(tmp_path), ["cat dog horse cat", "iron snow"]
    assert loaded.min_confidence_ == loaded.threshold_for(0.8)
    assert loaded.predict(new).tolist() == ["animal", None]
    assert loaded.score(new, ["animal", "fruit"]) == 0.5
    assert None not in loaded.predict(new, min_confidence=0).tolist()
    before = loaded.min_confidence_
    loaded.partial_fit(*tiny.corpus(5, ["metal"]))
    assert before != loaded.min_confidence_ == loaded.threshold_for(0.8)
    with pytest.raises(InputError, match=r"cannot support a precision of 99\.9%"):
        FewShotClassifier(precision=0.999, **models).fit(texts, labels)


@pytest.mark.parametrize("method", ["auto", "repverb"])
def test_a_classifier_finds_a_threshold_from_held_out_labels(models, method):
    given = models if method == "auto" else {"model": models["model"]}
    fitted = FewShotClassifier(method=method, **given).fit(*tiny.corpus(4, ["animal", "fruit"]))
    texts, _ = tiny.corpus(40, ["animal", "fruit"], seed=1)
    confidence = fitted.predict_proba(texts).max(axis=1)
    labels = np.where(confidence >= np.median(confidence), fitted.predict(texts), "neither")
    assert fitted.threshold_for(0.9, texts, labels) == confidence[labels != "neither"].min()
    with pytest.raises(InputError, match="both held-out texts and their labels"):
        fitted.threshold_for(0.9, texts)
    with pytest.raises(InputError, match="80"):
        fitted.threshold_for(0.9, texts, labels[:5])


def test_the_examples_are_no_held_out_texts(models):
    examples = tiny.corpus(20, ["animal", "fruit"])
    fitted = FewShotClassifier(**models).fit(*examples)
    with pytest.raises(InputError, match="own examples"):
        fitted.threshold_for(0.8, *examples)
    texts, labels = [*examples[0], "golf chess"], [*examples[1], "fruit"]
    with pytest.warns(Notice, match="examples: 40"), pytest.raises(InputError, match="support"):
        fitted.threshold_for(0.8, texts, labels)


@pytest.mark.parametrize("precision", [0, 1, 95, "0.9", float("nan")])
def test_a_bad_precision_is_refused(precision):
    with pytest.raises(InputError, match="between 0 and 1"):
        FewShotClassifier(precision=precision).fit(["cat", "pear"], ["a", "b"])
