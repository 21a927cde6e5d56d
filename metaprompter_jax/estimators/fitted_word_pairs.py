"""What a Word-in-Context fit leaves behind: a threshold on the similarity of two meanings."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from metaprompter_jax.data.examples import Label
from metaprompter_jax.features.forward import layer_features, top_words
from metaprompter_jax.features.senses import Embed, SenseEmbedder, Vectors
from metaprompter_jax.methods.logistic import Logistic, Scores, fit_logistic, fit_platt
from metaprompter_jax.methods.similarity import compare, dominant_dimension
from metaprompter_jax.models.backbone import Backbone, check_not_forked
from metaprompter_jax.models.ops import in_blocks
from metaprompter_jax.storage import Arrays
from metaprompter_jax.text.usages import Usage, WordPair


@dataclasses.dataclass(frozen=True, eq=False)
class FittedWordPairs:
    meanings: SenseEmbedder
    measure: str
    dominant: int
    head: Logistic
    classes: list[Label]

    takes_pairs = True

    @classmethod
    def fit(
        cls,
        backbone: Backbone,
        similarity: str,
        pairs: Sequence[WordPair],
        labels: Sequence[Label],
        embed: Embed = layer_features,
    ) -> Self:
        is_auto = similarity == "auto"
        meanings = (SenseEmbedder.auto if is_auto else SenseEmbedder.papers)(backbone, embed)
        measure = "cosine" if is_auto else similarity
        vectors, _ = meanings(_usages(pairs))
        dominant, classes = dominant_dimension(vectors), sorted(set(labels))
        class_ids = np.array([classes.index(label) for label in labels])
        scores = _similarities(measure, dominant, vectors)
        head = (fit_platt if is_auto else fit_logistic)(scores, class_ids)
        return cls(meanings, measure, dominant, head, classes)

    @property
    def backbone(self) -> Backbone:
        return self.meanings.backbone

    def probabilities(self, pairs: Sequence[WordPair]) -> Float[np.ndarray, "rows 2"]:
        return self.head.probabilities(self._compared(pairs)[0])

    def explain(self, pairs: Sequence[WordPair]) -> list[dict[str, Any]]:
        scores, states = self._compared(pairs)
        words = top_words(self.backbone, states, [usage.target for usage in _usages(pairs)])
        return [
            {
                "prediction": self.classes[probabilities.argmax()],
                "confidence": float(probabilities.max()),
                "similarity": float(scores[row, 0]),
                "substitutes1": words[2 * row],
                "substitutes2": words[2 * row + 1],
            }
            for row, probabilities in enumerate(self.head.probabilities(scores))
        ]

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        meanings = self.meanings
        recipe: dict[str, Any] = {"templates": list(meanings.templates), "depth": meanings.depth}
        recipe |= {"similarity": self.measure, "dominant": self.dominant}
        spread = {} if meanings.spread is None else {"spread": meanings.spread}
        return recipe, self.head._asdict() | spread

    @classmethod
    def restore(
        cls, backbone: Backbone, classes: list[Label], recipe: dict[str, Any], arrays: Arrays
    ) -> Self:
        meanings = SenseEmbedder(
            backbone, recipe["templates"], recipe["depth"], arrays.get("spread")
        )
        head = Logistic(arrays["weights"], arrays["bias"])
        return cls(meanings, recipe["similarity"], recipe["dominant"], head, classes)

    def _compared(self, pairs: Sequence[WordPair]) -> tuple[Scores, Vectors]:
        check_not_forked()
        vectors, states = self.meanings(_usages(pairs))
        return _similarities(self.measure, self.dominant, vectors), states


def _usages(pairs: Sequence[WordPair]) -> list[Usage]:
    return [usage for pair in pairs for usage in pair]


def _similarities(measure: str, dominant: int, vectors: Vectors) -> Scores:
    pairs = vectors.reshape(-1, 2, vectors.shape[1])
    return in_blocks(lambda x: compare(measure, x[:, :1], x[:, 1:], dominant), pairs)
