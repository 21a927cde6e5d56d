"""The one rule from probabilities to answers, for Python and the command alike."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from metaprompter_jax.errors import InputError


class Answers(NamedTuple):
    labels: Shaped[np.ndarray, " texts"]
    confidence: Float[np.ndarray, " texts"]

    def rows(self) -> list[dict[str, Any]]:
        found = zip(self.labels.tolist(), self.confidence.tolist(), strict=True)
        return [{"prediction": label, "confidence": confidence} for label, confidence in found]


@dataclasses.dataclass(frozen=True)
class DecisionRule:
    """The likeliest class, or `unknown` where its probability is below the minimum."""

    min_confidence: float | None = None
    unknown: Any = None

    def __post_init__(self) -> None:
        if self.min_confidence is not None and not 0 <= self.min_confidence <= 1:
            raise InputError(f"min_confidence must be from 0 to 1, not {self.min_confidence}.")

    def __call__(
        self,
        classes: Shaped[np.ndarray, " classes"],
        probabilities: Float[np.ndarray, "texts classes"],
    ) -> Answers:
        labels, confidence = classes[probabilities.argmax(axis=1)], probabilities.max(axis=1)
        if self.min_confidence is not None:
            labels = labels.astype(object)
            labels[confidence < self.min_confidence] = self.unknown
        return Answers(labels, confidence)
