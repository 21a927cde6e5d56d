"""Weighs views by how well their sum predicts held-out examples, and sums them into one map.

Novelty and the factors on the scores make the largest probability a confidence. They change no
prediction.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.optimize
from jaxtyping import Float, Int
from scipy.special import expit, log_softmax, softmax

from metaprompter_jax.auto.views import Inputs, Labels, LinearFit, Prior, View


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
        self, sure: Float[np.ndarray, "texts classes"], cosines: Float[np.ndarray, "texts classes"]
    ) -> Float[np.ndarray, "texts classes"]:
        # Below one, so that the order of the classes stays.
        share = 0.99 * expit((self.edge - cosines.max(axis=1, keepdims=True)) / self.softness)
        return (1 - share) * sure + share / sure.shape[1]

    def compensation(
        self,
        log_probs: Float[np.ndarray, "checked classes"],
        cosines: Float[np.ndarray, "checked classes"],
    ) -> float:
        """The factor on the scores that gives the examples back the confidence that this takes."""
        factors, wanted = np.linspace(1, 1.5, 11), np.exp(log_probs).max(axis=1).mean()
        reached = [
            self.flatten(softmax(factor * log_probs, axis=1), cosines).max(axis=1).mean()
            for factor in factors
        ]
        return float(np.interp(wanted, reached, factors))


def full_class_factor(labels: Labels) -> float:
    """The factor on the scores for new texts, which meet a class with no example left out."""
    return 1 + 0.6 / labels.sizes[labels.truth].mean() if len(labels.checked) else 1


Views = list[tuple[str, View]]
"""Each with the name of the source whose inputs it scores."""


class Weighing(NamedTuple):
    weights: Float[np.ndarray, " views"]
    log_probs: Float[np.ndarray, "checked classes"]
    cost: float
    """The summed log loss, with the priors' penalty."""


def weigh(
    held_out: Float[np.ndarray, "views checked classes"],
    truth: Int[np.ndarray, " checked"],
    priors: list[Prior],
) -> Weighing:
    """The likeliest weights, none negative, for softmax(sum_v w_v scores_v).

    Their overall size is the temperature, so this also calibrates the probabilities.
    """
    means, deviations = np.array(priors, float).T
    rows = np.arange(len(truth))
    of_truth = held_out[:, rows, truth].sum(axis=1)

    def log_probs(weights: np.ndarray) -> np.ndarray:
        return log_softmax(np.tensordot(weights, held_out, 1), axis=1)

    def cost(z: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_probs(means + deviations * z)
        slope = np.tensordot(held_out, np.exp(logs), 2) - of_truth
        return z @ z / 2 - logs[rows, truth].sum(), z + deviations * slope

    bounds = [(least, None) for least in -means / deviations]
    best = scipy.optimize.minimize(cost, np.zeros(len(means)), jac=True, bounds=bounds)
    weights = np.maximum(means + deviations * best.x, 0)
    return Weighing(weights, log_probs(weights), float(best.fun))


def weigh_views(views: Views, labels: Labels) -> Weighing:
    held_out = np.stack([view.fit.held_out for _, view in views])
    return weigh(held_out, labels.truth, [view.prior for _, view in views])


class Ensemble(NamedTuple):
    weights: dict[str, Float[np.ndarray, "_size classes"]]
    """By source. One whose views all have no weight is left out, and need not read a new text."""
    bias: Float[np.ndarray, " classes"]
    novelty: Novelty | None
    """It reads the inputs of the first source, which is never left out."""

    @classmethod
    def of(cls, views: Views, weighing: Weighing, labels: Labels) -> "Ensemble":
        scaled, novelty = weighing.weights * full_class_factor(labels), None
        first = views[0][0]
        for source, view in views:
            if view.tells_novelty and source == first and len(labels.checked):
                novelty = Novelty.of(view.fit)
                scaled *= novelty.compensation(weighing.log_probs, view.fit.held_out)
        weights: dict[str, np.ndarray] = {}
        for (source, view), weight in zip(views, scaled, strict=True):
            if weight > 0 or source == first:
                weights[source] = weights.get(source, 0) + weight * view.fit.weights
        return cls(weights, scaled @ np.stack([view.fit.bias for _, view in views]), novelty)

    def shares(
        self, inputs: Mapping[str, Inputs], typical: Mapping[str, np.ndarray]
    ) -> dict[str, Float[np.ndarray, " texts"]]:
        """Each source's part in the lead of a text's answer over the next class."""
        top = np.argsort(self.probabilities(inputs), axis=1)[:, -2:]
        scores = {name: (inputs[name] - typical[name]) @ own for name, own in self.weights.items()}
        leads = {
            name: np.diff(np.take_along_axis(x, top, 1))[:, 0].clip(0) for name, x in scores.items()
        }
        return {name: lead / np.maximum(sum(leads.values()), 1e-9) for name, lead in leads.items()}

    def probabilities(self, inputs: Mapping[str, Inputs]) -> Float[np.ndarray, "texts classes"]:
        scores = sum(inputs[source] @ weights for source, weights in self.weights.items())
        sure, first = softmax(scores + self.bias, axis=1), next(iter(inputs.values()))
        return self.novelty.flatten(sure, first @ self.novelty.means) if self.novelty else sure
