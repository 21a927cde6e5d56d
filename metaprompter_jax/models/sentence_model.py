"""A sentence encoder with its tokenizer and identity, from a sentence-transformers folder."""

import dataclasses
import functools
import hashlib
import json
from pathlib import Path
from typing import Any

from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.models.backbone import ModelId, load_model, read_settings, reloaded
from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.hub import SENTENCE
from metaprompter_jax.models.sentence_encoder import POOLINGS, SentenceEncoder
from metaprompter_jax.models.weights import load_sentence_encoder
from metaprompter_jax.storage import PathLike
from metaprompter_jax.text.tokenizer import Tokenizer

# Older folders have a switch for each pooling, and join the results in this order.
_SWITCHES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}


@dataclasses.dataclass(frozen=True, eq=False)
class SentenceModel:
    id: ModelId
    folder: Path
    network: SentenceEncoder
    tokenizer: Tokenizer
    lower_case: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return reload_sentence_model, (self.id,)


def load_sentence_model(model: PathLike, revision: str | None = None) -> SentenceModel:
    """Loads a hub name or a local folder. Classifiers on the same model share one copy."""
    return SentenceModel(*load_model(model, revision, SENTENCE, _load))


def reload_sentence_model(recorded: ModelId, model: PathLike | None = None) -> SentenceModel:
    return reloaded(load_sentence_model, recorded, model)


@functools.lru_cache(maxsize=2)
def _load(folder: Path, stamps: tuple) -> tuple[str, SentenceEncoder, Tokenizer, bool]:
    try:
        pooling, declared = _pooling(folder), _json(folder / "sentence_bert_config.json")
    except (OSError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(f"A sentence-transformers file in {folder} is bad: {error}") from error
    config, pretrained = read_settings(folder)
    shape = EncoderConfig.from_hub(config, str(folder))
    relative = config["model_type"] == "mpnet"
    network, digest = load_sentence_encoder(folder / "model.safetensors", shape, pooling, relative)
    most = min(declared.get("max_seq_length") or pretrained.model_max_length, shape.max_tokens)
    # The same weights, pooled otherwise, are another model.
    identity = hashlib.sha256(" ".join([digest, *pooling]).encode()).hexdigest()
    return identity, network, Tokenizer(pretrained, most), declared.get("do_lower_case", False)


def _pooling(folder: Path) -> tuple[str, ...]:
    modules = [module["type"].rpartition(".")[2] for module in _json(folder / "modules.json")]
    if modules not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise InputError(
            f"{folder} has the modules {listed(modules)}. Supported: a Transformer, a Pooling "
            "and, optionally, a Normalize."
        )
    config = _json(folder / "1_Pooling/config.json")
    switched = [name for switch, name in _SWITCHES.items() if config.get(f"pooling_mode_{switch}")]
    named = config.get("pooling_mode", switched)
    pooling = (named,) if isinstance(named, str) else tuple(named)
    if not pooling or not set(pooling) <= set(POOLINGS):
        raise InputError(f"{folder} pools by [{listed(pooling)}]. Supported: {listed(POOLINGS)}.")
    return pooling


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes())
