"""The table of methods, and what each must leave behind. A new method is one more line here."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float

from metaprompter_jax.auto.classifier import FittedAuto, fit_auto
from metaprompter_jax.comparisons.autoprompt import fit_autoprompt
from metaprompter_jax.comparisons.cloze import FittedCloze
from metaprompter_jax.comparisons.finetune import FittedHead
from metaprompter_jax.comparisons.in_context import FittedInContext
from metaprompter_jax.comparisons.p_tuning import fit_p_tuning
from metaprompter_jax.comparisons.pet import fit_pet, restore_pet
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.errors import InputError, check_choice, listed
from metaprompter_jax.estimators.fits.similarity import FittedSimilarity
from metaprompter_jax.estimators.fits.verbalizer import FittedVerbalizer
from metaprompter_jax.estimators.fits.word_pairs import FittedWordPairs, fit_word_pairs
from metaprompter_jax.interrupts import interruptible
from metaprompter_jax.methods.verbalizers import Verbalizer
from metaprompter_jax.models.references import Models
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.settings.presets import PRESETS
from metaprompter_jax.storage.folders import Arrays, Fields
from metaprompter_jax.text.labels import words_by_label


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
        """Returns the probabilities, and each input's reasons under the keys in `explains`."""


@runtime_checkable
class Scopes(Protocol):
    def scoped(self, texts: Sequence[Any], explain: bool) -> tuple[np.ndarray, list[dict]]:
        """Returns the probabilities, and each text's `in_scope`, with its reasons if asked for."""


class Method(NamedTuple):
    """How a method fits, how its fit is read back, and what it can use."""

    fit: Callable[..., Any]
    """Makes a `Fitted` from the `Arguments`, the `Examples` and the classes."""
    restore: Callable[[Models, list[Label], Fields, Arrays], Any]
    takes: tuple[str, ...] = ()
    """Which it can use of the arguments that only some methods take."""
    tasks: tuple[str, ...] = ("text",)
    learns_from_pile: bool = False
    """Whether `fit` also takes unlabelled inputs, as `pile`."""


_AUTO = (
    *("preset", "sentence_model", "second_sentence_model", "entailment_model", "pool"),
    *("label_words", "other_label", "precision", "dtype"),
)
_TUNING = ("steps", "batch_size", "learning_rate")
_PET = (*_TUNING, "label_words", "ensemble_size", "distill_steps")
_SEARCH = ("steps", "batch_size", "candidates", "label_words")
_BOTH = ("text", "wic")
# Saved folders have these names.
METHODS = {
    "auto": Method(fit_auto, FittedAuto.restore, _AUTO, learns_from_pile=True),
    "metaprompter": Method(
        FittedVerbalizer.adapt, FittedVerbalizer.restore, ("pool", "label_words", "dtype")
    ),
    "repverb": Method(FittedVerbalizer.fit, FittedVerbalizer.restore, ("dtype",)),
    "similarity": Method(FittedSimilarity.fit, FittedSimilarity.restore, ("similarity", "dtype")),
    "warp": Method(FittedVerbalizer.fit, FittedVerbalizer.restore, ("label_words", "dtype")),
    "protoverb": Method(FittedVerbalizer.fit, FittedVerbalizer.restore, ("dtype",)),
    "verbalizer": Method(FittedVerbalizer.fit, FittedVerbalizer.restore, ("label_words", "dtype")),
    "word_in_context": Method(
        fit_word_pairs, FittedWordPairs.restore, ("similarity", "dtype"), ("wic",)
    ),
    "pet": Method(fit_pet, restore_pet, _PET, _BOTH, learns_from_pile=True),
    "p_tuning": Method(fit_p_tuning, FittedCloze.restore, (*_TUNING, "label_words"), _BOTH),
    "autoprompt": Method(fit_autoprompt, FittedCloze.restore, _SEARCH, _BOTH),
    "in_context": Method(FittedInContext.fit, FittedInContext.restore, ("label_words",), _BOTH),
    "finetune": Method(FittedHead.fit, FittedHead.restore, _TUNING, _BOTH),
}
CUSTOM_VERBALIZER = "verbalizer"


def method_choices(task: str) -> dict[str, str]:
    """Gives the table's entries for a task, by the names that a user gives."""
    return {
        "similarity" if name == "word_in_context" else name: name
        for name, method in METHODS.items()
        if task in method.tasks and name != CUSTOM_VERBALIZER
    }


def method_name(method: Any, task: str) -> str:
    """Gives the table's entry for what a user gave as `method`."""
    if task == "text" and (isinstance(method, Verbalizer) or ":" in str(method)):
        return CUSTOM_VERBALIZER
    choices = method_choices(task)
    if isinstance(method, str) and method in PRESETS and method not in choices:
        raise InputError(
            f"{method!r} is a preset of meta-train or meta-test, not a classifier's method. "
            f"The methods are {listed(choices, len(choices))}."
        )
    check_choice("method", method, choices)
    return choices[method]


def fit_method(
    task: str, arguments: Arguments, examples: Examples, classes: list[Label], pile: Sequence[Any]
) -> Fitted:
    """Fits by the method that the arguments name. Refuses anything that it cannot use."""
    method = METHODS[name := method_name(arguments.method, task)]
    arguments.refuse_all_but(method.takes)
    if examples.weights and name != "auto":
        raise InputError(f"Weights other than 0 and 1 need method='auto', not {name!r}.")
    if examples.tagged and name != "auto":
        raise InputError(f"Several labels for a text need method='auto', not {name!r}.")
    if pile and not method.learns_from_pile:
        choices = method_choices(task).items()
        able = (repr(choice) for choice, entry in choices if METHODS[entry].learns_from_pile)
        raise InputError(
            f"Unlabelled texts need method={' or '.join(able)}, not {arguments.method!r}."
        )
    words = words_by_label(arguments.label_words, classes)
    arguments = dataclasses.replace(arguments, label_words=words)
    with interruptible():
        return method.fit(arguments, examples, classes, **({"pile": pile} if pile else {}))
