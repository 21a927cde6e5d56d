"""Chooses the texts of a pile that are most worth labelling.

Each choice is the text that best stands for the texts around it that no labelled one stands for
yet (greedy facility location). A text counts for more if the examples so far leave it in doubt.
"""

import collections
import heapq
from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from metaprompter_jax.auto.hyperparameters import Hyperparameters
from metaprompter_jax.auto.repeats import templates, wording
from metaprompter_jax.auto.selection import FittedViews
from metaprompter_jax.auto.sources.base import Source, TrainingSet
from metaprompter_jax.auto.unlabelled.pile import SAMPLE, shuffled_rows, with_cache
from metaprompter_jax.auto.unlabelled.space import Space
from metaprompter_jax.auto.views import Inputs, unit_rows
from metaprompter_jax.runtime.template import Text

_NAME = "sentence"
_REPEAT = 1e-3  # What one more text of a template counts for.


class Shortlist:
    """The part of a pile that suggestions come from, with its features.

    Only the first sentence encoder reads it, so that no later round has to, whichever models the
    classifier comes to use.
    """

    def __init__(self, source: Source, texts: Sequence[Text]) -> None:
        self._source = with_cache({_NAME: source})[_NAME]
        self._space: Space | None = None
        self._counts = np.zeros(0, bool)
        self._texts, self._rows = texts, shuffled_rows(texts)
        self._features = self._source.read_examples([]).features
        self.size = min(len(self._rows), SAMPLE)
        """How many texts are to be encoded. It grows when half of them are used up."""

    @property
    def encoded(self) -> int:
        return len(self._features)

    def encode(self, most: int | None = None) -> None:
        """Encodes that many more texts, or all that are left."""
        rows = self._rows[self.encoded : self.size][:most]
        if rows:
            more = self._source.read_examples([self._texts[row] for row in rows]).features
            self._features, self._space = np.concatenate([self._features, more]), None

    def make_room(self, taken: Collection[str], count: int) -> None:
        """Raises `size`, if too few of the texts are not among the `taken` wordings."""
        wanted = max(2 * count, SAMPLE // 2)
        while self.size < len(self._rows) and len(self._free(self.size, taken)) < wanted:
            self.size = min(self.size + SAMPLE, len(self._rows))

    def suggest(
        self, training_set: TrainingSet | None, count: int, skipped: Collection[Text] = ()
    ) -> list[int]:
        """Returns rows of the pile, best first, from among those that are encoded so far."""
        known = training_set.texts if training_set else []
        taken = {wording(text) for text in (*known, *skipped)}
        self.make_room(taken, count)
        if not (free := self._free(self.encoded, taken)):
            return []
        if self._space is None:
            self._counts = _counted([self._texts[row] for row in self._rows[: self.encoded]])
            self._space = Space.of({_NAME: self._source}, {_NAME: self._features[self._counts]})
        features, examples = self._features[free], self._source.read_examples(known).features
        points, covered = (unit_rows(self._space({_NAME: x})) for x in (features, examples))
        doubts = self._doubts(features[:SAMPLE], examples, training_set)
        doubts *= np.where(self._counts[free[:SAMPLE]], 1, _REPEAT)
        return [self._rows[free[place]] for place in cover(points, covered, doubts, count)]

    def _free(self, end: int, taken: Collection[str]) -> list[int]:
        rows = enumerate(self._rows[:end])
        return [place for place, row in rows if wording(self._texts[row]) not in taken]

    def _doubts(
        self, pile: np.ndarray, examples: Inputs, training_set: TrainingSet | None
    ) -> Float[np.ndarray, " texts"]:
        """Returns (1 - margin)², which is near 1 between two classes or far from them all."""
        are_tags = training_set is not None and training_set.labels.tags is not None
        if training_set is None or training_set.labels.classes < (1 if are_tags else 2):
            return np.ones(len(pile))
        hparams = Hyperparameters.shipped("accurate")
        offered = FittedViews.of({_NAME: self._source}, {_NAME: examples}, training_set, hparams)
        inputs = {_NAME: offered.sources[_NAME].as_inputs(pile)}
        chances = offered.combine().ensemble.probabilities(inputs)
        if not are_tags:
            margins = np.diff(np.sort(chances, axis=1)[:, -2:])[:, 0]
        else:
            margins = np.abs(2 * chances - 1).min(axis=1) * chances.max(axis=1)
        return (1 - margins) ** 2 + 1e-3


def suggest(
    source: Source, texts: Sequence[Text], training_set: TrainingSet | None, count: int
) -> list[int]:
    """Encodes as much of the pile as it needs, and returns the rows to label, best first."""
    shortlist = Shortlist(source, texts)
    shortlist.make_room(set(map(wording, training_set.texts if training_set else [])), count)
    shortlist.encode()
    return shortlist.suggest(training_set, count)


def _counted(texts: Sequence[Text]) -> Bool[np.ndarray, " texts"]:
    """Marks the texts that count: of n that fill one template, the first 1 + log n."""
    keys = [template or row for row, template in enumerate(templates(texts))]
    sizes, seen, marks = collections.Counter(keys), collections.Counter[object](), []
    for key in keys:
        seen[key] += 1
        marks.append(seen[key] <= 1 + np.log(sizes[key]))
    return np.array(marks)


def cover(
    points: Float[np.ndarray, "texts size"],
    covered: Float[np.ndarray, "examples size"],
    weights: Float[np.ndarray, " weighed"],
    count: int,
) -> Int[np.ndarray, " chosen"]:
    """Picks unit vectors S greedily, to maximise Σ_j weights_j max(0, max_{i in S} cos(i, j)).

    S starts as `covered`, and j runs over the first `points`. A text's gain only falls as others
    are chosen, so most gains need not be worked out again (Minoux, 1978).
    """
    others, weights = points[: len(weights)], weights.astype(np.float32)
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
