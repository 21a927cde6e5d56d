"""Builds the verbalizer that a `Recipe` names, and suits it to the classes and to its use."""

import dataclasses
import json
import pkgutil
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.methods.soft_verbalizers import ProtoVerb, Warp
from metaprompter_jax.methods.verbalizers import (
    LabelWords,
    LogMixture,
    Mixture,
    RepVerb,
    Verbalizer,
)
from metaprompter_jax.runtime.template import Template
from metaprompter_jax.settings.meta_training import Recipe
from metaprompter_jax.text.labels import WordsByLabel, names_have_meaning, words_for

_BUILT_IN: dict[str, type[Verbalizer]] = {"repverb": RepVerb, "warp": Warp, "protoverb": ProtoVerb}
_IMPORTED: set[str] = set()
TEXT_BY_TEXT = "Centring on the examples alone, so that no prediction depends on other texts."
_CODES = "The labels are codes, not words, so their names go unused. See label_words."


def build_verbalizer(recipe: Recipe) -> Verbalizer:
    """Returns the recipe's verbalizer, with a weight of `mix`, mixed with label words."""
    words = LabelWords(recipe.word_score, recipe.calibrate)
    if recipe.verbalizer == "label_words":
        return words
    named = _named(recipe)
    mixture = LogMixture if recipe.blend == "logs" else Mixture
    return {0.0: words, 1.0: named}.get(recipe.mix) or mixture(named, words, recipe.mix)


def with_verbalizer(recipe: Recipe, verbalizer: Verbalizer) -> Recipe:
    """Returns a recipe that builds this very verbalizer, whatever its class's defaults become."""
    kind: Any = type(verbalizer)
    names = {known: name for name, known in _BUILT_IN.items()}
    name = names.get(kind, f"{kind.__module__}:{kind.__qualname__}")
    try:
        fields = [field.name for field in dataclasses.fields(kind) if field.init]
        settings = json.dumps({field: getattr(verbalizer, field) for field in fields})
        recipe = dataclasses.replace(recipe, verbalizer=name, verbalizer_settings=settings)
        is_same = _named(recipe) == verbalizer
    except (TypeError, InputError):
        is_same = False
    if not is_same:
        raise InputError(
            f"{name} cannot be saved. It must be a dataclass at the top level of a module, "
            "whose fields are numbers, text or booleans."
        )
    return recipe


def name_texts(
    recipe: Recipe, labels: Sequence[Hashable], label_words: WordsByLabel | None
) -> list[str]:
    """Returns each class's name as one more example, or none if the recipe does not ask."""
    if not (recipe.name_shot and _is_mixed(recipe)) or Template(recipe.template).takes_pairs:
        return []
    return [" ".join(words) for words in words_for(labels, label_words)]


def ignore_coded_names(
    recipe: Recipe, labels: Sequence[Hashable], label_words: WordsByLabel | None
) -> Recipe:
    """Does without label words, as far as it can, where the classes have codes for names."""
    if names_have_meaning(labels, label_words):
        return recipe
    suited = dataclasses.replace(recipe, mix=1.0) if _is_mixed(recipe) else recipe
    if (unnamed := without_names(named := build_verbalizer(suited))) != named:
        return with_verbalizer(suited, unnamed)
    if suited != recipe:
        notify(_CODES)
    return suited


def without_names(verbalizer: Verbalizer) -> Verbalizer:
    """Returns a verbalizer that does not start from the classes' names, which are only codes."""
    if isinstance(verbalizer, Warp) and verbalizer.start == "words":
        notify(_CODES)
        return dataclasses.replace(verbalizer, start="zero")
    return _with_parts(verbalizer, without_names)


def text_by_text(verbalizer: Verbalizer) -> Verbalizer:
    """Returns a verbalizer whose prediction for a text does not depend on its batch."""
    if isinstance(verbalizer, RepVerb) and verbalizer.center == "task":
        notify(TEXT_BY_TEXT)
        return dataclasses.replace(verbalizer, center="support")
    return _with_parts(verbalizer, text_by_text)


def _with_parts(verbalizer: Verbalizer, change: Callable[[Verbalizer], Verbalizer]) -> Verbalizer:
    if not isinstance(verbalizer, Mixture):
        return verbalizer
    first, second = change(verbalizer.first), change(verbalizer.second)
    return dataclasses.replace(verbalizer, first=first, second=second)


def _is_mixed(recipe: Recipe) -> bool:
    return recipe.verbalizer != "label_words" and 0 < recipe.mix < 1


def _named(recipe: Recipe) -> Verbalizer:
    kind = _BUILT_IN.get(recipe.verbalizer) or _plug_in(recipe.verbalizer)
    shared = {"center": recipe.center} if kind is RepVerb else {}
    try:
        return kind(**shared | json.loads(recipe.verbalizer_settings or "{}"))
    except (TypeError, json.JSONDecodeError) as error:
        raise InputError(
            f"verbalizer_settings must be a JSON object of {kind.__name__}'s arguments: {error}"
        ) from error


def import_verbalizer(name: str | None) -> None:
    """Imports a `module:Name` that the caller gave, so that a saved folder may use it."""
    if name is not None and name not in (*_BUILT_IN, "label_words"):
        _plug_in(name)


def check_imported(recipe: Recipe) -> Recipe:
    """Refuses a saved recipe if its verbalizer would take an import."""
    module, is_code, path = (name := recipe.verbalizer).partition(":")
    try:
        if is_code and name not in _IMPORTED:
            # Not getattr, which makes a lazy package import its parts.
            scope = sys.modules[module]
            for part in path.split("."):
                scope = vars(scope)[part]
    except (KeyError, TypeError):
        raise InputError(
            f"The saved folder needs the verbalizer {name!r}, and a folder never causes an import. "
            f"If you trust that code, import it first, or give --verbalizer={name}."
        ) from None
    return recipe


def _plug_in(name: str) -> type[Verbalizer]:
    if ":" not in name:
        known = listed([*_BUILT_IN, "label_words"])
        raise InputError(f"verbalizer must be one of {known} or module:Name, not {name!r}.")
    try:
        kind = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"The verbalizer {name!r} cannot be imported: {error}. Is it on PYTHONPATH?"
        ) from error
    # A saved folder may supply this name, so nothing but a verbalizer is ever called.
    if not (isinstance(kind, type) and issubclass(kind, Verbalizer)):
        raise InputError(f"{name} is not a subclass of {Verbalizer.__module__}.Verbalizer.")
    _IMPORTED.add(name)
    return kind
