"""Verbalizers turn the feature at the mask into class probabilities."""

import abc
import dataclasses
import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from metaprompter_jax.errors import InputError
from metaprompter_jax.methods.similarity import unit
from metaprompter_jax.settings.declaration import checked
from metaprompter_jax.settings.meta_training import Recipe
from metaprompter_jax.text.labels import LabelPieces

Features = Float[Array, "texts hidden"]
LogProbs = Float[Array, "texts classes"]


class WordHead(Protocol):
    """The model's masked-word head. It is a pytree, so a verbalizer's state may hold it."""

    def word_logits(
        self, states: Features, ids: Int[Array, " *words"] | None = None
    ) -> Float[Array, "texts *words"]: ...

    def head_states(self, states: Features) -> Features: ...

    def word_vectors(self, ids: Int[Array, " *words"]) -> Float[Array, "*words hidden"]: ...


class Support(NamedTuple):
    """All that a verbalizer may learn from. A row of zeros in `targets` is padding."""

    features: Features
    targets: Float[Array, "texts classes"]
    label_pieces: LabelPieces
    head: WordHead

    @property
    def shares(self) -> Float[Array, " texts"]:
        """Returns each text's weight in a mean where the classes count equally."""
        return (self.targets / self.targets.sum(axis=0, keepdims=True)).mean(axis=1)


def _in_float32(method: Any) -> Callable:
    @functools.wraps(method)
    def scoped(self: Any, *arguments: Any, **options: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            # Binding it here lets it be a static or a jitted method too.
            return method.__get__(self, type(self))(*arguments, **options)

    return scoped


class Verbalizer(abc.ABC):
    """Pure and differentiable. Subclasses should be frozen dataclasses: jit keys on them.

    In a subclass's `fit`, `log_probs` and `embed`, matrix products are in true float32 unless they
    ask for another `precision`. JAX's default would round them on a GPU or a TPU.

    Example:
        >>> import jax
        >>> class Nearest(Verbalizer):
        ...     def fit(self, support):
        ...         return support.features, support.targets
        ...     def log_probs(self, state, features):
        ...         cosines = cosine(features[:, None], state[0][None])
        ...         return jax.numpy.log(jax.nn.softmax(50 * cosines) @ state[1])
        >>> classifier = FewShotClassifier(method=Nearest(), model=model).fit(texts, labels)
        >>> classifier.predict(["golf chess polo"]).tolist()
        ['sport']
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in ("fit", "log_probs", "embed"):
            owner = next(parent for parent in cls.__mro__ if name in vars(parent))
            if owner is cls or not issubclass(owner, Verbalizer):
                setattr(cls, name, _in_float32(vars(owner)[name]))

    @abc.abstractmethod
    def fit(self, support: Support) -> Any:
        """Learns the classes from the support, and returns them as any pytree."""

    @abc.abstractmethod
    def log_probs(self, state: Any, features: Features) -> LogProbs:
        """Returns log P(y | h) for each text's feature h, given what `fit` returned."""

    def for_inner_loop(self) -> "Verbalizer":
        """Returns the variant that scores the support set during adaptation."""
        return self

    def embed(
        self, state: Any, features: Features
    ) -> tuple[Float[Array, "texts size"], Float[Array, "classes size"]]:
        """Returns texts and labels in the space where they are compared. Only figures need it."""
        raise NotImplementedError(f"{type(self).__name__} has no label embeddings.")


class ClassMeans(NamedTuple):
    means: Float[Array, "classes hidden"]
    examples: Float[Array, ""]


@dataclasses.dataclass(frozen=True)
class RepVerb(Verbalizer):
    """P(y) = softmax(rho cos(h - mu, v_y - mu)), where v_y is the mean feature of class y.

    Args:
        center: Sets mu: `support`, `none` (the poster), or `task` (the authors' code: support and
            queries together, so that a prediction depends on the other queries).
        scale: rho, in a prediction.
        inner_scale: rho, in MAML's inner loop.

    Example:
        >>> classifier = FewShotClassifier(method=RepVerb(scale=20), model=model).fit(texts, labels)
        >>> classifier.predict(["golf chess polo"]).tolist()
        ['sport']
    """

    center: str = "support"
    scale: float = 10.0
    inner_scale: float = 1.0

    def __post_init__(self) -> None:
        checked(Recipe, "center", self.center)
        for name in ("scale", "inner_scale"):
            if not (isinstance(value := getattr(self, name), numbers.Real) and float(value) >= 0):
                raise InputError(f"{name} must be a number, at least 0, not {value!r}.")

    def fit(self, support: Support) -> ClassMeans:
        sizes = support.targets.sum(axis=0)
        return ClassMeans(support.targets.T @ support.features / sizes[:, None], sizes.sum())

    def log_probs(self, state: ClassMeans, features: Features) -> LogProbs:
        points, means = self.embed(state, features)
        return jax.nn.log_softmax(self.scale * points @ means.T)

    def embed(self, state: ClassMeans, features: Features) -> tuple[Array, Array]:
        # The mean of class means is the support mean when classes are even. When they are not,
        # the plain mean would sit inside the largest class and leave it no direction.
        mu = state.means.mean(axis=0, keepdims=True)
        if self.center == "task":
            total = state.examples * mu + features.sum(axis=0, keepdims=True)
            mu = total / (state.examples + len(features))
        elif self.center == "none":
            mu = jnp.zeros_like(mu)
        return unit(features - mu), unit(state.means - mu)

    def for_inner_loop(self) -> "RepVerb":
        return dataclasses.replace(self, scale=self.inner_scale)


class WordScorer(NamedTuple):
    pieces: LabelPieces
    head: WordHead
    offsets: Float[Array, "1 classes"]


@dataclasses.dataclass(frozen=True)
class LabelWords(Verbalizer):
    """Scores class y by s_y = Σ_w p_yw logit_w(h): the head's mean output over its word pieces.

    `logits` takes the softmax of mean logits over the classes. `probabilities` is the poster's
    mean of vocabulary probabilities, which does not sum to one over the classes.

    `calibrate` first subtracts each class's mean score over the support, so that a word which the
    model favours for any text gets no head start.
    """

    score: str = "logits"
    calibrate: bool = False

    def __post_init__(self) -> None:
        checked(Recipe, "word_score", self.score)

    def fit(self, support: Support) -> WordScorer:
        pieces = support.label_pieces
        state = WordScorer(pieces, support.head, jnp.zeros((1, len(pieces.ids))))
        if not self.calibrate:
            return state
        return state._replace(offsets=support.shares[None] @ self._scores(state, support.features))

    def log_probs(self, state: WordScorer, features: Features) -> LogProbs:
        scores = self._scores(state, features) - state.offsets
        is_posters = self.score == "probabilities" and not self.calibrate
        return scores if is_posters else jax.nn.log_softmax(scores)

    def _scores(self, state: WordScorer, features: Features) -> Float[Array, "texts classes"]:
        pieces, head, _ = state
        if self.score == "probabilities":
            vocabulary = jax.nn.log_softmax(head.word_logits(features))
            return jax.nn.logsumexp(vocabulary[:, pieces.ids], axis=-1, b=pieces.weights[None])
        return jnp.einsum("tcp,cp->tc", head.word_logits(features, pieces.ids), pieces.weights)


@dataclasses.dataclass(frozen=True)
class Mixture(Verbalizer):
    """P = weight * first + (1 - weight) * second, for a weight strictly between 0 and 1."""

    first: Verbalizer
    second: Verbalizer
    weight: float = 0.5

    def fit(self, support: Support) -> tuple[Any, Any]:
        return self.first.fit(support), self.second.fit(support)

    def log_probs(self, state: tuple[Any, Any], features: Features) -> LogProbs:
        return jnp.logaddexp(
            jnp.log(self.weight) + self.first.log_probs(state[0], features),
            jnp.log1p(-self.weight) + self.second.log_probs(state[1], features),
        )

    def for_inner_loop(self) -> "Mixture":
        return type(self)(self.first.for_inner_loop(), self.second.for_inner_loop(), self.weight)


@dataclasses.dataclass(frozen=True)
class LogMixture(Mixture):
    """log P = weight * log first + (1 - weight) * log second.

    It is left unnormalised, so that the loss is the weighted sum of the two losses: neither part
    can leave an example to the other. A softmax makes it a distribution.
    """

    def log_probs(self, state: tuple[Any, Any], features: Features) -> LogProbs:
        first = self.first.log_probs(state[0], features)
        return self.weight * first + (1 - self.weight) * self.second.log_probs(state[1], features)
