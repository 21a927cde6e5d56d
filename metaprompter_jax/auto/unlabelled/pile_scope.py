"""What a pile says about the scope: where the classes lie, and where texts gather without one."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit, logit, softmax

from metaprompter_jax.auto.unlabelled.space import Points
from metaprompter_jax.auto.views import EncodedLabels, unit_rows

_WEIGHT = 8  # Of each term, as of the examples' own class means.
# In log-odds. An off-topic text that joined a class's mean would bring its like into scope.
_STRICTNESS = 3
_TYPICAL = 2  # The mean log-odds of being in scope, below which a cluster may be off topic.
# A cluster with no example is off topic if its size would have given it this many.
_EXPECTED = 2
_USUAL_PRODUCT = 0.2  # A text that is less like every such cluster is not held to be near one.


class Guesses(NamedTuple):
    """What a classifier says of a pile."""

    scores: Float[np.ndarray, "texts classes"]
    in_scope: Float[np.ndarray, " texts"]


class Nearest(NamedTuple):
    """A weight times a point's largest product with some directions, or a floor."""

    weight: float
    directions: Float[np.ndarray, "count size"]
    floors: Float[np.ndarray, " count"]


class Clusters(NamedTuple):
    centres: Float[np.ndarray, "clusters directions"]
    ids: Int[np.ndarray, " texts"]

    @classmethod
    def of(cls, points: Points, classes: int) -> "Clusters":
        """Clusters by a few rounds of spherical k-means. The pile's order is already random."""
        centres = unit_rows(points[: max(min(2 * classes, len(points) // 10), 1)])
        for _ in range(5):
            ids, sums = (points @ centres.T).argmax(axis=1), np.zeros_like(centres)
            np.add.at(sums, ids, points)
            centres = unit_rows(sums)
        return cls(centres, ids)


def scope_terms(
    guesses: Guesses,
    points: Points,
    clusters: Clusters,
    examples: Float[np.ndarray, "examples directions"],
    labels: EncodedLabels,
) -> list[Nearest]:
    """Returns two terms: for being near a class's guessed mean, and against a stray cluster."""
    odds = logit(guesses.in_scope.clip(1e-9, 1 - 1e-9))
    shares = softmax(2 * guesses.scores, axis=1) ** 2 * expit(odds - _STRICTNESS)[:, None]
    means = unit_rows(shares.T.astype(np.float32) @ points + labels.sums(examples))
    count, real = len(clusters.centres), examples[labels.in_scope]
    sizes = np.bincount(clusters.ids, minlength=count)
    is_stray = (
        ~np.isin(np.arange(count), (real @ clusters.centres.T).argmax(axis=1))
        & (sizes * len(real) > _EXPECTED * len(points))
        & (np.bincount(clusters.ids, odds, count) < _TYPICAL * sizes)
    )
    strays = np.pad(clusters.centres[is_stray], ((0, 1), (0, 0)))
    floors = np.append(np.zeros(is_stray.sum()), _USUAL_PRODUCT)
    return [Nearest(_WEIGHT, means, np.zeros(len(means))), Nearest(-_WEIGHT, strays, floors)]
