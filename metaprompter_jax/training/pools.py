"""A pool with its recipe: the preset that runs it, and the folder that keeps it."""

import dataclasses
import json
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxtyping import PyTree

from metaprompter_jax.baselines.contrastnet import ContrastNet
from metaprompter_jax.baselines.ds import Ds
from metaprompter_jax.baselines.hatt import Hatt
from metaprompter_jax.baselines.metaprompting import MetaPrompting
from metaprompter_jax.baselines.mlada import Mlada
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.features.cache import FeatureCache
from metaprompter_jax.features.presets.base import ATTENTION, INNER_UPDATE, Frozen, Preset
from metaprompter_jax.features.presets.fast import Fast
from metaprompter_jax.features.presets.paper import Paper
from metaprompter_jax.features.verbalizer_factory import VERBALIZER
from metaprompter_jax.models.backbone import Backbone, ModelId
from metaprompter_jax.runtime.template import Template, Text, default_template
from metaprompter_jax.settings.meta_training import (
    PROMPTING,
    Caching,
    Recipe,
    preset_defaults,
    without_stale_arguments,
)
from metaprompter_jax.settings.parts import PARTS, Slot, check_imported, takes_import
from metaprompter_jax.settings.presets import preset_settings
from metaprompter_jax.storage import folders
from metaprompter_jax.storage.folders import Arrays, PathLike

_PRESET_CLASSES: dict[str, type[Preset]] = {
    "fast": Fast,
    "paper": Paper,
    "frozen": Frozen,
    "finetune": MetaPrompting,
    "metaprompting": MetaPrompting,
    "ds": Ds,
    "hatt": Hatt,
    "mlada": Mlada,
    "contrastnet": ContrastNet,
}
PRESET = Slot("preset", Preset, _PRESET_CLASSES)
# A pool was trained around these, and means nothing with others.
_FIXED = ("preset", "depth", "template", "prompts", "prompt_length")
_FIXED_PARTS = (ATTENTION, INNER_UPDATE)
# A paragraph or more. News articles have over 600, and headlines and requests under 100.
_LONG_CHARACTERS = 400


class SavedPool(NamedTuple):
    pool: PyTree
    model: ModelId
    recipe: Recipe
    training: dict[str, Any]
    """How it was made: data, settings, step and validation accuracy."""


def name_parts(options: dict[str, Any]) -> dict[str, Any]:
    """Returns the options with a name and JSON for each object. Imports the parts they name."""
    named = dict(options)
    if isinstance(preset := options.get("preset"), type):
        named["preset"] = PRESET.name(preset)
    PRESET.import_given(named.get("preset"))
    for slot in (*_FIXED_PARTS, VERBALIZER):
        part, arguments = options.get(slot.setting), f"{slot.setting}_settings"
        if isinstance(part, str | None):
            slot.import_given(part)
        elif options.get(arguments) is not None:
            raise InputError(f"{arguments} goes with a name. An object has its own arguments.")
        else:
            named |= slot.describe(part)
    for name, value in options.items():
        if name.endswith("_settings") and isinstance(value, dict):
            try:
                named[name] = json.dumps(value)
            except TypeError as error:
                raise InputError(f"{name} must hold numbers, text or booleans: {error}") from error
    return named


def resolve_recipe(options: dict[str, Any], example: Text, saved: SavedPool | None) -> Recipe:
    """Returns the pool's recipe or the preset's, changed by what it takes from `options`."""
    options |= name_parts(options)
    if saved:
        defaults = dataclasses.asdict(saved.recipe)
        for name in _FIXED:
            _check_same(name, defaults[name], options.get(name))
        for slot in _FIXED_PARTS:
            _check_same(slot.setting, defaults[slot.setting], options.get(slot.setting))
        check_imported(defaults, *(name for name in PARTS if options.get(name) is None))
    else:
        defaults = {"template": default_template(example)} | name_parts(preset_defaults(options))
    defaults = without_stale_arguments(defaults, options)
    if not preset_settings(name := defaults["preset"]).has_template:
        if given := [setting for setting in PROMPTING if options.get(setting) is not None]:
            raise InputError(
                f"preset={name!r} has no prompt or verbalizer, so it takes no {listed(given)}."
            )
        return Recipe.take(options, **defaults)
    recipe = Recipe.take(options, **defaults)
    Template(recipe.template).render(example)  # A wrong template fails before a model is loaded.
    for slot in _FIXED_PARTS:
        part = slot.build(recipe)
        if saved:
            _check_same(slot.setting, slot.build(saved.recipe), part)
        # With every argument spelled out, a name and its object make one recipe.
        recipe = dataclasses.replace(recipe, **slot.describe(part))
    return recipe


def layout_for(texts: Sequence[Text], options: dict[str, Any]) -> dict[str, Any]:
    """Returns the preset's defaults for long single texts if most are such, and else nothing."""
    if not isinstance(texts[0], str) or statistics.median(map(len, texts)) < _LONG_CHARACTERS:
        return {}
    return dict(preset_settings(preset_defaults(options)["preset"]).for_long_texts)


def _check_same(name: str, trained: Any, asked: Any) -> None:
    if asked not in (None, trained):
        raise InputError(f"The pool was trained with {name}={trained!r}, not {asked!r}.")


def limit_depth(recipe: Recipe, backbone: Backbone) -> Recipe:
    """Lowers the default depth to a shallow model's layers, and refuses any other too deep."""
    layers = backbone.encoder.config.layers
    if recipe.depth <= layers:
        return recipe
    if recipe.depth != preset_settings(recipe.preset).defaults["depth"]:
        raise InputError(f"depth must be at most the model's {layers} layers, not {recipe.depth}.")
    notify(f"The model has {layers} layers, so depth is {layers}, not {recipe.depth}.")
    return dataclasses.replace(recipe, depth=layers)


def build_preset(
    backbone: Backbone,
    recipe: Recipe,
    cache: FeatureCache | None = None,
    second_order: bool = False,
) -> Preset:
    """Builds the recipe's preset. By default its cache leaves no trace of a text on disk."""
    cache = cache or FeatureCache.within(Caching(cache_disk_gb=0))
    return PRESET.kind(recipe.preset)(backbone, recipe, cache, second_order)


def stored_pool(pool: PyTree, recipe: Recipe) -> Arrays:
    return PRESET.kind(recipe.preset).stored(pool)


def restore_pool(arrays: Arrays, recipe: Recipe) -> PyTree:
    return PRESET.kind(recipe.preset).restore(arrays, recipe)


def save_pool(folder: PathLike, saved: SavedPool) -> None:
    fields = {
        "model": dataclasses.asdict(saved.model),
        "recipe": dataclasses.asdict(saved.recipe),
        "training": saved.training,
    }
    folders.save(folder, "pool", fields, stored_pool(saved.pool, saved.recipe))


def load_pool(folder: PathLike) -> SavedPool:
    with folders.opened(folder, "pool") as (fields, arrays):
        # The other parts may go unused, but one error names all that are missing.
        if any(takes_import(fields["recipe"].get(part, "")) for part in ("preset", "attention")):
            check_imported(fields["recipe"], *PARTS)
        model, recipe = ModelId(**fields["model"]), Recipe(**fields["recipe"])
        return SavedPool(restore_pool(arrays, recipe), model, recipe, fields["training"])
