"""What `auto` asks of a source of features."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from metaprompter_jax.auto.scope import Evidence
from metaprompter_jax.auto.views import Inputs, Labels, View
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.export.parts import Part
from metaprompter_jax.features.cache import FeatureCache
from metaprompter_jax.models.references import Models
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.storage.folders import Arrays, Fields
from metaprompter_jax.text.labels import WordsByLabel

# The log loss that a transformer must save for each token that it reads.
TOKEN_COST = 5e-4

Reasons = list[dict[str, Any]]


class Reading(NamedTuple):
    features: Inputs
    cuts: Sequence[int | None] = ()
    """For each text, the tokens that it was cut to, if it was."""


Reader = Callable[[Sequence[Text]], Reading]
Weights = Float[np.ndarray, "_inputs classes"]
IsRead = Bool[np.ndarray, " inputs"]


class Block(NamedTuple):
    """Columns of a source's features in which like texts lie close together."""

    columns: slice
    weight: float = 1.0
    is_standardised: bool = True


class Classes(NamedTuple):
    labels: list[Label]
    words: WordsByLabel | None
    are_named: bool
    """Whether their words mean something, and are not codes."""


@dataclasses.dataclass(frozen=True)
class Lesson:
    """What a source learns from, besides its own features."""

    texts: list[Text]
    labels: Labels
    classes: Classes
    penalties: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def penalty(self, view: str, default: float) -> float:
        return default * self.penalties.get(view, 1.0)

    def at(self, rows: Int[np.ndarray, " rows"], every_class: bool = False) -> "Lesson":
        """Keeps only those examples, and by default only their classes."""
        old, members = self.labels, self.labels.members[rows]
        present = np.arange(old.classes) if every_class else np.unique(members.indices)
        labels = Labels.of_members(
            members[:, present],
            are_tags=old.tags is not None,
            groups=old.groups[rows],
            weights=old.weights[rows],
        )
        classes = self.classes._replace(labels=[self.classes.labels[i] for i in present])
        return Lesson([self.texts[row] for row in rows], labels, classes)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Source(abc.ABC):
    """Reads texts, and offers views of what it read. Subclasses are frozen dataclasses."""

    cache: FeatureCache | None = None
    """For a pile, and for studies that read the same texts in many fits. It is not saved."""
    takes_pairs: bool = False
    holds_single_texts: bool = False
    """Whether it scores by one text's n-grams or embedding, as in an earlier release's folder."""
    leads: ClassVar[bool] = False
    """Whether it can be a classifier's only model. Every fit keeps such a source."""
    learns: ClassVar[bool] = True
    """Whether it can take more examples, as a student cannot."""
    discount: ClassVar[float] = 1.0
    """Multiplies the priors of the other sources' views, where this says much the same."""
    explains: ClassVar[tuple[str, ...]] = ()
    """The keys of what `explain` gives."""
    title: ClassVar[str] = ""
    """Starts the titles of views that several sources have."""
    reloads: ClassVar[Mapping[str, Callable[..., Any]]] = {}
    """For each role in its `models` that no other source has, the `ModelRef`'s `reload`."""

    @classmethod
    @abc.abstractmethod
    def create(cls, arguments: Arguments, example: Text, classes: list[Label]) -> Self | None:
        """Makes the source, or gives None if it has no part in such a fit."""

    @abc.abstractmethod
    def read(self, texts: Sequence[Text]) -> Reading:
        """Gives the inputs that its views score. A row must not depend on the other texts."""

    @abc.abstractmethod
    def learn(self, features: Inputs, lesson: Lesson) -> tuple[Self, list[View]]:
        """Learns from the examples' features. Gives itself, ready to `read`, and its views."""

    @abc.abstractmethod
    def stored(self) -> tuple[Fields, Arrays]:
        """Gives what `restore` takes, as plain values and arrays."""

    @classmethod
    @abc.abstractmethod
    def restore(cls, models: Models, fields: Fields, arrays: Arrays) -> Self: ...

    @property
    def models(self) -> Models:
        return {}

    def cost(self, texts: Sequence[Text]) -> float | None:
        """Gives the log loss that it must save on these examples to stay, or None if it is free."""
        return None

    def adapted(self, examples: Examples, words: WordsByLabel | None) -> Self:
        """Called once, before the first examples are read."""
        return self

    def read_examples(self, texts: Sequence[Text]) -> Reading:
        """Gives what `learn` takes. It is stored, so that no example is read twice.

        A stored feature is NaN where the release that saved it did not read it.
        """
        return self.read(texts)

    @property
    def blocks(self) -> list[Block]:
        """With none, it does not read a pile of unlabelled texts."""
        return []

    def as_inputs(self, features: Inputs) -> Float[np.ndarray, "examples inputs"]:
        """What `read` gives, from what `read_examples` gave. Only one with `blocks` must know."""
        return features

    def folded(self, weights: Weights) -> tuple[Reader, Weights]:
        """Gives a reader and weights that score as `read` and these do, but perhaps sooner.

        A source that is the first, or that has a `scope`, must keep its inputs as they are.
        """
        return self.read, weights

    def exported(self, weights: Weights, is_read: IsRead, int8: bool) -> Part | None:
        """Gives what an export needs to score as `read` and these weights do, or None if none can.

        It may leave out inputs that are not read. It must hold nothing of any one text.
        """
        return None

    def typical(self, features: Inputs) -> Float[np.ndarray, " inputs"]:
        """What `read` would give a text that favours no class, from the examples' features."""
        return np.nansum(features, axis=0) / max(len(features), 1)

    def scope(
        self, features: Inputs, labels: Labels, offered: Mapping[str, View]
    ) -> list[Evidence]:
        """Gives what tells texts of some class from the rest, from the views that it offered."""
        return []

    def fault(self, texts: Sequence[Text], features: Inputs) -> str | None:
        """Why no estimate can rest on these examples' features, with the remedy."""
        return None

    def describe(self, is_used: bool) -> dict[str, Any]:
        """Gives its entries in the report."""
        return {}

    def explain(
        self,
        texts: Sequence[Text],
        inputs: Any,
        examples: Examples,
        known: Any,
        decided: list[bool],
    ) -> Reasons:
        """`inputs` and `known`, the examples' features, are None if it is not in use.

        `decided` says, for each text, whether this source did much to set the answer apart.
        """
        return [{} for _ in texts]
