"""Finds texts by their words and their classes, however those were typed."""

import functools
import unicodedata
from collections.abc import Callable

import regex

from metaprompter_jax.labelling.store import Store
from metaprompter_jax.runtime.template import Text, halves

# Accents and vowel marks, invisible characters, Arabic's tatweel, and every kind of apostrophe.
_IGNORED = regex.compile(r"[\p{Mn}\p{Cf}\u0640'`\u2018\u2019\u02bc]")
# Latin and Arabic letters that Unicode does not decompose, though people write one for the other.
_ALIKE = str.maketrans(
    "øłđ\u0131\u0649\u06cc\u06a9\u0629\u0671_", "oldi\u064a\u064a\u0643\u0647\u0627 "
)


def plain(text: str) -> str:
    """Removes the differences that someone who searches does not mean."""
    return _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_ALIKE)


class Index:
    """Searches each text as the input has it, and as `shown` gives it."""

    def __init__(self, store: Store, shown: Callable[[Text], Text]) -> None:
        self._store, self._shown = store, shown

    @functools.cached_property
    def _texts(self) -> dict[str, str]:
        return {
            key: plain("\n".join({*halves(item.text), *halves(self._shown(item.text))}))
            for key, item in self._store.items.items()
        }

    def search(self, query: str) -> list[str]:
        """Lists the texts that have every word, and those of the classes that have them.

        A class that is named in full comes first. With no words, it lists the latest labels.
        """
        labels, words = self._store.labels, set(plain(query).split())
        latest = list(labels)[::-1]
        if not words:
            return latest

        def has_words(text: str) -> bool:
            return all(word in text for word in words)

        def members(classes: set[str]) -> list[str]:
            return [key for key in latest if classes.intersection(labels[key])]

        alike = {name for name in self._store.counts(labels) if has_words(plain(name))}
        named = {name for name in alike if set(plain(name).split()) == words}
        matches = [key for key, text in self._texts.items() if has_words(text)]
        return list(dict.fromkeys([*members(named), *matches, *members(alike)]))
