"""Reads a Hugging Face `model.safetensors` into a model. No weight is skipped in silence."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from flax import nnx

from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.models.config import SUPPORTED, EncoderConfig
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.gpt2 import Gpt2
from metaprompter_jax.models.sentence_encoder import SentenceEncoder
from metaprompter_jax.models.weight_names import BERT, GPT2, SENTENCE, WeightNames

Model = TypeVar("Model", Encoder, Gpt2, SentenceEncoder)
Tensors = dict[str, np.ndarray]


def load_encoder(path: Path, config: EncoderConfig) -> tuple[Encoder, str]:
    """The encoder, and a SHA-256 of its weights that does not depend on how the file names them."""
    tensors = _read(path, BERT)
    if not any(name.startswith("cls.predictions") for name in tensors):
        raise InputError(f"{path} has no masked-word head. Supported: {SUPPORTED}.")
    return _fill(lambda: Encoder(config, nnx.Rngs(0)), tensors, BERT, path)


def load_gpt2(path: Path, config: EncoderConfig) -> tuple[Gpt2, str]:
    """As `load_encoder`. The checkpoint has the query, key and value side by side in one tensor."""
    tensors = _read(path, GPT2)
    for name in [name for name in tensors if ".c_attn." in name]:
        parts = np.array_split(tensors.pop(name), 3, axis=-1)
        for role, part in zip(("query", "key", "value"), parts, strict=True):
            tensors[name.replace("c_attn", role)] = np.ascontiguousarray(part)
    return _fill(lambda: Gpt2(config, nnx.Rngs(0)), tensors, GPT2, path)


def load_sentence_encoder(
    path: Path, config: EncoderConfig, pooling: tuple[str, ...], relative: bool
) -> tuple[SentenceEncoder, str]:
    def build() -> SentenceEncoder:
        return SentenceEncoder(config, pooling, relative, nnx.Rngs(0))

    return _fill(build, _read(path, SENTENCE), SENTENCE, path)


def _fill(
    build: Callable[[], Model], tensors: Tensors, names: WeightNames, path: Path
) -> tuple[Model, str]:
    graph, state = nnx.split(nnx.eval_shape(build))
    variables = {names.source(place): (place, value) for place, value in nnx.to_flat_state(state)}
    if missing := sorted(set(variables) - set(tensors)):
        raise InputError(f"{path} lacks the weights {listed(missing, 5)}.")
    if unexpected := sorted(set(tensors) - set(variables)):
        raise InputError(f"{path} has the unexpected weights {listed(unexpected, 5)}.")
    digest = hashlib.sha256()
    for name, (place, variable) in sorted(variables.items()):
        tensor = tensors.pop(name)
        digest.update(tensor.data)
        value = jnp.asarray(tensor)
        if place[-1] == "kernel" and names.transposed:
            value = value.T
        if value.shape != variable.shape:
            raise InputError(f"{path}: {name} has shape {tensor.shape}, unlike config.json.")
        variable.set_value(value)
    return nnx.merge(graph, state), digest.hexdigest()


def _read(path: Path, names: WeightNames) -> Tensors:
    try:
        stored = safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged or cut short: {error}") from error
    tensors = {}
    for name, tensor in stored.items():
        for pattern, replacement in names.renamed.items():
            name = re.sub(pattern, replacement, name)
        if not re.fullmatch(names.ignored, name):
            tensors[name] = tensor.astype(np.float32, copy=False)
    for alias, name in names.tied.items():
        if alias in tensors:
            copy = tensors.pop(alias)
            if not np.array_equal(copy, tensors.setdefault(name, copy)):
                raise InputError(f"{path}: {alias} should equal {name}, but differs.")
    return tensors
