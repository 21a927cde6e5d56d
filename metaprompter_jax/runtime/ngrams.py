"""Hashed n-grams of words and of letters. It needs only NumPy, so that an export can take it."""

import itertools
import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt64

from metaprompter_jax.runtime.template import Text

# Saved classifiers depend on all of these.
UNITS = {"words": 2, "letters": 4}  # Each with its longest n-gram.
BITS = 18
_WORD = re.compile(r"\w+|[^\w\s]")
_CHARACTERS = 750  # From each end.
_ODD = np.uint64(0x9E3779B97F4A7C15)
MOST_TEXTS = 512
"""For one call of `gram_counts`, which sorts a text's number and an n-gram's in 32 bits."""


class GramCounts(NamedTuple):
    """A sparse matrix of (texts, n-grams), in the order of SciPy's `csr_array`."""

    counts: Int[np.ndarray, " entries"]
    grams: Int[np.ndarray, " entries"]
    starts: Int[np.ndarray, " ends"]


def read_as(text: Text) -> str:
    """What n-grams are taken from. A pair is read as the words that only one half has."""
    if not isinstance(text, str):
        first, second = (set(_WORD.findall(read_as(half).lower())) for half in text)
        return " ".join([*sorted(first - second), *sorted(second - first)])
    text = " ".join(text.split())
    return text if len(text) <= 2 * _CHARACTERS else text[:_CHARACTERS] + text[-_CHARACTERS:]


def gram_counts(texts: Sequence[str], unit: str) -> GramCounts:
    """Counts each text's n-grams. It is integer arithmetic alone, so any runtime can repeat it."""
    codes, lengths = _codes(texts, unit)
    rows = np.repeat(np.arange(len(texts), dtype=np.uint32) << BITS, lengths)
    hashes, keys = np.zeros(len(codes), np.uint64), []
    for extra in range(UNITS[unit]):
        hashes = (hashes[: max(0, len(codes) - extra)] + codes[extra:]) * _ODD
        starts = rows[: len(hashes)]
        is_within_text = starts == rows[extra:]
        keys.append((starts | (hashes >> np.uint64(64 - BITS)).astype(np.uint32))[is_within_text])
    distinct, counts = np.unique(np.concatenate(keys), return_counts=True)
    ends = np.searchsorted(distinct, np.arange(len(texts) + 1, dtype=np.uint32) << BITS)
    return GramCounts(
        counts, (distinct & np.uint32(2**BITS - 1)).astype(np.int32), ends.astype(np.int32)
    )


def _codes(texts: Sequence[str], unit: str) -> tuple[UInt64[np.ndarray, " units"], list[int]]:
    """Numbers the units of all texts, and counts each text's. Letters keep their case."""
    if unit == "letters":
        joined = "".join([f" {text} " for text in texts]).encode("utf-32-le")
        return np.frombuffer(joined, "<u4").astype(np.uint64), [len(text) + 2 for text in texts]
    words = [_WORD.findall(text.lower()) for text in texts]
    codes = map(zlib.crc32, map(str.encode, itertools.chain.from_iterable(words)))
    return np.fromiter(codes, np.uint64), list(map(len, words))
