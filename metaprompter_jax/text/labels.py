"""From class names to the word pieces that the masked-word head scores."""

import collections
import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import regex
from jaxtyping import Float, Int

from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.runtime.tokenizer import Tokenizer
from metaprompter_jax.text.packing import round_up

WordsByLabel = Mapping[Any, Sequence[str]]

_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")
_CAMEL_JOINT = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})")


class LabelPieces(NamedTuple):
    """Each class's distinct word pieces. A class's weights sum to one, and are zero on padding."""

    ids: Int[Any, "classes pieces"]
    weights: Float[Any, "classes pieces"]

    @classmethod
    def of(cls, pieces: Sequence[Sequence[int]]) -> Self:
        ids = np.zeros((len(pieces), round_up(max(map(len, pieces)), 1)), np.int32)
        weights = np.zeros(ids.shape, np.float32)
        for row, class_pieces in enumerate(pieces):
            ids[row, : len(class_pieces)] = class_pieces
            weights[row, : len(class_pieces)] = 1 / len(class_pieces)
        return cls(ids, weights)


def split_name(label: Hashable) -> list[str]:
    """Splits a name into words: `card_lost`, `card/lost` and `CardLost` give `card`, `lost`."""
    name = unicodedata.normalize("NFC", str(label))
    return _WORD.findall(_CAMEL_JOINT.sub(" ", name).lower())


def check_label_words(label_words: WordsByLabel | None, labels: Sequence[Hashable]) -> None:
    if label_words is None:
        return
    if not isinstance(label_words, Mapping):
        raise InputError('label_words must map labels to words, as in {"billing": ["invoice"]}.')
    if unknown := [label for label in label_words if label not in labels]:
        raise InputError(
            f"label_words has {listed(unknown)}, but the labels are {listed(labels, 20)}."
        )
    for label, words in label_words.items():
        is_list = isinstance(words, list | tuple | np.ndarray) and len(words) > 0
        if not is_list or not all(isinstance(word, str) and word.strip() for word in words):
            raise InputError(f"label_words[{label!r}] must be a list of words, not {words!r}.")


def words_by_label(label_words: Any, classes: Sequence[Any]) -> WordsByLabel | None:
    """Checks a classifier's `label_words`, whose classes scikit-learn may have numbered.

    `cross_val_predict` and its ensembles turn the sorted labels into 0, 1, 2 and so on.
    """
    keys = list(label_words) if isinstance(label_words, Mapping) else []
    are_numbers = all(type(label) is int and label >= 0 for label in classes)
    are_names = all(isinstance(key, str) and not key.isdigit() for key in keys)
    are_others = not any(isinstance(key, str) for key in keys) and classes[-1] == len(classes) - 1
    if set(keys) <= set(classes) or not (are_numbers and (are_names or are_others)):
        check_label_words(label_words, classes)
        return label_words
    check_label_words(label_words, keys)
    if len(keys) <= max(classes):
        notify(
            "The labels are numbered, and label_words does not name all of them, so it is unused."
        )
        return None
    notify(f"The labels are numbered from 0, and are taken to stand for {listed(sorted(keys))}.")
    return {i: label_words[key] for i, key in enumerate(sorted(keys)) if i in classes}


def words_for(labels: Sequence[Hashable], label_words: WordsByLabel | None) -> list[list[str]]:
    """Returns the words given for each label, or else those of its name."""
    given = label_words or {}
    return [
        list(given[label]) if label in given else split_name(label) or [str(label)]
        for label in labels
    ]


def names_have_meaning(labels: Sequence[Hashable], label_words: WordsByLabel | None) -> bool:
    """Says whether most classes have words that could tell them apart.

    Codes such as `3`, `A17` and `class_2` do not: their scores would only add noise.
    """
    real_words = [
        frozenset(
            word
            for word in words
            if label in (label_words or {}) or (isinstance(label, str) and _is_word(word))
        )
        for label, words in zip(labels, words_for(labels, label_words), strict=True)
    ]
    return len(set(real_words) - {frozenset()}) > len(labels) / 2


def label_pieces(
    tokenizer: Tokenizer, labels: Sequence[Hashable], label_words: WordsByLabel | None = None
) -> LabelPieces:
    pieces = [
        sorted({piece for word in words for piece in tokenizer.word_pieces(word)})
        or [tokenizer.unknown_id]
        for words in words_for(labels, label_words)
    ]
    return LabelPieces.of(pieces)


def report_shared_words(labels: Sequence[Hashable], pieces: LabelPieces) -> None:
    sharing = collections.defaultdict(list)
    for label, ids in zip(labels, pieces.ids, strict=True):
        sharing[ids.tobytes()].append(label)
    for group in sharing.values():
        if len(set(group)) > 1:
            notify(
                f"The labels {listed(group)} get the same label words. Set label_words for them."
            )


def _is_word(word: str) -> bool:
    # One letter is a code in an alphabet, but a whole word in Chinese or Japanese.
    return not any(map(str.isdigit, word)) and bool(regex.match(r"\p{Lo}|\p{L}.", word))
