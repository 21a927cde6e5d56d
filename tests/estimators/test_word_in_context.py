import json
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.model_selection import cross_val_score

from metaprompter_jax import FewShotClassifier, InputError, Notice, WordInContextClassifier
from metaprompter_jax.features.forward import mask_features
from metaprompter_jax.features.senses import SenseEmbedder, neutral_usages
from metaprompter_jax.methods.logistic import fit_platt
from metaprompter_jax.runtime.template import Template
from tests import tiny

ROWS, LABELS = tiny.word_rows()
NEW_ROWS, NEW_LABELS = tiny.word_rows(seed=1)


@pytest.fixture(scope="module")
def fitted(model):
    return WordInContextClassifier(model=str(model)).fit(ROWS, LABELS)


def test_spearman_compares_the_masks_after_the_word(model, backbone):
    template = Template("card or {mask} {text}")
    texts = [ROWS[0][side].removeprefix("card") for side in ("sentence1", "sentence2")]
    tokens = [backbone.tokenizer.encode(text, template, 99) for text in texts]
    features = mask_features(backbone.encoder, tokens)
    classifier = WordInContextClassifier(model=model, similarity="spearman").fit(ROWS, LABELS)
    [result] = classifier.explain(ROWS[:1])
    assert result["similarity"] == pytest.approx(scipy.stats.spearmanr(*features)[0], abs=1e-5)


def test_it_learns_which_label_means_the_same(fitted, model):
    assert fitted.score(NEW_ROWS, NEW_LABELS) > 0.8
    flipped = [label == "different" for label in LABELS]
    classifier = WordInContextClassifier(model=model, similarity="pruned_cosine")
    assert cross_val_score(classifier, pd.DataFrame(ROWS), flipped, cv=2).mean() > 0.7


def test_auto_sums_standardised_views(backbone):
    meanings, neutral = SenseEmbedder.auto(backbone), neutral_usages()[:9]
    views = []
    for template in meanings.templates:
        features, _ = SenseEmbedder(backbone, [template])(neutral_usages())
        scores = scipy.stats.zscore(features)[:9]
        views.append(scores / np.linalg.norm(scores, axis=1, keepdims=True))
    np.testing.assert_allclose(meanings(neutral)[0], sum(views), atol=1e-3)


def test_few_separable_examples_give_modest_confidence():
    scores = np.array([[0.1], [0.1], [0.1], [0.9]])
    probabilities = fit_platt(scores, np.array([0, 0, 0, 1])).probabilities(scores[2:])
    np.testing.assert_allclose(probabilities, [[4 / 5, 1 / 5], [1 / 3, 2 / 3]], atol=1e-3)


def test_a_row_does_not_depend_on_the_others(fitted):
    long = ROWS[1] | {"sentence1": "cat " * 5000 + "card"}
    with pytest.warns(Notice, match="1 text was cut"):
        together = fitted.predict_proba([long, ROWS[0]])
    np.testing.assert_allclose(together[1:], fitted.predict_proba(ROWS[:1]), atol=1e-4)
    assert fitted.predict([]).shape == (0,) and fitted.explain([]) == []


def test_it_survives_saving_and_pickling(fitted, tmp_path):
    fitted.save(tmp_path)
    for copy in (WordInContextClassifier.load(tmp_path), pickle.loads(pickle.dumps(fitted))):
        assert copy.explain(NEW_ROWS) == fitted.explain(NEW_ROWS)
        assert copy.get_params() == fitted.get_params()
    assert json.loads((tmp_path / "classifier.json").read_text())["recipe"]["depth"] == 1
    with pytest.raises(InputError, match="holds a WordInContextClassifier"):
        FewShotClassifier.load(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "labels", "message"),
    [
        ({"similarity": "pearson"}, [0, 1, 1], "similarity must be"),
        ({}, [0, 1, 2], "two labels"),
        ({}, [1, 1, 1], "two classes"),
        ({}, [0, 1], "3 texts but 2 labels"),
    ],
)
def test_what_cannot_be_fitted_is_refused(model, arguments, labels, message):
    with pytest.raises(InputError, match=message):
        WordInContextClassifier(model=model, **arguments).fit(ROWS[:3], labels)


@pytest.mark.real_models
def test_roberta_names_substitutes_for_each_sense():
    money, river = "He robbed a bank last week.", "We fished from the muddy bank of the river."
    rows = [
        {"word": "bank", "sentence1": money, "sentence2": other}
        for other in (river, "She got a loan from the bank today.")
    ]
    classifier = WordInContextClassifier(similarity="spearman").fit(rows, ["no", "yes"])
    apart, alike = classifier.explain(rows)
    assert (apart["prediction"], alike["prediction"]) == ("no", "yes")
    assert apart["similarity"] < alike["similarity"]
    assert "store" in apart["substitutes1"] and "edge" in apart["substitutes2"]
    assert len(apart["substitutes1"]) == 5 and "bank" not in apart["substitutes1"]
