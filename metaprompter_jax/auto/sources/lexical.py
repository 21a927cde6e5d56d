"""The words and letters themselves, which tell where form decides, and need no model."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from metaprompter_jax.auto import views
from metaprompter_jax.auto.sources.base import (
    Coefficients,
    FeatureBatch,
    IsRead,
    Reader,
    Source,
    TrainingSet,
)
from metaprompter_jax.auto.views import Inputs, Prior, View
from metaprompter_jax.data.examples import Label
from metaprompter_jax.export.parts import ExportPart
from metaprompter_jax.models.references import Models
from metaprompter_jax.runtime.ngrams import (
    BITS,
    MOST_TEXTS,
    UNITS,
    GramMatrix,
    GramScores,
    gram_counts,
    opening,
    read_as,
    summed_scores,
    tf_idf,
)
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.runtime.texts import well_formed
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.storage.folders import Arrays, Fields, grouped

# The most values in a table of each n-gram's scores.
_MOST_SCORES = 2**24
# An n-gram counts only if so many different texts have it. Those of one would spell that text out.
FEWEST_TEXTS = 2
_MOST_FORMS = 20  # More classes than this differ by topic too.


class _Index(NamedTuple):
    holders: Int[np.ndarray, " grams"]
    """How many different landmarks have each n-gram."""
    idf: Float[np.ndarray, " grams"]
    columns: scipy.sparse.csr_array
    """The landmarks' TF-IDF vectors, of (grams, landmarks)."""


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class LexicalSource(Source):
    """It reads a text as its TF-IDF cosines with some of the examples, the landmarks."""

    landmarks: Sequence[str] = ()
    centre: Float[np.ndarray, " landmarks"] = dataclasses.field(default_factory=lambda: np.zeros(0))
    """The examples' mean cosines."""
    title = "words and letters"
    prior: ClassVar[Prior] = Prior(2, 1.5)
    reader: ClassVar[str] = "grams"
    """What reads texts as `part_of` does, in an export."""

    @staticmethod
    def part_of(text: Text) -> str:
        """Gives the part of a text that it takes n-grams from."""
        return read_as(text)

    @property
    def fewest_texts(self) -> int:
        return 1 if self.holds_single_texts else FEWEST_TEXTS

    @classmethod
    def create(cls, arguments: Arguments, example: Text, classes: list[Label]) -> Self | None:
        return cls()

    def read_examples(self, texts: Sequence[Text]) -> FeatureBatch:
        return FeatureBatch(np.zeros((len(texts), 0)))

    def read(self, texts: Sequence[Text]) -> FeatureBatch:
        cosines = self._cosines(list(map(read_as, texts)), self.fewest_texts)
        return FeatureBatch(cosines - self.centre)

    def learn(self, features: Inputs, training_set: TrainingSet) -> tuple[Self, list[View]]:
        if not training_set.texts:
            return self, []
        texts = list(map(read_as, training_set.texts))
        rows = views.landmark_rows(training_set.labels)
        landmarks, checked = [texts[row] for row in rows], training_set.labels.checked
        source = dataclasses.replace(self, landmarks=landmarks, holds_single_texts=False)
        # In the fit, n-grams of one text only lift its cosine with itself, as a penalty would.
        cosines = source._cosines(texts, fewest_texts=1)
        # A left-out example is read as a new text is: by n-grams that enough others have.
        as_new = np.empty((len(checked), len(rows)))
        for is_landmark in (False, True):
            places = np.flatnonzero(np.isin(checked, rows) == is_landmark)
            left_out = [texts[row] for row in checked[places]]
            as_new[places] = source._cosines(left_out, FEWEST_TEXTS + is_landmark)
        penalty, centre = training_set.penalty("ridge", 0.3), cosines.mean(axis=0)
        fit = views.kernel_ridge(cosines, cosines[rows], training_set.labels, penalty, as_new)
        fit = fit._replace(bias=fit.bias + centre @ fit.weights)
        view = View("ridge", self.title, self.prior, fit)
        return dataclasses.replace(source, centre=centre), [view]

    def folded(self, weights: Coefficients) -> tuple[Reader, Coefficients]:
        """Scores by a table for each n-gram, unless that would be too large."""
        known = sum(np.sum(index.holders >= self.fewest_texts) for index in self.index.values())
        if known * weights.shape[1] > _MOST_SCORES:
            return super().folded(weights)
        tables, bias = self._tables(weights), -self.centre @ weights

        def read(texts: Sequence[Text]) -> FeatureBatch:
            return FeatureBatch(
                summed_scores(list(map(self.part_of, texts)), tables, _product) + bias
            )

        return read, np.eye(weights.shape[1])

    def exported(self, weights: Coefficients, is_read: IsRead, int8: bool) -> ExportPart:
        tables = {unit: table._asdict() for unit, table in self._tables(weights).items()}
        arrays = grouped(**tables) | {"bias": -self.centre @ weights}
        return ExportPart(reader=self.reader, weights=np.eye(weights.shape[1]), arrays=arrays)

    def typical(self, features: Inputs) -> Float[np.ndarray, " inputs"]:
        return np.zeros(len(self.landmarks))

    def stored(self) -> tuple[Fields, Arrays]:
        fields = {"landmarks": self.landmarks, "holds_single_texts": self.holds_single_texts}
        return fields, {"centre": self.centre}

    @classmethod
    def restore(cls, models: Models, fields: Fields, arrays: Arrays) -> Self:
        landmarks, centre = list(map(well_formed, fields["landmarks"])), arrays["centre"]
        if len(landmarks) != len(centre):
            raise ValueError("landmarks")
        return cls(
            landmarks=landmarks,
            centre=centre,
            holds_single_texts=bool(fields["holds_single_texts"]),
        )

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the index, which is megabytes, and soon built again."""
        return {name: value for name, value in vars(self).items() if name != "index"}

    @functools.cached_property
    def index(self) -> dict[str, _Index]:
        """For words and for letters, with idf = 1 + log((1 + landmarks) / (1 + holders))."""
        index = {}
        # One text under two labels is still one text. It counts twice if single texts count.
        distinct = list(self.landmarks if self.holds_single_texts else set(self.landmarks))
        distinct, landmarks = (list(map(self.part_of, x)) for x in (distinct, self.landmarks))
        for unit in UNITS:
            grams = [gram_counts(part, unit).grams for part in _parts(distinct)]
            holders = np.bincount(np.concatenate(grams), minlength=2**BITS)
            # Even its IDF must not show that a rare n-gram was seen.
            shown = np.where(holders >= self.fewest_texts, holders, 0)
            idf = (1 + np.log((1 + len(distinct)) / (1 + shown))).astype(np.float32)
            index[unit] = _Index(holders, idf, _vectors(landmarks, unit, idf).T.tocsr())
        return index

    def _cosines(
        self, texts: Sequence[str], fewest_texts: int
    ) -> Float[np.ndarray, "texts landmarks"]:
        """Gives the part of each cosine that is from n-grams which so many landmarks have."""
        cosines = np.zeros((len(texts), len(self.landmarks)))
        for start in range(0, len(texts), MOST_TEXTS):
            part = slice(start, start + MOST_TEXTS)
            for unit, (holders, idf, columns) in self.index.items():
                vectors = _vectors(list(map(self.part_of, texts[part])), unit, idf)
                vectors.data *= holders[vectors.indices] >= fewest_texts
                cosines[part] += (vectors @ columns).toarray()
        return cosines / len(UNITS)

    def _tables(self, weights: Coefficients) -> dict[str, GramScores]:
        """Sums the landmarks' weights for each n-gram, so that no cosine need be formed."""
        tables = {}
        for unit, (holders, idf, columns) in self.index.items():
            is_known = holders >= self.fewest_texts
            rows = np.where(is_known, is_known.cumsum(), 0).astype(np.int32)
            scores = np.pad(columns[is_known] @ weights / len(UNITS), ((1, 0), (0, 0)))
            known_idf = np.append(idf.max(), idf[is_known])
            tables[unit] = GramScores(rows=rows, idf=known_idf, scores=scores.astype(np.float32))
        return tables


class OpeningSource(LexicalSource):
    """It reads a text's first words, which tell a question's kind or a request's action.

    An embedding, like TF-IDF, averages over the whole text, where the topic drowns them out.
    """

    title = "first words"
    prior = Prior(2, 2)
    # Most tasks would only pick up noise from it, so it must show a gain.
    is_consultant = True
    reader = "opening"
    part_of = staticmethod(opening)

    @classmethod
    def create(cls, arguments: Arguments, example: Text, classes: list[Label]) -> Self | None:
        return cls() if isinstance(example, str) and len(classes) <= _MOST_FORMS else None

    def variants(self, trial: TrainingSet, whole: TrainingSet, loss: float) -> Iterator[Self]:
        if len(trial.labels.checked):
            yield self


def _parts(texts: Sequence[str]) -> list[Sequence[str]]:
    return [texts[at : at + MOST_TEXTS] for at in range(0, max(1, len(texts)), MOST_TEXTS)]


def _vectors(texts: Sequence[str], unit: str, idf: np.ndarray) -> scipy.sparse.csr_array:
    counts = (gram_counts(part, unit) for part in _parts(texts))
    parts = [_sparse(tf_idf(part, idf.astype(float)), len(idf)) for part in counts]
    return scipy.sparse.vstack(parts, format="csr")


def _sparse(matrix: GramMatrix, grams: int) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array(tuple(matrix), (len(matrix.starts) - 1, grams))


def _product(vectors: GramMatrix, scores: np.ndarray) -> np.ndarray:
    return _sparse(vectors, len(scores)) @ scores
