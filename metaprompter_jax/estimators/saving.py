"""The folder that a classifier is saved as."""

import dataclasses
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from metaprompter_jax import storage
from metaprompter_jax.errors import InputError
from metaprompter_jax.estimators.migration import migrated
from metaprompter_jax.estimators.registry import METHODS, OWN_VERBALIZER, Fitted
from metaprompter_jax.features.recipes import build_verbalizer
from metaprompter_jax.models.backbone import Backbone, ModelId, reload_backbone
from metaprompter_jax.models.references import ModelRef
from metaprompter_jax.models.sentence_model import SentenceModel, reload_sentence_model
from metaprompter_jax.settings import Recipe
from metaprompter_jax.storage import PathLike
from metaprompter_jax.tables.columns import Columns

_ROLES: dict[str, Any] = {"model": reload_backbone, "sentence_model": reload_sentence_model}
_ESTIMATORS = {"text": "FewShotClassifier", "wic": "WordInContextClassifier"}


def save_classifier(folder: PathLike, estimator: Any, fitted: Fitted, include_models: bool) -> None:
    if include_models and storage.is_remote(folder):
        raise InputError("include_models needs a local folder, since models are read from one.")
    storage.check_target(folder, "classifier")
    recipe, arrays = fitted.stored()
    parameters = {name: _plain(value) for name, value in estimator.get_params(deep=False).items()}
    if words := parameters.get("label_words"):
        # As pairs, because JSON would turn a numeric label into a string if it were a key.
        parameters["label_words"] = [[_plain(label), list(words[label])] for label in words]
    if estimator.method_ == OWN_VERBALIZER:
        parameters["method"] = recipe["verbalizer"]
    fields: dict[str, Any] = {
        "method": estimator.method_,
        "recipe": recipe,
        "classes": fitted.classes,
        "columns": estimator.columns_ and dataclasses.asdict(estimator.columns_),
        "parameters": parameters,
    }
    for role, ref in fitted.models.items():
        fields[role] = dataclasses.asdict(ref.model.id if ref.place else ref.id)
        fields[f"{role}_folder"] = _copy_model(ref.model, Path(folder)) if include_models else None
    storage.save(folder, "classifier", fields, arrays)


def saved_task(folder: PathLike) -> str:
    """`text` or `wic`."""
    with storage.opened(folder, "classifier") as (fields, _):
        return METHODS[fields["method"]].task


def holds_models(folder: PathLike) -> bool:
    with storage.opened(folder, "classifier") as (fields, _):
        return any(fields.get(f"{role}_folder") for role in _ROLES)


def load_classifier(folder: PathLike, task: str, **places: Any) -> tuple[Any, ...]:
    """The constructor's arguments, the fit, its method and its columns.

    `places` says, by role, where a model is if it has moved.
    """
    if (own := saved_task(folder)) != task:
        raise InputError(f"{folder} holds a {_ESTIMATORS[own]}, not a {_ESTIMATORS[task]}.")
    with storage.opened(folder, "classifier") as stored:
        fields, arrays = migrated(*stored)
        columns, parameters, models = fields["columns"], fields["parameters"], {}
        if parameters.get("label_words"):
            parameters["label_words"] = dict(parameters["label_words"])
        for role, reload in _ROLES.items():
            place = places.get(role)
            if place is None and (copy := fields.get(f"{role}_folder")):
                place = Path(folder, copy).resolve()
            if role in fields:
                models[role] = ModelRef(ModelId(**fields[role]), reload, place)
            elif place is not None:
                raise InputError(f"This classifier has no {role} to relocate.")
            parameters |= {} if place is None else {role: place}
        method = METHODS[fields["method"]]
        fitted = method.restore(models, fields["classes"], fields["recipe"], arrays)
        if fields["method"] == OWN_VERBALIZER:
            parameters["method"] = build_verbalizer(Recipe(**fields["recipe"]))
        columns = columns and Columns(**columns | {"text": tuple(columns["text"])})
        return parameters, fitted, fields["method"], columns


def _copy_model(model: Backbone | SentenceModel, folder: Path) -> str:
    """Copies under a name of its own, so that an earlier save stays whole until it is replaced."""
    target = folder / f"classifier-model-{model.id.weights_sha256[:16]}"
    if not target.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            copy = Path(scratch, "model")
            for name in model.files:
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(model.folder / name, copy / name)
            copy.rename(target)
    return target.name


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value
