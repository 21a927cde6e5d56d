"""What the two sizes of student read. They learn from a teacher, and so offer no views."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from scipy.special import softmax

from metaprompter_jax.auto.sources.base import Coefficients, FeatureBatch, IsRead
from metaprompter_jax.auto.sources.sentences import FOCUS, SentenceSource
from metaprompter_jax.auto.views import Inputs, unit_rows
from metaprompter_jax.data.examples import Label
from metaprompter_jax.export.parts import ExportPart
from metaprompter_jax.models.references import Models
from metaprompter_jax.models.sentence_model import SentenceModel
from metaprompter_jax.models.tuned import with_weights
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.storage.folders import Arrays, Fields, group, grouped

Pieces = Int[np.ndarray, " pieces"]

# A piece or a pair that fewer texts have is not kept, since it would help to spell them out.
_FEWEST_TEXTS = 2


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class StudentSource(SentenceSource):
    """It reads a long text as the mean of its windows, weighted by its `focus`."""

    embedding_only: bool = True
    learns = False
    learned: Arrays = dataclasses.field(default_factory=dict)

    @classmethod
    def create(cls, arguments: Arguments, example: Text, classes: list[Label]) -> None:
        return None

    @classmethod
    def untaught(cls, arguments: Arguments) -> Self:
        name = arguments.sentence_model or arguments.defaults.sentence
        return cls._of(name, arguments, "")

    def describe(self, is_used: bool) -> dict[str, Any]:
        is_tuned, network = isinstance(self, SmallSource) and bool(self.learned), self.model.network
        is_pruned = network.transformer.layers[0].down.kernel.shape[0] < network.config.intermediate
        return super().describe(is_used) | {"fine_tuned": is_tuned, "pruned": is_pruned}

    def stored(self) -> tuple[Fields, Arrays]:
        fields, arrays = super().stored()
        return fields, arrays | grouped(learned=self.learned)

    @classmethod
    def restore(cls, models: Models, fields: Fields, arrays: Arrays) -> Self:
        plain = super().restore(models, fields, arrays)
        return dataclasses.replace(plain, learned=group(arrays, "learned"))

    def __getstate__(self) -> dict[str, Any]:
        """A pickled model is only its name, which would lose what was learned."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


class SmallSource(StudentSource):
    """A sentence encoder. If it was fine-tuned, `learned` has its layers, perhaps pruned."""

    @functools.cached_property
    def model(self) -> SentenceModel:
        frozen = self.ref.model
        network = with_weights(frozen.network, jax.device_put(self.learned))
        return dataclasses.replace(frozen, network=network)

    def read_examples(self, texts: Sequence[Text]) -> FeatureBatch:
        return SentenceSource.read(dataclasses.replace(self, landmarks=None), texts)


class TinySource(StudentSource):
    """The mean of the encoder's word-piece vectors, and scores for each piece and pair of pieces.

    `learned` has each piece's `idf`, the sorted `grams` that it knows, and their `scores`.
    """

    def read_examples(self, texts: Sequence[Text]) -> FeatureBatch:
        embeddings, _, cuts = self.encode(texts)
        return FeatureBatch(embeddings, cuts)

    def read(self, texts: Sequence[Text]) -> FeatureBatch:
        embeddings, bag, cuts = self.encode(texts)
        return FeatureBatch(np.hstack([embeddings, bag @ self.learned["scores"]]), cuts)

    def typical(self, features: Inputs) -> Float[np.ndarray, " inputs"]:
        return np.zeros(features.shape[1] + self.learned["scores"].shape[1])

    def encode(
        self, texts: Sequence[Text]
    ) -> tuple[Inputs, scipy.sparse.csr_array, list[int | None]]:
        """Gives the embeddings, the bags of grams, and the tokens that each text was cut to."""
        windows = self.windows(texts)
        pieces = [window.ids for text in windows for window in text]
        embeddings, bag = self._embed(pieces), self._bag(pieces)
        if len(pieces) > len(texts) and self.focus is not None:
            ends = np.cumsum([0, *map(len, windows)])
            likeness = np.split(FOCUS * (embeddings @ self.focus).max(axis=1), ends[1:-1])
            shares = np.concatenate([softmax(x) if len(x) > 1 else [1.0] for x in likeness])
            mean = scipy.sparse.csr_array((shares, np.arange(len(pieces)), ends), dtype=np.float32)
            embeddings, bag = unit_rows(mean @ embeddings), mean @ bag
        return embeddings, bag, [text[0].cut_to for text in windows]

    def _embed(self, pieces: Sequence[Pieces]) -> Inputs:
        ids, starts = _joined(pieces)
        weights = (self.learned["idf"][ids], ids, starts)
        return unit_rows(
            scipy.sparse.csr_array(weights, (len(pieces), len(self.vectors))) @ self.vectors
        )

    def _bag(self, pieces: Sequence[Pieces]) -> scipy.sparse.csr_array:
        """Counts each gram in each window, over the root of the window's length."""
        (ids, starts), known = _joined(pieces), self.learned["grams"]
        present, lengths = grams(ids, starts).ravel(), np.diff(starts)
        places = np.searchsorted(known, present).clip(max=len(known) - 1)
        weights = (known[places] == present) * np.repeat(lengths**-0.5, 2 * lengths)
        return scipy.sparse.csr_array((weights, places, 2 * starts), (len(pieces), len(known)))

    def counted(self, texts: Sequence[Text], most: int) -> Self:
        """Learns the IDF and the commonest grams, from what several of the texts have in common."""
        windows = ([window.ids for window in text] for text in self.windows(texts))
        # Texts that differ only in what the tokenizer drops are one text.
        distinct = {np.concatenate(pieces).tobytes(): pieces for pieces in windows}.values()
        by_text = [np.unique(grams(*_joined(pieces))) for pieces in distinct]
        known, counts = np.unique(np.concatenate(by_text), return_counts=True)
        # Where the tokenizer reads them all alike, what is left is common to all.
        is_shared = counts >= min(_FEWEST_TEXTS, len(by_text))
        known, counts = known[is_shared], counts[is_shared]
        is_piece = known < len(self.vectors)
        frequency = np.bincount(known[is_piece], counts[is_piece], len(self.vectors))
        learned = {
            "idf": np.log((1 + len(by_text)) / (1 + frequency)).astype(np.float32),
            "grams": np.sort(known[np.argsort(-counts, kind="stable")[:most]]),
        }
        return dataclasses.replace(self, learned=learned)

    def exported(self, weights: Coefficients, is_read: IsRead, int8: bool) -> ExportPart:
        from metaprompter_jax.export.networks import lookup_graph

        vectors, learned = self.learned["idf"][:, None] * self.vectors, self.learned
        settings = {"size": vectors.shape[1], "lower_case": self.model.lower_case, "rest": False}
        return ExportPart(
            reader="sentence",
            weights=weights,
            settings=settings | {"max_length": self.max_length, "more_windows": self.more_windows},
            arrays={} if self.focus is None else {"focus": FOCUS * self.focus},
            tokenizer=self.model.tokenizer,
            graph=lookup_graph(vectors, learned["grams"], learned["scores"], int8),
        )

    @functools.cached_property
    def vectors(self) -> Float[np.ndarray, "vocabulary size"]:
        return np.asarray(self.model.network.transformer.words.embedding[...])


def grams(ids: Pieces, starts: Int[np.ndarray, " ends"]) -> Int[np.ndarray, "pieces 2"]:
    """Gives each piece, and the same with 1 + the piece before it in the upper 32 bits."""
    before = np.roll(ids, 1) + 1
    before[starts[:-1]] = 0
    return np.stack([ids, (before << 32) + ids], axis=1)


def _joined(pieces: Sequence[Pieces]) -> tuple[Pieces, Int[np.ndarray, " ends"]]:
    return np.concatenate([np.zeros(0, np.int64), *pieces]), np.cumsum([0, *map(len, pieces)])
