"""What makes `auto`'s largest probability a confidence. Nothing here changes a prediction."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import expit, softmax

from metaprompter_jax.methods.views import Labels, View


class Doubt(NamedTuple):
    """Flattens the probabilities of a text that is far less like any class than the examples are.

    A softmax alone is sure of itself whenever one class is the least bad.
    """

    means: Float[np.ndarray, "size classes"]
    edge: Float[np.ndarray, ""]
    softness: Float[np.ndarray, ""]

    @classmethod
    def of(cls, view: View) -> "Doubt":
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
        """The factor on the scores that gives the examples back the confidence that doubt takes."""
        factors, wanted = np.linspace(1, 1.5, 11), np.exp(log_probs).max(axis=1).mean()
        reached = [
            self.flatten(softmax(factor * log_probs, axis=1), cosines).max(axis=1).mean()
            for factor in factors
        ]
        return float(np.interp(wanted, reached, factors))


def full_class_factor(labels: Labels) -> float:
    """The factor on the scores for new texts, which meet a class with no example left out."""
    return 1 + 0.6 / labels.sizes[labels.truth].mean() if len(labels.checked) else 1
