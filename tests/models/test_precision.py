"""A CPU multiplies in float32 whatever it is told, so these read the lowered program."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import transformers
from flax import nnx

from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.families import FAMILIES
from metaprompter_jax.models.layer import in_bfloat16
from metaprompter_jax.models.sentence_model import Projection, SentenceEncoder
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.text.packing import Shape, pack

PACKED = pack([Tokens(np.arange(5), mask_at=3, prompt_at=2)], Shape(8, 2, 8), prompt_length=2)


def products(function, network):
    """The matrix products in the function and its gradient, whatever the global default."""
    with jax.default_matmul_precision("default"):
        text = jax.jit(jax.value_and_grad(function)).lower(network).as_text()
    return [line for line in text.splitlines() if "stablehlo.dot_general" in line]


def every_pass(network):
    total = network.word_logits(network.mask_layers(PACKED, 2)[:, -1]).sum()
    if isinstance(network, Encoder):
        prompts, key = jnp.ones((2, 2, network.config.hidden)), jax.random.key(0)
        states, kept = network.keep(PACKED, 2)
        total += network.resume(jax.tree.map(lambda x: x[0], kept), prompts[0], key).sum()
        total += network(PACKED, prompts, key).sum()
        total += network.word_logits(states, jnp.arange(3)).sum()
    return total


def families(role):
    return [name for name, family in FAMILIES.items() if getattr(family, role)]


def build(name, role):
    config = FAMILIES[name].config(transformers.AutoConfig.for_model(name).to_dict())
    return getattr(FAMILIES[name], role)(dataclasses.replace(config, layers=2), nnx.Rngs(0))


@pytest.mark.parametrize("name", families("language"))
def test_a_float32_language_model_multiplies_in_float32(name):
    lines = products(every_pass, nnx.eval_shape(lambda: build(name, "language")))
    assert lines and [line for line in lines if "[HIGHEST, HIGHEST]" not in line] == []


@pytest.mark.parametrize("name", families("sentence"))
def test_a_sentence_encoder_multiplies_in_float32(name):
    def network():
        dense = Projection(jnp.ones((768, 4)), jnp.ones(4), "Tanh", normalizes=True)
        return SentenceEncoder(build(name, "sentence"), ("mean",), [dense])

    lines = products(lambda network: network.embed(PACKED).sum(), nnx.eval_shape(network))
    assert lines and [line for line in lines if "[HIGHEST, HIGHEST]" not in line] == []


def test_bfloat16_layers_keep_the_fast_products_and_the_head_does_not(backbone):
    encoder = backbone.in_dtype("bfloat16").encoder
    layers = products(lambda network: network.mask_states(PACKED).sum(), encoder)
    head = products(
        lambda network: network.word_logits(jnp.ones((1, network.config.hidden))).sum(), encoder
    )
    assert layers and not any("HIGHEST" in line for line in layers)
    assert head and all("[HIGHEST, HIGHEST]" in line for line in head)


@pytest.mark.parametrize("name", ["bert", "mpnet", "modernbert"])
def test_cudnn_takes_the_attention_of_a_step_over_several_tasks(name, monkeypatch):
    """With its checks of the device passed over, JAX traces cuDNN's call on any machine."""
    cudnn = "jax._src.cudnn.fused_attention_stablehlo"
    monkeypatch.setattr(f"{cudnn}.check_cudnn_version", lambda: 91500)
    monkeypatch.setattr(f"{cudnn}.check_compute_capability", lambda capability: True)
    monkeypatch.setattr("metaprompter_jax.models.layer.has_cudnn_attention", lambda: True)
    # Wider than ModernBERT's window, so that it has a bias as MPNet does.
    packed = pack([Tokens(np.arange(5), 3, 2)], Shape(8, 2, 80), prompt_length=2)
    tasks = jax.tree.map(lambda x: np.stack([x] * 3), packed)

    def gradients(fuses_attention):
        network = in_bfloat16(build(name, "sentence"), fuses_attention)
        gradient = jax.grad(lambda prompts, task: network(task, prompts).sum())
        return jax.vmap(gradient)(jnp.ones((3, 2, 2, 768)), tasks)

    fused, plain = (jax.jit(gradients, static_argnums=0).trace(x) for x in (True, False))
    assert "dot_product_attention_bwd" in str(fused.jaxpr)
    assert "dot_product_attention" not in str(plain.jaxpr)
    assert "cudnn$fmha" in fused.lower(lowering_platforms=("cuda",)).as_text()
