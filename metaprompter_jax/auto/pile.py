"""A pile of unlabelled texts: which of them are read, and where their features are kept."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path

from metaprompter_jax.auto.lineup import Sources
from metaprompter_jax.auto.repeats import wording
from metaprompter_jax.data.examples import is_empty
from metaprompter_jax.features.cache import FeatureCache
from metaprompter_jax.locations import cache_folder
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.settings import Caching

SAMPLE = 5000


def shuffled_rows(texts: Sequence[Text]) -> list[int]:
    """The first row of each wording, in an order that the wordings alone decide.

    So a sample stays much the same when a pile is sorted, grows or shrinks, and is not read again.
    """
    firsts: dict[bytes, int] = {}
    for row, text in enumerate(texts):
        if not is_empty(text):
            firsts.setdefault(hashlib.sha256(wording(text).encode()).digest(), row)
    return [firsts[key] for key in sorted(firsts)]


def sample(texts: Sequence[Text]) -> list[Text]:
    return [texts[row] for row in shuffled_rows(texts)[:SAMPLE]]


def without(pile: Sequence[Text], texts: Sequence[Text]) -> list[Text]:
    gone = set(map(wording, texts)) if pile else set()
    return [text for text in pile if wording(text) not in gone]


def with_cache(sources: Sources) -> Sources:
    """A source that has a cache of its own keeps it."""
    shared = _cache(cache_folder("features"))
    return {x: dataclasses.replace(own, cache=own.cache or shared) for x, own in sources.items()}


@functools.cache
def _cache(folder: Path) -> FeatureCache:
    """One for each folder, since opening one lists it."""
    return FeatureCache.within(Caching(cache_memory_gb=1.0))
