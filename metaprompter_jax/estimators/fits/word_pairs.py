"""Word-in-Context: a threshold on the similarity of two senses."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from metaprompter_jax.comparisons.patterns import chosen_backbone
from metaprompter_jax.data.examples import Label
from metaprompter_jax.errors import check_choice
from metaprompter_jax.features.cache import FeatureCache
from metaprompter_jax.features.forward import top_words
from metaprompter_jax.features.senses import SenseEmbedder, Vectors
from metaprompter_jax.methods.logistic import Logistic, Scores, fit_logistic, fit_platt
from metaprompter_jax.methods.similarity import MEASURES, compare, dominant_dimension
from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.models.ops import in_blocks
from metaprompter_jax.models.references import ModelRef, Models
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.storage.folders import Arrays, Fields
from metaprompter_jax.text.usages import Usage, WordPair


@dataclasses.dataclass(frozen=True, eq=False)
class FittedWordPairs:
    senses: SenseEmbedder
    measure: str
    dominant: int
    head: Logistic
    classes: list[Label]

    takes_pairs = True
    explains = ("similarity", "substitutes1", "substitutes2")

    @classmethod
    def fit(
        cls,
        backbone: Backbone,
        similarity: str,
        pairs: Sequence[WordPair],
        labels: Sequence[Label],
        cache: FeatureCache | None = None,
    ) -> Self:
        is_auto = similarity == "auto"
        senses = (SenseEmbedder.auto if is_auto else SenseEmbedder.papers)(backbone, cache)
        measure = "cosine" if is_auto else similarity
        vectors, _ = senses(_usages(pairs))
        dominant, classes = dominant_dimension(vectors), sorted(set(labels))
        class_ids = np.array([classes.index(label) for label in labels])
        scores = _similarities(measure, dominant, vectors)
        head = (fit_platt if is_auto else fit_logistic)(scores, class_ids)
        return cls(senses, measure, dominant, head, classes)

    @property
    def models(self) -> Models:
        return {"model": ModelRef(self.senses.backbone.id)}

    def probabilities(self, pairs: Sequence[WordPair]) -> Float[np.ndarray, "rows 2"]:
        return self.head.probabilities(self._compared(pairs)[0])

    def explain(self, pairs: Sequence[WordPair]) -> tuple[np.ndarray, list[dict[str, Any]]]:
        scores, states = self._compared(pairs)
        words = top_words(self.senses.backbone, states, [use.target for use in _usages(pairs)])
        reasons = zip(scores[:, 0].tolist(), words[::2], words[1::2], strict=True)
        named = [dict(zip(self.explains, row, strict=True)) for row in reasons]
        return self.head.probabilities(scores), named

    def stored(self) -> tuple[Fields, Arrays]:
        senses = self.senses
        recipe: dict[str, Any] = {"templates": list(senses.templates), "depth": senses.depth}
        recipe |= {"similarity": self.measure, "dominant": self.dominant}
        spread = {} if senses.spread is None else {"spread": senses.spread}
        return recipe, self.head._asdict() | spread

    @classmethod
    def restore(cls, models: Models, classes: list[Label], recipe: Fields, arrays: Arrays) -> Self:
        senses = SenseEmbedder(
            models["model"].model, recipe["templates"], recipe["depth"], arrays.get("spread")
        )
        head = Logistic(arrays["weights"], arrays["bias"])
        return cls(senses, recipe["similarity"], recipe["dominant"], head, classes)

    def _compared(self, pairs: Sequence[WordPair]) -> tuple[Scores, Vectors]:
        vectors, states = self.senses(_usages(pairs))
        return _similarities(self.measure, self.dominant, vectors), states


def fit_word_pairs(arguments: Arguments, examples: Any, classes: list[Label]) -> FittedWordPairs:
    """Fits to examples whose texts are `WordPair`s."""
    check_choice("similarity", arguments.similarity, ("auto", *MEASURES))
    backbone = chosen_backbone(arguments).in_dtype(arguments.dtype)
    return FittedWordPairs.fit(backbone, arguments.similarity, examples.texts, examples.labels)


def _usages(pairs: Sequence[WordPair]) -> list[Usage]:
    return [usage for pair in pairs for usage in pair]


def _similarities(measure: str, dominant: int, vectors: Vectors) -> Scores:
    pairs = vectors.reshape(-1, 2, vectors.shape[1])
    return in_blocks(lambda block: compare(measure, block[:, :1], block[:, 1:], dominant), pairs)
