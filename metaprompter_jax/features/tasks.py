"""Turns sampled episodes into the arrays that MAML takes."""

import concurrent.futures
import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Sequence

import numpy as np

from metaprompter_jax.data.episodes import Episode
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.features.forward import TaskIndices
from metaprompter_jax.features.presets.base import Preset
from metaprompter_jax.features.presets.paper import stack
from metaprompter_jax.features.sizes import TextSize
from metaprompter_jax.features.verbalizer_factory import name_texts
from metaprompter_jax.methods.maml import LabelledBatch, Task
from metaprompter_jax.runtime.template import Template, Text, halves
from metaprompter_jax.runtime.tokenizer import Tokenizer, Tokens
from metaprompter_jax.settings.meta_training import Recipe
from metaprompter_jax.text.labels import LabelPieces, WordsByLabel, label_pieces

# Alone, a task has too few new texts to fill the model's batches.
_LOOK_AHEAD = 100
# Classes are padded to at least this many word pieces, so that most splits share a shape.
_LEAST_PIECES = 8


def tokenize(
    tokenizer: Tokenizer, recipe: Recipe, texts: Sequence[Text], prompted: bool = True
) -> list[Tokens]:
    """Tokenises texts in the recipe's template, with room for its prompt if `prompted`."""
    if not recipe.has_template:
        joined = [" ".join(halves(text)) for text in texts]
        return [first for [first] in tokenizer.windows(joined, recipe.max_length, 0)]
    reserved = recipe.prompt_length if prompted else 0
    return tokenizer.encode_all(texts, Template(recipe.template), recipe.max_length, reserved)


class TaskBuilder:
    """Tokenises each text, and has the preset cache it, when it is first drawn.

    If it `trains`, a task also gets what only the preset's loss needs.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        preset: Preset,
        examples: Examples,
        label_words: WordsByLabel | None = None,
        trains: bool = False,
    ) -> None:
        pieces = label_pieces(tokenizer, examples.classes, label_words)
        padding = ((0, 0), (0, max(0, _LEAST_PIECES - pieces.ids.shape[1])))
        self.label_pieces = LabelPieces(*(np.pad(part, padding) for part in pieces))
        self.drawn: dict[int, Tokens] = {}
        self._tokenize = functools.partial(tokenize, tokenizer, preset.recipe)
        names = name_texts(preset.recipe, examples.classes, label_words)
        self._names = self._tokenize(names)
        self._preset, self._texts, self._trains = preset, examples.texts, trains

    @property
    def texts(self) -> list[Tokens]:
        """Lists the classes' names, and all that have been drawn."""
        return [*self._names, *self.drawn.values()]

    def draw(self, episodes: Sequence[Episode]) -> None:
        """Tokenises those of the episodes' texts that are new, all at once."""
        rows = np.unique([_rows(episode) for episode in episodes])
        new = [row for row in rows.tolist() if row not in self.drawn]
        self.drawn.update(zip(new, self._tokenize([self._texts[row] for row in new]), strict=True))

    def need(self, episodes: Sequence[Episode]) -> TextSize:
        """Returns the least size that holds this meta-batch."""
        return self._preset.need(*zip(*map(self.sides, episodes), strict=True))

    def __call__(self, episodes: Sequence[Episode], rows: TaskIndices | None = None) -> Task:
        """Builds a meta-batch, or those `rows` of it: every array has a leading axis of tasks."""
        rows = range(len(episodes)) if rows is None else rows
        sides = list(zip(*map(self.sides, episodes), strict=True))
        classes = np.stack([episodes[row].classes for row in rows])
        tasks, ways = classes.shape

        def targets(count: int) -> np.ndarray:
            return np.tile(np.eye(ways, dtype=np.float32).repeat(count // ways, 0), (tasks, 1, 1))

        support, query = (
            LabelledBatch(batch, targets(len(side[0])))
            for batch, side in zip(self._preset.batches(*sides, rows=rows), sides[:2], strict=True)
        )
        pieces = LabelPieces(*(part[classes] for part in self.label_pieces))
        extra = stack([self._preset.extra(episodes[row]) for row in rows]) if self._trains else None
        return Task(support, query, pieces, extra)

    def stream(
        self,
        meta_batches: Iterable[Sequence[Episode]],
        local_rows: Callable[[int], TaskIndices] = range,
    ) -> Generator[Task, None, None]:
        """Builds this process's rows of each meta-batch, while the one before it is in use.

        The model fills the cache between blocks, so it never competes with a step.
        """
        remaining = ((tasks, local_rows(len(tasks))) for tasks in meta_batches)
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            while block := list(itertools.islice(remaining, _LOOK_AHEAD)):
                sides = (
                    side for tasks, rows in block for row in rows for side in self.sides(tasks[row])
                )
                self._preset.expect(itertools.chain.from_iterable(sides))
                ahead = thread.submit(self, *block[0])
                for following in block[1:]:
                    ready, ahead = ahead.result(), thread.submit(self, *following)
                    yield ready
                yield ahead.result()

    def sides(self, episode: Episode) -> list[list[Tokens]]:
        """Returns the support and the queries, each class by class, and any other texts."""
        if not self.drawn.keys() >= set(_rows(episode).tolist()):
            self.draw([episode])
        support = []
        for index, rows in zip(episode.classes, episode.support, strict=True):
            support += self._tokens(rows) + self._names[index : index + 1]
        others = self._preset.other_texts(episode) if self._trains else []
        return [support, self._tokens(episode.query), *([others] if others else [])]

    def _tokens(self, rows: np.ndarray) -> list[Tokens]:
        return [self.drawn[row] for row in rows.ravel().tolist()]


def _rows(episode: Episode) -> np.ndarray:
    return np.append(episode.support, episode.query)
