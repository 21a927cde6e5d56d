import functools

import jax
import numpy as np
import pytest

from metaprompter_jax.models.backbone import DEFAULT_MODEL, load_backbone
from metaprompter_jax.models.checkpoint import locate
from metaprompter_jax.models.cross_encoder import VERDICTS, CrossEncoder
from metaprompter_jax.models.entailment_model import load_entailment_model
from metaprompter_jax.models.platforms import TunedJit, compiler_options
from metaprompter_jax.models.sentence_model import load_sentence_model
from metaprompter_jax.runtime.template import Template
from metaprompter_jax.settings.classifier import LANGUAGES, PRESETS, Arguments
from metaprompter_jax.text.packing import Shape, pack
from tests.models.record_pytorch import (
    DIMENSIONS,
    ENTAILMENT_MODELS,
    GPT2,
    MODELS,
    PAIRS,
    POOLED,
    SENTENCE_MODELS,
    SENTENCES,
    TEMPLATE,
    TEXTS,
    TINY_TEXTS,
    VARIANTS,
    WORDS,
    path_for,
    sentences_for,
    write_pooled,
    write_variant,
)

# Compiled as users get it, not as conftest.py has the other tests compiled.
OPTIMISED = {"xla_backend_optimization_level": 3}
if jax.__version_info__ < (0, 11):
    OPTIMISED |= {"xla_cpu_use_fusion_emitters": True, "xla_llvm_disable_expensive_passes": False}
optimised = functools.partial(TunedJit, options=lambda: compiler_options() | OPTIMISED)


def assert_close(ours, recorded):
    """Each row's largest error, relative to that row's largest value."""
    assert (np.abs(ours - recorded).max(axis=-1) / np.abs(recorded).max(axis=-1)).max() < 1e-4


@optimised
def run(encoder, packed):
    at_mask = encoder.mask_states(packed)
    return encoder(packed), at_mask, encoder.word_logits(at_mask)


@pytest.mark.real_models
@pytest.mark.parametrize("name", MODELS)
def test_a_batch_of_mixed_lengths_matches_pytorch(name):
    recorded, backbone = np.load(path_for(name)), load_backbone(name)
    tokens = [backbone.tokenizer.encode(text, Template(TEMPLATE), 100) for text in TEXTS]
    np.testing.assert_array_equal(np.concatenate([text.ids for text in tokens]), recorded["ids"])

    states, at_mask, logits = run(backbone.encoder, pack(tokens, Shape(64, 4, 40)))
    assert_close(states[: len(recorded["ids"]), DIMENSIONS], recorded["states"])
    assert_close(at_mask[:3], recorded["mask_states"])
    assert_close(logits[:3, WORDS], recorded["logits"])


def embed(model, texts):
    packed = pack([model.tokenizer.plain(text, 200) for text in texts], Shape(192, 5, 128))
    return np.asarray(optimised(type(model.network).embed)(model.network, packed))[: len(texts)]


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.real_models
@pytest.mark.parametrize("name", SENTENCE_MODELS)
def test_a_sentence_encoder_matches_sentence_transformers(name):
    ours = unit(embed(load_sentence_model(name), sentences_for(name)))
    assert_close(ours, np.load(path_for(name))["embeddings"])


@pytest.mark.real_models
@pytest.mark.parametrize("name", POOLED)
def test_a_masked_model_pooled_after_a_prompt_matches_sentence_transformers(name, tmp_path):
    model = load_sentence_model(write_pooled(tmp_path, locate(name).folder))
    recorded = np.load(path_for(f"{name}-pooled"))["embeddings"]
    assert_close(embed(model, SENTENCES)[:, DIMENSIONS], recorded)


@pytest.mark.real_models
@pytest.mark.parametrize("name", ENTAILMENT_MODELS)
def test_an_entailment_model_matches_pytorch(name):
    recorded, model = np.load(path_for(name)), load_entailment_model(name)
    tokens = [model.tokenizer.plain_pair(pair, 200, model.network.separators) for pair in PAIRS]
    np.testing.assert_array_equal(np.concatenate([text.ids for text in tokens]), recorded["ids"])

    judged = optimised(CrossEncoder.judge)(model.network, pack(tokens, Shape(256, 4, 192)))
    expected = np.column_stack([recorded[verdict] for verdict in VERDICTS])
    assert_close(np.asarray(judged)[:3, model.verdict_columns], expected)


@pytest.mark.parametrize("name", VARIANTS)
def test_dense_modules_and_prompts_match_sentence_transformers(name, tmp_path):
    model = load_sentence_model(write_variant(tmp_path, name))
    recorded = np.load(path_for("variants"))[name]
    assert model.network.size == recorded.shape[1]
    assert_close(unit(embed(model, TINY_TEXTS)), recorded)


@pytest.mark.real_models
def test_gpt2_matches_pytorch():
    recorded, backbone = np.load(path_for(GPT2)), load_backbone(GPT2)
    tokens = [backbone.tokenizer.encode(text, Template(TEMPLATE), 100) for text in TEXTS]
    np.testing.assert_array_equal(np.concatenate([text.ids for text in tokens]), recorded["ids"])

    top_three = optimised(lambda network, packed: network.mask_layers(packed, 3))
    layers = top_three(backbone.network, pack(tokens, Shape(64, 4, 40)))[:3]
    assert_close(layers, recorded["layers"])
    assert_close(backbone.network.word_logits(layers[:, -1])[:, WORDS], recorded["logits"])


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("preset", PRESETS)
def test_every_default_encoder_has_a_record(language, preset):
    defaults = {DEFAULT_MODEL, *Arguments(language=language, preset=preset).defaults} - {None}
    recorded = MODELS + SENTENCE_MODELS + ENTAILMENT_MODELS
    assert defaults <= {name for name in recorded if path_for(name).exists()}
