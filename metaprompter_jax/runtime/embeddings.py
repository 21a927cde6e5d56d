"""From a sentence encoder's vectors for windows of texts to the texts' features."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float


def text_features(
    vectors: Float[np.ndarray, "windows width"],
    window_counts: Sequence[int],
    size: int,
    focus: Float[np.ndarray, "size classes"] | None,
) -> list[Float[np.ndarray, "texts _columns"]]:
    """Gives each text's embedding, its middle layers, and the embedding of its later windows.

    A window's vector is its embedding, of `size` numbers, and then the middle layers. A text's is
    its first window's or, with a `focus`, sum_w softmax_w(max_c embedding_w · focus_c) vector_w.
    """
    ends = np.cumsum([0, *window_counts])
    are_short = len(vectors) == len(window_counts)
    first = vectors if are_short else vectors[ends[:-1]]
    later = first[:, :size] if are_short else first[:, :size].copy()
    for text in np.flatnonzero(np.diff(ends) > 1):
        windows = vectors[ends[text] : ends[text + 1]]
        later[text] = unit_rows(windows[1:, :size].sum(axis=0))
        if focus is not None:
            scores = (windows[:, :size] @ focus).max(axis=1)
            weights = np.exp(scores - scores.max())
            first[text] = weights @ windows / weights.sum()
            first[text, :size] = unit_rows(first[text, :size])
    return [first[:, :size], first[:, size:], later]


def pair_features(
    embeddings: Float[np.ndarray, "halves size"], middle: Float[np.ndarray, "halves hidden"]
) -> Float[np.ndarray, "pairs features"]:
    """Gives |u - v| of two halves' embeddings and, with middle layers, the cosines of both."""
    compared = (embeddings, unit_rows(middle)) if middle.shape[1] else ()
    cosines = [np.sum(vectors[::2] * vectors[1::2], axis=1) for vectors in compared]
    return np.column_stack([np.abs(embeddings[::2] - embeddings[1::2]), *cosines])


def gaussian_kernel(
    embeddings: Float[np.ndarray, "texts size"],
    landmarks: Float[np.ndarray, "landmarks size"],
    spread: float,
    threaded: bool = True,
) -> Float[np.ndarray, "texts landmarks"]:
    """Computes exp(-|x - l|² / spread) for unit vectors, in the landmarks' precision."""
    x = embeddings.astype(landmarks.dtype)
    cosines = x @ landmarks.T if threaded else np.vecdot(landmarks[:, None], x[None]).T
    return np.exp(2 * (cosines - 1) / spread)


def unit_rows(x: Float[np.ndarray, "*rows size"]) -> Float[np.ndarray, "*rows size"]:
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-9)
