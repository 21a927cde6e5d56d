"""Views: linear classifiers whose leave-one-out scores have a closed form.

They are solved once, on matrices of any shape, so they use NumPy and compile nothing.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int

from metaprompter_jax.runtime.embeddings import unit_rows

Inputs = Float[np.ndarray, "examples size"]

_MOST_CHECKED = 5000  # More left-out examples would change the weights little.
_MOST_SCORES = 5_000_000  # Bounds the memory of a view's left-out scores.
_LARGEST_GROUP = 1000  # Leaving out a group solves a system of its size.
MOST_LANDMARKS = 2048  # Each new text is compared with them all.
_MOST_KERNEL_VALUES = 50_000_000  # Bounds the memory of the examples' kernel matrix.
_JITTER = 1e-4  # Keeps a kernel matrix positive definite where two landmarks are read alike.
LEAST_SPREAD = 0.05  # Keeps a scale finite where all examples are alike.
# A text can be read back from its embedding, so a classifier scores by means of so many.
NEIGHBOURS = 3


class EncodedLabels(NamedTuple):
    """The examples' labels as indices, and the plan for leaving examples out."""

    ids: Int[np.ndarray, " examples"]
    """Each example's class, or its rarest tag. One that has none gets the number of classes."""
    classes: int
    groups: Int[np.ndarray, " examples"]
    """The same for examples of one class that repeat one another."""
    checked: Int[np.ndarray, " checked"]
    """The first example of each group that is left out in its turn. Its class has another group."""
    weights: Float[np.ndarray, " examples"]
    """How many times each example counts."""
    tags: scipy.sparse.csr_array | None = None
    """Where an example may have several classes: a sparse matrix of (examples, classes)."""

    @classmethod
    def of(
        cls,
        ids: Int[np.ndarray, " examples"],
        classes: int,
        groups: Int[np.ndarray, " examples"] | None = None,
        weights: Float[np.ndarray, " examples"] | None = None,
        tags: scipy.sparse.csr_array | None = None,
    ) -> "EncodedLabels":
        groups = np.arange(len(ids)) if groups is None else groups
        _, rows, numbers, sizes = np.unique(
            groups, return_index=True, return_inverse=True, return_counts=True
        )
        has_others = np.bincount(ids[rows], minlength=classes)[ids[rows]] > 1
        if tags is not None:
            # A tag's only example shows what its name is worth.
            has_others[:] = len(rows) > 1
        rows = np.sort(rows[has_others & (sizes <= _LARGEST_GROUP)])
        most_scores = _MOST_SCORES if tags is None else _MOST_SCORES // 5
        if len(rows) > (most := min(_MOST_CHECKED, most_scores // classes)):
            rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
        counts = np.ones(len(ids)) if weights is None else weights
        return cls(ids, classes, groups=numbers, checked=rows, weights=counts, tags=tags)

    @classmethod
    def of_members(
        cls,
        members: scipy.sparse.csr_array,
        are_tags: bool,
        groups: Int[np.ndarray, " examples"],
        weights: Float[np.ndarray, " examples"],
    ) -> "EncodedLabels":
        """Encodes a 0/1 matrix of (examples, classes)."""
        (count, classes), (rows, columns) = members.shape, members.nonzero()
        order = np.argsort(-members.sum(axis=0)[columns], kind="stable")
        ids = np.full(count, classes)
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
        groups = self.groups[self.checked]
        several = np.flatnonzero(np.bincount(self.groups)[groups] > 1) if len(groups) else ()
        return {int(place): np.flatnonzero(self.groups == groups[place]) for place in several}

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
    def alone(self) -> Int[np.ndarray, " alone"]:
        """The first example of each real class that has only one group. With tags, none."""
        rows = self.distinct[self.in_scope[self.distinct] & (self.tags is None)]
        return rows[np.bincount(self.ids[rows])[self.ids[rows]] == 1]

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
        """Sums each class's examples, by their weights."""
        return (self.members * self.weights[:, None]).T.tocsr() @ x


class LinearFit(NamedTuple):
    """Scores a text as `x @ weights + bias`."""

    weights: Float[np.ndarray, "size classes"]
    bias: Float[np.ndarray, " classes"]
    held_out: Float[np.ndarray, "checked classes"]
    """Each checked example's scores, had its group not been among the examples."""

    def placed(self, start: int, size: int) -> "LinearFit":
        """Pads the weights for inputs of `size` columns, of which its own begin at `start`."""
        after = size - start - len(self.weights)
        return self._replace(weights=np.pad(self.weights, ((start, after), (0, 0))))


class Prior(NamedTuple):
    """A normal belief about a view's weight. It decides wherever examples are too few to."""

    mean: float
    deviation: float


class View(NamedTuple):
    key: str
    """What the hyperparameters know it by, among its source's views."""
    title: str
    """For the report alone."""
    prior: Prior
    fit: LinearFit
    tells_novelty: bool = False
    """Its scores are cosines with the classes, so they are all low for a text that is off topic."""


def class_means(
    x: Inputs, labels: EncodedLabels, names: Float[np.ndarray, "classes size"]
) -> LinearFit:
    """Scores unit vectors by their cosine with the mean of a class's examples and its name.

    score_c(x) = cos(x, name_c + Σ_i w_i x_i), over the examples i of class c. A left-out group
    is subtracted from the sum.
    """
    sums, checked = labels.sums(x) + names, x[labels.checked]
    means = unit_rows(sums)
    held_out = checked @ means.T
    left_out = labels.weights[labels.checked, None] * checked
    for place, rows in labels.repeated.items():
        left_out[place] = labels.weights[rows] @ x[rows]
    places, classes = np.nonzero(labels.targets)
    others = sums[classes] - left_out[places]
    # Of a class with no name and no other example, only rounding errors are left.
    others *= np.linalg.norm(others, axis=1, keepdims=True) > 1e-6
    held_out[places, classes] = np.sum(checked[places] * unit_rows(others), axis=1)
    return LinearFit(means.T, np.zeros(labels.classes), held_out)


def nearest(x: Inputs, labels: EncodedLabels, rows: Int[np.ndarray, " rows"]) -> LinearFit:
    """Scores unit vectors by their cosine with the mean of each set of neighbours among `rows`."""
    sets = _neighbour_sets(x[rows])
    sums, checked = sets @ x[rows], x[labels.checked]
    held_out = checked @ unit_rows(sums).T
    places, members = np.nonzero(labels.groups[labels.checked, None] == labels.groups[None, rows])
    its_set = sets.argmax(axis=0)[members]
    others = unit_rows(sums[its_set] - x[rows[members]])
    held_out[places, its_set] = np.sum(checked[places] * others, axis=1)
    return LinearFit(unit_rows(sums).T, np.zeros(len(sums)), held_out)


def neighbour_means(x: Inputs) -> Float[np.ndarray, "sets size"]:
    """Replaces unit vectors by the means of sets of neighbours, which are no one text's."""
    return unit_rows(_neighbour_sets(x) @ x) if len(x) >= NEIGHBOURS else x[:0]


def _neighbour_sets(x: Inputs) -> scipy.sparse.csr_array:
    """Groups each free row with the nearest free ones. The last set takes what is left over.

    No row is in two sets, so none can be solved for. The result is 0 or 1, of (sets, rows).
    """
    count, cosines = len(x) // NEIGHBOURS, x @ x.T
    set_ids, is_free = np.full(len(x), count - 1), np.ones(len(x), bool)
    for set_id in range(count - 1):
        nearness = np.where(is_free, cosines[is_free.argmax()], -np.inf)
        members = np.argpartition(-nearness, NEIGHBOURS)[:NEIGHBOURS]
        set_ids[members], is_free[members] = set_id, False
    return scipy.sparse.csr_array((np.ones(len(x), x.dtype), (set_ids, np.arange(len(x)))))


def ridge(
    x: Inputs,
    labels: EncodedLabels,
    penalty: float,
    as_new: Float[np.ndarray, "checked size"] | None = None,
) -> LinearFit:
    """Fits a ridge regression onto one-hot labels Y, with exact leave-one-out scores.

    With centred inputs X and the examples' weights C, which sum to n, the fit at z is

        f(z) = H(z) Y,   where H(z) = (1/n + z (X'CX + λI)⁻¹ X') C.

    Without a group g of examples it would be

        f(z) - H(z)_g (I - H(X_g)_g)⁻¹ (Y_g - f(X_g)),

    which for one example at its own inputs is y_i - (y_i - f(x_i)) / (1 - H_ii): Allen's PRESS
    (1974). Each checked example is scored so, at its own inputs or at those in `as_new`. The
    classes' shares are subtracted, or an example's class would look rarer for its being left out.
    """
    counts, masses, total = labels.weights, labels.masses, labels.weights.sum()
    mean, roots = _mean(x, labels), np.sqrt(counts)[:, None]
    scaled = x - mean
    scaled *= roots
    if len(x) <= x.shape[1]:
        pseudoinverse = _solve(scaled @ scaled.T, penalty, scaled)
    else:
        pseudoinverse = _solve(scaled.T @ scaled, penalty, scaled.T).T
    pseudoinverse /= roots
    weights = labels.sums(pseudoinverse).T
    centred = x[labels.checked] - mean
    queries = centred if as_new is None else as_new - mean
    targets, left_out = labels.targets, counts[labels.checked]
    leverage, influence = (
        left_out * (1 / total + np.sum(z * pseudoinverse[labels.checked], axis=1))
        for z in (centred, queries)
    )
    shifts = (targets - centred @ weights - masses / total) * (influence / (1 - leverage))[:, None]
    for place, rows in labels.repeated.items():
        hat = (1 / total + (x[rows] - mean) @ pseudoinverse[rows].T) * counts[rows]
        residuals = targets[place] - (x[rows] - mean) @ weights - masses / total
        influences = (1 / total + pseudoinverse[rows] @ queries[place]) * counts[rows]
        shifts[place] = influences @ np.linalg.solve(np.eye(len(rows)) - hat, residuals)
        left_out[place] = counts[rows].sum()
    shares = (masses - left_out[:, None] * targets) / (total - left_out[:, None])
    return LinearFit(weights, -mean @ weights, queries @ weights + masses / total - shifts - shares)


def kernel_ridge(
    kernel: Float[np.ndarray, "examples landmarks"],
    among: Float[np.ndarray, "landmarks landmarks"],
    labels: EncodedLabels,
    penalty: float,
    as_new: Float[np.ndarray, "checked landmarks"] | None = None,
) -> LinearFit:
    """Fits `ridge` on L⁻¹ k(x), where k has kernel values with the landmarks, and LL' = `among`.

    That is Nyström's method. Where every example is a landmark, it is kernel ridge regression.
    """
    root = scipy.linalg.cholesky(among + _JITTER * np.eye(len(among)), lower=True)

    def whitened(values: np.ndarray) -> np.ndarray:
        return scipy.linalg.solve_triangular(root, values.T, lower=True).T

    fit = ridge(whitened(kernel), labels, penalty, None if as_new is None else whitened(as_new))
    return fit._replace(weights=scipy.linalg.solve_triangular(root.T, fit.weights))


def landmark_rows(labels: EncodedLabels, per_landmark: int = 1) -> Int[np.ndarray, " rows"]:
    """Picks distinct examples to make landmarks of, from each class in turn, as memory allows."""
    rows = np.random.default_rng(0).permutation(labels.distinct)
    rows = rows[np.argsort(labels.ids[rows], kind="stable")]
    turns = np.arange(len(rows)) - np.searchsorted(labels.ids[rows], labels.ids[rows])
    count = min(MOST_LANDMARKS, _MOST_KERNEL_VALUES // max(len(labels.ids), 1))
    return np.sort(rows[np.argsort(turns, kind="stable")[: per_landmark * count]])


def standardised_ridge(x: Inputs, labels: EncodedLabels, penalty: float) -> LinearFit:
    """Fits `ridge` on x / √(size * (its variance + half the median variance))."""
    variance = _mean(np.square(x - _mean(x, labels)), labels)
    # A few examples misjudge a dimension's spread, so it is pulled towards the usual one.
    # Where all are alike, the floor keeps rounding errors from passing for features.
    usual = max(np.median(variance) / 2, 1e-5 * np.mean(np.square(x[:1000])))
    scale = 1 / np.sqrt((variance + usual + 1e-8) * x.shape[1])
    fit = ridge(x * scale, labels, penalty)
    return fit._replace(weights=scale[:, None] * fit.weights)


def calibrated(
    x: Inputs, labels: EncodedLabels, vectors: Float[np.ndarray, "classes size"]
) -> LinearFit:
    """Scores by products with given vectors, less their mean over the classes' examples.

    While a class has no example, that mean would count against all the others, so it is not taken.
    """
    bias = np.zeros(labels.classes)
    if labels.tags is not None and len(x):
        bias = -vectors @ _mean(x, labels)
    elif labels.sizes.all():
        bias = -vectors @ (labels.sums(x) / labels.masses[:, None]).mean(axis=0)
    return LinearFit(vectors.T, bias, x[labels.checked] @ vectors.T + bias)


def class_sizes(x: Inputs, labels: EncodedLabels) -> LinearFit:
    """Scores by the log of each class's size, whatever the text."""
    masses = np.tile(labels.masses, (len(labels.checked), 1))
    if labels.tags is not None:
        # Many tags have an example or two, which would otherwise vouch for themselves.
        left_out = np.bincount(labels.groups, labels.weights)[labels.groups[labels.checked]]
        masses -= left_out[:, None] * labels.targets
    weights = np.zeros((x.shape[1], labels.classes))
    return LinearFit(weights, np.log1p(labels.masses), np.log1p(masses))


def spread_of(x: Inputs) -> float:
    """Returns (1 - the embeddings' mean cosine) / 0.85, the usual. Encoders differ fivefold."""
    if (count := len(x)) < 2:
        return 1.0
    total = x.sum(axis=0, dtype=float)
    mean_cosine = (total @ total - count) / (count * (count - 1))
    return max(float(1 - mean_cosine) / 0.85, LEAST_SPREAD)


def _mean(x: Inputs, labels: EncodedLabels) -> Float[np.ndarray, " size"]:
    return labels.weights @ x / labels.weights.sum()


def _solve(gram: np.ndarray, penalty: float, right: np.ndarray) -> np.ndarray:
    return scipy.linalg.solve(gram + penalty * np.eye(len(gram)), right, assume_a="pos")
