"""The folder that a classifier is saved as."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from metaprompter_jax.auto.sources import SOURCES
from metaprompter_jax.data.examples import as_classes
from metaprompter_jax.data.tags import TagForm
from metaprompter_jax.errors import InputError, check_choice
from metaprompter_jax.estimators.migration import migrated
from metaprompter_jax.estimators.model_copies import Copy, find_copy, model_fields
from metaprompter_jax.estimators.outline import saved_columns
from metaprompter_jax.estimators.registry import CUSTOM_VERBALIZER, METHODS, Fitted
from metaprompter_jax.features.verbalizer_factory import build_verbalizer
from metaprompter_jax.models.backbone import ModelId, reload_backbone
from metaprompter_jax.models.entailment_model import reload_entailment_model
from metaprompter_jax.models.references import ModelRef
from metaprompter_jax.models.sentence_model import reload_sentence_model
from metaprompter_jax.runtime.decision import DecisionRule
from metaprompter_jax.settings.meta_training import DTYPES, Recipe
from metaprompter_jax.storage import folders
from metaprompter_jax.storage.folders import Arrays, Fields, PathLike
from metaprompter_jax.tables.columns import Columns

_RELOADERS: dict[str, Callable[..., Any]] = {
    "model": reload_backbone,
    "sentence_model": reload_sentence_model,
    "second_sentence_model": reload_sentence_model,
    "entailment_model": reload_entailment_model,
}


class Promise(NamedTuple):
    """The `precision` that was asked for, and the threshold that was found for it."""

    precision: float | None = None
    threshold: float | None = None


class Saved(NamedTuple):
    """All that a folder holds."""

    task: str
    method: str
    parameters: dict[str, Any]
    """The arguments of the classifier's constructor."""
    fitted: Fitted
    copies: dict[str, Copy]
    columns: Columns | None
    tag_form: TagForm | None
    min_confidence: float | None
    promise: Promise


def write_classifier(folder: PathLike, saved: Saved, include_models: bool) -> dict[str, Any]:
    """Writes the folder. Gives new values for the parameters that named a copy which is gone."""
    folders.check_target(folder, "classifier")
    if include_models and folders.is_remote(folder):
        raise InputError("include_models needs a local folder, since models are read from one.")
    (recipe, arrays), copies = saved.fitted.stored(), saved.copies
    named = {role: copy for role, copy in copies.items() if copy.is_at(saved.parameters.get(role))}
    originals: dict[str, Any] = {role: copy.argument for role, copy in named.items()}
    parameters = saved.parameters | originals
    if words := parameters.get("label_words"):
        # As pairs, because JSON would turn a numeric label into a string if it were a key.
        parameters["label_words"] = list(words.items())
    if saved.method == CUSTOM_VERBALIZER:
        parameters["method"] = recipe["verbalizer"]
    fields = {
        "task": saved.task,
        "method": saved.method,
        "recipe": recipe,
        "classes": saved.fitted.classes,
        "columns": saved.columns and dataclasses.asdict(saved.columns),
        "tag_form": saved.tag_form and dataclasses.asdict(saved.tag_form),
        "min_confidence": DecisionRule(saved.min_confidence).min_confidence,
        "promise": saved.promise,
        "parameters": parameters,
    }

    def copy_models(place: Path) -> Fields:
        models: Fields = {}
        for role, ref in saved.fitted.models.items():
            models |= model_fields(place, role, ref, copies.get(role), include_models)
        return models

    folders.save(folder, "classifier", fields, arrays, copy_models)
    return {role: originals[role] for role, copy in named.items() if not copy.folder.exists()}


def read_classifier(
    folder: PathLike, manifest: Fields, arrays: Arrays, places: Mapping[str, PathLike | None]
) -> Saved:
    """Reads what `folders.opened` gave, in any format. `places` says where models have moved."""
    fields, arrays = migrated(manifest, arrays)
    method, parameters = METHODS[fields["method"]], fields["parameters"]
    if fields["task"] not in method.tasks:
        raise ValueError("task")
    if parameters.get("label_words"):
        parameters["label_words"] = dict(parameters["label_words"])
    check_choice("A saved dtype", parameters["dtype"], DTYPES)
    models, copies = {}, {}
    of_sources = dict(entry for source in SOURCES.values() for entry in source.reloads.items())
    for role, reload in (_RELOADERS | of_sources).items():
        place, copy = places.get(role), find_copy(folders.as_path(folder), fields, role)
        if place is not None:
            folders.check_path(role, place)
        elif copy:
            copy.check()
            place, copies[role] = copy.folder, copy
        if role in fields:
            models[role] = ModelRef(ModelId(**fields[role]), reload, place, parameters["dtype"])
        elif place is not None:
            raise InputError(f"This classifier has no {role} to relocate.")
        parameters |= {} if place is None or role in of_sources else {role: place}
    classes = fields["classes"]
    if as_classes(classes) != (sorted(classes) if fields["tag_form"] else classes):
        raise ValueError("classes")
    fitted = method.restore(models, classes, fields["recipe"], arrays)
    if fields["method"] == CUSTOM_VERBALIZER:
        parameters["method"] = build_verbalizer(Recipe(**fields["recipe"]))
    elif ":" in str(parameters.get("method")):  # The next fit would import it.
        raise ValueError("method")
    return Saved(
        task=fields["task"],
        method=fields["method"],
        parameters=parameters,
        fitted=fitted,
        copies=copies,
        columns=saved_columns(fields),
        tag_form=TagForm(**fields["tag_form"]) if fields["tag_form"] else None,
        min_confidence=DecisionRule(fields["min_confidence"]).min_confidence,
        promise=Promise(*fields["promise"]),
    )
