"""Weighs views by how well their sum predicts held-out examples, and sums them into one map.

Novelty and the factors on the scores make the largest probability a confidence. They change no
prediction.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
from jaxtyping import Float, Int
from scipy.special import expit, log_softmax, softmax

from metaprompter_jax.auto.views import Inputs, Labels, LinearFit, Prior, View

_MOST_STEPS = 30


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
    sizes = np.bincount(labels.ids[labels.distinct], minlength=labels.classes)
    return 1 + 0.6 / sizes[labels.truth].mean() if len(labels.checked) else 1.0


Views = list[tuple[str, View]]
"""Each with the name of the source whose inputs it scores."""


class Weighing(NamedTuple):
    weights: Float[np.ndarray, " views"]
    log_probs: Float[np.ndarray, "checked classes"]
    cost: float
    """The summed log loss, with the priors' penalty."""
    curvature: Float[np.ndarray, "views views"]
    """The cost's Hessian, through which the priors are meta-learned."""


def weigh(
    held_out: Float[np.ndarray, "views checked classes"],
    truth: Int[np.ndarray, " checked"],
    priors: Sequence[Prior],
    votes: Float[np.ndarray, " checked"] | None = None,
) -> Weighing:
    """The likeliest weights, none negative, for softmax(sum_v w_v scores_v), by Newton's method.

    Their overall size is the temperature, so this also calibrates the probabilities.
    """
    means, deviations = np.array(priors, float).T
    rows, flat = np.arange(len(truth)), held_out.reshape(len(held_out), -1)
    votes = np.ones(len(truth)) if votes is None else votes

    def at(weights: np.ndarray) -> Weighing:
        logs = log_softmax((weights @ flat).reshape(held_out.shape[1:]), axis=1)
        cost = np.sum(((weights - means) / deviations) ** 2) / 2 - votes @ logs[rows, truth]
        return Weighing(weights, logs, float(cost), np.diag(deviations**-2))

    best = at(means)
    for _ in range(_MOST_STEPS):
        weighted = held_out * (np.exp(best.log_probs) * votes[:, None])
        expected = weighted.sum(axis=2)
        slope = expected.sum(axis=1) - held_out[:, rows, truth] @ votes
        slope += (best.weights - means) / deviations**2
        curvature = weighted.reshape(flat.shape) @ flat.T - (expected / votes) @ expected.T
        curvature += best.curvature
        # The exact minimum of the quadratic model, within the bounds.
        root = np.linalg.cholesky(curvature)
        aim = scipy.optimize.nnls(root.T, np.linalg.solve(root, curvature @ best.weights - slope))[
            0
        ]
        tries = (at(best.weights + (aim - best.weights) / 2**halved) for halved in range(20))
        if slope @ (best.weights - aim) < 1e-9:
            break
        best = next((own for own in tries if own.cost < best.cost), best)
    return best._replace(curvature=curvature)


def weigh_views(views: Views, labels: Labels) -> Weighing:
    held_out = np.stack([view.fit.held_out for _, view in views])
    return weigh(held_out, labels.truth, [view.prior for _, view in views], labels.votes)


class Ensemble(NamedTuple):
    weights: dict[str, Float[np.ndarray, "_size classes"]]
    """By source. One whose views all have no weight is left out, and need not read a new text."""
    bias: Float[np.ndarray, " classes"]
    novelty: Novelty | None
    """It reads the inputs of the first source, which is never left out."""

    @classmethod
    def of(
        cls, views: Views, weighing: Weighing, labels: Labels, sharpening: float = 1.0
    ) -> "Ensemble":
        scaled, novelty = weighing.weights * full_class_factor(labels) * sharpening, None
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
