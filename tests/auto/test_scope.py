from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from metaprompter_jax import FewShotClassifier, InputError, Notice, load
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")

KNOWN, UNKNOWN = ["animal", "fruit", "sport"], ["colour", "metal", "weather"]
TEXTS, LABELS = tiny.corpus(6, KNOWN)
OTHERS = tiny.corpus(3, UNKNOWN)[0]
NEW, TRUTH = tiny.corpus(5, KNOWN + UNKNOWN, seed=1)
IS_KNOWN = np.isin(TRUTH, KNOWN)
ROUTED = [label if label in KNOWN else "none" for label in TRUTH]


def test_scope_needs_no_off_topic_example_and_survives_saving(models, tmp_path):
    fitted = FewShotClassifier(**models).fit(TEXTS, LABELS)
    scope = fitted.in_scope(NEW)
    assert roc_auc_score(IS_KNOWN, scope) > 0.98
    assert scope[IS_KNOWN].mean() > 0.8 > 0.25 > scope[~IS_KNOWN].mean()
    fitted.save(tmp_path)
    np.testing.assert_allclose(load(tmp_path).in_scope(NEW), scope, atol=1e-6)
    np.testing.assert_allclose(fitted.in_scope(NEW[:1]), scope[:1], atol=1e-4)
    assert fitted.in_scope([]).shape == (0,)


def test_a_text_between_twin_classes_is_in_scope_but_not_confident(models):
    texts, labels = tiny.corpus(12, KNOWN[:2])
    twins = [x + "ab"[row % 2] * (x == "animal") for row, x in enumerate(labels)]
    fitted = FewShotClassifier(**models).fit(texts, twins)
    new = tiny.corpus(5, ["animal"], seed=1)[0]
    assert fitted.in_scope(new).mean() > 0.85 > fitted.predict_proba(new).max(axis=1).mean()


def test_other_examples_need_not_be_alike_and_their_name_is_unused(models, tmp_path):
    def fit(name):
        labels = LABELS + [name] * len(OTHERS)
        return FewShotClassifier(other_label=name, **models).fit(TEXTS + OTHERS, labels)

    fitted = fit("none")
    assert fitted.predict(NEW).tolist() == ROUTED
    probabilities = fitted.predict_proba(NEW)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(probabilities[:, 2], 1 - fitted.in_scope(NEW), atol=1e-9)
    np.testing.assert_allclose(fit("golf").predict_proba(NEW), probabilities, atol=1e-6)
    assert fitted.report_["classes"][2] == {"label": "none", "texts": 9, "checked": 9, "recall": 1}
    fitted.save(tmp_path)
    grown = load(tmp_path).partial_fit(["q w e", "z x y"], ["zinc"] * 2)
    assert grown.predict(NEW).tolist() == ROUTED


def test_the_other_label_needs_no_example_and_one_real_class_is_enough(models):
    with pytest.warns(Notice, match="No example has the label 'none'"):
        fitted = FewShotClassifier(other_label="none", **models).fit(TEXTS[:6], LABELS[:6])
    texts = ["cat dog horse", "iron gold tin"]
    assert [row["prediction"] for row in fitted.explain(texts)] == ["animal", "none"]


def test_other_examples_can_be_the_first_after_zero_shot(models):
    named = FewShotClassifier.from_labels(KNOWN, other_label="none", **models)
    assert named.predict(KNOWN).tolist() == KNOWN
    named.partial_fit(OTHERS, ["none"] * len(OTHERS)).partial_fit(TEXTS, LABELS)
    assert named.predict(NEW).tolist() == ROUTED


def test_other_never_goes_with_a_real_tag(models):
    labels = [[label] for label in LABELS] + [["none"]] * len(OTHERS)
    fitted = FewShotClassifier(other_label="none", **models).fit(TEXTS + OTHERS, labels)
    assert fitted.predict(NEW) == [[label] for label in ROUTED]
    assert all(tags == ["none"] or "none" not in tags for tags in fitted.predict(NEW, 0))


def test_a_folder_of_format_1_has_a_scope_but_no_threshold(models):
    old = load(Path(__file__).parents[1] / "estimators/format_1/auto", **models)
    assert roc_auc_score(IS_KNOWN, old.in_scope(NEW)) > 0.9
    with pytest.raises(InputError, match="Fit it again"):
        old.threshold_for(0.5)


def test_what_has_no_scope_says_so(models, pool_folder):
    pairs = list(zip(TEXTS, TEXTS[::-1], strict=True))
    with pytest.raises(InputError, match="in_scope needs single texts"):
        FewShotClassifier(**models).fit(pairs, LABELS).in_scope(pairs)
    with pytest.raises(InputError, match="in_scope needs method='auto'"):
        FewShotClassifier(method="repverb", model=models["model"]).fit(TEXTS, LABELS).in_scope(NEW)
    for texts, arguments, message in [
        (pairs, {"other_label": "sport"}, "other_label needs single texts"),
        (TEXTS, {"other_label": "sport", "pool": pool_folder}, "A pool cannot go with"),
        (TEXTS, {"other_label": "Sport"}, "but the labels have 'sport'"),
        (TEXTS, {"other_label": 0}, "only strings or only numbers"),
    ]:
        with pytest.raises(InputError, match=message):
            FewShotClassifier(**arguments).fit(texts, LABELS)
