"""Reads a Hugging Face `model.safetensors` into an `Encoder`. No weight is skipped in silence."""

import hashlib
import re
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from flax import nnx

from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.models.config import SUPPORTED, EncoderConfig
from metaprompter_jax.models.encoder import Encoder

# Every checkpoint's names are first brought to modern BERT's, without the model's prefix.
_RENAMED = {
    r"^(bert|roberta)\.": "",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"^lm_head\.dense\.": "cls.predictions.transform.dense.",
    r"^lm_head\.layer_norm\.": "cls.predictions.transform.LayerNorm.",
    r"^lm_head\.": "cls.predictions.",
}
_TIED = {
    "cls.predictions.decoder.weight": "embeddings.word_embeddings.weight",
    "cls.predictions.decoder.bias": "cls.predictions.bias",
}
_IGNORED = re.compile(
    r"(pooler\.dense|cls\.seq_relationship)\.(weight|bias)|embeddings\.(position|token_type)_ids"
)
_MODULES = {
    "words": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "token_types": "embeddings.token_type_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
    "head_dense": "cls.predictions.transform.dense",
    "head_norm": "cls.predictions.transform.LayerNorm",
    "head_bias": "cls.predictions",
}
_LAYER_MODULES = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "output_norm": "output.LayerNorm",
}


def load_encoder(path: Path, config: EncoderConfig) -> tuple[Encoder, str]:
    """The encoder, and a SHA-256 of its weights that does not depend on how the file names them."""
    tensors = _read(path)
    graph, state = nnx.split(nnx.eval_shape(lambda: Encoder(config, nnx.Rngs(0))))
    variables = {_source(place): (place, value) for place, value in nnx.to_flat_state(state)}
    _check_names(path, set(tensors), set(variables))
    digest = hashlib.sha256()
    for name, (place, variable) in sorted(variables.items()):
        tensor = tensors.pop(name)
        digest.update(tensor.data)
        # PyTorch keeps a dense layer's weight as [out, in].
        value = jnp.asarray(tensor).T if place[-1] == "kernel" else jnp.asarray(tensor)
        if value.shape != variable.shape:
            raise InputError(f"{path}: {name} has shape {tensor.shape}, unlike config.json.")
        variable.set_value(value)
    return nnx.merge(graph, state), digest.hexdigest()


def _read(path: Path) -> dict[str, np.ndarray]:
    try:
        stored = safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged or cut short: {error}") from error
    tensors = {}
    for name, tensor in stored.items():
        for pattern, replacement in _RENAMED.items():
            name = re.sub(pattern, replacement, name)
        if not _IGNORED.fullmatch(name):
            tensors[name] = tensor.astype(np.float32, copy=False)
    for alias, name in _TIED.items():
        if alias in tensors:
            copy = tensors.pop(alias)
            if not np.array_equal(copy, tensors.setdefault(name, copy)):
                raise InputError(f"{path}: {alias} should equal {name}, but differs.")
    return tensors


def _source(place: tuple) -> str:
    """The checkpoint's name for one of our parameters."""
    leaf = "bias" if place[-1] in ("bias", "head_bias") else "weight"
    if place[0] == "layers":
        return f"encoder.layer.{place[1]}.{_LAYER_MODULES[place[2]]}.{leaf}"
    return f"{_MODULES[place[0]]}.{leaf}"


def _check_names(path: Path, found: set[str], wanted: set[str]) -> None:
    if not any(name.startswith("cls.predictions") for name in found):
        raise InputError(f"{path} has no masked-word head. Supported: {SUPPORTED}.")
    if missing := sorted(wanted - found):
        raise InputError(f"{path} lacks the weights {listed(missing, 5)}.")
    if unexpected := sorted(found - wanted):
        raise InputError(f"{path} has the unexpected weights {listed(unexpected, 5)}.")
