"""WARP and ProtoVerb, which learn their label embeddings by gradient descent on the support set.

To MAML, what they learn is a constant: gradients reach a prompt through the scored features alone.
Saved folders rely on the defaults here, so those must not change.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from metaprompter_jax.methods.maml import Targets, cross_entropy
from metaprompter_jax.methods.similarity import unit
from metaprompter_jax.methods.verbalizers import Features, LogProbs, Support, Verbalizer, WordHead
from metaprompter_jax.settings.declaration import Settings, setting

# The loss between instances is quadratic in their number, so it sees an even sample.
_MOST_INSTANCES = 1024


class WarpState(NamedTuple):
    vectors: Float[Array, "classes hidden"]
    mu: Float[Array, "1 hidden"]
    head: WordHead


@dataclasses.dataclass(frozen=True, kw_only=True)
class Warp(Settings, Verbalizer):
    """P(y) = softmax(w_y · (t(h) - mu)), with each w_y fitted by cross-entropy.

    After Hambardzumyan, Khachatrian and May (2021). t is the masked-word head's transform.

    Args:
        start: Where the vectors start: at the label `words`' embeddings, or at `zero`.
        transform: Score t(h), rather than h.
        center: Subtract the support's mean, mu.
        steps: Adam's steps.
        rate: Adam's rate.

    Example:
        >>> verbalizer = Warp(start="zero")
        >>> classifier = FewShotClassifier(method=verbalizer, model=model).fit(texts, labels)
        >>> classifier.predict(["golf chess polo"]).tolist()
        ['sport']
    """

    start: str = setting("words", "Where the vectors start.", choices=("words", "zero"))
    transform: bool = setting(True, "Score t(h), rather than h.")
    center: bool = setting(True, "Subtract the support's mean.")
    steps: int = setting(100, "Adam's steps.", least=0)
    rate: float = setting(3e-4, "Adam's rate.", least=0)

    def fit(self, support: Support) -> WarpState:
        inputs = jax.lax.stop_gradient(self._inputs(support.head, support.features))
        mu = self.center * support.shares[None] @ inputs

        def loss(vectors: Array) -> Array:
            return cross_entropy(jax.nn.log_softmax((inputs - mu) @ vectors.T), support.targets)

        return WarpState(self._train(loss, support), mu, support.head)

    def _train(self, loss: Callable[[Array], Array], support: Support) -> Array:
        ids, weights = support.label_pieces
        words = jnp.einsum("cph,cp->ch", support.head.word_vectors(ids), weights)
        return _minimise(loss, words * (self.start == "words"), self.steps, self.rate)

    def log_probs(self, state: WarpState, features: Features) -> LogProbs:
        points, vectors = self.embed(state, features)
        return jax.nn.log_softmax(points @ vectors.T)

    def embed(self, state: WarpState, features: Features) -> tuple[Array, Array]:
        return self._inputs(state.head, features) - state.mu, state.vectors

    def _inputs(self, head: WordHead, features: Features) -> Features:
        return head.head_states(features) if self.transform else features


class Prototypes(NamedTuple):
    projection: Float[Array, "hidden size"]
    prototypes: Float[Array, "classes size"]
    mu: Float[Array, "1 hidden"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProtoVerb(Settings, Verbalizer):
    """P(y) = softmax(scale cos(W (h - mu), c_y)), with W and c fitted by `contrastive_loss`.

    After Cui, Hu, Ding, Huang and Liu (2022).

    Args:
        size: Dimensions of the projection W.
        center: Subtract the support's mean, mu.
        steps: Adam's steps.
        rate: Adam's rate.
        inner_scale: Multiplies cosines in the losses.
        scale: Multiplies cosines in a prediction.

    Example:
        >>> verbalizer = ProtoVerb(center=True)
        >>> classifier = FewShotClassifier(method=verbalizer, model=model).fit(texts, labels)
        >>> classifier.predict(["golf chess polo"]).tolist()
        ['sport']
    """

    size: int = setting(64, "Dimensions of the projection.", least=1)
    center: bool = setting(False, "Subtract the support's mean.")
    steps: int = setting(30, "Adam's steps.", least=0)
    rate: float = setting(1e-2, "Adam's rate.", least=0)
    inner_scale: float = setting(1.0, "Multiplies cosines in the losses.", least=0)
    scale: float = setting(10.0, "Multiplies cosines in a prediction.", least=0)

    def fit(self, support: Support) -> Prototypes:
        features, targets = jax.lax.stop_gradient(support.features), support.targets
        mu = self.center * support.shares[None] @ features
        # NumPy promises that this stream never changes, so a saved classifier is fitted alike.
        rng = np.random.RandomState(0)
        hidden, classes = features.shape[1], targets.shape[1]
        projection = rng.uniform(-1, 1, (hidden, self.size)) / math.sqrt(hidden)
        prototypes = rng.uniform(-1, 1, (classes, self.size)) / math.sqrt(self.size)

        def loss(learned: tuple[Array, Array]) -> Array:
            points, prototypes = self.embed(Prototypes(*learned, mu=mu), features)
            return contrastive_loss(points, prototypes, targets, self.inner_scale)

        start = (jnp.asarray(projection, features.dtype), jnp.asarray(prototypes, features.dtype))
        return Prototypes._make([*_minimise(loss, start, self.steps, self.rate), mu])

    def log_probs(self, state: Prototypes, features: Features) -> LogProbs:
        points, prototypes = self.embed(state, features)
        return jax.nn.log_softmax(self.scale * points @ prototypes.T)

    def embed(self, state: Prototypes, features: Features) -> tuple[Array, Array]:
        return unit((features - state.mu) @ state.projection), unit(state.prototypes)

    def for_inner_loop(self) -> "ProtoVerb":
        return dataclasses.replace(self, scale=self.inner_scale)


def contrastive_loss(
    points: Float[Array, "texts size"],
    prototypes: Float[Array, "classes size"],
    targets: Targets,
    scale: float,
) -> Float[Array, ""]:
    """Adds two InfoNCE losses on unit vectors: to a text's prototype c_y, and to its classmates.

    L = -mean log softmax_y(scale x·c_y) - mean log softmax_j(scale x·x_j), where j ranges over the
    other texts, and the second mean is over pairs of one class.
    """
    to_prototypes = cross_entropy(jax.nn.log_softmax(scale * points @ prototypes.T), targets)
    stride = math.ceil(len(points) / _MOST_INSTANCES)
    points, targets = points[::stride], targets[::stride]
    others = (1 - jnp.eye(len(points))) * targets.sum(axis=1)[None]
    same = others * (targets @ targets.T)
    scores = scale * points @ points.T
    log_probs = scores - jax.nn.logsumexp(scores, axis=1, b=others, keepdims=True)
    # At one shot no text has a partner, and this term is zero.
    return to_prototypes - jnp.sum(same * log_probs) / jnp.maximum(same.sum(), 1)


def _minimise(loss: Callable[[PyTree], Array], start: PyTree, steps: int, rate: float) -> PyTree:
    """Returns the parameters after that many steps of Adam from `start`."""
    adam, start = optax.adam(rate), jax.lax.stop_gradient(start)

    def step(_: int, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        updates, state = adam.update(jax.grad(loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), state

    return jax.lax.fori_loop(0, steps, step, (start, adam.init(start)))[0]
