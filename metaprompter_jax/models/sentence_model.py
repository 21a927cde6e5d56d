"""A sentence encoder with its tokenizer and identity, from a sentence-transformers folder."""

import dataclasses
import functools
import hashlib
import os
from pathlib import Path
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.models import backbone
from metaprompter_jax.models.backbone import ModelId, Pretrained
from metaprompter_jax.models.checkpoint import (
    SENTENCE,
    Checkpoint,
    locate,
    read_json,
    sentence_modules,
)
from metaprompter_jax.models.encoder import Transformer
from metaprompter_jax.models.weights import load_weights
from metaprompter_jax.storage import PathLike
from metaprompter_jax.text.packing import PackedTexts
from metaprompter_jax.text.tokenizer import Tokenizer

POOLINGS = ("cls", "max", "mean", "mean_sqrt_len_tokens")
# Older folders have a switch for each pooling, and join the results in this order.
_SWITCHES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}


class SentenceEncoder(nnx.Module):
    """A transformer, pooled into one vector of `size` numbers for each text."""

    def __init__(self, transformer: Transformer, pooling: tuple[str, ...]) -> None:
        self.transformer, self.config, self.pooling = transformer, transformer.config, pooling
        self.size = self.config.hidden * len(pooling)

    def embed(self, packed: PackedTexts) -> Float[Array, "texts size"]:
        """The results of the poolings, side by side."""
        states = jnp.take(self.transformer(packed), packed.grid, axis=0, mode="fill", fill_value=0)
        filled = packed.filled[..., None]
        counts = jnp.maximum(filled.sum(axis=1), 1)
        pooled = {
            "cls": states[:, 0],
            "max": jnp.where(filled, states, -jnp.inf).max(axis=1),
            "mean": states.sum(axis=1) / counts,
            "mean_sqrt_len_tokens": states.sum(axis=1) / jnp.sqrt(counts),
        }
        return jnp.concatenate([pooled[name] for name in self.pooling], axis=1)


@dataclasses.dataclass(frozen=True, eq=False)
class SentenceModel(Pretrained):
    network: SentenceEncoder
    lower_case: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return reload_sentence_model, (self.id,)


def load_sentence_model(model: PathLike, revision: str | None = None) -> SentenceModel:
    """Loads a folder, `NAME` or `NAME@REVISION`. Classifiers on one model share one copy."""
    backbone.check_not_forked()
    return _load(locate(os.fspath(model), revision, SENTENCE))


def reload_sentence_model(recorded: ModelId, model: PathLike | None = None) -> SentenceModel:
    return backbone.reloaded(load_sentence_model, recorded, model)


@functools.lru_cache(maxsize=2)
def _load(found: Checkpoint) -> SentenceModel:
    folder = found.folder
    pooling = _pooling(folder / sentence_modules(folder)[0][1] / "config.json")
    declared = read_json(folder / "sentence_bert_config.json")
    config, pretrained = backbone.read_settings(found)
    transformer, digest = load_weights(found.weights, found.family, config, head=False)
    most = declared.get("max_seq_length") or pretrained.model_max_length
    if not isinstance(most, int | float) or most < 3:
        raise InputError(f"{folder} declares a length of {most!r} tokens, which holds no text.")
    most = int(min(most, config.max_tokens))
    # The same weights, pooled otherwise, are another model.
    digest = hashlib.sha256(" ".join([digest, *pooling]).encode()).hexdigest()
    identity, tokenizer = ModelId(found.name, found.commit, digest), Tokenizer(pretrained, most)
    network, lower_case = SentenceEncoder(transformer, pooling), bool(declared.get("do_lower_case"))
    return SentenceModel(identity, folder, found.files, tokenizer, network, lower_case)


def _pooling(path: Path) -> tuple[str, ...]:
    config = read_json(path)
    switched = [name for switch, name in _SWITCHES.items() if config.get(f"pooling_mode_{switch}")]
    named = config.get("pooling_mode", switched)
    pooling = tuple(named) if isinstance(named, list) else (named,)
    if not pooling or any(name not in POOLINGS for name in pooling):
        raise InputError(f"{path} pools by [{listed(pooling)}]. Supported: {listed(POOLINGS)}.")
    return pooling
