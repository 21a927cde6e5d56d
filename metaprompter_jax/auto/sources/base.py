"""What `auto` asks of a source of features."""

import abc
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from metaprompter_jax.auto.scope import Evidence
from metaprompter_jax.auto.views import EncodedLabels, Inputs, View
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.export.parts import ExportPart
from metaprompter_jax.features.cache import FeatureCache
from metaprompter_jax.models.references import Models
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.runtime.tokenizer import Tokens, report_limits
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.storage.folders import Arrays, Fields
from metaprompter_jax.text.labels import WordsByLabel

# The log loss that a transformer must save for each token that it reads.
_TOKEN_COST = 5e-4
# No more of a text's tokens are charged for, or long texts would get whichever model reads least.
_MOST_CHARGED = 64


def token_cost(texts: Iterable[Tokens]) -> float:
    """Returns the log loss that a base-sized model must save to be worth reading these texts."""
    return _TOKEN_COST * sum(min(len(text.ids), _MOST_CHARGED) for text in texts)


class FeatureBatch(NamedTuple):
    features: Inputs
    cuts: Sequence[int | None] = ()
    """For each text, the tokens that it was cut to, if it was."""


Reader = Callable[[Sequence[Text]], FeatureBatch]
Coefficients = Float[np.ndarray, "_inputs classes"]
IsRead = Bool[np.ndarray, " inputs"]
Reasons = list[dict[str, Any]]
Sources = Mapping[str, "Source"]


def features_of(batches: Mapping[str, FeatureBatch]) -> Arrays:
    """Returns each source's features, after one notice of the texts that no model read whole."""
    report_limits(cuts_of(batches))
    return {name: batch.features for name, batch in batches.items()}


def cuts_of(batches: Mapping[str, FeatureBatch]) -> list[int | None]:
    """Returns the most tokens that a model read of each text, or None if one read it all."""
    by_text = zip(*(batch.cuts for batch in batches.values() if batch.cuts), strict=True)
    return [max(cuts) if all(cuts) else None for cuts in by_text]


class ColumnGroup(NamedTuple):
    """Columns of a source's features in which like texts lie close together."""

    columns: slice
    weight: float = 1.0
    is_standardised: bool = True


class Query(NamedTuple):
    """Texts to explain. A source that is not in use gets no `inputs`."""

    texts: Sequence[Text]
    decided: list[bool]
    """For each text, whether this source did much to set the answer apart."""
    inputs: np.ndarray | None
    examples: Examples
    example_features: np.ndarray | None


@dataclasses.dataclass(frozen=True)
class TrainingSet:
    """What a source learns from, besides its own features."""

    texts: list[Text]
    labels: EncodedLabels
    classes: list[Label]
    words: WordsByLabel | None
    are_named: bool
    """Whether the classes' words mean something, and are not codes."""
    penalties: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def penalty(self, view: str, default: float) -> float:
        return default * self.penalties.get(view, 1.0)

    def at(self, rows: Int[np.ndarray, " rows"], every_class: bool = False) -> "TrainingSet":
        """Keeps only those examples, and by default only their classes."""
        old, members = self.labels, self.labels.members[rows]
        present = np.arange(old.classes) if every_class else np.unique(members.indices)
        labels = EncodedLabels.of_members(
            members[:, present],
            are_tags=old.tags is not None,
            groups=old.groups[rows],
            weights=old.weights[rows],
        )
        texts, classes = [self.texts[row] for row in rows], [self.classes[i] for i in present]
        return dataclasses.replace(self, texts=texts, labels=labels, classes=classes)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Source(abc.ABC):
    """Reads texts, and offers views of what it read. Subclasses are frozen dataclasses."""

    cache: FeatureCache | None = None
    """For a pile, and for studies that read the same texts in many fits. It is not saved."""
    takes_pairs: bool = False
    holds_single_texts: bool = False
    """Whether it scores by one text's n-grams or embedding, which gives that text away."""
    leads: ClassVar[bool] = False
    """Whether it can be a classifier's only model. Every fit keeps such a source."""
    learns: ClassVar[bool] = True
    """Whether it can take more examples, as a student cannot."""
    is_consultant: ClassVar[bool] = False
    """Whether it is tried only after the others are chosen, as each of its `variants`."""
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
    def read(self, texts: Sequence[Text]) -> FeatureBatch:
        """Gives the inputs that its views score. A row must not depend on the other texts."""

    @abc.abstractmethod
    def learn(self, features: Inputs, training_set: TrainingSet) -> tuple[Self, list[View]]:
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
        """Returns itself, tuned to the first examples before it reads them."""
        return self

    def variants(self, trial: TrainingSet, whole: TrainingSet, loss: float) -> Iterator[Self]:
        """Yields the forms of a consultant that are worth a `trial` on some of the examples.

        `loss` is the chosen sources' mean log loss on those.
        """
        yield self

    def read_examples(self, texts: Sequence[Text]) -> FeatureBatch:
        """Gives the features that `learn` takes. They are stored, so no example is read twice."""
        return self.read(texts)

    @property
    def blocks(self) -> list[ColumnGroup]:
        """The columns by which unlabelled texts are compared. With none, it reads no pile."""
        return []

    def as_inputs(self, features: Inputs) -> Float[np.ndarray, "examples inputs"]:
        """Turns what `read_examples` gave into what `read` would. Only a pile needs this."""
        return features

    def folded(self, weights: Coefficients) -> tuple[Reader, Coefficients]:
        """Gives a reader and weights that score as `read` and these do, but perhaps sooner.

        A source that is the first, or that has a `scope`, must keep its inputs as they are.
        """
        return self.read, weights

    def exported(self, weights: Coefficients, is_read: IsRead, int8: bool) -> ExportPart | None:
        """Gives what an export needs to score as `read` and these weights do, or None if none can.

        It may leave out inputs that are not read. It must hold nothing of any one text.
        """
        return None

    def typical(self, features: Inputs) -> Float[np.ndarray, " inputs"]:
        """Returns the inputs of a text that favours no class, from the examples' features."""
        return np.nansum(features, axis=0) / max(len(features), 1)

    def scope(
        self, features: Inputs, labels: EncodedLabels, offered: Mapping[str, View]
    ) -> list[Evidence]:
        """Gives what tells texts of some class from the rest, from the views that it offered."""
        return []

    def fault(self, texts: Sequence[Text], features: Inputs) -> str | None:
        """Says why no estimate can rest on these examples' features, with the remedy."""
        return None

    def describe(self, is_used: bool) -> dict[str, Any]:
        """Gives its entries in the report."""
        return {}

    def explain(self, query: Query) -> Reasons:
        """Gives its reasons for each text's answer."""
        return [{} for _ in query.texts]
