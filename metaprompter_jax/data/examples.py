"""Labelled texts, and the checks that every way in shares."""

import collections
import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.runtime.template import MAX_CHARACTERS, Text, halves
from metaprompter_jax.runtime.texts import as_list, as_texts, column_count, is_empty
from metaprompter_jax.runtime.texts import as_string as as_string
from metaprompter_jax.runtime.texts import well_formed as well_formed

Label = str | int | float | bool

MAX_CLASSES = 10_000
MAX_FIT_ROWS = 100_000
MAX_SUGGESTED = 5000
MAX_WEIGHT = 1_000_000


@dataclasses.dataclass(frozen=True)
class Examples:
    """Texts with their labels."""

    texts: list[Text]
    labels: list[Any]
    weights: list[float] | None = None
    """How many times each example counts. None: once."""
    tagged: bool = False
    """Whether each label is a sorted tuple of tags."""

    @property
    def tags(self) -> list[tuple[Label, ...]]:
        return self.labels if self.tagged else [(label,) for label in self.labels]

    @functools.cached_property
    def classes(self) -> list[Label]:
        """Lists the classes, sorted. This is their one order everywhere."""
        return sorted({label for tags in self.tags for label in tags})

    @functools.cached_property
    def class_ids(self) -> Int[np.ndarray, " texts"]:
        """Numbers each example's class, or its set of tags."""
        index = {label: i for i, label in enumerate(sorted(set(self.labels)))}
        return np.array([index[label] for label in self.labels], np.int32)

    @property
    def datasets(self) -> Sequence["Examples"]:
        """Lists the parts that a task may draw its classes from."""
        return [self]

    def only(self, classes: Collection[Label]) -> "Examples":
        wanted = set(classes)
        return self.at([row for row, label in enumerate(self.labels) if label in wanted])

    def at(self, rows: Collection[int]) -> "Examples":
        texts, labels = [self.texts[row] for row in rows], [self.labels[row] for row in rows]
        weights = self.weights and [self.weights[row] for row in rows]
        return Examples(texts, labels, weights, self.tagged)

    @property
    def counts(self) -> Float[np.ndarray, " texts"]:
        return np.array(self.weights, float) if self.weights else np.ones(len(self.texts))

    def __add__(self, more: Self) -> Self:
        weights = [*self.counts, *more.counts] if self.weights or more.weights else None
        return type(self)(self.texts + more.texts, self.labels + more.labels, weights, more.tagged)

    def weighted(self, given: Any) -> "Examples":
        """Checks a user's `sample_weight`. Examples of no weight are left out."""
        if given is None:
            return self
        weights = as_list(given, "sample_weight")
        if len(weights) != len(self.texts):
            raise InputError(f"There are {len(self.texts)} texts but {len(weights)} weights.")
        for row, weight in enumerate(weights):
            is_number = isinstance(weight, numbers.Real | np.bool_)
            if not (is_number and 0 <= float(weight) <= MAX_WEIGHT):
                raise InputError(
                    f"sample_weight[{row}] is {weight!r:.40}: give a number, 0 to {MAX_WEIGHT:,}."
                )
        if weights and not any(weights):
            raise InputError("Every sample_weight is zero. At least one must be non-zero.")
        counts = None if set(weights) <= {0, 1} else list(map(float, weights))
        kept = dataclasses.replace(self, weights=counts).at(np.flatnonzero(weights))
        if gone := sorted(set(self.classes) - set(kept.classes)):
            notify(f"Every example of {listed(gone)} has a weight of zero, and is left out.")
        return kept


@dataclasses.dataclass(frozen=True)
class SeveralDatasets(Examples):
    """Several datasets, one after another. Classes of one name in two of them stay two classes."""

    parts: Sequence[Examples] = ()

    @property
    def datasets(self) -> Sequence[Examples]:
        return self.parts

    @functools.cached_property
    def classes(self) -> list[Label]:
        return [label for part in self.parts for label in part.classes]

    @functools.cached_property
    def class_ids(self) -> Int[np.ndarray, " texts"]:
        starts = np.cumsum([0, *(len(part.classes) for part in self.parts)], dtype=np.int32)
        return np.concatenate([part.class_ids + starts[i] for i, part in enumerate(self.parts)])


def combined(parts: Sequence[Examples]) -> Examples:
    if len(parts) == 1:
        return parts[0]
    texts = [text for part in parts for text in part.texts]
    if len({isinstance(text, str) for text in texts}) > 1:
        raise InputError("A dataset of pairs cannot go with one of single texts.")
    return SeveralDatasets(texts, [label for part in parts for label in part.labels], parts=parts)


def as_pile(given: Any, name: str) -> list[Text]:
    """Checks unlabelled texts. A missing value becomes an empty text, and keeps its index."""
    if isinstance(given, str):
        raise InputError(f"{name} must be a list of texts, not one string or a file's name.")
    if column_count(given) > 1:
        return as_texts(given, name)
    rows = as_list(given, name)
    has_pairs = any(isinstance(row, list | tuple) and len(row) == 2 for row in rows)
    blank = ("", "") if has_pairs else ""
    return as_texts([blank if _is_missing(row) else row for row in rows], name)


def as_training_texts(given: Any) -> list[Text]:
    for row, text in enumerate(texts := as_texts(given)):
        check_training_text(text, f"texts[{row}]")
    return texts


def as_examples(texts: Any, labels: Any) -> Examples:
    """Checks training data. Labels stay as given."""
    given, texts = texts, as_training_texts(texts)
    labels = as_labels(labels, len(texts))
    rows = as_list(given, "texts") if column_count(given) else [halves(text) for text in texts]
    columns = list(zip(*rows, strict=True))
    if len(columns) > 1 and [*map(str, labels)] in ([*map(str, column)] for column in columns):
        raise InputError("One of the columns of texts holds the labels. Leave it out.")
    return Examples(texts, labels)


def as_labels(labels: Any, count: int, rows: Sequence[int] = ()) -> list[Label]:
    """Checks `count` labels. For tags, `rows` has the row that each came from."""
    if labels is None:
        raise InputError("A classifier requires y to be passed, but the target y is None.")
    if column_count(labels) == 1:
        from sklearn.utils import column_or_1d

        labels = column_or_1d(np.asarray(labels, dtype=object), warn=True)
    labels = as_list(labels, "labels")
    labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
    if len(labels) != count:
        raise InputError(f"There are {count} texts but {len(labels)} labels.")
    rows, verb = rows or range(count), "has" if rows else "is"
    for row, label in zip(rows, labels, strict=True):
        if not _is_label(label):
            is_missing = label is None or isinstance(label, float)
            advice = " Give texts that have no label as `unlabelled`." * is_missing
            raise InputError(f"labels[{row}] {verb} {label!r}, not a name or a number.{advice}")
        if isinstance(label, str) != isinstance(labels[0], str):
            raise InputError(
                f"labels[{row}] {verb} {label!r} and labels[{rows[0]}] {verb} {labels[0]!r}: "
                "use only strings or only numbers."
            )
    classes = sorted(set(labels))
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{len(classes):,} classes pass the limit of {MAX_CLASSES:,}.")
    for group in grouped_by(fold, classes).values():
        if len(group) > 1:
            notify(f"The labels {listed(group)} differ only in case or spaces, and stay apart.")
    return labels


def as_classes(labels: Any) -> list[Label]:
    names = as_list(labels, "classes")
    return sorted(set(as_labels(names, len(names))))


def check_trainable(labels: list[Label], texts: int | None = None, tags: bool = False) -> None:
    texts = len(labels) if texts is None else texts
    if tags and not labels:
        raise InputError("fit needs a tag, but no text has one.")
    if len(set(labels)) < 2 and not tags:
        got = f"one class, {labels[0]!r}" if labels else "none"
        raise InputError(f"fit needs two classes or more, but got {got}.")
    if texts > MAX_FIT_ROWS:
        raise InputError(f"{texts:,} texts pass the limit of {MAX_FIT_ROWS:,}.")


def check_count(count: Any, name: str = "count") -> None:
    """Checks a number of texts to suggest."""
    is_whole = isinstance(count, numbers.Integral) and not isinstance(count, bool)
    if not (is_whole and 0 <= count <= MAX_SUGGESTED):
        raise InputError(
            f"{name} must be a whole number from 0 to {MAX_SUGGESTED:,}, not {count!r}."
        )


def check_not_continuous(labels: list[Label]) -> None:
    """Refuses a regression's targets. A few fractions, such as half stars, are still classes."""
    classes = set(labels)
    has_fractions = any(isinstance(label, float) and label % 1 for label in classes)
    if has_fractions and len(classes) > len(labels) / 2:
        raise InputError(
            f"Unknown label type: continuous. {len(labels):,} texts have {len(classes):,} "
            "different numbers, as for a regression. If they are classes, give them as strings."
        )


def check_training_text(text: Text, place: str) -> None:
    if is_empty(text):
        raise InputError(f"{place} has an empty text.")
    if max(map(len, halves(text))) > MAX_CHARACTERS:
        raise InputError(f"{place} passes the limit of {MAX_CHARACTERS:,} characters in a text.")


def grouped_by(key: Callable[[Any], Hashable], labels: Iterable[Any]) -> dict[Any, list[Any]]:
    """Groups the labels that have the same key, in their order."""
    groups = collections.defaultdict(list)
    for label in labels:
        groups[key(label)].append(label)
    return groups


def _is_missing(value: object) -> bool:
    return value is None or repr(value) == "<NA>" or (isinstance(value, float) and value != value)


def _is_label(label: object) -> bool:
    if isinstance(label, str):
        return bool(label.strip())
    return isinstance(label, int | float) and math.isfinite(label)


def fold(name: object) -> str:
    """Removes a label's differences of case and spacing."""
    return " ".join(str(name).split()).casefold()
