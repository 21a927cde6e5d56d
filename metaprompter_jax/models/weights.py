"""What a model family declares, and how its safetensors are read. No weight is skipped unsaid."""

import dataclasses
import hashlib
import math
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
from flax import nnx

from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.layer import QKV, Blanks
from metaprompter_jax.storage.derived import derived

_DTYPES = {"BOOL": "bool", "BF16": jnp.bfloat16} | {
    f"{kind[0].upper()}{bits}": f"{kind}{bits}"
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Family:
    """All that sets one architecture's checkpoints apart from another's."""

    title: str
    language: type[nnx.Module] | None = None
    """The network with the head that predicts words, if the family can serve as `model`."""
    sentence: type[nnx.Module] | None = None
    """The `Transformer` to pool, if the family can serve as `sentence_model`."""
    entailment: type[nnx.Module] | None = None
    """The `CrossEncoder`, if the family can serve as `entailment_model`."""
    config: Callable[[Mapping[str, Any]], EncoderConfig]
    """Reads the model's shape from its Hugging Face configuration."""
    required: dict[str, Any]
    """The settings of which the networks implement only one value."""
    required_of_head: dict[str, Any] = dataclasses.field(default_factory=dict)
    renamed: dict[str, str]
    """Patterns that bring the names in any checkpoint of the family to those below."""
    modules: dict[str, str]
    layer_modules: dict[str, str]
    """What checkpoints call our modules. Weights are hashed in the order of these names."""
    tied: dict[str, str]
    """Weights that a checkpoint may hold twice, by the copy's name."""
    ignored: str
    head: str = ""
    """How the names in the masked-word head begin."""
    fused: str | None = None
    """The module that holds the query, key and value side by side, if one does."""
    transposed: bool = True
    """Whether a dense layer's weight is kept as [out, in]."""

    def sources(self, place: tuple) -> list[str]:
        """Returns the checkpoint's names for the weights that one of our parameters holds."""
        leaf = "bias" if place[-1] in ("bias", "head_bias") else "weight"
        module = self.modules[place[0]]
        if place[0] != "layers":
            return [f"{module}.{leaf}"]
        parts = QKV if place[2] == "qkv" else [place[2]]
        return [f"{module}.{place[1]}.{self.layer_modules[part]}.{leaf}" for part in parts]


def load_weights(
    paths: list[Path], family: Family, config: EncoderConfig, role: str
) -> tuple[Any, str]:
    """Returns the network, and a SHA-256 of its weights that ignores how the file names them.

    `role` is the field of the family that holds the network.
    """
    network, head = getattr(family, role), role == "language"
    path = paths[0] if len(paths) == 1 else paths[0].parent
    tensors = _read(paths, family, head)
    if head and not any(re.match(family.head, name) for name in tensors):
        raise InputError(
            f"{path} has no masked-word head, such as BERT and RoBERTa come with. If it is a "
            "sentence encoder, give it as sentence_model (--sentence_model), and if it judges "
            "entailment, as entailment_model."
        )
    network = network(config, Blanks())
    variables = [(at, node) for at, node in nnx.iter_graph(network) if isinstance(node, nnx.Param)]
    needed = {name for place, _ in variables for name in family.sources(place)}
    if missing := sorted(needed - set(tensors)):
        raise InputError(f"{path} lacks the weights {listed(missing, 5)}.")
    if unexpected := sorted(set(tensors) - needed):
        raise InputError(f"{path} has the unexpected weights {listed(unexpected, 5)}.")
    views = []
    for place, variable in variables:
        names, is_transposed = family.sources(place), place[-1] == "kernel" and family.transposed
        parts = [tensors[name].T if is_transposed else tensors[name] for name in names]
        for name, part in zip(names, parts, strict=True):
            if part.shape != (*variable.shape[:-1], variable.shape[-1] // len(parts)):
                shape = tensors[name].shape
                raise InputError(f"{path}: {name} has shape {shape}, unlike config.json.")
        views.append((variable, parts))
    with ThreadPoolExecutor(1) as thread:
        purpose = f"weights {family.title} {head}"
        digest = thread.submit(derived, purpose, paths, lambda: _sha256(tensors))
        _fill(views)
    return network, digest.result()


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    """Maps a file's tensors into memory. They change if it does, so copy whatever is kept."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            parts = {name: file.get_slice(name) for name in file.offset_keys()}
            rest, tensors = np.asarray(np.memmap(path, mode="r")), {}
            # The library has checked that they lie end to end, up to the file's last byte.
            for name, part in reversed(parts.items()):
                dtype, shape = np.dtype(_DTYPES[part.get_dtype()]), part.get_shape()
                rest, tail = np.split(rest, [len(rest) - dtype.itemsize * math.prod(shape)])
                tensors[name] = tail.view(dtype).reshape(shape)
    except KeyError as error:
        raise InputError(f"{path} holds numbers of the unsupported type {error}.") from error
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path} is damaged or cut short: {error}") from error
    return tensors


def _fill(views: list[tuple[nnx.Param, list[np.ndarray]]]) -> None:
    """Gives each weight its one copy, which transposes as it goes."""
    device = jax.config.values["jax_default_device"]  # Other threads do not inherit it.

    def copied(parts: list[np.ndarray]) -> jax.Array:
        view = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
        with jax.default_device(device):
            array = jax.device_put(view)
            # On a CPU, JAX goes on using the file's own pages if they happen to be aligned.
            if array.device.platform == "cpu" and array.unsafe_buffer_pointer() == view.ctypes.data:
                array = jax.device_put(view.copy())
            return array.block_until_ready()

    variables, values = zip(*views, strict=True)
    with ThreadPoolExecutor(4) as threads:
        for variable, value in zip(variables, threads.map(copied, values), strict=True):
            variable.set_value(value)


def _sha256(tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].data)
    return digest.hexdigest()


def _read(paths: list[Path], family: Family, head: bool) -> dict[str, np.ndarray]:
    """Reads the weights in float32, under the family's own names."""
    stored: dict[str, np.ndarray] = {}
    for path in paths:
        shard = read_safetensors(path)
        if repeated := sorted(stored.keys() & shard.keys()):
            raise InputError(f"{path} repeats the weights {listed(repeated, 5)} of another shard.")
        stored |= shard
    tensors = {}
    for name, tensor in stored.items():
        for pattern, replacement in family.renamed.items():
            name = re.sub(pattern, replacement, name)
        if re.fullmatch(family.ignored, name) or (not head and re.match(family.head, name)):
            continue
        if family.fused and family.fused in name:
            parts = np.array_split(tensor, 3, axis=0 if family.transposed else -1)
            for role, part in zip(QKV, parts, strict=True):
                tensors[name.replace(family.fused, role)] = np.ascontiguousarray(part, np.float32)
        else:
            tensors[name] = tensor.astype(np.float32, copy=False)
    for alias, name in family.tied.items():
        if alias in tensors:
            copy = tensors.pop(alias)
            if not np.array_equal(copy, tensors.setdefault(name, copy)):
                raise InputError(f"{path}: {alias} should equal {name}, but differs.")
    return tensors
