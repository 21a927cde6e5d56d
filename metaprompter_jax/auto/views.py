"""Views: linear classifiers whose leave-one-out scores have a closed form.

They are solved once, on matrices of any shape, so they use NumPy and compile nothing.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
from jaxtyping import Float, Int

Inputs = Float[np.ndarray, "examples size"]

MOST_CHECKED = 5000
# Leaving out a group solves a system of its size.
_LARGEST_GROUP = 1000


class Labels(NamedTuple):
    ids: Int[np.ndarray, " examples"]
    classes: int
    groups: Int[np.ndarray, " examples"]
    """The same for examples of one class that repeat one another."""
    checked: Int[np.ndarray, " checked"]
    """The first example of each group that is left out in its turn. Its class has another group."""

    @classmethod
    def of(
        cls,
        ids: Int[np.ndarray, " examples"],
        classes: int,
        groups: Int[np.ndarray, " examples"] | None = None,
    ) -> "Labels":
        own = np.arange(len(ids)) if groups is None else groups
        _, rows, numbers, sizes = np.unique(own, True, True, True)
        has_others = np.bincount(ids[rows], minlength=classes)[ids[rows]] > 1
        rows = np.sort(rows[has_others & (sizes <= _LARGEST_GROUP)])
        if len(rows) > MOST_CHECKED:
            rows = np.sort(np.random.default_rng(0).choice(rows, MOST_CHECKED, replace=False))
        return cls(ids, classes, numbers, rows)

    @property
    def repeated(self) -> dict[int, np.ndarray]:
        """By its place among the checked, the examples of each group that has several."""
        own = self.groups[self.checked]
        several = np.flatnonzero(np.bincount(self.groups)[own] > 1) if len(own) else ()
        return {int(place): np.flatnonzero(self.groups == own[place]) for place in several}

    @property
    def sizes(self) -> Int[np.ndarray, " classes"]:
        return np.bincount(self.ids, minlength=self.classes)

    @property
    def truth(self) -> Int[np.ndarray, " checked"]:
        return self.ids[self.checked]

    def sums(self, x: Inputs) -> Float[np.ndarray, "classes size"]:
        cells = (self.ids, np.arange(len(x)))
        return scipy.sparse.csr_array((np.ones(len(x)), cells), (self.classes, len(x))) @ x


class LinearFit(NamedTuple):
    """Scores a text as `x @ weights + bias`."""

    weights: Float[np.ndarray, "size classes"]
    bias: Float[np.ndarray, " classes"]
    held_out: Float[np.ndarray, "checked classes"]
    """Each checked example's scores, had its group not been among the examples."""

    def padded(self, before: int, after: int) -> "LinearFit":
        """For inputs with that many other columns on each side."""
        return self._replace(weights=np.pad(self.weights, ((before, after), (0, 0))))


class Prior(NamedTuple):
    """A normal belief about a view's weight. It decides wherever examples are too few to."""

    mean: float
    deviation: float


class View(NamedTuple):
    title: str
    """For the report alone."""
    prior: Prior
    fit: LinearFit
    tells_novelty: bool = False
    """Its scores are cosines with the classes, so they are all low for a text that is off topic."""


def class_means(x: Inputs, labels: Labels, names: Float[np.ndarray, "classes size"]) -> LinearFit:
    """For unit vectors: the cosine with the mean of a class's examples and its name."""
    sums, checked = labels.sums(x) + names, x[labels.checked]
    means = unit_rows(sums)
    held_out = checked @ means.T
    others = sums[labels.truth] - checked
    for place, rows in labels.repeated.items():
        others[place] -= x[rows[1:]].sum(axis=0)
    own = np.sum(checked * unit_rows(others), axis=1)
    held_out[np.arange(len(own)), labels.truth] = own
    return LinearFit(means.T, np.zeros(labels.classes), held_out)


def ridge(x: Inputs, labels: Labels, penalty: float) -> LinearFit:
    """Ridge regression onto one-hot classes, with a free intercept, less each class's share.

    With the shares left in, an example's own class would look rarer for its being held out.
    """
    count, size = x.shape
    mean = x.mean(axis=0, dtype=np.float64)
    centred = x - mean
    if count <= size:
        inverse = _solve(centred @ centred.T, penalty, centred)
    else:
        inverse = _solve(centred.T @ centred, penalty, centred.T).T
    weights = labels.sums(inverse).T
    targets = labels.truth[:, None] == np.arange(labels.classes)
    leverage = 1 / count + np.sum(centred * inverse, axis=1)[labels.checked, None]
    residuals = targets - centred[labels.checked] @ weights - labels.sizes / count
    errors, left_out = residuals / (1 - leverage), np.ones((len(targets), 1))
    for place, rows in labels.repeated.items():
        hat = 1 / count + centred[rows] @ inverse[rows].T
        own = targets[place] - centred[rows] @ weights - labels.sizes / count
        errors[place], left_out[place] = np.linalg.solve(np.eye(len(rows)) - hat, own)[0], len(rows)
    shares = (labels.sizes - left_out * targets) / np.maximum(count - left_out, 1)
    return LinearFit(weights, -mean @ weights, targets - errors - shares)


def standardised_ridge(x: Inputs, labels: Labels, penalty: float) -> LinearFit:
    variance = x.var(axis=0, dtype=np.float64)
    # A few examples misjudge a dimension's spread, so it is pulled towards the usual one.
    scale = 1 / np.sqrt((variance + np.median(variance) / 2 + 1e-8) * x.shape[1])
    fit = ridge(x * scale, labels, penalty)
    return fit._replace(weights=scale[:, None] * fit.weights)


def calibrated(x: Inputs, labels: Labels, vectors: Float[np.ndarray, "classes size"]) -> LinearFit:
    """Products with given vectors, less their mean over the classes' examples, if there are any."""
    sizes = labels.sizes
    means = labels.sums(x)[sizes > 0] / sizes[sizes > 0, None]
    bias = -vectors @ means.sum(axis=0) / max(len(means), 1)
    return LinearFit(vectors.T, bias, x[labels.checked] @ vectors.T + bias)


def class_sizes(x: Inputs, labels: Labels) -> LinearFit:
    """The log of each class's size, whatever the text."""
    bias = np.log1p(labels.sizes)
    return LinearFit(
        np.zeros((x.shape[1], labels.classes)), bias, np.tile(bias, (len(labels.checked), 1))
    )


def _solve(gram: np.ndarray, penalty: float, right: np.ndarray) -> np.ndarray:
    return scipy.linalg.solve(gram + penalty * np.eye(len(gram)), right, assume_a="pos")


def unit_rows(x: Inputs) -> Inputs:
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-9)
