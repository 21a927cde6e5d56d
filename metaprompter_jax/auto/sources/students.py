"""What the two sizes of student read. They learn from a teacher, and so offer no views."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from metaprompter_jax.arguments import Arguments
from metaprompter_jax.auto.sources.base import IsRead, Reading, Weights
from metaprompter_jax.auto.sources.sentences import FOCUS, SentenceSource
from metaprompter_jax.auto.views import Inputs, unit_rows
from metaprompter_jax.data.examples import Label
from metaprompter_jax.export.parts import Part
from metaprompter_jax.models.references import Models
from metaprompter_jax.models.sentence_model import SentenceModel
from metaprompter_jax.models.tuned import with_weights
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.storage import Arrays, Fields, group, grouped

Pieces = Int[np.ndarray, " pieces"]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class StudentSource(SentenceSource):
    embedding_only: bool = True
    learns = False
    learned: Arrays = dataclasses.field(default_factory=dict)

    @classmethod
    def create(cls, arguments: Arguments, example: Text, classes: list[Label]) -> None:
        return None

    @classmethod
    def untaught(cls, arguments: Arguments) -> Self:
        name = arguments.sentence_model or arguments.defaults.sentence
        return dataclasses.replace(cls._of(name, arguments, ""), more_windows=0)

    def describe(self, is_used: bool) -> dict[str, Any]:
        is_tuned = isinstance(self, SmallSource) and bool(self.learned)
        return super().describe(is_used) | {"fine_tuned": is_tuned}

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
    """A sentence encoder. If it was fine-tuned, `learned` has its layers' weights."""

    @functools.cached_property
    def model(self) -> SentenceModel:
        frozen = self.ref.model
        network = with_weights(frozen.network, jax.device_put(self.learned))
        return dataclasses.replace(frozen, network=network)


class TinySource(StudentSource):
    """The mean of the encoder's word-piece vectors, and scores for each piece and pair of pieces.

    `learned` has each piece's `idf`, the sorted `grams` that it knows, and their `scores`.
    """

    def read_examples(self, texts: Sequence[Text]) -> Reading:
        pieces, cuts = self.pieces(texts)
        return Reading(self.embed(pieces), cuts)

    def read(self, texts: Sequence[Text]) -> Reading:
        pieces, cuts = self.pieces(texts)
        return Reading(
            np.hstack([self.embed(pieces), self.bag(pieces) @ self.learned["scores"]]), cuts
        )

    def typical(self, features: Inputs) -> Float[np.ndarray, " inputs"]:
        return np.zeros(features.shape[1] + self.learned["scores"].shape[1])

    def pieces(self, texts: Sequence[Text]) -> tuple[list[Pieces], list[int | None]]:
        found = [own[0] for own in self.windows(texts)]
        return [own.ids for own in found], [own.cut_to for own in found]

    def embed(self, pieces: Sequence[Pieces]) -> Inputs:
        ids, starts = _joined(pieces)
        weights = (self.learned["idf"][ids], ids, starts)
        return unit_rows(
            scipy.sparse.csr_array(weights, (len(pieces), len(self.vectors))) @ self.vectors
        )

    def bag(self, pieces: Sequence[Pieces]) -> scipy.sparse.csr_array:
        """Of (texts, grams): how often a text has each, over the root of its length."""
        (ids, starts), known = _joined(pieces), self.learned["grams"]
        found, lengths = grams(ids, starts).ravel(), np.diff(starts)
        places = np.searchsorted(known, found).clip(max=len(known) - 1)
        weights = (known[places] == found) * np.repeat(lengths**-0.5, 2 * lengths)
        return scipy.sparse.csr_array((weights, places, 2 * starts), (len(pieces), len(known)))

    def counted(self, pieces: Sequence[Pieces], most: int) -> Self:
        """With the IDF and the commonest grams of these texts, and no scores yet."""
        texts = np.bincount(
            np.concatenate(list(map(np.unique, pieces))), minlength=len(self.vectors)
        )
        known, counts = np.unique(grams(*_joined(pieces)), return_counts=True)
        learned = {
            "idf": np.log((1 + len(pieces)) / (1 + texts)).astype(np.float32),
            "grams": np.sort(known[np.argsort(-counts, kind="stable")[:most]]),
        }
        return dataclasses.replace(self, learned=learned)

    def exported(self, weights: Weights, is_read: IsRead, int8: bool) -> Part:
        from metaprompter_jax.export.networks import lookup_graph

        vectors, learned = self.learned["idf"][:, None] * self.vectors, self.learned
        settings = {"size": vectors.shape[1], "lower_case": self.model.lower_case, "rest": False}
        return Part(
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
    """Each piece, and the same with the one before it in the upper 32 bits, counted from 1."""
    before = np.roll(ids, 1) + 1
    before[starts[:-1]] = 0
    return np.stack([ids, (before << 32) + ids], axis=1)


def _joined(pieces: Sequence[Pieces]) -> tuple[Pieces, Int[np.ndarray, " ends"]]:
    return np.concatenate([np.zeros(0, np.int64), *pieces]), np.cumsum([0, *map(len, pieces)])
