"""Turns sampled episodes into the arrays that MAML takes."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from metaprompter_jax.data.episodes import Episode
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.features.prompting import Prompting
from metaprompter_jax.methods.maml import Labelled, Task
from metaprompter_jax.settings import Recipe
from metaprompter_jax.text.labels import LabelPieces, WordsByLabel, label_pieces
from metaprompter_jax.text.template import Template
from metaprompter_jax.text.tokenizer import Tokenizer, Tokens

# Alone, a task has too few new texts to fill the model's batches.
_LOOK_AHEAD = 100


class TaskBuilder:
    """Tokenises each text, and has `prompting` cache it, when it is first drawn."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        prompting: Prompting,
        recipe: Recipe,
        examples: Examples,
        label_words: WordsByLabel | None = None,
    ) -> None:
        self.label_pieces = label_pieces(tokenizer, examples.classes, label_words)
        self.drawn: dict[int, Tokens] = {}
        self._tokenizer, self._prompting, self._recipe = tokenizer, prompting, recipe
        self._template = Template(recipe.template)
        self._texts = examples.texts

    def __call__(self, episodes: Sequence[Episode]) -> Task:
        """A meta-batch: every array has a leading axis of tasks."""
        support, query = self._prompting.batches(
            [self.tokens(episode.support) for episode in episodes],
            [self.tokens(episode.query) for episode in episodes],
        )
        classes = np.stack([episode.classes for episode in episodes])

        def targets(rows: np.ndarray) -> np.ndarray:
            ways, each = rows.shape
            return np.tile(np.eye(ways, dtype=np.float32).repeat(each, 0), (len(episodes), 1, 1))

        return Task(
            support=Labelled(support, targets(episodes[0].support)),
            query=Labelled(query, targets(episodes[0].query)),
            label_pieces=LabelPieces(*(part[classes] for part in self.label_pieces)),
        )

    def stream(self, meta_batches: Iterable[Sequence[Episode]]) -> Iterator[Task]:
        """Builds each in turn, with the texts of those that follow cached together."""
        remaining = iter(meta_batches)
        while block := list(itertools.islice(remaining, _LOOK_AHEAD)):
            rows = (side for tasks in block for e in tasks for side in (e.support, e.query))
            self._prompting.expect(text for side in rows for text in self.tokens(side))
            yield from map(self, block)

    def tokens(self, rows: np.ndarray) -> list[Tokens]:
        recipe = self._recipe
        for row in rows.flat:
            if row not in self.drawn:
                self.drawn[row] = self._tokenizer.encode(
                    self._texts[row], self._template, recipe.max_length, recipe.prompt_length
                )
        return [self.drawn[row] for row in rows.flat]
