"""A pool with its recipe: the preset that runs it, and the folder that keeps it."""

import dataclasses
from typing import Any, NamedTuple

from jaxtyping import PyTree

from metaprompter_jax.baselines.contrastnet import ContrastNet
from metaprompter_jax.baselines.ds import Ds
from metaprompter_jax.baselines.hatt import Hatt
from metaprompter_jax.baselines.metaprompting import MetaPrompting
from metaprompter_jax.baselines.mlada import Mlada
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.features.cache import FeatureCache
from metaprompter_jax.features.presets.base import Frozen, Preset
from metaprompter_jax.features.presets.fast import Fast
from metaprompter_jax.features.presets.paper import Paper
from metaprompter_jax.features.verbalizer_factory import check_imported
from metaprompter_jax.models.backbone import Backbone, ModelId
from metaprompter_jax.runtime.template import Template, Text, default_template
from metaprompter_jax.settings.meta_training import PROMPTING, Caching, Recipe, preset_defaults
from metaprompter_jax.settings.presets import PRESETS
from metaprompter_jax.storage import folders
from metaprompter_jax.storage.folders import PathLike

PRESET_CLASSES: dict[str, type[Preset]] = {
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
# A pool was trained around these, and means nothing with others.
_FIXED = ("preset", "depth", "template", "prompts", "prompt_length")


class SavedPool(NamedTuple):
    pool: PyTree
    model: ModelId
    recipe: Recipe
    training: dict[str, Any]
    """How it was made: data, settings, step and validation accuracy."""


def resolve_recipe(options: dict[str, Any], example: Text, saved: SavedPool | None) -> Recipe:
    """Returns the pool's recipe or the preset's, changed by what it takes from `options`."""
    if saved:
        defaults = dataclasses.asdict(saved.recipe)
        for name in _FIXED:
            trained, asked = defaults[name], options.get(name)
            if asked not in (None, trained):
                raise InputError(f"The pool was trained with {name}={trained!r}, not {asked!r}.")
        if options.get("verbalizer") is None:
            check_imported(saved.recipe)
        elif options["verbalizer"] != saved.recipe.verbalizer:
            del defaults["verbalizer_settings"]
    else:
        defaults = preset_defaults(options) | {"template": default_template(example)}
    if not PRESETS[name := defaults["preset"]].has_template:
        if given := [setting for setting in PROMPTING if options.get(setting) is not None]:
            raise InputError(
                f"preset={name!r} has no prompt or verbalizer, so it takes no {listed(given)}."
            )
        return Recipe.take(options, **defaults)
    recipe = Recipe.take(options, **defaults)
    Template(recipe.template).render(example)  # A wrong template fails before a model is loaded.
    return recipe


def limit_depth(recipe: Recipe, backbone: Backbone) -> Recipe:
    """Lowers the default depth to a shallow model's layers, and refuses any other too deep."""
    layers = backbone.encoder.config.layers
    if recipe.depth <= layers:
        return recipe
    if recipe.depth != PRESETS[recipe.preset].defaults["depth"]:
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
    return PRESET_CLASSES[recipe.preset](backbone, recipe, cache, second_order)


def save_pool(folder: PathLike, saved: SavedPool) -> None:
    fields = {
        "model": dataclasses.asdict(saved.model),
        "recipe": dataclasses.asdict(saved.recipe),
        "training": saved.training,
    }
    folders.save(folder, "pool", fields, PRESET_CLASSES[saved.recipe.preset].stored(saved.pool))


def load_pool(folder: PathLike) -> SavedPool:
    with folders.opened(folder, "pool") as (fields, arrays):
        model, recipe = ModelId(**fields["model"]), Recipe(**fields["recipe"])
        pool = PRESET_CLASSES[recipe.preset].restore(arrays)
        return SavedPool(pool, model, recipe, fields["training"])
