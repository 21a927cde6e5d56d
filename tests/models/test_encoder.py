import jax
import jax.numpy as jnp
import numpy as np
import pytest

from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.ops import draw_seeds, dropout
from metaprompter_jax.runtime.template import Template
from metaprompter_jax.text.packing import Shape, pack

TEMPLATE = Template("{text} is {mask}.")
SHAPE = Shape(32, 3, 16)
mask_states = jax.jit(Encoder.mask_states)


def encode(backbone, *texts, template=TEMPLATE):
    return [backbone.tokenizer.encode(text, template, 20) for text in texts]


@pytest.mark.parametrize("biased", [False, True])
def test_the_shortcut_at_the_mask_equals_the_whole_last_layer(backbone, biased):
    packed = pack(encode(backbone, "cat", "red green blue iron"), SHAPE)
    bias = jax.random.normal(jax.random.key(0), (1, 2, 16, 16)) if biased else None
    whole = jax.jit(Encoder.__call__)(backbone.encoder, packed, bias=bias)
    rows = packed.grid[[0, 1], packed.mask_columns[:2]]
    short = mask_states(backbone.encoder, packed, bias=bias)[:2]
    np.testing.assert_allclose(short, whole[rows], atol=1e-5)
    assert biased != np.allclose(short, mask_states(backbone.encoder, packed)[:2], atol=1e-5)


@pytest.mark.parametrize(
    ("prompted", "written"),
    [
        ("{text} is {mask}.", "{text} gold tin is {mask}."),
        ("{prompt} {text} is {mask}.", "gold tin {text} is {mask}."),
        ("{mask} {text} is {prompt}", "{mask} {text} is gold tin"),
        ("{text} is {prompt} {mask}", "{text} is gold tin {mask}"),
        ("{text} is {mask}{prompt}.", "{text} is {mask} gold tin."),
    ],
)
def test_a_prompt_of_word_embeddings_acts_as_those_words(backbone, prompted, written):
    encoder, texts = backbone.encoder, ("cat", "red green blue")
    vectors = encoder.words.embedding[np.array(backbone.tokenizer.word_pieces("gold tin"))]
    packed = pack(encode(backbone, *texts, template=Template(prompted)), SHAPE, prompt_length=2)
    expected = pack(encode(backbone, *texts, template=Template(written)), SHAPE)
    np.testing.assert_allclose(
        mask_states(encoder, packed, jnp.stack([vectors] * 3))[:2],
        mask_states(encoder, expected)[:2],
        atol=1e-5,
    )


def test_logits_for_some_words_are_those_of_the_vocabulary(backbone):
    states, ids = jax.random.normal(jax.random.key(0), (3, 32)), np.array([[5, 9], [7, 5]])
    everything = backbone.encoder.word_logits(states)
    np.testing.assert_allclose(
        backbone.encoder.word_logits(states, ids), everything[:, ids], atol=1e-5
    )


def test_dropout_has_the_right_rate_and_independent_masks():
    embedding, layers = draw_seeds(jax.random.key(0), 2)
    seeds = [embedding, *layers[0], *layers[1]]
    outputs = np.stack([dropout(jnp.ones(200_000), 0.1, seed) for seed in seeds])
    np.testing.assert_allclose(np.unique(outputs), [0, 1 / 0.9], rtol=1e-6)
    np.testing.assert_allclose((outputs == 0).mean(axis=1), 0.1, atol=0.003)
    neighbours = [np.roll(outputs[0], lag) for lag in (1, 2, 64, 768, 65536)]
    correlations = np.corrcoef([*outputs, *neighbours])
    assert np.abs(correlations - np.eye(len(correlations))).max() < 0.01
