"""Hashed n-grams of words and of letters. It needs only NumPy, so that an export can take it."""

import re
import zlib

import numpy as np
from jaxtyping import Int, UInt64

from metaprompter_jax.text.template import Text

# Saved classifiers depend on all of these.
UNITS = {"words": 2, "letters": 4}  # Each with its longest n-gram.
BITS = 18
_WORD = re.compile(r"\w+|[^\w\s]")
_CHARACTERS = 750  # From each end.
_ODD = np.uint64(0x9E3779B97F4A7C15)


def read_as(text: Text) -> str:
    """What n-grams are taken from. A pair is read as the words that only one half has."""
    if not isinstance(text, str):
        first, second = (set(_WORD.findall(read_as(half).lower())) for half in text)
        return " ".join([*sorted(first - second), *sorted(second - first)])
    text = " ".join(text.split())
    return text if len(text) <= 2 * _CHARACTERS else text[:_CHARACTERS] + text[-_CHARACTERS:]


def hashed_grams(text: str, unit: str) -> Int[np.ndarray, " grams"]:
    """Integer arithmetic alone, so that any runtime can repeat it."""
    codes = _codes(text, unit)
    hashes = [codes * _ODD]
    for extra in range(1, UNITS[unit]):
        hashes.append((hashes[-1][:-1] + codes[extra:]) * _ODD)
    return (np.concatenate(hashes) >> np.uint64(64 - BITS)).astype(np.int32)


def _codes(text: str, unit: str) -> UInt64[np.ndarray, " units"]:
    """Letters keep their case, since shouting is form too."""
    if unit == "letters":
        return np.frombuffer(f" {text} ".encode("utf-32-le"), "<u4").astype(np.uint64)
    return np.array([zlib.crc32(word.encode()) for word in _WORD.findall(text.lower())], np.uint64)
