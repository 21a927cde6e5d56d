"""The folder that a classifier is saved as."""

import dataclasses
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from metaprompter_jax import storage
from metaprompter_jax.errors import InputError
from metaprompter_jax.estimators import auto_storage
from metaprompter_jax.estimators.fitted import Fitted
from metaprompter_jax.estimators.fitted_auto import FittedAuto
from metaprompter_jax.estimators.fitted_similarity import FittedSimilarity
from metaprompter_jax.estimators.fitted_word_pairs import FittedWordPairs
from metaprompter_jax.features.recipes import build_verbalizer
from metaprompter_jax.models.backbone import Backbone, ModelId, reload_backbone
from metaprompter_jax.models.hub import LANGUAGE, SENTENCE
from metaprompter_jax.models.sentence_model import SentenceModel, reload_sentence_model
from metaprompter_jax.storage import PathLike
from metaprompter_jax.tables.columns import Columns

_FITTED: dict[str, Any] = {
    "metaprompter": Fitted,
    "repverb": Fitted,
    "warp": Fitted,
    "protoverb": Fitted,
    "verbalizer": Fitted,
    "similarity": FittedSimilarity,
    "word_in_context": FittedWordPairs,
}
_ESTIMATORS = {"text": "FewShotClassifier", "wic": "WordInContextClassifier"}


class SavedClassifier(NamedTuple):
    fitted: FittedAuto | Fitted | FittedSimilarity | FittedWordPairs
    method: str
    columns: Columns | None
    parameters: dict[str, Any]
    """The estimator's constructor arguments."""


def save_classifier(folder: PathLike, saved: SavedClassifier, include_models: bool) -> None:
    if include_models and storage.is_remote(folder):
        raise InputError("include_models needs a local folder, since models are read from one.")
    storage.check_target(folder, "classifier")
    fitted = saved.fitted
    models: dict[str, Backbone | SentenceModel] = {"model": fitted.backbone}
    if isinstance(fitted, FittedAuto):
        models["sentence_model"] = fitted.sources.sentences.model
        recipe, arrays = auto_storage.stored(fitted)
    else:
        recipe, arrays = fitted.stored()
    parameters = {name: _plain(value) for name, value in saved.parameters.items()}
    if words := parameters.get("label_words"):
        # As pairs, because JSON would turn a numeric label into a string if it were a key.
        parameters["label_words"] = [[_plain(label), list(words[label])] for label in words]
    if saved.method == "verbalizer":
        parameters["method"] = recipe["verbalizer"]
    fields: dict[str, Any] = {
        "method": saved.method,
        "recipe": recipe,
        "classes": fitted.classes,
        "columns": saved.columns and dataclasses.asdict(saved.columns),
        "parameters": parameters,
    }
    for role, model in models.items():
        fields[role] = dataclasses.asdict(model.id)
        fields[f"{role}_folder"] = _copy_model(model, Path(folder)) if include_models else None
    storage.save(folder, "classifier", fields, arrays)


def saved_task(folder: PathLike) -> str:
    """`text` or `wic`."""
    with storage.opened(folder, "classifier") as (fields, _):
        return "wic" if fields["method"] == "word_in_context" else "text"


def holds_models(folder: PathLike) -> bool:
    with storage.opened(folder, "classifier") as (fields, _):
        return bool(fields["model_folder"])


def load_classifier(
    folder: PathLike, model: PathLike | None, sentence_model: PathLike | None, task: str
) -> SavedClassifier:
    if (own := saved_task(folder)) != task:
        raise InputError(f"{folder} holds a {_ESTIMATORS[own]}, not a {_ESTIMATORS[task]}.")
    with storage.opened(folder, "classifier") as (fields, arrays):
        columns, parameters = fields["columns"], fields["parameters"]
        if parameters.get("label_words"):
            parameters["label_words"] = dict(parameters["label_words"])
        is_auto = fields["method"] == "auto"
        if sentence_model is not None and not is_auto:
            raise InputError("This classifier has no sentence_model to relocate.")
        places = {"model": model, "sentence_model": sentence_model}
        for role, place in places.items():
            if place is None and (copy := fields.get(f"{role}_folder")):
                places[role] = Path(folder, copy).resolve()
        parameters |= {role: place for role, place in places.items() if place is not None}
        recorded, learned = (
            ModelId(**fields["model"]),
            (fields["classes"], fields["recipe"], arrays),
        )
        fitted: Any
        if is_auto:
            encoder = ModelId(**fields["sentence_model"])
            sentences = reload_sentence_model(encoder, places["sentence_model"])
            fitted = auto_storage.restore(sentences, recorded, places["model"], *learned)
        else:
            backbone = reload_backbone(recorded, places["model"])
            fitted = _FITTED[fields["method"]].restore(backbone, *learned)
        if fields["method"] == "verbalizer":
            parameters["method"] = build_verbalizer(fitted.recipe)
        columns = columns and Columns(**columns | {"text": tuple(columns["text"])})
        return SavedClassifier(fitted, fields["method"], columns, parameters)


def _copy_model(model: Backbone | SentenceModel, folder: Path) -> str:
    """Copies under a name of its own, so that an earlier save stays whole until it is replaced."""
    target = folder / f"classifier-model-{model.id.weights_sha256[:16]}"
    if not target.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            copy = Path(scratch, "model")
            for name in (LANGUAGE if isinstance(model, Backbone) else SENTENCE).files:
                if (model.folder / name).is_file():
                    (copy / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(model.folder / name, copy / name)
            copy.rename(target)
    return target.name


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value
