"""Weighs views by how well their sum predicts the examples that were left out."""

from typing import NamedTuple

import numpy as np
import scipy.optimize
from jaxtyping import Float, Int
from scipy.special import log_softmax


class Prior(NamedTuple):
    """A normal belief about a view's weight. It decides wherever examples are too few to."""

    mean: float
    deviation: float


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
