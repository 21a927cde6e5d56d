"""Builds the verbalizer that a `Recipe` names, and suits it to the classes and to its use."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence

from metaprompter_jax.errors import notify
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
from metaprompter_jax.settings.parts import Slot
from metaprompter_jax.text.labels import WordsByLabel, names_have_meaning, words_for

VERBALIZER = Slot(
    "verbalizer",
    Verbalizer,
    {"repverb": RepVerb, "warp": Warp, "protoverb": ProtoVerb},
    ("label_words",),
)
TEXT_BY_TEXT = "Centring on the examples alone, so that no prediction depends on other texts."
_CODES = "The labels are codes, not words, so their names go unused. See label_words."


def build_verbalizer(recipe: Recipe) -> Verbalizer:
    """Returns the recipe's verbalizer, with a weight of `mix`, mixed with label words."""
    words = LabelWords(recipe.word_score, recipe.calibrate)
    if recipe.verbalizer == "label_words":
        return words
    shared = {"center": recipe.center} if VERBALIZER.kind(recipe.verbalizer) is RepVerb else {}
    named = VERBALIZER.build(recipe, **shared)
    mixture = LogMixture if recipe.blend == "logs" else Mixture
    return {0.0: words, 1.0: named}.get(recipe.mix) or mixture(named, words, recipe.mix)


def with_verbalizer(recipe: Recipe, verbalizer: Verbalizer) -> Recipe:
    """Returns a recipe that builds this very verbalizer, whatever its class's defaults become."""
    return dataclasses.replace(recipe, **VERBALIZER.describe(verbalizer))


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


def import_verbalizer(name: str | None) -> None:
    """Imports a `module:Name` that the caller gave, so that a saved folder may use it."""
    VERBALIZER.import_given(name)
