"""Chooses the texts of a pile that are most worth labelling.

Each choice is the text that best stands for the texts around it that no labelled one stands for
yet (greedy facility location). A text counts for more if the examples so far leave it in doubt.
"""

import heapq
from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Float, Int

from metaprompter_jax.auto.pile import SAMPLE, shuffled_rows, with_cache
from metaprompter_jax.auto.repeats import wording
from metaprompter_jax.auto.sources.base import Lesson
from metaprompter_jax.auto.sources.sentences import SentenceSource
from metaprompter_jax.auto.views import Inputs, unit_rows
from metaprompter_jax.text.template import Text


class Shortlist:
    """The part of a pile that suggestions come from, with its features.

    Only the first sentence encoder reads it, so that no later round has to, whichever models the
    classifier comes to use.
    """

    def __init__(self, source: SentenceSource, texts: Sequence[Text]) -> None:
        self._source = with_cache({"sentence": source})["sentence"]
        self._texts, self._rows = texts, shuffled_rows(texts)
        self._features = self._source.read_examples([]).features
        self.size = min(len(self._rows), SAMPLE)
        """How many texts are to be encoded. It grows when half of them are used up."""

    @property
    def encoded(self) -> int:
        return len(self._features)

    def encode(self, most: int | None = None) -> None:
        """That many more texts, or all that are left."""
        rows = self._rows[self.encoded : self.size][:most]
        if rows:
            more = self._source.read_examples([self._texts[row] for row in rows]).features
            self._features = np.concatenate([self._features, more])

    def make_room(self, taken: Collection[str], count: int) -> None:
        """Raises `size`, if too few of the texts are not among the `taken` wordings."""
        wanted = max(2 * count, SAMPLE // 2)
        while self.size < len(self._rows) and len(self._free(self.size, taken)) < wanted:
            self.size = min(self.size + SAMPLE, len(self._rows))

    def suggest(
        self, lesson: Lesson | None, count: int, skipped: Collection[Text] = ()
    ) -> list[int]:
        """Rows of the pile, best first, from among those that are encoded so far."""
        known = lesson.texts if lesson else []
        taken = {wording(text) for text in (*known, *skipped)}
        self.make_room(taken, count)
        if not (free := self._free(self.encoded, taken)):
            return []
        features = self._features[free]
        examples = self._source.read_examples(known).features
        points, covered = np.split(self._space(np.vstack([features, examples])), [len(free)])
        chosen = _cover(points, covered, np.ones(len(free)), count)
        return [self._rows[free[place]] for place in chosen]

    def _free(self, end: int, taken: Collection[str]) -> list[int]:
        rows = enumerate(self._rows[:end])
        return [place for place, row in rows if wording(self._texts[row]) not in taken]

    def _space(self, features: Inputs) -> Inputs:
        x = features[:, : self._source.model.network.size]
        return unit_rows(x - x.mean(axis=0)).astype(np.float32)


def _cover(
    points: Float[np.ndarray, "texts size"],
    covered: Float[np.ndarray, "examples size"],
    weights: Float[np.ndarray, " texts"],
    count: int,
) -> Int[np.ndarray, " chosen"]:
    """A text's gain only falls as others are chosen, so most gains need not be worked out again."""
    others, weights = points[:SAMPLE], weights[:SAMPLE].astype(np.float32)
    likeness = points @ others.T
    best = (covered @ others.T).max(axis=0, initial=0)

    def gain(row: int) -> float:
        return float(np.maximum(likeness[row] - best, 0) @ weights)

    queue, chosen = [(-gain(row), row) for row in range(len(points))], list[int]()
    heapq.heapify(queue)
    while queue and len(chosen) < count:
        _, row = heapq.heappop(queue)
        if queue and (entry := (-gain(row), row)) > queue[0]:
            heapq.heappush(queue, entry)
        else:
            chosen.append(row)
            best = np.maximum(best, likeness[row])
    return np.array(chosen, int)
