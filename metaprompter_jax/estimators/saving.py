"""The folder that a classifier is saved as."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from metaprompter_jax import storage
from metaprompter_jax.arguments import saved_task
from metaprompter_jax.auto.sources import SOURCES
from metaprompter_jax.data.examples import as_classes
from metaprompter_jax.data.tags import TagForm
from metaprompter_jax.errors import InputError, check_choice
from metaprompter_jax.estimators.migration import migrated
from metaprompter_jax.estimators.model_copies import Copy, find_copy, model_fields
from metaprompter_jax.estimators.registry import METHODS, OWN_VERBALIZER, Fitted
from metaprompter_jax.features.recipes import build_verbalizer
from metaprompter_jax.models.backbone import ModelId, reload_backbone
from metaprompter_jax.models.references import ModelRef
from metaprompter_jax.models.sentence_model import reload_sentence_model
from metaprompter_jax.runtime.decision import DecisionRule
from metaprompter_jax.settings import DTYPES, Recipe
from metaprompter_jax.storage import Fields, PathLike
from metaprompter_jax.tables.columns import Columns

_ROLES: dict[str, Any] = {
    "model": reload_backbone,
    "sentence_model": reload_sentence_model,
    "second_sentence_model": reload_sentence_model,
}
_ESTIMATORS = {"text": "FewShotClassifier", "wic": "WordInContextClassifier"}


def save_classifier(folder: PathLike, estimator: Any, fitted: Fitted, include_models: bool) -> None:
    storage.check_target(folder, "classifier")
    if include_models and storage.is_remote(folder):
        raise InputError("include_models needs a local folder, since models are read from one.")
    (recipe, arrays), parameters = fitted.stored(), estimator.get_params(deep=False)
    copies: dict[str, Copy] = estimator.model_copies_
    given = {role: own for role, own in copies.items() if _is_at(parameters.get(role), own.folder)}
    parameters |= {role: copy.argument for role, copy in given.items()}
    if words := parameters.get("label_words"):
        # As pairs, because JSON would turn a numeric label into a string if it were a key.
        parameters["label_words"] = list(words.items())
    if estimator.method_ == OWN_VERBALIZER:
        parameters["method"] = recipe["verbalizer"]
    fields = {
        "task": estimator.task,
        "method": estimator.method_,
        "recipe": recipe,
        "classes": fitted.classes,
        "columns": estimator.columns_ and dataclasses.asdict(estimator.columns_),
        "tag_form": estimator.tag_form_ and dataclasses.asdict(estimator.tag_form_),
        "min_confidence": estimator.min_confidence_,
        "parameters": parameters,
    }

    def copy_models(place: Path) -> Fields:
        found: Fields = {}
        for role, ref in fitted.models.items():
            found |= model_fields(place, role, ref, copies.get(role), include_models)
        return found

    storage.save(folder, "classifier", fields, arrays, copy_models)
    # A later fit must not look for a copy that has just been removed.
    estimator.set_params(**{role: x.argument for role, x in given.items() if not x.folder.exists()})


def _reloads() -> dict[str, Any]:
    """Gives the function that loads the model of each role, a source's own among them."""
    return _ROLES | {role: x for kind in SOURCES.values() for role, x in kind.reloads.items()}


def _is_at(place: Any, folder: Path) -> bool:
    return place is not None and Path(place).resolve() == folder.resolve()


def holds_models(folder: PathLike) -> bool:
    with storage.opened(folder, "classifier") as (fields, _):
        return any(fields.get(f"{role}_folder") for role in _reloads())


def load_classifier(folder: PathLike, estimators: Mapping[str, Any], **places: Any) -> Any:
    """`estimators` has the classes that will do, by task. `places` says where models have moved."""
    for role, place in places.items():
        storage.check_path(role, "" if place is None else place)
    with storage.opened(folder, "classifier") as stored:
        fields, arrays = migrated(*stored)
        method, columns, parameters = (
            METHODS[fields["method"]],
            fields["columns"],
            fields["parameters"],
        )
        if (task := saved_task(fields)) not in method.tasks:
            raise ValueError("task")
        if task not in estimators:
            [wanted] = (own.__name__ for own in estimators.values())
            raise InputError(f"{folder} holds a {_ESTIMATORS[task]}, not a {wanted}.")
        if parameters.get("label_words"):
            parameters["label_words"] = dict(parameters["label_words"])
        check_choice("A saved dtype", dtype := parameters.get("dtype", "float32"), DTYPES)
        models, copies = {}, {}
        for role, reload in _reloads().items():
            place, copy = places.get(role), find_copy(storage.as_path(folder), fields, role)
            if place is None and copy:
                copy.check()
                place, copies[role] = copy.folder, copy
            if role in fields:
                models[role] = ModelRef(ModelId(**fields[role]), reload, place, dtype)
            elif place is not None:
                raise InputError(f"This classifier has no {role} to relocate.")
            parameters |= {} if place is None or role not in _ROLES else {role: place}
        if as_classes(classes := fields["classes"]) != (
            sorted(classes) if fields.get("tag_form") else classes
        ):
            raise ValueError("classes")
        fitted = method.restore(models, fields["classes"], fields["recipe"], arrays)
        if fields["method"] == OWN_VERBALIZER:
            parameters["method"] = build_verbalizer(Recipe(**fields["recipe"]))
        columns = columns and Columns(**columns | {"text": tuple(columns["text"])})
        form = TagForm(**fields["tag_form"]) if fields.get("tag_form") else None
        least = DecisionRule(fields.get("min_confidence")).min_confidence
        estimator = estimators[task](**parameters)
        return estimator._adopt(fitted, fields["method"], columns, copies, form, least)
