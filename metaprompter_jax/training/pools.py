"""The folder that `meta-train` writes."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp

from metaprompter_jax import storage
from metaprompter_jax.baselines.metaprompting import WholeModel
from metaprompter_jax.errors import InputError
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.models.backbone import ModelId
from metaprompter_jax.settings import Recipe, preset_defaults
from metaprompter_jax.storage import PathLike
from metaprompter_jax.text.template import Template, Text, default_template

# A pool was trained around these, and means nothing with others.
_FIXED = ("preset", "depth", "template", "prompts", "prompt_length")


class SavedPool(NamedTuple):
    pool: PromptPool | WholeModel
    model: ModelId
    recipe: Recipe
    training: dict[str, Any]
    """How it was made: data, settings, step and validation accuracy."""


def resolve_recipe(options: dict[str, Any], example: Text, saved: SavedPool | None) -> Recipe:
    """The pool's recipe or the preset's, changed by the settings that it takes from `options`."""
    if saved:
        defaults = dataclasses.asdict(saved.recipe)
        for name in _FIXED:
            own, asked = defaults[name], options.get(name)
            if asked not in (None, own):
                raise InputError(f"The pool was trained with {name}={own!r}, not {asked!r}.")
        if options.get("verbalizer") not in (None, saved.recipe.verbalizer):
            del defaults["verbalizer_settings"]
    else:
        defaults = preset_defaults(options) | {"template": default_template(example)}
    recipe = Recipe.take(options, **defaults)
    Template(recipe.template).render(example)  # A wrong template fails before a model is loaded.
    return recipe


def save_pool(folder: PathLike, saved: SavedPool) -> None:
    fields = {
        "model": dataclasses.asdict(saved.model),
        "recipe": dataclasses.asdict(saved.recipe),
        "training": saved.training,
    }
    arrays = saved.pool._asdict()
    storage.save(folder, "pool", fields, arrays.pop("weights", {}) | arrays)


def load_pool(folder: PathLike) -> SavedPool:
    with storage.opened(folder, "pool") as (fields, arrays):
        model, recipe = ModelId(**fields["model"]), Recipe(**fields["recipe"])
        if recipe.tunes_model:
            weights = {name: jnp.asarray(array) for name, array in arrays.items()}
            tuned = WholeModel(weights.pop("prompt"), weights)
            return SavedPool(tuned, model, recipe, fields["training"])
        return SavedPool(pool_from(arrays), model, recipe, fields["training"])


def pool_from(arrays: Mapping[str, Any]) -> PromptPool:
    return PromptPool(jnp.asarray(arrays["keys"]), jnp.asarray(arrays["values"]))
