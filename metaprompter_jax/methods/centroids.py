"""Similarity Prompting for classes: a text is described by its similarity to each class's mean."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from metaprompter_jax.methods.blocks import in_blocks
from metaprompter_jax.methods.logistic import Logistic, fit_logistic
from metaprompter_jax.methods.similarity import compare, dominant_dimension

Features = Float[np.ndarray, "texts hidden"]


class CentroidRule(NamedTuple):
    measure: str
    centroids: Float[np.ndarray, "classes hidden"]
    dominant: int
    head: Logistic

    def probabilities(self, features: Features) -> Float[np.ndarray, "texts classes"]:
        scores = _similarities(self.measure, self.centroids, self.dominant, features)
        return self.head.probabilities(scores)


def fit_centroids(
    measure: str, features: Features, class_ids: Int[np.ndarray, " texts"]
) -> CentroidRule:
    """Features are averaged as they are: Spearman ranks the centroids afterwards."""
    centroids = np.stack([features[class_ids == i].mean(axis=0) for i in np.unique(class_ids)])
    dominant = dominant_dimension(features)
    head = fit_logistic(_similarities(measure, centroids, dominant, features), class_ids)
    return CentroidRule(measure, centroids, dominant, head)


def _similarities(
    measure: str, centroids: Float[np.ndarray, "classes hidden"], dominant: int, features: Features
) -> Float[np.ndarray, "texts classes"]:
    return in_blocks(lambda x: compare(measure, x[:, None], centroids[None], dominant), features)
