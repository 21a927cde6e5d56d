"""The table of methods, and what each must leave behind. A new method is one more line here."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float

from metaprompter_jax.auto.classifier import FittedAuto, fit_auto
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.errors import check_choice
from metaprompter_jax.estimators.fits.similarity import FittedSimilarity
from metaprompter_jax.estimators.fits.verbalizer import FittedVerbalizer
from metaprompter_jax.estimators.fits.word_pairs import FittedWordPairs, fit_word_pairs
from metaprompter_jax.methods.verbalizers import Verbalizer
from metaprompter_jax.models.references import Models
from metaprompter_jax.storage import Arrays, Fields
from metaprompter_jax.text.labels import WordsByLabel


class Fitted(Protocol):
    """All of a classifier's state. If it has a `report`, that is the estimator's `report_`.

    If it has a `rule`, that `DecisionRule` turns its probabilities into answers.
    """

    classes: list[Label]
    takes_pairs: bool
    models: Models

    def probabilities(self, inputs: Sequence[Any], /) -> Float[np.ndarray, "inputs classes"]: ...

    def stored(self) -> tuple[Fields, Arrays]: ...


@runtime_checkable
class Explains(Protocol):
    explains: tuple[str, ...]

    def explain(self, inputs: Sequence[Any], /) -> tuple[np.ndarray, list[dict[str, Any]]]:
        """The probabilities, and for each input its reasons, under the keys in `explains`."""


@runtime_checkable
class Scopes(Protocol):
    def scoped(self, texts: Sequence[Any], explain: bool) -> tuple[np.ndarray, list[dict]]:
        """The probabilities, and for each text its `in_scope`, with the reasons if asked for."""


@runtime_checkable
class Extends(Protocol):
    examples: Examples

    def only(self, rows: list[int]) -> "Extends": ...

    def extended(
        self,
        more: Examples,
        classes: list[Label],
        words: WordsByLabel | None,
        pile: Sequence[Any] | None = None,
    ) -> Fitted: ...


class Method(NamedTuple):
    """`fit` and `restore` each give a `Fitted`."""

    fit: Callable[..., Any]
    """Of the `Arguments`, the `Examples` and the classes."""
    restore: Callable[[Models, list[Label], Fields, Arrays], Any]
    takes: tuple[str, ...] = ()
    """Which it can use of the arguments that only some methods take."""
    task: str = "text"
    zero_shot: bool = False
    weighs: bool = False
    """Whether it can use the examples' weights."""
    tags: bool = False
    learns_from_pile: bool = False
    """Whether `fit` also takes unlabelled inputs, as `pile`."""


_AUTO = (
    *("preset", "sentence_model", "second_sentence_model", "pool", "label_words"),
    *("other_label", "precision"),
)
# Saved folders have these names.
METHODS = {
    "auto": Method(
        fit_auto,
        FittedAuto.restore,
        _AUTO,
        zero_shot=True,
        weighs=True,
        tags=True,
        learns_from_pile=True,
    ),
    "metaprompter": Method(
        FittedVerbalizer.adapt, FittedVerbalizer.restore, ("pool", "label_words")
    ),
    "repverb": Method(FittedVerbalizer.fit, FittedVerbalizer.restore),
    "similarity": Method(FittedSimilarity.fit, FittedSimilarity.restore, ("similarity",)),
    "warp": Method(FittedVerbalizer.fit, FittedVerbalizer.restore, ("label_words",)),
    "protoverb": Method(FittedVerbalizer.fit, FittedVerbalizer.restore),
    "verbalizer": Method(FittedVerbalizer.fit, FittedVerbalizer.restore, ("label_words",)),
    "word_in_context": Method(fit_word_pairs, FittedWordPairs.restore, ("similarity",), "wic"),
}
OWN_VERBALIZER = "verbalizer"


def method_name(method: Any, task: str) -> str:
    """The table's entry for what a user gave as `method`."""
    if isinstance(method, Verbalizer) or ":" in str(method):
        return OWN_VERBALIZER
    names = [name for name, own in METHODS.items() if own.task == task and name != OWN_VERBALIZER]
    check_choice("method", method, names)
    return method
