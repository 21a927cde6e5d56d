"""The small linear classifier that turns similarities into class probabilities."""

import warnings
from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Float, Int

from metaprompter_jax.methods.similarity import compare, dominant_dimension
from metaprompter_jax.models.ops import in_blocks

Scores = Float[np.ndarray, "rows scores"]
HostFeatures = Float[np.ndarray, "texts hidden"]


class Logistic(NamedTuple):
    weights: Float[np.ndarray, "classes scores"]
    bias: Float[np.ndarray, " classes"]

    def probabilities(self, scores: Scores) -> Float[np.ndarray, "rows classes"]:
        return scipy.special.softmax(scores @ self.weights.T + self.bias, axis=1)


def fit_logistic(
    scores: Scores,
    class_ids: Int[np.ndarray, " rows"],
    shares: Float[np.ndarray, " rows"] | None = None,
) -> Logistic:
    """Fits P(y | s) = softmax(W s + b) as the paper does, with no penalty and no scaling."""
    from sklearn.linear_model import LogisticRegression  # Slow to import, and only for fitting.

    model = LogisticRegression(C=np.inf, solver="newton-cg")
    with warnings.catch_warnings():
        # A few examples are often separable. There is no optimum then, and the solver says so.
        warnings.simplefilter("ignore")
        model.fit(scores.astype(np.float64), class_ids, shares)
    weights, bias = model.coef_, model.intercept_
    if len(model.classes_) == 2:
        weights, bias = np.concatenate([0 * weights, weights]), np.append(0.0, bias)
    return Logistic(weights, bias)


def fit_platt(scores: Scores, class_ids: Int[np.ndarray, " rows"]) -> Logistic:
    """Fits two classes, trusting each of a class's n labels to (n + 1) / (n + 2) (Platt, 1999).

    A few separable examples then give modest confidence, where `fit_logistic` gives 0 or 1.
    """
    doubt = 1 / (np.bincount(class_ids)[class_ids] + 2)
    both = np.concatenate([class_ids, 1 - class_ids])
    return fit_logistic(np.tile(scores, (2, 1)), both, np.concatenate([1 - doubt, doubt]))


class CentroidRule(NamedTuple):
    measure: str
    centroids: Float[np.ndarray, "classes hidden"]
    dominant: int
    head: Logistic

    def probabilities(self, features: HostFeatures) -> Float[np.ndarray, "texts classes"]:
        scores = _similarities(self.measure, self.centroids, self.dominant, features)
        return self.head.probabilities(scores)


def fit_centroids(
    measure: str, features: HostFeatures, class_ids: Int[np.ndarray, " texts"]
) -> CentroidRule:
    """Fits a logistic model on each text's similarities to the classes' mean features.

    Features are averaged as they are: Spearman ranks the centroids afterwards.
    """
    centroids = np.stack([features[class_ids == i].mean(axis=0) for i in np.unique(class_ids)])
    dominant = dominant_dimension(features)
    head = fit_logistic(_similarities(measure, centroids, dominant, features), class_ids)
    return CentroidRule(measure, centroids, dominant, head)


def _similarities(
    measure: str,
    centroids: Float[np.ndarray, "classes hidden"],
    dominant: int,
    features: HostFeatures,
) -> Float[np.ndarray, "texts classes"]:
    return in_blocks(lambda x: compare(measure, x[:, None], centroids[None], dominant), features)
