"""The words and letters themselves, which tell where form decides, and need no model."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from metaprompter_jax.arguments import Arguments
from metaprompter_jax.auto import views
from metaprompter_jax.auto.sources.base import Lesson, Reader, Reading, Source, Weights
from metaprompter_jax.auto.views import Inputs, Prior, View
from metaprompter_jax.data.examples import Label, as_texts
from metaprompter_jax.models.references import Models
from metaprompter_jax.runtime.ngrams import BITS, MOST_TEXTS, UNITS, gram_counts, read_as
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.storage import Arrays, Fields

# The most values in a table of each n-gram's scores.
_MOST_SCORES = 2**24


class GramScores(NamedTuple):
    """What each known n-gram adds to each class's score, at a TF-IDF weight of one."""

    rows: Int[np.ndarray, " grams"]
    """Each n-gram's row below. All that no example has share the last."""
    idf: Float[np.ndarray, " known"]
    scores: Float[np.ndarray, "known classes"]

    def __call__(self, texts: Sequence[str], unit: str) -> Float[np.ndarray, "texts classes"]:
        counts, grams, starts = gram_counts(texts, unit)
        rows = self.rows.take(grams)
        weights = (1 + np.log(counts, dtype=np.float32)) * self.idf.take(rows)
        # The zero stands in for the first entry of a last text that has none.
        norms = np.sqrt(np.add.reduceat(np.append(weights**2, np.float32(0)), starts[:-1]))
        vectors = scipy.sparse.csr_array((weights, rows, starts), (len(texts), len(self.idf)))
        return vectors @ self.scores / np.maximum(norms, 1)[:, None]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class LexicalSource(Source):
    """It reads a text as its TF-IDF cosines with some of the examples, the landmarks."""

    landmarks: Sequence[str] = ()
    centre: Float[np.ndarray, " landmarks"] = dataclasses.field(default_factory=lambda: np.zeros(0))
    """The examples' mean cosines."""

    @classmethod
    def create(cls, arguments: Arguments, example: Text, classes: list[Label]) -> Self:
        return cls()

    def read_examples(self, texts: Sequence[Text]) -> Reading:
        return Reading(np.zeros((len(texts), 0)))

    def read(self, texts: Sequence[Text]) -> Reading:
        return Reading(self._cosines(list(map(read_as, texts))) - self.centre)

    def learn(self, features: Inputs, lesson: Lesson) -> tuple[Self, list[View]]:
        if not lesson.texts:
            return self, []
        texts, rows = list(map(read_as, lesson.texts)), views.landmark_rows(lesson.labels)
        own = dataclasses.replace(self, landmarks=[texts[row] for row in rows])
        cosines = own._cosines(texts)
        fit = views.kernel_ridge(
            cosines, cosines[rows], lesson.labels, lesson.penalty("ridge", 0.3)
        )
        centre = cosines.mean(axis=0)
        fit = fit._replace(bias=fit.bias + centre @ fit.weights)
        view = View("ridge", "words and letters", Prior(2, 1.5), fit)
        return dataclasses.replace(own, centre=centre), [view]

    def folded(self, weights: Weights) -> tuple[Reader, Weights]:
        """Sums the landmarks' weights for each n-gram, so that no cosine need be formed."""
        tables, classes = {}, weights.shape[1]
        for unit, (idf, columns) in self.index.items():
            is_known = np.diff(columns.indptr) > 0
            if is_known.sum() * classes > _MOST_SCORES or is_known.all():
                return super().folded(weights)
            kept = np.append(np.flatnonzero(is_known), is_known.argmin())
            rows = np.where(is_known, is_known.cumsum(), len(kept)).astype(np.int32) - 1
            scores = columns[kept] @ weights / len(UNITS)
            tables[unit] = GramScores(rows, idf[kept], scores.astype(np.float32))

        def read(texts: Sequence[Text]) -> Reading:
            scores = np.tile(-self.centre @ weights, (len(texts), 1))
            for start in range(0, len(texts), MOST_TEXTS):
                part = list(map(read_as, texts[start : start + MOST_TEXTS]))
                scores[start : start + MOST_TEXTS] += sum(tables[x](part, x) for x in UNITS)
            return Reading(scores)

        return read, np.eye(classes)

    def typical(self, features: Inputs) -> Float[np.ndarray, " inputs"]:
        return np.zeros(len(self.landmarks))

    def stored(self) -> tuple[Fields, Arrays]:
        return {"landmarks": self.landmarks}, {"centre": self.centre}

    @classmethod
    def restore(cls, models: Models, fields: Fields, arrays: Arrays) -> Self:
        if len(landmarks := list(map(str, as_texts(fields["landmarks"])))) != len(arrays["centre"]):
            raise ValueError("landmarks")
        return cls(landmarks=landmarks, centre=arrays["centre"])

    def __getstate__(self) -> dict[str, Any]:
        """The index is megabytes, and soon built again."""
        return {name: own for name, own in vars(self).items() if name != "index"}

    @functools.cached_property
    def index(self) -> dict[str, tuple[np.ndarray, scipy.sparse.csr_array]]:
        """For words and for letters: each n-gram's IDF, and the landmarks' vectors as columns."""
        index = {}
        for unit in UNITS:
            starts = range(0, max(1, len(self.landmarks)), MOST_TEXTS)
            parts = [_counts(self.landmarks[at : at + MOST_TEXTS], unit) for at in starts]
            counts = scipy.sparse.vstack(parts, format="csr")
            texts = np.bincount(counts.indices, minlength=counts.shape[1])
            idf = (1 + np.log((1 + len(self.landmarks)) / (1 + texts))).astype(np.float32)
            index[unit] = idf, _tf_idf(counts, idf).T.tocsr()
        return index

    def _cosines(self, texts: Sequence[str]) -> Float[np.ndarray, "texts landmarks"]:
        cosines = np.zeros((len(texts), len(self.landmarks)))
        for start in range(0, len(texts), MOST_TEXTS):
            part = slice(start, start + MOST_TEXTS)
            for unit, (idf, columns) in self.index.items():
                cosines[part] += (_tf_idf(_counts(texts[part], unit), idf) @ columns).toarray()
        return cosines / len(UNITS)


def _counts(texts: Sequence[str], unit: str) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array(tuple(gram_counts(texts, unit)), (len(texts), 2**BITS))


def _tf_idf(counts: scipy.sparse.csr_array, idf: np.ndarray) -> scipy.sparse.csr_array:
    """Unit rows, in place of the counts."""
    weights = (1 + np.log(counts.data)) * idf[counts.indices]
    rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    counts.data = weights / np.sqrt(np.bincount(rows, weights**2))[rows]
    return counts
