"""Turns sampled episodes into the arrays that MAML takes."""

from collections.abc import Sequence

import numpy as np

from metaprompter_jax.data.episodes import Episode
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.features.forward import QueryCache
from metaprompter_jax.features.prompted import ACTIVATION_MEMORY, TextSize, prompt_batches, stack
from metaprompter_jax.methods.maml import Labelled, Task
from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.settings import Recipe
from metaprompter_jax.text.labels import LabelPieces, WordsByLabel, label_pieces
from metaprompter_jax.text.template import Template
from metaprompter_jax.text.tokenizer import Tokens


class TaskBuilder:
    """Tokenises each text, and computes its q(x), when it is first drawn."""

    def __init__(
        self,
        backbone: Backbone,
        recipe: Recipe,
        examples: Examples,
        label_words: WordsByLabel | None = None,
        second_order: bool = False,
    ) -> None:
        self.label_pieces = label_pieces(backbone.tokenizer, examples.classes, label_words)
        self.drawn: dict[int, Tokens] = {}
        self._tokenizer = backbone.tokenizer
        self._recipe = recipe
        self._template = Template(recipe.template)
        self._texts = examples.texts
        self._queries = QueryCache(backbone.encoder)
        # Differentiating a gradient keeps about three times as much.
        self._memory = ACTIVATION_MEMORY / (3 if second_order else 1)
        self._config = backbone.encoder.config

    def __call__(self, episodes: Sequence[Episode]) -> Task:
        """A meta-batch: every array has a leading axis of tasks."""
        supports = [self.tokens(episode.support) for episode in episodes]
        queries = [self.tokens(episode.query) for episode in episodes]
        size = TextSize.of(supports + queries, self._recipe.prompt_length)
        ways = len(episodes[0].classes)
        classes = np.stack([episode.classes for episode in episodes])
        return Task(
            support=self._labelled(supports, ways, size),
            query=self._labelled(queries, ways, size),
            label_pieces=LabelPieces(*(part[classes] for part in self.label_pieces)),
        )

    def tokens(self, rows: np.ndarray) -> list[Tokens]:
        recipe = self._recipe
        for row in rows.flat:
            if row not in self.drawn:
                self.drawn[row] = self._tokenizer.encode(
                    self._texts[row], self._template, recipe.max_length, recipe.prompt_length
                )
        return [self.drawn[row] for row in rows.flat]

    def _labelled(self, groups: list[list[Tokens]], ways: int, size: TextSize) -> Labelled:
        queries = [self._queries(group) for group in groups]
        most = size.texts_that_fit(self._config, self._memory / len(groups))
        batches = prompt_batches(groups, queries, self._recipe.prompt_length, size, most)
        targets = np.repeat(np.eye(ways, dtype=np.float32), len(groups[0]) // ways, axis=0)
        return stack([Labelled(batch, targets) for batch in batches])
