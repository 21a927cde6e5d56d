import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from metaprompter_jax.methods.pool import PromptPool, instance_prompt, perplexity
from metaprompter_jax.models.backbone import load_backbone
from metaprompter_jax.settings.meta_training import Recipe
from metaprompter_jax.text.labels import label_pieces
from metaprompter_jax.training.pools import build_preset


@pytest.mark.real_models
def test_the_default_pool_has_55296_parameters_and_starts_from_label_words():
    bert = load_backbone()
    pool = build_preset(bert, Recipe()).start(label_pieces(bert.tokenizer, ["cat", "red_dog"]), 0)
    assert sum(leaf.size for leaf in jax.tree.leaves(pool)) == 55_296
    words = bert.encoder.words.embedding[np.array(bert.tokenizer.word_pieces("cat red dog"))]
    np.testing.assert_array_equal(
        np.unique(pool.values.reshape(64, 768), axis=0), np.unique(words, axis=0)
    )
    assert abs(pool.keys.std() - 1) < 0.05


def test_the_prompt_by_hand():
    # With d = 4 the scores are log 3 and 0, so the weights are 3/4 and 1/4.
    keys = jnp.array([[2 * math.log(3), 0, 0, 0], [0, 5, 0, 0]])
    pool = PromptPool(keys, jnp.array([[[4.0, 0, 0, 8]], [[0, 4, 0, 4]]]))
    prompt = instance_prompt(pool, jnp.array([1.0, 0, 0, 0]))
    np.testing.assert_allclose(prompt, [[3, 1, 0, 7]], rtol=1e-6)
    # The second query has even weights.
    expected = (0.75**-0.75 * 0.25**-0.25 + 2) / 2
    assert perplexity(pool, jnp.eye(4)[::2]) == pytest.approx(expected)
