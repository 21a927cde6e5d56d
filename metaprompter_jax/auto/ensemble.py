"""Sums the weighed views into one linear map.

Novelty and the factors on the scores make the largest probability a confidence. They change no
prediction.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import expit, softmax

from metaprompter_jax.auto.views import EncodedLabels, Inputs, LinearFit
from metaprompter_jax.auto.weighing import Views, Weighing

# Below one, so that the order of the classes stays.
MOST_FLATTENING = 0.99


class Novelty(NamedTuple):
    """Flattens the probabilities of a text that is far less like any class than the examples are.

    A softmax alone is sure of itself whenever one class is the least bad.
    """

    means: Float[np.ndarray, "size classes"]
    edge: Float[np.ndarray, ""]
    softness: Float[np.ndarray, ""]

    @classmethod
    def of(cls, view: LinearFit) -> "Novelty":
        nearest = view.held_out.max(axis=1)
        # A few examples may be alike by chance, hence the floor.
        deviation = max(nearest.std(), 0.2 * (1 - nearest.mean()), 1e-3)
        return cls(view.weights, nearest.mean() - 2 * deviation, np.array(deviation / 2))

    def flatten(
        self,
        probabilities: Float[np.ndarray, "texts classes"],
        cosines: Float[np.ndarray, "texts classes"],
    ) -> Float[np.ndarray, "texts classes"]:
        """Returns (1 - s) p + s / classes, for s = 0.99 sigmoid((edge - top cosine) / softness)."""
        share = MOST_FLATTENING * expit(
            (self.edge - cosines.max(axis=1, keepdims=True)) / self.softness
        )
        return (1 - share) * probabilities + share / probabilities.shape[1]

    def compensation(
        self,
        log_probs: Float[np.ndarray, "checked classes"],
        cosines: Float[np.ndarray, "checked classes"],
    ) -> float:
        """Finds the factor that gives the examples back the confidence that this takes."""
        factors, wanted = np.linspace(1, 1.5, 11), np.exp(log_probs).max(axis=1).mean()
        reached = [
            self.flatten(softmax(factor * log_probs, axis=1), cosines).max(axis=1).mean()
            for factor in factors
        ]
        return float(np.interp(wanted, reached, factors))


def full_class_factor(labels: EncodedLabels) -> float:
    """Returns 1 + 0.6 / class size, by which a new text's scores are multiplied.

    The weights were fitted on left-out examples, each of which met its class one short.
    """
    sizes = np.bincount(labels.ids[labels.distinct], minlength=labels.classes)
    met = sizes[labels.truth[labels.in_scope[labels.checked]]]
    return 1 + 0.6 / met.mean() if len(met) else 1.0


class Ensemble(NamedTuple):
    weights: dict[str, Float[np.ndarray, "_size classes"]]
    """By source. One whose views all have no weight is left out, and need not read a new text."""
    bias: Float[np.ndarray, " classes"]
    novelty: Novelty | None
    """It reads the inputs of the first source, which is never left out."""
    are_tags: bool = False

    @classmethod
    def of(
        cls,
        views: Views,
        weighing: Weighing,
        labels: EncodedLabels,
        sharpening: float = 1.0,
        flattens: bool = True,
    ) -> tuple["Ensemble", Float[np.ndarray, "checked classes"]]:
        """Sums the views, and gives the probabilities that the left-out examples would get."""
        scaled, first, are_tags = weighing.weights, views[0][0], labels.tags is not None
        novelty, held_out = None, np.exp(weighing.log_probs)
        if not are_tags:
            scaled = scaled * full_class_factor(labels) * sharpening
            means = [view.fit for source, view in views if view.tells_novelty and source == first]
            if means and flattens and len(labels.checked):
                novelty = Novelty.of(means[0])
                scaled *= novelty.compensation(weighing.log_probs, means[0].held_out)
            scores = np.stack([view.fit.held_out for _, view in views])
            held_out = softmax(np.tensordot(scaled, scores, 1), axis=1)
            held_out = novelty.flatten(held_out, means[0].held_out) if novelty else held_out
        weights: dict[str, np.ndarray] = {}
        for (source, view), weight in zip(views, scaled, strict=True):
            if weight > 0 or source == first:
                weights[source] = weights.get(source, 0) + weight * view.fit.weights
        bias = scaled @ np.stack([view.fit.bias for _, view in views]) + weighing.intercept
        return cls(weights, bias, novelty, are_tags), held_out

    def shares(
        self, inputs: Mapping[str, Inputs], typical: Mapping[str, np.ndarray]
    ) -> dict[str, Float[np.ndarray, " texts"]]:
        """Gives each source's part in the lead of a text's answer over the next class."""
        if len(self.bias) < 2:
            return {}
        top = np.argsort(self.probabilities(inputs), axis=1)[:, -2:]
        scores = {name: (inputs[name] - typical[name]) @ w for name, w in self.weights.items()}
        leads = {
            name: np.diff(np.take_along_axis(x, top, 1))[:, 0].clip(0) for name, x in scores.items()
        }
        return {name: lead / np.maximum(sum(leads.values()), 1e-9) for name, lead in leads.items()}

    def scores(self, inputs: Mapping[str, Inputs]) -> Float[np.ndarray, "texts classes"]:
        return sum(inputs[source] @ w for source, w in self.weights.items()) + self.bias

    def probabilities(self, inputs: Mapping[str, Inputs]) -> Float[np.ndarray, "texts classes"]:
        scores = self.scores(inputs)
        if self.are_tags:
            return expit(scores)
        plain, first = softmax(scores, axis=1), next(iter(inputs.values()))
        return self.novelty.flatten(plain, first @ self.novelty.means) if self.novelty else plain
