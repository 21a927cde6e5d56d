"""Views: linear classifiers whose leave-one-out scores have a closed form.

They are solved once, on matrices of any shape, so they use NumPy and compile nothing.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int

Inputs = Float[np.ndarray, "examples size"]

MOST_CHECKED = 5000
_MOST_SCORES = 5_000_000
# Leaving out a group solves a system of its size.
_LARGEST_GROUP = 1000
MOST_LANDMARKS = 2048
_MOST_KERNEL_VALUES = 50_000_000
_JITTER = 1e-4
LEAST_SPREAD = 0.05


class Labels(NamedTuple):
    ids: Int[np.ndarray, " examples"]
    """Each example's class, or its rarest tag. One that has none gets the number of classes."""
    classes: int
    groups: Int[np.ndarray, " examples"]
    """The same for examples of one class that repeat one another."""
    checked: Int[np.ndarray, " checked"]
    """The first example of each group that is left out in its turn. Its class has another group."""
    weights: Float[np.ndarray, " examples"]
    """How many times each example counts."""
    tags: Any = None
    """Where an example may have several classes: a sparse matrix of (examples, classes)."""

    @classmethod
    def of(
        cls,
        ids: Int[np.ndarray, " examples"],
        classes: int,
        groups: Int[np.ndarray, " examples"] | None = None,
        weights: Float[np.ndarray, " examples"] | None = None,
        tags: Any = None,
    ) -> "Labels":
        own = np.arange(len(ids)) if groups is None else groups
        _, rows, numbers, sizes = np.unique(own, True, True, True)
        has_others = np.bincount(ids[rows], minlength=classes)[ids[rows]] > 1
        if tags is not None:
            # A tag's only example shows what its name is worth.
            has_others[:] = len(rows) > 1
        rows = np.sort(rows[has_others & (sizes <= _LARGEST_GROUP)])
        if len(rows) > (
            most := min(
                MOST_CHECKED, (_MOST_SCORES if tags is None else _MOST_SCORES // 5) // classes
            )
        ):
            rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
        counts = np.ones(len(ids)) if weights is None else weights
        return cls(ids, classes, numbers, rows, counts, tags)

    @classmethod
    def of_members(
        cls,
        members: scipy.sparse.csr_array,
        are_tags: bool,
        groups: Int[np.ndarray, " examples"],
        weights: Float[np.ndarray, " examples"],
    ) -> "Labels":
        (count, classes), (rows, columns) = members.shape, members.nonzero()
        order, ids = (
            np.argsort(-members.sum(axis=0)[columns], kind="stable"),
            np.full(count, classes),
        )
        ids[rows[order]] = columns[order]  # The last one to be written stays.
        return cls.of(ids, classes, groups, weights, members if are_tags else None)

    @property
    def members(self) -> scipy.sparse.csr_array:
        """Of (examples, classes): 1 where the example has the class."""
        if self.tags is not None:
            return self.tags
        rows = np.flatnonzero(self.in_scope)
        shape = (len(self.ids), self.classes)
        return scipy.sparse.csr_array((np.ones(len(rows)), (rows, self.ids[rows])), shape)

    @property
    def in_scope(self) -> Bool[np.ndarray, " examples"]:
        return self.ids < self.classes

    @property
    def repeated(self) -> dict[int, np.ndarray]:
        """By its place among the checked, the examples of each group that has several."""
        own = self.groups[self.checked]
        several = np.flatnonzero(np.bincount(self.groups)[own] > 1) if len(own) else ()
        return {int(place): np.flatnonzero(self.groups == own[place]) for place in several}

    @property
    def sizes(self) -> Int[np.ndarray, " classes"]:
        return np.bincount(self.members.indices, minlength=self.classes)

    @property
    def masses(self) -> Float[np.ndarray, " classes"]:
        """Each class's summed weight."""
        return self.members.T @ self.weights

    @property
    def distinct(self) -> Int[np.ndarray, " groups"]:
        """The first example of each group."""
        return np.sort(np.unique(self.groups, return_index=True)[1])

    @property
    def votes(self) -> Float[np.ndarray, " checked"]:
        """How much each checked example says about the views. No group counts more than once."""
        return np.minimum(np.bincount(self.groups, self.weights)[self.groups[self.checked]], 1.0)

    @property
    def truth(self) -> Int[np.ndarray, " checked"]:
        return self.ids[self.checked]

    @property
    def targets(self) -> Bool[np.ndarray, "checked classes"]:
        return self.members[self.checked].toarray() > 0

    def sums(self, x: Inputs) -> Float[np.ndarray, "classes size"]:
        """Weighted."""
        return (self.members * self.weights[:, None]).T.tocsr() @ x


class LinearFit(NamedTuple):
    """Scores a text as `x @ weights + bias`."""

    weights: Float[np.ndarray, "size classes"]
    bias: Float[np.ndarray, " classes"]
    held_out: Float[np.ndarray, "checked classes"]
    """Each checked example's scores, had its group not been among the examples."""

    def placed(self, start: int, size: int) -> "LinearFit":
        """For inputs of `size` columns, of which its own begin at `start`."""
        after = size - start - len(self.weights)
        return self._replace(weights=np.pad(self.weights, ((start, after), (0, 0))))


class Prior(NamedTuple):
    """A normal belief about a view's weight. It decides wherever examples are too few to."""

    mean: float
    deviation: float


class View(NamedTuple):
    key: str
    """What the recipe knows it by, among its source's views."""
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
    left_out = labels.weights[labels.checked, None] * checked
    for place, rows in labels.repeated.items():
        left_out[place] = labels.weights[rows] @ x[rows]
    places, own = np.nonzero(labels.targets)
    others = sums[own] - left_out[places]
    # Of a class with no name and no other example, only rounding errors are left.
    others *= np.linalg.norm(others, axis=1, keepdims=True) > 1e-6
    held_out[places, own] = np.sum(checked[places] * unit_rows(others), axis=1)
    return LinearFit(means.T, np.zeros(labels.classes), held_out)


def nearest(x: Inputs, labels: Labels, rows: Int[np.ndarray, " rows"]) -> LinearFit:
    """For unit vectors: the cosine with each of those examples, or with a stranger if held out."""
    cosines = x[labels.checked] @ x[rows].T
    is_own = labels.groups[labels.checked, None] == labels.groups[None, rows]
    usual = cosines[~is_own].mean() if not is_own.all() else 0.0
    return LinearFit(x[rows].T, np.zeros(len(rows)), np.where(is_own, usual, cosines))


def ridge(x: Inputs, labels: Labels, penalty: float) -> LinearFit:
    """Ridge regression onto 1 for an example's classes, with an intercept, less their shares.

    With the shares left in, an example's own class would look rarer for its being held out.
    """
    counts, masses, total = labels.weights, labels.masses, labels.weights.sum()
    mean, roots = _mean(x, labels), np.sqrt(counts)[:, None]
    scaled = x - mean
    scaled *= roots
    if len(x) <= x.shape[1]:
        inverse = _solve(scaled @ scaled.T, penalty, scaled)
    else:
        inverse = _solve(scaled.T @ scaled, penalty, scaled.T).T
    inverse /= roots
    weights = labels.sums(inverse).T
    centred = x[labels.checked] - mean
    targets, left_out = labels.targets, counts[labels.checked]
    leverage = left_out * (1 / total + np.sum(centred * inverse[labels.checked], axis=1))
    errors = (targets - centred @ weights - masses / total) / (1 - leverage[:, None])
    for place, rows in labels.repeated.items():
        hat = (1 / total + (x[rows] - mean) @ inverse[rows].T) * counts[rows]
        own = targets[place] - (x[rows] - mean) @ weights - masses / total
        errors[place] = np.linalg.solve(np.eye(len(rows)) - hat, own)[0]
        left_out[place] = counts[rows].sum()
    shares = (masses - left_out[:, None] * targets) / (total - left_out[:, None])
    return LinearFit(weights, -mean @ weights, targets - errors - shares)


def kernel_ridge(
    kernel: Float[np.ndarray, "examples landmarks"],
    among: Float[np.ndarray, "landmarks landmarks"],
    labels: Labels,
    penalty: float,
) -> LinearFit:
    """For inputs that are a text's kernel values with the landmarks, by Nyström's method.

    Where every example is a landmark, this is exactly kernel ridge regression.
    """
    # Two landmarks may be read alike.
    root = scipy.linalg.cholesky(among + _JITTER * np.eye(len(among)), lower=True)
    fit = ridge(scipy.linalg.solve_triangular(root, kernel.T, lower=True).T, labels, penalty)
    return fit._replace(weights=scipy.linalg.solve_triangular(root.T, fit.weights))


def landmark_rows(labels: Labels) -> Int[np.ndarray, " landmarks"]:
    """Distinct examples, from each class in turn. Large files get fewer, to bound the memory."""
    rows = np.random.default_rng(0).permutation(labels.distinct)
    rows = rows[np.argsort(labels.ids[rows], kind="stable")]
    turns = np.arange(len(rows)) - np.searchsorted(labels.ids[rows], labels.ids[rows])
    count = min(MOST_LANDMARKS, _MOST_KERNEL_VALUES // max(len(labels.ids), 1))
    return np.sort(rows[np.argsort(turns, kind="stable")[:count]])


def standardised_ridge(x: Inputs, labels: Labels, penalty: float) -> LinearFit:
    variance = _mean(np.square(x - _mean(x, labels)), labels)
    # A few examples misjudge a dimension's spread, so it is pulled towards the usual one.
    # Where all are alike, the floor keeps rounding errors from passing for features.
    usual = max(np.median(variance) / 2, 1e-5 * np.mean(np.square(x[:1000])))
    scale = 1 / np.sqrt((variance + usual + 1e-8) * x.shape[1])
    fit = ridge(x * scale, labels, penalty)
    return fit._replace(weights=scale[:, None] * fit.weights)


def calibrated(x: Inputs, labels: Labels, vectors: Float[np.ndarray, "classes size"]) -> LinearFit:
    """Products with given vectors, less their mean over the classes' examples.

    While a class has no example, that mean would count against all the others, so it is not taken.
    """
    bias = np.zeros(labels.classes)
    if labels.tags is not None and len(x):
        bias = -vectors @ _mean(x, labels)
    elif labels.sizes.all():
        bias = -vectors @ (labels.sums(x) / labels.masses[:, None]).mean(axis=0)
    return LinearFit(vectors.T, bias, x[labels.checked] @ vectors.T + bias)


def class_sizes(x: Inputs, labels: Labels) -> LinearFit:
    """The log of each class's size, whatever the text."""
    masses = np.tile(labels.masses, (len(labels.checked), 1))
    if labels.tags is not None:
        # Many tags have an example or two, which would otherwise vouch for themselves.
        own = np.bincount(labels.groups, labels.weights)[labels.groups[labels.checked]]
        masses -= own[:, None] * labels.targets
    weights = np.zeros((x.shape[1], labels.classes))
    return LinearFit(weights, np.log1p(labels.masses), np.log1p(masses))


def spread_of(x: Inputs) -> float:
    """How far apart embeddings lie, as a share of the usual. Encoders differ by five times."""
    if (count := len(x)) < 2:
        return 1.0
    total = x.sum(axis=0, dtype=float)
    mean_cosine = (total @ total - count) / (count * (count - 1))
    return max(float(1 - mean_cosine) / 0.85, LEAST_SPREAD)


def _mean(x: Inputs, labels: Labels) -> Float[np.ndarray, " size"]:
    return labels.weights @ x / labels.weights.sum()


def _solve(gram: np.ndarray, penalty: float, right: np.ndarray) -> np.ndarray:
    return scipy.linalg.solve(gram + penalty * np.eye(len(gram)), right, assume_a="pos")


def unit_rows(x: Inputs) -> Inputs:
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-9)
