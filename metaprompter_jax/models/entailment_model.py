"""An entailment model with its tokenizer and identity."""

import dataclasses
import functools
import os
from typing import Any

from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.models.backbone import ModelId, Pretrained, check_not_forked, reloaded
from metaprompter_jax.models.checkpoint import ENTAILMENT, Checkpoint, locate, read_json
from metaprompter_jax.models.cross_encoder import VERDICTS, CrossEncoder
from metaprompter_jax.models.settings import read_settings
from metaprompter_jax.models.weights import load_weights
from metaprompter_jax.runtime.tokenizer import Tokenizer
from metaprompter_jax.storage.folders import PathLike


@dataclasses.dataclass(frozen=True, eq=False)
class EntailmentModel(Pretrained):
    network: CrossEncoder
    verdict_columns: tuple[int, ...]
    """Where the network's logits have each of `VERDICTS`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return reload_entailment_model, (self.id, None, self.dtype)


def load_entailment_model(model: PathLike, revision: str | None = None) -> EntailmentModel:
    """Loads a folder, `NAME` or `NAME@REVISION`. Classifiers on one model share one copy."""
    check_not_forked()
    return _load(locate(os.fspath(model), revision, ENTAILMENT))


def reload_entailment_model(
    recorded: ModelId, model: PathLike | None = None, dtype: str = "float32"
) -> EntailmentModel:
    """Loads the entailment model that a saved folder records."""
    return reloaded(load_entailment_model, recorded, model).in_dtype(dtype)


@functools.lru_cache(maxsize=1)
def _load(checkpoint: Checkpoint) -> EntailmentModel:
    config, settings = read_settings(checkpoint, head=False)
    declared = read_json(checkpoint.folder / "config.json").get("id2label") or {}
    columns = {str(label).lower(): int(column) for column, label in declared.items()}
    if sorted(columns) != sorted(VERDICTS):
        raise InputError(
            f"{checkpoint.name} is not an entailment model: the id2label in its config.json "
            f"should name {listed(VERDICTS)}."
        )
    network, digest = load_weights(checkpoint.weights, checkpoint.family, config, "entailment")
    return EntailmentModel(
        id=ModelId(checkpoint.name, checkpoint.commit, digest, settings.vocabulary_sha256),
        folder=checkpoint.folder,
        files=checkpoint.files,
        tokenizer=Tokenizer(settings, config.max_tokens),
        network=network,
        verdict_columns=tuple(columns[verdict] for verdict in VERDICTS),
    )
