"""The one rule from probabilities to answers, for Python, the command and the report alike."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from .errors import InputError
from .template import Text
from .texts import is_empty

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Shaped

    ClassLabels = Shaped[np.ndarray, " classes"]
    ClassProbabilities = Float[np.ndarray, "texts classes"]

AnswerRow = dict[str, Any]
"""One text's `prediction` and `confidence`, and its `top` and `in_scope` if they were asked for."""


class Answerer(Protocol):
    """What a classifier and its export share."""

    classes_: ClassLabels
    takes_pairs_: bool

    def answer(
        self, texts: list[Text], /, *, min_confidence: float | None = None, top_k: int, scope: bool
    ) -> list[AnswerRow]: ...

    def rule(self, min_confidence: float | None = None) -> DecisionRule: ...


class Answers(NamedTuple):
    labels: Any
    """An array with a label for each text, or a list with a list of tags for each."""
    confidence: Float[np.ndarray, " texts"]

    def rows(self) -> list[AnswerRow]:
        labels = self.labels if isinstance(self.labels, list) else self.labels.tolist()
        answers = zip(labels, self.confidence.tolist(), strict=True)
        return [{"prediction": label, "confidence": confidence} for label, confidence in answers]


@dataclasses.dataclass(frozen=True)
class DecisionRule:
    """Picks the likeliest class, or `unknown` where its probability is below the minimum.

    Of tags it picks each whose probability reaches the minimum or, if that is 0, `tag_threshold`.
    """

    min_confidence: float | None = None
    unknown: object = None
    tag_threshold: float | None = None
    """None where a text has one class."""
    always_tags: bool = False
    """Whether a text gets its likeliest tag even below the `tag_threshold`."""
    other: int | None = None
    """The column of "none of these", which never goes with a real tag."""

    def __post_init__(self) -> None:
        threshold = 0 if self.min_confidence is None else self.min_confidence
        if not (isinstance(threshold, numbers.Real) and 0 <= float(threshold) <= 1):
            raise InputError(f"min_confidence must be from 0 to 1, not {threshold!r}.")
        if self.has_tags and self.unknown is not None:
            raise InputError("unknown cannot go with tags. A text with no sure tag gets none.")

    @property
    def has_tags(self) -> bool:
        return self.tag_threshold is not None

    def stored(self) -> dict[str, Any]:
        """Returns the fields that a fit decides. The caller of `predict` sets the others."""
        return {name: getattr(self, name) for name in ("tag_threshold", "always_tags", "other")}

    def __call__(self, classes: ClassLabels, probabilities: ClassProbabilities) -> Answers:
        confidence = probabilities.max(axis=1)
        if self.has_tags:
            given = self.given(probabilities)
            # That of the weakest tag, or for none, that the likeliest tag is indeed absent.
            weakest = np.where(given, probabilities, 1).min(axis=1)
            confidence = np.where(given.any(axis=1), weakest, 1 - confidence)
            return Answers([classes[row].tolist() for row in given], confidence)
        labels = classes[probabilities.argmax(axis=1)]
        if self.min_confidence is not None:
            labels = labels.astype(object)
            labels[confidence < self.min_confidence] = self.unknown
        return Answers(labels, confidence)

    def given(self, probabilities: ClassProbabilities) -> Bool[np.ndarray, "texts classes"]:
        """Tells which classes each text gets."""
        columns = np.arange(probabilities.shape[1])
        if self.has_tags and self.other is not None:
            is_other = probabilities[:, [self.other]] > 0.5
            probabilities = np.where(is_other == (columns == self.other), probabilities, -1)
        is_likeliest = probabilities.argmax(axis=1)[:, None] == columns[None]
        if not self.has_tags:
            return is_likeliest & (probabilities >= (self.min_confidence or 0))
        if self.min_confidence:
            return probabilities >= self.min_confidence
        return (probabilities >= self.tag_threshold) | (is_likeliest & self.always_tags)


def likeliest(classes: ClassLabels, probabilities: ClassProbabilities, count: int) -> list[list]:
    """Lists each text's `count` likeliest classes as [label, probability], in falling order."""
    order = np.argsort(-probabilities, axis=1, kind="stable")[:, :count]
    tops = zip(classes[order].tolist(), np.take_along_axis(probabilities, order, 1), strict=True)
    return [list(map(list, zip(labels, row.tolist(), strict=True))) for labels, row in tops]


def answer_rows(
    rule: DecisionRule,
    classes: ClassLabels,
    probabilities: ClassProbabilities,
    top_k: int,
    more: list[dict[str, Any]] | None = None,
) -> list[AnswerRow]:
    """Applies the rule. Each text's row also gets its `top_k` classes, and its fields in `more`."""
    if top_k < 0:
        raise InputError(f"top_k must be 0 or more, not {top_k}.")
    rows = rule(classes, probabilities).rows()
    if top_k:
        tops = likeliest(classes, probabilities, top_k)
        rows = [row | {"top": top} for row, top in zip(rows, tops, strict=True)]
    return [row | added for row, added in zip(rows, more, strict=True)] if more else rows


def with_blanks(
    texts: Sequence[Text], answers: Iterable[AnswerRow], top_k: int, scope: bool
) -> list[AnswerRow]:
    """Puts a row with no label for each empty text among the `answers` to the other texts."""
    blank: AnswerRow = {"prediction": None, "confidence": None}
    blank |= ({"top": []} if top_k else {}) | ({"in_scope": None} if scope else {})
    remaining = iter(answers)
    return [blank if is_empty(text) else next(remaining) for text in texts]
