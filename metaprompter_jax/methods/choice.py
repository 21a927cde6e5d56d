"""Builds the verbalizer that a recipe names."""

import dataclasses
import pkgutil
from collections.abc import Hashable, Sequence

from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.methods.verbalizers import (
    LabelWords,
    LogMixture,
    Mixture,
    RepVerb,
    Verbalizer,
)
from metaprompter_jax.settings import Recipe
from metaprompter_jax.text.labels import WordsByLabel, names_have_meaning, words_for
from metaprompter_jax.text.template import Template


def build_verbalizer(recipe: Recipe) -> Verbalizer:
    """mix * the named verbalizer + (1 - mix) * label words."""
    words = LabelWords(recipe.word_score, recipe.calibrate)
    if recipe.verbalizer == "label_words" or recipe.mix == 0:
        return words
    named = (
        RepVerb(recipe.center) if recipe.verbalizer == "repverb" else _plug_in(recipe.verbalizer)
    )
    mixture = LogMixture if recipe.blend == "logs" else Mixture
    return named if recipe.mix == 1 else mixture(named, words, recipe.mix)


def name_texts(
    recipe: Recipe, labels: Sequence[Hashable], label_words: WordsByLabel | None
) -> list[str]:
    """For each class, the text that joins its examples; or none at all."""
    if not (recipe.name_shot and _is_mixed(recipe)) or Template(recipe.template).takes_pairs:
        return []
    return [" ".join(words) for words in words_for(labels, label_words)]


def suit_labels(
    recipe: Recipe, labels: Sequence[Hashable], label_words: WordsByLabel | None
) -> Recipe:
    """Leaves label words out of the mixture where the classes have codes for names."""
    if _is_mixed(recipe) and not names_have_meaning(labels, label_words):
        notify("The labels are codes, not words, so their names go unused. See label_words.")
        return dataclasses.replace(recipe, mix=1.0)
    return recipe


def _is_mixed(recipe: Recipe) -> bool:
    return recipe.verbalizer != "label_words" and 0 < recipe.mix < 1


def _plug_in(name: str) -> Verbalizer:
    if ":" not in name:
        raise InputError(
            f"verbalizer must be 'repverb', 'label_words' or module:Name, not {name!r}."
        )
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"The verbalizer {name!r} cannot be imported: {error}") from error
    # A saved folder supplies this name, so nothing but a verbalizer is ever called.
    if not (isinstance(found, type) and issubclass(found, Verbalizer)):
        raise InputError(f"{name} is not a subclass of {Verbalizer.__module__}.Verbalizer.")
    return found()
