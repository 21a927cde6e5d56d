"""Every way through a tiny ModernBERT, whose local window is shorter than the text."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from metaprompter_jax import InputError
from metaprompter_jax.models.backbone import load_backbone
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.sentence_model import load_sentence_model
from metaprompter_jax.text.packing import Shape, pack
from tests import tiny
from tests.models.record_pytorch import CLOZE, SOFT_PROMPT, path_for

SHAPE = Shape(32, 3, 16)
RECORDED = dict(np.load(path_for("tiny-modernbert")))


@pytest.fixture(scope="module")
def modern(tmp_path_factory):
    return load_backbone(tiny.write_modernbert(tmp_path_factory.mktemp("modern")))


def packed(modern, prompt_length=0):
    """The recorded text comes second, so that its rows are not its positions."""
    texts = [modern.tokenizer.cloze(*halves) for halves in (("cat", "dog"), CLOZE)]
    return pack([text._replace(prompt_at=text.mask_at) for text in texts], SHAPE, prompt_length)


def cached(encoder, batch, prompt, depth):
    kept = jax.tree.map(lambda x: x[1], encoder.keep(batch, depth)[1])
    return encoder.resume(kept, prompt)


def test_the_top_layers_match_pytorch(modern):
    layers = jax.jit(Encoder.mask_layers, static_argnums=2)(modern.encoder, packed(modern), 3)
    np.testing.assert_allclose(layers[1], RECORDED["layers"], atol=2e-5)


def test_a_prompt_in_the_input_matches_pytorch_and_has_a_gradient(modern):
    def feature(prompt, encoder):
        state = encoder.mask_states(packed(modern, 2), jnp.stack([prompt] * 3))[1]
        return state[0], state

    gradient, state = jax.jit(jax.grad(feature, has_aux=True))(SOFT_PROMPT, modern.encoder)
    np.testing.assert_allclose(state, RECORDED["prompted"], atol=2e-5)
    assert np.isfinite(gradient).all() and np.abs(gradient).max() > 1e-3


@pytest.mark.parametrize(
    ("depth", "length", "expected"), [(2, 0, RECORDED["layers"][-1]), (3, 2, RECORDED["cached"])]
)
def test_the_cached_path_matches_pytorch(modern, depth, length, expected):
    run = jax.jit(cached, static_argnums=3)
    state = run(modern.encoder, packed(modern), SOFT_PROMPT[:length], depth)
    np.testing.assert_allclose(state, expected, atol=2e-5)


def test_bfloat16_keeps_the_window_and_the_positions(modern):
    states = jax.jit(Encoder.mask_states)(modern.in_dtype("bfloat16").encoder, packed(modern))
    assert 1e-4 < np.abs(states[1] - RECORDED["layers"][-1]).max() < 0.1


def test_the_window_is_part_of_the_fingerprint(modern, tmp_path):
    wider = load_backbone(tiny.write_modernbert(tmp_path, local_attention=8))
    assert wider.fingerprint != modern.fingerprint


def test_a_head_that_is_not_supported_bars_only_the_masked_role(tmp_path):
    tiny.write_modules(tiny.write_modernbert(tmp_path, classifier_activation="silu"))
    with pytest.raises(InputError, match="classifier_activation='silu'"):
        load_backbone(tmp_path)
    assert load_sentence_model(tmp_path).network.size == tiny.HIDDEN


def test_scaled_rotary_positions_are_refused(tmp_path):
    tiny.write_modernbert(tmp_path, rope_scaling={"rope_type": "linear", "factor": 2.0})
    with pytest.raises(InputError, match="rope_type='linear'"):
        load_backbone(tmp_path)
