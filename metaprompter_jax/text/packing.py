"""Lays texts end to end in one matrix, so that dense layers do next to no work on padding."""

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
        ids[rows] = np.insert(text.ids, text.prompt_at, np.zeros(prompt_length, np.int32))
        positions[rows] = columns
        cells[rows] = slot * shape.width + columns
        grid[slot, columns] = rows
        mask_columns[slot] = text.mask_at + prompt_length * (text.prompt_at <= text.mask_at)
        prompt_rows[slot] = start + text.prompt_at + np.arange(prompt_length)
        start += len(rows)
    return PackedTexts(ids, positions, cells, grid, mask_columns, prompt_rows)


def batches(lengths: Sequence[int], budget: int) -> Iterator[tuple[np.ndarray, Shape]]:
    """Groups texts of like length for a forward pass. Yields their indices and a shape.

    Every full batch of one width has the same shape, so the number of shapes is bounded.
    """
    sizes = np.asarray(lengths)
    order = np.argsort(-sizes, kind="stable")
    starts = np.concatenate([[0], np.cumsum(sizes[order])])
    # A long job pads its last batch too: over a stream of jobs, their remainders would each
    # compile a shape and keep it in memory.
    least = budget if starts[-1] >= 4 * budget else 0
    first = 0
    while first < len(order):
        width = round_up(max(16, int(sizes[order[first]])), 2)
        tokens = max(width, least, min(budget, round_up(int(starts[-1] - starts[first]), 2)))
        texts = 3 * tokens // (2 * width)
        fitting = int(np.searchsorted(starts, starts[first] + tokens, side="right")) - 1
        last = min(fitting, first + texts)
        yield order[first:last], Shape(tokens, texts, width)
        first = last


def balanced_groups(lengths: Int[ArrayLike, " texts"], count: int) -> list[list[int]]:
    """Splits texts into groups of nearly equal size and nearly equal total length."""
    groups: list[list[int]] = [[] for _ in range(count)]
    for rank, index in enumerate(np.argsort(-np.asarray(lengths), kind="stable")):
        lap, place = divmod(rank, count)
        groups[count - 1 - place if lap % 2 else place].append(int(index))
    return groups
