import jax
import numpy as np
import pytest

from metaprompter_jax.features import forward
from metaprompter_jax.features.presets.paper import (
    prompt_batch,
    prompted_features,
)
from metaprompter_jax.features.sizes import TextSize, texts_that_fit
from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.runtime.template import Template
from metaprompter_jax.settings.meta_training import Recipe
from metaprompter_jax.text.labels import label_pieces
from metaprompter_jax.training.pools import build_preset


@pytest.fixture(scope="module")
def tokens(backbone):
    template = Template("{text} is {mask}")
    return [backbone.tokenizer.encode("cat red " * n, template, 50) for n in (3, 1, 5, 2, 4, 1, 2)]


@pytest.mark.slow
def test_micro_batches_change_neither_features_nor_gradients(backbone, tokens):
    encoder = backbone.encoder
    pool = build_preset(backbone, Recipe()).start(
        label_pieces(backbone.tokenizer, ["cat", "iron"]), 0
    )
    queries = forward.mask_features(encoder, tokens)
    weights = np.random.default_rng(0).normal(size=queries.shape).astype(np.float32)

    @jax.jit
    def run(batch):
        features, pull = jax.vjp(lambda pool: prompted_features(pool, encoder, batch, None), pool)
        return features, pull(weights)

    size = TextSize.of([tokens], 8)
    whole, split = (prompt_batch(tokens, queries, 8, size, most) for most in (7, 6))
    assert (len(whole.queries), len(split.queries)) == (1, 4)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), run(whole), run(split))
    np.testing.assert_allclose(
        run(whole)[0], build_preset(backbone, Recipe()).encode(pool, tokens), atol=1e-5
    )


def test_one_long_text_among_short_ones_counts_against_memory():
    even, skewed = (
        texts_that_fit(TextSize(24, width), EncoderConfig(), 3.5e9) for width in (40, 256)
    )
    assert skewed < 75 < even
