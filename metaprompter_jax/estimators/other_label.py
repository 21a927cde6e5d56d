"""Checks and finds the label that means "none of these", which scikit-learn may have numbered."""

import traceback
from collections.abc import Sequence

from metaprompter_jax.data.examples import Label, as_classes, fold
from metaprompter_jax.data.tags import GivenTags
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.text.labels import WordsByLabel


def with_other(classes: list[Label], other: Label | None) -> list[Label]:
    """Returns the classes, with `other` among them even if no example has it."""
    if other in (None, *classes) or _are_numbered(classes, other):
        return classes
    _check_other(classes, other)
    notify(
        f"No example has the label {other!r}. It is given to texts that are far "
        "less like any class than the examples are."
    )
    extended = [*classes, *as_classes([other])]
    return sorted(extended) if classes == sorted(classes) else extended


def find_other(
    classes: list[Label], other: Label | None, words: WordsByLabel | None
) -> Label | None:
    """Returns the class that stands for `other`, even where the sorted labels are now 0, 1, 2..."""
    if not _are_numbered(classes, other):
        return other
    names = sorted({*(words or ()), other}, key=lambda label: (isinstance(label, str), label))
    if classes == list(range(len(names))):
        return names.index(other)
    notify(
        f"scikit-learn has numbered the labels, so {other!r} cannot be found. It is "
        "learned as an ordinary class. To keep it apart, give label_words for every class."
    )
    return None


def check_none_stands_alone(texts: Sequence[Text], tags: GivenTags, other: Label | None) -> None:
    """Refuses a text that has the tag `other` beside another one."""
    _check_other(tags.classes, other)
    for text, row in zip(texts, tags.rows, strict=True):
        if other in row and len(row) > 1:
            raise InputError(
                f"The text {text!r:.60} has the tags {listed(row)}, but "
                f"{other!r} means none of the others."
            )


def check_alike(new: list[Label], known: list[Label], description: str) -> None:
    if new and known and isinstance(new[0], str) != isinstance(known[0], str):
        raise InputError(
            f"The label {new[0]!r} and {description} {known[0]!r} differ: "
            "use only strings or only numbers."
        )


def _check_other(classes: list[Label], other: Label | None) -> None:
    """Refuses an `other` that is of another type than the classes, or misspells one of them."""
    if other is None or other in classes:
        return
    check_alike(as_classes([other]), classes, "the label")
    if twins := [label for label in classes if fold(label) == fold(other)]:
        raise InputError(f"other_label is {other!r}, but the labels have {twins[0]!r}.")


def _are_numbered(classes: list[Label], other: Label | None) -> bool:
    """Says whether scikit-learn has replaced the labels by numbers, which no argument shows."""
    # A fold may lack some of the classes.
    are_numbers = [type(label) is int and 0 <= label < 2 * len(classes) for label in classes]
    if other is None or not classes or not all(are_numbers):
        return False
    # `cross_val_predict` numbers them for every method but `predict`.
    frames = (frame for frame, _ in traceback.walk_stack(None))
    folds = (frame.f_locals for frame in frames if frame.f_code.co_name == "_fit_and_predict")
    return isinstance(other, str) or any(
        variables.get("method", "predict") != "predict" for variables in folds
    )
