"""Lays texts end to end in one matrix, so that dense layers do next to no work on padding."""

import bisect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Int

from metaprompter_jax.text.tokenizer import Tokens


class Shape(NamedTuple):
    """A padded shape: each different one is compiled once."""

    tokens: int
    texts: int
    width: int


# 144 and 272 hold a text that was cut to 128 or 256 tokens, with its template or prompt.
_WIDTHS = (12, 16, 24, 32, 48, 64, 96, 144, 192, 272, 384, 512)
_FULL_WIDTHS = (16, 32, 64, 144, 272, 512)
# For a few short texts. Longer ones lose little by going alone.
_PARTIAL = (Shape(32, 4, 16), Shape(64, 8, 32), Shape(256, 28, 32), Shape(256, 8, 64))
# A pass reads every weight, which on a CPU takes about as long as this many more tokens.
_PASS_TOKENS = 24


class PackedTexts(NamedTuple):
    """Tokens in a row, with the maps to and from the [texts, width] grid that attention needs.

    Padding points past the end of what it indexes. The fields are NumPy or JAX arrays.
    """

    ids: Int[Any, " tokens"]
    positions: Int[Any, " tokens"]
    cells: Int[Any, " tokens"]
    grid: Int[Any, "texts width"]
    mask_columns: Int[Any, " texts"]
    prompt_rows: Int[Any, "texts length"]

    @property
    def filled(self) -> Bool[Any, "texts width"]:
        return self.grid < self.ids.shape[-1]

    @property
    def mask_rows(self) -> Int[Any, " texts"]:
        return self.grid[np.arange(len(self.grid)), self.mask_columns]


def round_up(size: int, steps: int) -> int:
    """The next size on a ladder with `steps` rungs between one power of two and the next."""
    unit = max(1, (1 << (size.bit_length() - 1)) // steps)
    return -(-size // unit) * unit


def pack(texts: Sequence[Tokens], shape: Shape, prompt_length: int = 0) -> PackedTexts:
    """Leaves `prompt_length` rows in each text for the encoder to fill."""
    ids = np.zeros(shape.tokens, np.int32)
    positions = np.zeros(shape.tokens, np.int32)
    cells = np.full(shape.tokens, shape.texts * shape.width, np.int32)
    grid = np.full((shape.texts, shape.width), shape.tokens, np.int32)
    mask_columns = np.zeros(shape.texts, np.int32)
    beyond = shape.tokens + np.arange(shape.texts * prompt_length, dtype=np.int32)
    prompt_rows = beyond.reshape(shape.texts, prompt_length)
    start = 0
    for slot, text in enumerate(texts):
        columns = np.arange(len(text.ids) + prompt_length)
        rows = start + columns
        ids[rows[: text.prompt_at]] = text.ids[: text.prompt_at]
        ids[rows[text.prompt_at + prompt_length :]] = text.ids[text.prompt_at :]
        positions[rows] = columns
        cells[rows] = slot * shape.width + columns
        grid[slot, columns] = rows
        mask_columns[slot] = text.mask_at + prompt_length * (text.prompt_at <= text.mask_at)
        prompt_rows[slot] = start + text.prompt_at + np.arange(prompt_length)
        start += len(rows)
    return PackedTexts(ids, positions, cells, grid, mask_columns, prompt_rows)


def shapes(longest: int, budget: int) -> list[Shape]:
    """All that `batches` may give for texts of up to `longest` tokens."""
    widths = (*_WIDTHS, *range(1024, longest + 512, 512))
    lengths = {min(width, longest) for width in widths} if longest else ()
    return sorted({shape for length in lengths for shape in _choices(length, budget)})


def batches(lengths: Sequence[int], budget: int) -> Iterator[tuple[np.ndarray, Shape]]:
    """Groups texts of like length for a forward pass. Yields their indices and a shape.

    Batches have about `budget` tokens, and what is left over goes in smaller ones.
    """
    sizes = np.asarray(lengths)
    order = np.argsort(-sizes, kind="stable")
    starts = [0, *np.cumsum(sizes[order]).tolist()]

    def end(shape: Shape) -> int:
        return min(bisect.bisect(starts, starts[first] + shape.tokens) - 1, first + shape.texts)

    def cost(shape: Shape) -> float:
        return (shape.tokens + _PASS_TOKENS) / (starts[end(shape)] - starts[first])

    first = 0
    while first < len(order):
        choices = _choices(int(sizes[order[first]]), budget)
        # Even where smaller batches would do on a CPU, an accelerator needs full ones.
        is_full = starts[end(choices[-1])] - starts[first] >= 0.85 * choices[-1].tokens
        shape = choices[-1] if is_full else min(choices, key=cost)
        yield order[first : end(shape)], shape
        first = end(shape)


def _choices(longest: int, budget: int) -> list[Shape]:
    """For a batch whose longest text has that length: from one text alone to a full batch."""
    own = next((width for width in _WIDTHS if width >= longest), -(-longest // 512) * 512)
    width = next((width for width in _FULL_WIDTHS if width >= longest), own)
    # Padded rows of the grid cost only attention, so there are enough for texts half as long.
    rows = -(-budget // width)
    full = Shape(rows * width, 2 * rows if width in _FULL_WIDTHS else rows, width)
    partial = (shape for shape in _PARTIAL if longest <= shape.width and shape.tokens < budget)
    return [Shape(own, 1, own), *partial, full]


def balanced_groups(lengths: Int[ArrayLike, " texts"], count: int) -> list[list[int]]:
    """Splits texts into groups of nearly equal size and nearly equal total length."""
    groups: list[list[int]] = [[] for _ in range(count)]
    for rank, index in enumerate(np.argsort(-np.asarray(lengths), kind="stable")):
        lap, place = divmod(rank, count)
        groups[count - 1 - place if lap % 2 else place].append(int(index))
    return groups
