from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax

from metaprompter_jax import InputError
from metaprompter_jax.features.verbalizer_factory import build_verbalizer
from metaprompter_jax.methods.verbalizers import LabelWords, Mixture, RepVerb, Support
from metaprompter_jax.settings.meta_training import Recipe
from metaprompter_jax.text.labels import LabelPieces

rng = np.random.default_rng(0)
FEATURES, QUERIES, HEAD = rng.normal(1, 1, (6, 4)), rng.normal(size=(5, 4)), rng.normal(size=(4, 7))
LABELS = np.array([0, 0, 1, 1, 2, 2])
PIECES = LabelPieces(np.array([[1, 2], [3, 0], [4, 5]]), np.array([[0.5, 0.5], [1, 0], [0.5, 0.5]]))


def probabilities(verbalizer, features=FEATURES, labels=LABELS, queries=QUERIES):
    head = SimpleNamespace(word_logits=lambda states, ids=slice(None): (states @ HEAD)[:, ids])
    support = Support(jnp.asarray(features), jax.nn.one_hot(labels, max(labels) + 1), PIECES, head)
    return np.exp(verbalizer.log_probs(verbalizer.fit(support), jnp.asarray(queries)))


def mean_over_words(scores):
    return np.stack([scores[:, ids].mean(axis=1) for ids in ([1, 2], [3], [4, 5])], axis=1)


@pytest.mark.parametrize(
    ("center", "mu"),
    [("none", 0), ("support", FEATURES.mean(0)), ("task", np.vstack([FEATURES, QUERIES]).mean(0))],
)
def test_repverb_matches_scipy(center, mu):
    cosines = 1 - cdist(QUERIES - mu, FEATURES.reshape(3, 2, 4).mean(1) - mu, "cosine")
    outer = RepVerb(center)
    np.testing.assert_allclose(probabilities(outer), softmax(10 * cosines, 1), atol=1e-5)
    np.testing.assert_allclose(
        probabilities(outer.for_inner_loop()), softmax(cosines, 1), atol=1e-5
    )


def test_one_example_beside_two_hundred():
    noise = np.random.default_rng(1).normal(0, 0.1, (251, 4))
    large, small = np.array([1, 0, 0, 0]), np.array([0, 1, 0, 0])
    features = np.vstack([large + noise[:200], small + noise[200]])
    queries = np.vstack([large + noise[201:226], small + noise[226:]])
    result = probabilities(RepVerb(), features, np.array([0] * 200 + [1]), queries)
    assert result.argmax(1).tolist() == [0] * 25 + [1] * 25


def test_equal_features_give_even_odds_and_a_finite_gradient():
    ones = jnp.ones((6, 4))
    np.testing.assert_allclose(probabilities(RepVerb(), ones, queries=ones), 1 / 3, rtol=1e-6)
    state = RepVerb().fit(Support(ones, jax.nn.one_hot(LABELS, 3), PIECES, None))
    assert np.isfinite(jax.grad(lambda x: RepVerb().log_probs(state, x)[0, 0])(ones)).all()


def test_label_words_average_logits_or_probabilities():
    logits = QUERIES @ HEAD
    expected = softmax(mean_over_words(logits), 1)
    np.testing.assert_allclose(probabilities(LabelWords()), expected, atol=1e-6)
    expected = mean_over_words(softmax(logits, 1))
    np.testing.assert_allclose(probabilities(LabelWords("probabilities")), expected, atol=1e-6)


@pytest.mark.parametrize("mix", [0, 0.3, 1])
def test_the_mixture_is_of_probabilities(mix):
    expected = mix * probabilities(RepVerb()) + (1 - mix) * probabilities(LabelWords())
    np.testing.assert_allclose(
        probabilities(build_verbalizer(Recipe(mix=mix))), expected, atol=1e-6
    )


def test_a_blend_of_logs_is_the_weighted_geometric_mean():
    expected = probabilities(RepVerb()) ** 0.3 * probabilities(LabelWords()) ** 0.7
    blend = build_verbalizer(Recipe(mix=0.3, blend="logs"))
    np.testing.assert_allclose(probabilities(blend), expected, atol=1e-6)
    expected = probabilities(RepVerb(scale=1)) ** 0.3 * probabilities(LabelWords()) ** 0.7
    np.testing.assert_allclose(probabilities(blend.for_inner_loop()), expected, atol=1e-6)


def test_a_verbalizer_can_be_named_by_its_module():
    recipe = Recipe(verbalizer="metaprompter_jax.methods.verbalizers:LabelWords")
    assert build_verbalizer(recipe) == Mixture(LabelWords(), LabelWords())
    for name in ("wrap", "absent_module:Name", "os:getcwd"):
        with pytest.raises(InputError, match=name):
            build_verbalizer(Recipe(verbalizer=name))


@pytest.mark.parametrize("score", ["logits", "probabilities"])
def test_calibration_subtracts_the_mean_of_the_classes_mean_scores(score):
    def scores(features):
        logits = features @ HEAD
        if score == "logits":
            return mean_over_words(logits)
        return np.log(mean_over_words(softmax(logits, 1)))

    offsets = np.mean([scores(FEATURES[c == LABELS]).mean(0) for c in range(3)], axis=0)
    expected = softmax(scores(QUERIES) - offsets, 1)
    np.testing.assert_allclose(probabilities(LabelWords(score, True)), expected, atol=1e-5)
