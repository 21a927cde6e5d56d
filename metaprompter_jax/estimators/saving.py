"""The folder that a classifier is saved as."""

import dataclasses
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from metaprompter_jax import storage
from metaprompter_jax.data.columns import Columns
from metaprompter_jax.errors import InputError
from metaprompter_jax.estimators.fitted import Fitted
from metaprompter_jax.estimators.fitted_similarity import FittedSimilarity
from metaprompter_jax.estimators.fitted_word_pairs import FittedWordPairs
from metaprompter_jax.methods.choice import build_verbalizer
from metaprompter_jax.models.backbone import Backbone, ModelId, reload_backbone
from metaprompter_jax.models.hub import LANGUAGE
from metaprompter_jax.storage import PathLike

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
    fitted: Fitted | FittedSimilarity | FittedWordPairs
    method: str
    columns: Columns | None
    parameters: dict[str, Any]
    """The estimator's constructor arguments."""


def save_classifier(folder: PathLike, saved: SavedClassifier, include_models: bool) -> None:
    storage.check_target(folder, "classifier")
    fitted = saved.fitted
    recipe, arrays = fitted.stored()
    parameters = {name: _plain(value) for name, value in saved.parameters.items()}
    if words := parameters.get("label_words"):
        # As pairs, because JSON would turn a numeric label into a string if it were a key.
        parameters["label_words"] = [[_plain(label), list(words[label])] for label in words]
    if saved.method == "verbalizer":
        parameters["method"] = recipe["verbalizer"]
    fields = {
        "method": saved.method,
        "model": dataclasses.asdict(fitted.backbone.id),
        "model_folder": _copy_model(fitted.backbone, Path(folder)) if include_models else None,
        "recipe": recipe,
        "classes": fitted.classes,
        "columns": saved.columns and dataclasses.asdict(saved.columns),
        "parameters": parameters,
    }
    storage.save(folder, "classifier", fields, arrays)


def saved_task(folder: PathLike) -> str:
    """`text` or `wic`."""
    with storage.opened(folder, "classifier") as (fields, _):
        return "wic" if fields["method"] == "word_in_context" else "text"


def load_classifier(folder: PathLike, model: PathLike | None, task: str) -> SavedClassifier:
    if (own := saved_task(folder)) != task:
        raise InputError(f"{folder} holds a {_ESTIMATORS[own]}, not a {_ESTIMATORS[task]}.")
    with storage.opened(folder, "classifier") as (fields, arrays):
        columns, parameters = fields["columns"], fields["parameters"]
        if parameters.get("label_words"):
            parameters["label_words"] = dict(parameters["label_words"])
        if model is None and fields["model_folder"]:
            model = Path(folder, fields["model_folder"])
        if model is not None:
            parameters["model"] = model
        backbone = reload_backbone(ModelId(**fields["model"]), model)
        kind = _FITTED[fields["method"]]
        fitted = kind.restore(backbone, fields["classes"], fields["recipe"], arrays)
        if fields["method"] == "verbalizer":
            parameters["method"] = build_verbalizer(fitted.recipe)
        columns = columns and Columns(**columns | {"text": tuple(columns["text"])})
        return SavedClassifier(fitted, fields["method"], columns, parameters)


def _copy_model(backbone: Backbone, folder: Path) -> str:
    """Copies under a name of its own, so that an earlier save stays whole until it is replaced."""
    target = folder / f"classifier-model-{backbone.id.weights_sha256[:16]}"
    if not target.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            copy = Path(scratch, "model")
            copy.mkdir()
            for name in LANGUAGE.files:
                if (backbone.folder / name).is_file():
                    shutil.copyfile(backbone.folder / name, copy / name)
            copy.rename(target)
    return target.name


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value
