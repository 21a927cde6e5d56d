import numpy as np
import pytest

from metaprompter_jax.models.backbone import load_backbone
from metaprompter_jax.models.ops import tuned_jit
from metaprompter_jax.text.packing import Shape, pack
from metaprompter_jax.text.template import Template
from tests.models.record_pytorch import DIMENSIONS, MODELS, TEMPLATE, TEXTS, WORDS, path_for

# Compiled as users get it, not as conftest.py has the other tests compiled.
OPTIMISED = {"xla_backend_optimization_level": 3, "xla_cpu_use_fusion_emitters": True}


@tuned_jit(compiler_options=tuned_jit.keywords["compiler_options"] | OPTIMISED)
def run(encoder, packed):
    at_mask = encoder.mask_states(packed)
    return encoder(packed), at_mask, encoder.word_logits(at_mask)


@pytest.mark.parametrize("name", MODELS)
def test_a_batch_of_mixed_lengths_matches_pytorch(name):
    recorded, backbone = np.load(path_for(name)), load_backbone(name)
    tokens = [backbone.tokenizer.encode(text, Template(TEMPLATE), 100) for text in TEXTS]
    np.testing.assert_array_equal(np.concatenate([text.ids for text in tokens]), recorded["ids"])

    states, at_mask, logits = run(backbone.encoder, pack(tokens, Shape(64, 4, 40)))
    for key, ours in {
        "states": states[: len(recorded["ids"]), DIMENSIONS],
        "mask_states": at_mask[:3],
        "logits": logits[:3, WORDS],
    }.items():
        # Each row's largest error, relative to that row's largest value.
        errors = np.abs(ours - recorded[key]).max(axis=1) / np.abs(recorded[key]).max(axis=1)
        assert errors.max() < 1e-4, key
