"""The words and letters themselves, which tell where form decides, and need no model."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse
from jaxtyping import Float

from metaprompter_jax.arguments import Arguments
from metaprompter_jax.auto import views
from metaprompter_jax.auto.sources.base import Lesson, Reading, Source
from metaprompter_jax.auto.views import Inputs, Prior, View
from metaprompter_jax.data.examples import Label, as_texts
from metaprompter_jax.models.references import Models
from metaprompter_jax.storage import Arrays, Fields
from metaprompter_jax.text.ngrams import BITS, MOST_TEXTS, UNITS, gram_counts, read_as
from metaprompter_jax.text.template import Text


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
