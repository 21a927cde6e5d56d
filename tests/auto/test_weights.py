import numpy as np
import pytest

from metaprompter_jax import FewShotClassifier, InputError, Notice, load
from tests import tiny

TEXTS, LABELS = tiny.corpus(4, ("sport", "animal", "fruit"))
NEW = ["cat golf pear", "apple polo", "dog dog plum"]


@pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")
def test_a_whole_weight_equals_that_many_copies_even_after_saving(models, tmp_path):
    weights = [0, 1, 3, 1, 1, 2, 1, 1, 5, 1, 0, 1]
    copies = FewShotClassifier(**models).fit(np.repeat(TEXTS, weights), np.repeat(LABELS, weights))
    fitted = FewShotClassifier(**models).fit(TEXTS, LABELS, sample_weight=weights)
    np.testing.assert_allclose(fitted.predict_proba(NEW), copies.predict_proba(NEW), atol=1e-4)
    fitted.save(tmp_path)
    grown = load(tmp_path).partial_fit(["tin gold"], ["metal"], sample_weight=[2])
    copies.partial_fit(["tin gold"] * 2, ["metal"] * 2)
    np.testing.assert_allclose(grown.predict_proba(NEW), copies.predict_proba(NEW), atol=1e-4)


@pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")
@pytest.mark.parametrize(("weights", "winner"), [([9, 0.1], "sport"), ([0.1, 9], "fruit")])
def test_the_heavier_of_two_labels_wins(models, weights, winner):
    texts, labels = [*TEXTS, "tin gold", "tin gold"], [*LABELS, "sport", "fruit"]
    fitted = FewShotClassifier(**models).fit(texts, labels, [1] * 12 + weights)
    assert fitted.predict(["tin gold"]).tolist() == [winner]


@pytest.mark.parametrize("last", [[], [-1], [np.nan], [np.inf], ["1"], [None], [[1]], [1e7]])
def test_bad_weights_are_refused(last):
    with pytest.raises(InputError, match=r"11 weights|sample_weight\[11\]"):
        FewShotClassifier().fit(TEXTS, LABELS, [1] * 11 + last)


def test_other_methods_can_only_leave_examples_out(model):
    other = FewShotClassifier(method="repverb", model=model)
    with pytest.warns(Notice, match="'sport' has a weight of zero"):
        assert other.fit(TEXTS, LABELS, np.arange(12) > 3).classes_.tolist() == ["animal", "fruit"]
    with pytest.raises(InputError, match="need method='auto'"):
        other.fit(TEXTS, LABELS, np.arange(12))


@pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")
@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_a_small_class_is_not_shunned(models, preset):
    """By Bayes' rule, the log of a class's size deserves a weight of 1 at most."""
    texts, labels = tiny.corpus(8)
    rows = [row for row in range(len(texts)) if row % 8 < 2 or row < 16]
    fitted = FewShotClassifier(preset=preset, **models)
    report = fitted.fit(np.take(texts, rows), np.take(labels, rows)).report_
    [weight] = (view["weight"] for view in report["views"] if view["view"] == "class sizes")
    assert weight < 1 and fitted.score(*tiny.corpus(5, seed=1)) == 1
