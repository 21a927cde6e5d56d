"""A pile of unlabelled texts: which of them are read, and what a saved classifier keeps of them."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt16

from metaprompter_jax.auto.repeats import wording
from metaprompter_jax.auto.sources.base import Sources
from metaprompter_jax.auto.unlabelled.space import Space
from metaprompter_jax.auto.views import unit_rows
from metaprompter_jax.data.examples import is_empty
from metaprompter_jax.features.cache import FeatureCache
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.storage.folders import Arrays, group, grouped

SAMPLE = 5000  # Bounds the time that reading a pile takes.
# One text's features give it away. The mean of this many says only what they have in common.
GROUP = 8
# Fewer than a sample has texts, so that a mark names no text.
_MARKS = 4096
# In memory only, so that nothing of a user's texts outlives the process.
_CACHE = FeatureCache(most_bytes=1e9)


class Summary(NamedTuple):
    """Stands in for a pile once it is saved: the mean features of groups of like texts."""

    means: Arrays
    """By source, of (groups, size)."""
    marks: UInt16[np.ndarray, "groups members"]
    """A few bits of each member's hash, by which `forget` finds its group."""

    @classmethod
    def of(cls, sources: Sources, pile: Sequence[Text]) -> "Summary":
        """Groups each text that is still free with the nearest free ones. The last few go."""
        features = read_pile(sources, pile)
        points = unit_rows(Space.of(sources, features)(features))
        is_free, groups = np.ones(len(pile), bool), []
        for row in range(len(pile)):
            if is_free[row] and is_free.sum() >= GROUP:
                groups.append(np.argsort(np.where(is_free, -points @ points[row], np.inf))[:GROUP])
                is_free[groups[-1]] = False
        rows = np.array(groups)
        means = {name: x[rows].mean(axis=1).astype(np.float16) for name, x in features.items()}
        return cls(means, _marks(pile)[rows])

    @property
    def size(self) -> int:
        """How many texts it stands for."""
        return self.marks.size

    def features(self, source: str) -> np.ndarray:
        """Gives each text its group's mean."""
        return self.means[source].astype(np.float32).repeat(self.marks.shape[1], axis=0)

    def without(self, texts: Sequence[Text]) -> "Summary | None":
        """Drops every group that could have one of the texts."""
        stays = ~np.isin(self.marks, _marks(texts)).any(axis=1)
        means = {name: x[stays] for name, x in self.means.items()}
        return Summary(means, self.marks[stays]) if stays.any() else None

    def stored(self) -> Arrays:
        return grouped(means=self.means) | {"marks": self.marks}

    @classmethod
    def restore(cls, arrays: Arrays) -> "Summary | None":
        return cls(group(arrays, "means"), arrays["marks"]) if arrays else None


def shuffled_rows(texts: Sequence[Text]) -> list[int]:
    """Gives the first row of each wording, in an order that the wordings alone decide.

    So a sample stays much the same when a pile is sorted, grows or shrinks, and is not read again.
    """
    firsts: dict[bytes, int] = {}
    for row, text in enumerate(texts):
        if not is_empty(text):
            firsts.setdefault(_digest(text), row)
    return [firsts[key] for key in sorted(firsts)]


def sample(texts: Sequence[Text]) -> list[Text]:
    return [texts[row] for row in shuffled_rows(texts)[:SAMPLE]]


def without(pile: Sequence[Text], texts: Sequence[Text]) -> list[Text]:
    gone = set(map(wording, texts)) if pile else set()
    return [text for text in pile if wording(text) not in gone]


def with_cache(sources: Sources) -> Sources:
    """Lets each source remember what it reads. One that has a cache already keeps it."""
    return {name: dataclasses.replace(x, cache=x.cache or _CACHE) for name, x in sources.items()}


def pile_readers(sources: Sources, features: Arrays, summary: Summary | None) -> Sources:
    """Picks the sources that learn from a pile, of those that have the examples' `features`."""
    names = (name for name in sources if name in features and sources[name].blocks)
    return {name: sources[name] for name in names if not summary or name in summary.means}


def summarise(
    sources: Sources, features: Arrays, pile: Sequence[Text], earlier: Summary | None
) -> Summary | None:
    """Adds a pile to the `earlier` summary. Past the size of a sample, the oldest groups go."""
    if len(pile) < GROUP:
        return earlier
    new = Summary.of(pile_readers(sources, features, earlier), pile)
    if not earlier:
        return new
    newest = slice(-SAMPLE // GROUP, None)
    means = {name: np.vstack([earlier.means[name], x])[newest] for name, x in new.means.items()}
    return Summary(means, np.vstack([earlier.marks, new.marks])[newest])


def read_pile(sources: Sources, pile: Sequence[Text]) -> Arrays:
    return {name: x.read_examples(pile).features for name, x in with_cache(sources).items()}


def _digest(text: Text) -> bytes:
    return hashlib.sha256(wording(text).encode()).digest()


def _marks(texts: Sequence[Text]) -> UInt16[np.ndarray, " texts"]:
    # The last bits, since the first decide the sample.
    return np.array([int.from_bytes(_digest(text)) % _MARKS for text in texts], np.uint16)
