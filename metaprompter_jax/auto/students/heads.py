"""What a student fits to its teacher's answers. Every array is a sum over several texts."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.optimize
import scipy.sparse
from jaxtyping import Float, Int
from scipy.sparse.linalg import lsqr
from scipy.special import log_expit, log_softmax, logit

from metaprompter_jax.auto.scope import Probe
from metaprompter_jax.auto.views import Inputs, unit_rows
from metaprompter_jax.runtime.template import Text

_SCOPE_PENALTY = 0.3  # Of the ridge regression in `with_scope`.

DenseOrSparse: TypeAlias = Inputs | scipy.sparse.csr_array


class SoftLabels(NamedTuple):
    """Texts, with the teacher's probabilities for them."""

    texts: list[Text]
    probabilities: Float[np.ndarray, "texts classes"]
    """Of the real classes, given that the text has one."""
    in_scope: Float[np.ndarray, " texts"]
    are_tags: bool
    originals: int | None = None
    """The texts past this many are variants, which must not pass for texts that agree with them."""

    def with_variants(self, more: "SoftLabels") -> "SoftLabels":
        return SoftLabels(
            texts=self.texts + more.texts,
            probabilities=np.concatenate([self.probabilities, more.probabilities]),
            in_scope=np.hstack([self.in_scope, more.in_scope]),
            are_tags=self.are_tags,
            originals=len(self.texts),
        )

    def at(self, rows: Int[np.ndarray, " rows"]) -> "SoftLabels":
        texts = [self.texts[row] for row in rows]
        return SoftLabels(texts, self.probabilities[rows], self.in_scope[rows], self.are_tags)

    @property
    def weights(self) -> Float[np.ndarray, " texts"]:
        """How much each text counts, so that a rare class weighs as much as an average one."""
        likeliest = self.probabilities.argmax(axis=1)
        sizes = np.bincount(likeliest)
        return np.maximum(sizes[sizes > 0].mean() / sizes[likeliest], 1)

    @property
    def scope_odds(self) -> Float[np.ndarray, " texts"]:
        return logit(self.in_scope.clip(1e-4, 1 - 1e-4))

    def class_means(self, x: Inputs) -> Float[np.ndarray, "size classes"]:
        return unit_rows((self.probabilities * self.in_scope[:, None]).T @ x).T


class LinearMap(NamedTuple):
    weights: Float[np.ndarray, "inputs classes"]
    bias: Float[np.ndarray, " classes"]


def fit_head(
    blocks: Sequence[DenseOrSparse], penalties: Sequence[float], soft_labels: SoftLabels
) -> LinearMap:
    """Fits a logistic regression to the teacher's probabilities p.

    It minimises Σ_i w_i H(p_i, softmax(Σ_b x_ib W_b + bias)) + Σ_b λ_b |W_b|² / 2, over texts i
    and blocks of inputs b. With tags, a sigmoid takes the place of the softmax.
    """
    targets, sizes = soft_labels.probabilities.astype(np.float32), [x.shape[1] for x in blocks]
    decay = np.repeat([*penalties, 1e-3], [*sizes, 1])[:, None]
    counts = soft_labels.weights.astype(np.float32)[:, None]

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(len(decay), -1)
        *parts, scores = np.split(weights.astype(np.float32), np.cumsum(sizes))
        scores = scores + sum(x @ part for x, part in zip(blocks, parts, strict=True))
        if soft_labels.are_tags:
            logs = log_expit(scores)
            losses = counts * ((1 - targets) * scores - logs)
        else:
            logs = log_softmax(scores, axis=1)
            losses = counts * (-targets * logs)
        errors = counts * (np.exp(logs) - targets)
        gradient = np.vstack([*(x.T @ errors for x in blocks), errors.sum(axis=0)])
        penalty = np.sum(decay * weights**2) / 2
        return losses.sum(dtype=float) + penalty, (gradient + decay * weights).ravel()

    start = np.zeros(len(decay) * targets.shape[1])
    best = scipy.optimize.minimize(
        cost, start, jac=True, method="L-BFGS-B", options={"maxiter": 200}
    )
    weights = best.x.reshape(len(decay), -1)
    return LinearMap(weights[:-1], weights[-1])


def nearest_class(x: Inputs, soft_labels: SoftLabels) -> Probe:
    """Fits the log-odds of being in scope to the nearest class's cosine.

    A linear map alone would call a text that is like none of these an average one.
    """
    means = soft_labels.class_means(x)
    cosines = (x @ means).max(axis=1)
    weight = np.cov(cosines, soft_labels.scope_odds)[0, 1] / (cosines.var(ddof=1) + 1e-9)
    return Probe(max(float(weight), 0), 0, means, np.zeros(means.shape[1]))


def with_scope(
    head: LinearMap, x: Inputs, more: DenseOrSparse, soft_labels: SoftLabels
) -> LinearMap:
    """Adds a last column: a ridge regression of the log-odds that the nearest class leaves."""
    rest = soft_labels.scope_odds - nearest_class(x, soft_labels)(x)
    inputs = scipy.sparse.hstack([scipy.sparse.csr_array(x), scipy.sparse.csr_array(more)])
    weights = lsqr(inputs, rest - rest.mean(), damp=_SCOPE_PENALTY**0.5, iter_lim=200)[0]
    return LinearMap(np.column_stack([head.weights, weights]), np.append(head.bias, rest.mean()))
