"""Chooses between the English and the multilingual default models, by the texts."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

from metaprompter_jax.errors import notify
from metaprompter_jax.runtime.template import Text, halves
from metaprompter_jax.settings.classifier import Arguments

# A sample tells the language as well as all the texts would.
_MOST_TEXTS = 200
_MOST_CHARACTERS = 300
# A word or two of English is often a little likelier in some other language.
_LEAST_ODDS = 20
# English models are the better ones, so a few stray texts do not give them up.
_LEAST_SHARE = 0.25
_FEWEST_TEXTS = 2
# The identifier's name for codes, numbers and markup.
_NO_LANGUAGE = "zxx"


def with_language(arguments: Arguments, texts: Sequence[Text]) -> Arguments:
    """Replaces `language="auto"` by the language of the texts, if a default model is needed."""
    if arguments.language != "auto":
        return arguments
    if not (arguments.uses_a_default_model and needs_multilingual(texts)):
        return dataclasses.replace(arguments, language="english")
    notify("Many of the texts are not in English, so the default models are multilingual ones.")
    return dataclasses.replace(arguments, language="multilingual")


def needs_multilingual(texts: Sequence[Text]) -> bool:
    """Says whether a good share of the texts is clearly not in English."""
    sample = texts[:: math.ceil(len(texts) / _MOST_TEXTS) or 1]
    foreign = [_is_foreign(half[:_MOST_CHARACTERS]) for text in sample for half in halves(text)]
    return sum(foreign) >= max(_LEAST_SHARE * len(foreign), _FEWEST_TEXTS)


def _is_foreign(text: str) -> bool:
    chances = dict(_identifier().rank(text))
    return max(chances.values()) > _LEAST_ODDS * max(chances["en"], chances[_NO_LANGUAGE])


@functools.cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
