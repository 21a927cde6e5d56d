"""A sentence encoder with its tokenizer and identity, from a sentence-transformers folder."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.models.backbone import ModelId, Pretrained, check_not_forked, reloaded
from metaprompter_jax.models.checkpoint import (
    PROMPTS,
    SENTENCE,
    Checkpoint,
    locate,
    read_json,
    sentence_modules,
    with_prompts,
)
from metaprompter_jax.models.encoder import Transformer
from metaprompter_jax.models.layer import States
from metaprompter_jax.models.ops import gelu, matmul
from metaprompter_jax.models.settings import read_settings
from metaprompter_jax.models.weights import load_weights, read_safetensors
from metaprompter_jax.runtime.tokenizer import Tokenizer
from metaprompter_jax.storage.folders import PathLike
from metaprompter_jax.text.packing import PackedTexts

POOLINGS = ("cls", "max", "mean", "mean_sqrt_len_tokens")
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Identity": lambda x: x,
    "Tanh": jnp.tanh,
    "ReLU": jax.nn.relu,
    "GELU": gelu,
    "Sigmoid": jax.nn.sigmoid,
}
# e5-base-v2 asks for a prompt only in its README. Its weights identify it, in any folder.
_UNDECLARED_PROMPTS = {"79aff39744ab53a0": "query: "}
# Older folders have a switch for each pooling, and join the results in this order.
_SWITCHES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}


class Projection(nnx.Module):
    """A Dense module. `normalizes` says that a Normalize module comes just before it."""

    def __init__(
        self,
        kernel: Float[Array, "old new"],
        bias: Float[Array, " new"],
        activation: str,
        normalizes: bool,
    ) -> None:
        self.kernel, self.bias = nnx.Param(kernel), nnx.Param(bias)
        self.activation, self.normalizes = activation, normalizes

    def __call__(self, x: Float[Array, "texts old"]) -> Float[Array, "texts new"]:
        if self.normalizes:
            x /= jnp.maximum(jnp.linalg.norm(x, axis=1, keepdims=True), 1e-12)
        return ACTIVATIONS[self.activation](matmul(x, self.kernel[...]) + self.bias[...][None])


class SentenceEncoder(nnx.Module):
    """A transformer, pooled into one vector of `size` numbers for each text.

    The first `unpooled` tokens, which hold a prompt, are attended to but left out of the pooling.
    """

    def __init__(
        self,
        transformer: Transformer,
        pooling: tuple[str, ...],
        projections: Sequence[Projection] = (),
        unpooled: int = 0,
    ) -> None:
        self.transformer, self.config, self.pooling = transformer, transformer.config, pooling
        self.projections, self.unpooled = nnx.List(projections), unpooled
        pooled_size = self.config.hidden * len(pooling)
        self.size = projections[-1].kernel.shape[1] if projections else pooled_size

    def embed(self, packed: PackedTexts) -> Float[Array, "texts size"]:
        """Returns each text's poolings side by side, projected but not scaled to unit length."""
        return self.pool(self.transformer(packed), packed)

    def pool(self, last: States, packed: PackedTexts) -> Float[Array, "texts size"]:
        states = jnp.take(last, packed.grid, axis=0, mode="fill", fill_value=0)
        states, filled = states[:, self.unpooled :], packed.filled[:, self.unpooled :, None]
        counts = jnp.maximum(filled.sum(axis=1), 1)
        pooled = {
            "cls": states[:, 0],
            "max": jnp.where(filled, states, -jnp.inf).max(axis=1),
            "mean": states.sum(axis=1) / counts,
            "mean_sqrt_len_tokens": states.sum(axis=1) / jnp.sqrt(counts),
        }
        x = jnp.concatenate([pooled[name] for name in self.pooling], axis=1)
        for projection in self.projections:
            x = projection(x)
        return x


@dataclasses.dataclass(frozen=True, eq=False)
class SentenceModel(Pretrained):
    network: SentenceEncoder
    lower_case: bool

    @property
    def prompt(self) -> str:
        """Returns what `tokenizer.plain` puts before each text, which may be empty."""
        return self.tokenizer.prefix

    def __reduce__(self) -> tuple[Any, ...]:
        reload = functools.partial(reload_sentence_model, prompts=bool(self.prompt))
        return reload, (self.id, None, self.dtype)


def load_sentence_model(
    model: PathLike, revision: str | None = None, *, prompts: bool = True
) -> SentenceModel:
    """Loads a folder, `NAME` or `NAME@REVISION`. Classifiers on one model share one copy.

    With `prompts`, the model's default prompt goes before each text, as in sentence-transformers.
    """
    check_not_forked()
    checkpoint = locate(os.fspath(model), revision, SENTENCE)
    if not prompts:
        return _load(checkpoint, None)
    checkpoint = with_prompts(checkpoint)
    has_prompts = PROMPTS in checkpoint.files
    return _load(checkpoint, _default_prompt(checkpoint.folder / PROMPTS) if has_prompts else "")


def reload_sentence_model(
    recorded: ModelId,
    model: PathLike | None = None,
    dtype: str = "float32",
    *,
    prompts: bool = False,
) -> SentenceModel:
    """Loads the sentence encoder that a folder records. Its id does not say if it had `prompts`."""
    load = functools.partial(load_sentence_model, prompts=prompts)
    return reloaded(load, recorded, model).in_dtype(dtype)


@functools.lru_cache(maxsize=2)
def _load(checkpoint: Checkpoint, prompt: str | None) -> SentenceModel:
    """Builds the encoder. An empty `prompt` allows an undeclared one, and None allows none."""
    folder = checkpoint.folder
    (_, pooler), *later = sentence_modules(folder)
    pooling, pools_prompt = _pooling(folder / pooler / "config.json")
    declared = read_json(folder / "sentence_bert_config.json")
    config, settings = read_settings(checkpoint, head=False)
    most = declared.get("max_seq_length") or settings.most_tokens
    if not isinstance(most, int | float) or most < 3:
        raise InputError(f"{folder} declares a length of {most!r} tokens, which holds no text.")
    transformer, digest = load_weights(checkpoint.weights, checkpoint.family, config, "sentence")
    prompt = "" if prompt is None else prompt or _UNDECLARED_PROMPTS.get(digest[:16], "")
    lower_case = bool(declared.get("do_lower_case"))
    prompt = prompt.lower() if lower_case else prompt
    tokenizer = Tokenizer(settings, int(min(most, config.max_tokens)), prompt)

    projections, size = [], config.hidden * len(pooling)
    for index, (kind, place) in enumerate(later):
        if kind == "Dense":
            normalizes = index > 0 and later[index - 1][0] == "Normalize"
            projections.append(_projection(folder / place, size, normalizes))
            size = projections[-1].kernel.shape[1]
    unpooled = 1 + tokenizer.prefix_length if prompt and not pools_prompt else 0
    network = SentenceEncoder(transformer, pooling, projections, unpooled)
    digest = _sha256(digest, network)
    return SentenceModel(
        id=ModelId(checkpoint.name, checkpoint.commit, digest, settings.vocabulary_sha256),
        folder=folder,
        files=checkpoint.files,
        tokenizer=tokenizer,
        network=network,
        lower_case=lower_case,
    )


def _sha256(of_transformer: str, network: SentenceEncoder) -> str:
    """Hashes the encoder. The same transformer, pooled or projected otherwise, is another model."""
    digest = hashlib.sha256(" ".join([of_transformer, *network.pooling]).encode())
    for projection in network.projections:
        digest.update(f"{projection.activation} {projection.normalizes}".encode())
        digest.update(
            np.asarray(projection.kernel[...]).tobytes()
            + np.asarray(projection.bias[...]).tobytes()
        )
    return digest.hexdigest()


def _default_prompt(path: Path) -> str:
    declared = read_json(path)
    name, prompts = declared.get("default_prompt_name"), declared.get("prompts")
    if name is None:
        return ""
    if not isinstance(prompts, dict) or not isinstance(prompts.get(str(name)), str):
        raise InputError(f"{path} names the default prompt {name!r}, but does not give it.")
    return prompts[str(name)]


def _pooling(path: Path) -> tuple[tuple[str, ...], bool]:
    """Reads the poolings, and whether they take in the prompt."""
    config = read_json(path)
    switched = [name for switch, name in _SWITCHES.items() if config.get(f"pooling_mode_{switch}")]
    named = config.get("pooling_mode", switched)
    pooling = tuple(named) if isinstance(named, list) else (named,)
    if not pooling or any(name not in POOLINGS for name in pooling):
        raise InputError(f"{path} pools by [{listed(pooling)}]. Supported: {listed(POOLINGS)}.")
    return pooling, bool(config.get("include_prompt", True))


def _projection(folder: Path, size: int, normalizes: bool) -> Projection:
    config = read_json(folder / "config.json")
    # The activation is named by its import path, which is looked up here and never imported.
    named = str(config.get("activation_function", "torch.nn.Tanh"))
    activation = named.rpartition(".")[2]
    if activation not in ACTIVATIONS or not named.startswith("torch."):
        raise InputError(
            f"{folder} has the activation {named!r}. Supported: {listed(ACTIVATIONS)}."
        )
    ends = (config.get("module_input_name"), config.get("module_output_name"))
    if config.get("use_residual") or any(end not in (None, "sentence_embedding") for end in ends):
        raise InputError(
            f"{folder} has a residual, or does not act on the sentence embedding. Supported: a "
            "plain Dense module."
        )
    tensors = read_safetensors(folder / "model.safetensors")
    outputs = config.get("out_features")
    shapes: dict[str, tuple] = {"linear.weight": (outputs, size)}
    if config.get("bias", True):
        shapes |= {"linear.bias": (outputs,)}
    if {name: tensor.shape for name, tensor in tensors.items()} != shapes:
        raise InputError(f"The weights in {folder} should have the shapes {shapes}.")
    kernel = jnp.asarray(np.array(tensors["linear.weight"].T, np.float32))
    bias = jnp.asarray(np.array(tensors.get("linear.bias", np.zeros(kernel.shape[1])), np.float32))
    return Projection(kernel, bias, activation, normalizes)
