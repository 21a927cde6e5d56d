"""A frozen model with its tokenizer and its identity."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar

from metaprompter_jax.errors import InputError
from metaprompter_jax.models.checkpoint import Checkpoint, locate
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.families.gpt2 import Gpt2
from metaprompter_jax.models.layer import in_bfloat16
from metaprompter_jax.models.settings import read_settings
from metaprompter_jax.models.weights import load_weights
from metaprompter_jax.runtime.tokenizer import Tokenizer
from metaprompter_jax.storage.folders import PathLike

DEFAULT_MODEL = "google-bert/bert-base-uncased"

Network = Encoder | Gpt2
"""A masked language model, or one that reads from left to right."""

Model = TypeVar("Model", bound="Pretrained")

_first_process = functools.cache(os.getpid)


@dataclasses.dataclass(frozen=True)
class ModelId:
    """What a saved folder records in place of the weights."""

    name: str
    commit: str | None
    weights_sha256: str
    vocabulary_sha256: str | None = None
    """Format 1 has none."""

    def __str__(self) -> str:
        return f"{self.name} (weights {self.weights_sha256[:12]})"


@dataclasses.dataclass(frozen=True, eq=False)
class Pretrained:
    """A network with its tokenizer, and the files that it was loaded from."""

    id: ModelId
    folder: Path
    files: tuple[str, ...]
    """Relative to `folder`: every file that a copy of the model needs in order to load."""
    tokenizer: Tokenizer
    network: Any
    dtype: str = dataclasses.field(default="float32", kw_only=True)

    def in_dtype(self, dtype: str, second_order: bool = False) -> Self:
        """Returns the model with its layers in `dtype`. Only a float32 model can be converted."""
        if dtype == self.dtype:
            return self
        copies = vars(self).setdefault("_rounded", {})
        if second_order not in copies:
            network = in_bfloat16(self.network, fuses_attention=not second_order)
            copies[second_order] = dataclasses.replace(self, network=network, dtype=dtype)
        return copies[second_order]


@dataclasses.dataclass(frozen=True, eq=False)
class Backbone(Pretrained):
    """A pretrained language model."""

    network: Network

    @property
    def encoder(self) -> Encoder:
        """Returns the network, and refuses one that is not a masked language model."""
        if not isinstance(self.network, Encoder):
            raise InputError(
                f"{self.id.name} is GPT-2, which serves only method='similarity' and "
                "'in_context'. Other methods need a masked model, such as BERT or RoBERTa."
            )
        return self.network

    @property
    def fingerprint(self) -> str:
        """Names all that decides a feature, given the token ids."""
        return f"{self.id.weights_sha256} {self.encoder.config} {self.dtype}"

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled classifier, like a saved one, names its model instead of holding it.
        return reload_backbone, (self.id, None, self.dtype)


def load_backbone(model: PathLike | None = None, revision: str | None = None) -> Backbone:
    """Loads a folder, `NAME` or `NAME@REVISION`. Classifiers on one model share one copy."""
    check_not_forked()
    return _load(locate(os.fspath(DEFAULT_MODEL if model is None else model), revision))


def reload_backbone(
    recorded: ModelId, model: PathLike | None = None, dtype: str = "float32"
) -> Backbone:
    """Loads the language model that a saved folder records."""
    return reloaded(load_backbone, recorded, model).in_dtype(dtype)


def reloaded(load: Callable[..., Model], recorded: ModelId, model: PathLike | None) -> Model:
    """Loads the recorded model, from `model` if it has moved, and refuses any other weights."""
    is_in_place = model is None or os.fspath(model) == recorded.name
    loaded = load(recorded.name, recorded.commit) if is_in_place else load(model)
    if loaded.id.weights_sha256 != recorded.weights_sha256:
        raise InputError(f"This was trained on {recorded}, and cannot be used with {loaded.id}.")
    if recorded.vocabulary_sha256 not in (None, loaded.id.vocabulary_sha256):
        raise InputError(
            f"The vocabulary in {loaded.folder} is not the one that this was trained with. One of "
            "the tokenizer's files is damaged or has changed."
        )
    return loaded


def check_not_forked() -> None:
    """Refuses a forked process: JAX's threads do not survive a fork, so a call would hang."""
    if _first_process() != os.getpid():
        raise RuntimeError(
            "A model was loaded before this process was forked, and JAX cannot run after that. "
            "Load it in each worker instead: drop gunicorn's --preload, or use 'spawn'."
        )


@functools.lru_cache(maxsize=2)
def _load(checkpoint: Checkpoint) -> Backbone:
    config, settings = read_settings(checkpoint, head=True)
    network, digest = load_weights(checkpoint.weights, checkpoint.family, config, "language")
    return Backbone(
        id=ModelId(checkpoint.name, checkpoint.commit, digest, settings.vocabulary_sha256),
        folder=checkpoint.folder,
        files=checkpoint.files,
        tokenizer=Tokenizer(settings, config.max_tokens),
        network=network,
    )
