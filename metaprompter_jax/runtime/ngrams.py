"""Hashed n-grams of words and of letters, and their TF-IDF."""

from __future__ import annotations

import itertools
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .template import Text

if TYPE_CHECKING:
    from jaxtyping import Float, Int, Shaped, UInt64

# Saved classifiers depend on all of these.
UNITS = {"words": 2, "letters": 4}  # Each with its longest n-gram.
BITS = 18
_WORD = re.compile(r"\w+|[^\w\s]")
_CHARACTERS = 750  # From each end.
_OPENING_WORDS = 2
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ / φ, as in Knuth's multiplicative hashing.
MOST_TEXTS = 512
"""For one call of `gram_counts`, which sorts a text's number and an n-gram's in 32 bits."""


class GramMatrix(NamedTuple):
    """A sparse matrix of (texts, n-grams), in the order of SciPy's `csr_array`."""

    values: Shaped[np.ndarray, " entries"]
    grams: Int[np.ndarray, " entries"]
    starts: Int[np.ndarray, " ends"]


class GramScores(NamedTuple):
    """What each n-gram adds to each class's score, at a TF-IDF weight of one."""

    rows: Int[np.ndarray, " grams"]
    """Each n-gram's row below. All that are unknown share the first, whose scores are zero."""
    idf: Float[np.ndarray, " known"]
    scores: Float[np.ndarray, "known classes"]


def _product(
    vectors: GramMatrix, scores: Float[np.ndarray, "grams classes"]
) -> Float[np.ndarray, "texts classes"]:
    """Computes vectors @ scores."""
    values, grams, starts = vectors
    spans = itertools.starmap(slice, itertools.pairwise(starts.tolist()))
    return np.array([values[span] @ scores.take(grams[span], axis=0) for span in spans])


def summed_scores(
    texts: Sequence[Text],
    tables: Mapping[str, GramScores],
    product: Callable[[GramMatrix, np.ndarray], np.ndarray] = _product,
) -> Float[np.ndarray, "texts classes"]:
    """Sums tf_idf(text) @ scores over words and letters. `product` may be a quicker library's."""
    sums = np.zeros((len(texts), tables["words"].scores.shape[1]))
    for start in range(0, len(texts), MOST_TEXTS):
        batch = list(map(read_as, texts[start : start + MOST_TEXTS]))
        for unit, (rows, idf, scores) in tables.items():
            counts = gram_counts(batch, unit)
            vectors = tf_idf(counts._replace(grams=rows.take(counts.grams)), idf)
            sums[start : start + MOST_TEXTS] += product(vectors, scores)
    return sums


def tf_idf(matrix: GramMatrix, idf: Float[np.ndarray, " grams"]) -> GramMatrix:
    """Weighs each text's n-grams by (1 + log count) idf, and scales them to unit length."""
    counts, grams, starts = matrix
    weights = (1 + np.log(counts, dtype=idf.dtype)) * idf.take(grams)
    # The zero stands in for the first entry of a last text that has none.
    norms = np.sqrt(np.add.reduceat(np.append(weights**2, idf.dtype.type(0)), starts[:-1]))
    return matrix._replace(values=weights / np.repeat(norms, np.diff(starts)))


def read_as(text: Text) -> str:
    """Gives what n-grams are taken from. A pair is read as the words that only one half has."""
    if not isinstance(text, str):
        first, second = (set(_WORD.findall(read_as(half).lower())) for half in text)
        return " ".join([*sorted(first - second), *sorted(second - first)])
    text = " ".join(text.split())
    return text if len(text) <= 2 * _CHARACTERS else text[:_CHARACTERS] + text[-_CHARACTERS:]


def opening(text: Text) -> str:
    """Gives a text's first words, in lower case."""
    words = read_as(text).split(maxsplit=_OPENING_WORDS)
    return " ".join(words[:_OPENING_WORDS]).lower()


def gram_counts(texts: Sequence[str], unit: str) -> GramMatrix:
    """Counts each text's n-grams, by the top bits of hash_n = (hash_(n-1) + code_n) multiplier."""
    codes, lengths = _codes(texts, unit)
    text_keys = np.arange(len(texts) + 1, dtype=np.uint32) << BITS
    rows = np.repeat(text_keys[:-1], lengths)
    hashes, keys = np.zeros(len(codes), np.uint64), []
    for offset in range(UNITS[unit]):
        hashes = (hashes[: max(0, len(codes) - offset)] + codes[offset:]) * _MULTIPLIER
        first_rows = rows[: len(hashes)]
        grams = (hashes >> np.uint64(64 - BITS)).astype(np.uint32)
        keys.append((first_rows | grams)[first_rows == rows[offset:]])  # None spans two texts.
    distinct, counts = np.unique(np.concatenate(keys), return_counts=True)
    return GramMatrix(
        values=counts,
        grams=(distinct & np.uint32(2**BITS - 1)).astype(np.int32),
        starts=np.searchsorted(distinct, text_keys).astype(np.int32),
    )


def _codes(texts: Sequence[str], unit: str) -> tuple[UInt64[np.ndarray, " units"], list[int]]:
    """Numbers the units of all texts, and counts each text's. Letters keep their case."""
    if unit == "letters":
        joined = "".join([f" {text} " for text in texts]).encode("utf-32-le")
        return np.frombuffer(joined, "<u4").astype(np.uint64), [len(text) + 2 for text in texts]
    words = [_WORD.findall(text.lower()) for text in texts]
    codes = map(zlib.crc32, map(str.encode, itertools.chain.from_iterable(words)))
    return np.fromiter(codes, np.uint64), list(map(len, words))
