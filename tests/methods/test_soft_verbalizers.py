import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from metaprompter_jax import InputError
from metaprompter_jax.features.verbalizer_factory import build_verbalizer, with_verbalizer
from metaprompter_jax.methods.soft_verbalizers import ProtoVerb, Warp, contrastive_loss
from metaprompter_jax.methods.verbalizers import Support
from metaprompter_jax.settings.meta_training import Recipe
from metaprompter_jax.text.labels import label_pieces
from tests import tiny

LABELS = np.array([0, 0, 1, 1, 2, 2])
CENTRES = np.random.default_rng(0).normal(size=(3, tiny.HIDDEN)).astype(np.float32)


def near(labels, seed):
    noise = np.random.default_rng(seed).normal(0, 0.3, (len(labels), tiny.HIDDEN))
    return jnp.asarray(CENTRES[labels] + noise)


def support(backbone, features, labels=LABELS):
    pieces = label_pieces(backbone.tokenizer, ["cat", "red", "iron"])
    return Support(features, jax.nn.one_hot(labels, 3), pieces, backbone.encoder)


@jax.jit(static_argnums=0)
def scored(verbalizer, known, queries):
    return verbalizer.log_probs(verbalizer.fit(known), queries)


def test_warp_starts_as_the_masked_word_head_without_its_bias(backbone):
    known, queries = support(backbone, near(LABELS, 0)), near(LABELS, 1)
    ids = known.label_pieces.ids[:, 0]
    logits = backbone.encoder.word_logits(queries, ids) - backbone.encoder.head_bias[...][ids][None]
    ours = scored(Warp(steps=0, center=False, transform=True), known, queries)
    np.testing.assert_allclose(np.exp(ours), softmax(logits, 1), atol=1e-5)


def test_warps_first_step_from_zero_is_the_sign_of_each_centred_class_mean(backbone):
    features = near(LABELS, 0)
    warp = Warp(start="zero", transform=False, center=True, steps=1, rate=0.1)
    means = features.reshape(3, 2, -1).mean(1) - features.mean(0, keepdims=True)
    vectors = warp.fit(support(backbone, features)).vectors
    np.testing.assert_allclose(vectors, 0.1 * np.sign(means), atol=1e-4)


def test_the_contrastive_loss_by_hand():
    points = jnp.array([[1.0, 0], [1, 0], [0, 1]])
    to_prototypes, to_partner = np.log1p(np.exp(-2)), np.log1p(np.exp(-2))
    loss = contrastive_loss(points, jnp.eye(2), jax.nn.one_hot(jnp.array([0, 0, 1]), 2), 2.0)
    assert loss == pytest.approx(to_prototypes + to_partner, abs=1e-6)
    one_shot = contrastive_loss(jnp.eye(2), jnp.eye(2), jnp.eye(2), 2.0)
    assert one_shot == pytest.approx(to_prototypes, abs=1e-6)


@pytest.mark.parametrize("verbalizer", [Warp(start="zero"), ProtoVerb()], ids=["warp", "protoverb"])
@given(seed=st.integers(0, 1000))
@settings(max_examples=10)
def test_clusters_are_learned_and_padding_changes_nothing(backbone, verbalizer, seed):
    features, queries = near(LABELS, seed), near(LABELS, seed + 1)
    plain = scored(verbalizer, support(backbone, features), queries)
    assert (plain.argmax(1) == LABELS).all()
    padded = support(backbone, jnp.vstack([features, 9 * queries[:1]]), np.append(LABELS, -1))
    np.testing.assert_allclose(
        np.exp(scored(verbalizer, padded, queries)), np.exp(plain), atol=5e-3
    )


def test_a_recipe_rebuilds_the_very_verbalizer():
    changed = ProtoVerb(steps=3, rate=0.5)
    assert build_verbalizer(with_verbalizer(Recipe(mix=1.0), changed)) == changed

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Local(Warp):
        pass

    with pytest.raises(InputError, match="top level of a module"):
        with_verbalizer(Recipe(), Local())


@pytest.mark.parametrize(
    ("given_settings", "cause"),
    [("{", "JSON"), ("[1]", "JSON"), ('{"step": 1}', "step"), ('{"rate": -1}', "at least 0")],
)
def test_bad_settings_are_refused_by_name(given_settings, cause):
    with pytest.raises(InputError, match=cause):
        build_verbalizer(Recipe(verbalizer="warp", verbalizer_settings=given_settings))
