"""Lays texts end to end in one matrix, so that dense layers do next to no work on padding."""

import bisect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Int

from metaprompter_jax.runtime.tokenizer import Tokens


class Shape(NamedTuple):
    """A padded shape: each different one is compiled once."""

    tokens: int
    texts: int
    width: int


# 144 and 272 hold a text that was cut to 128 or 256 tokens, with its template or prompt.
_WIDTHS = (12, 16, 24, 32, 48, 64, 96, 144, 192, 272, 384, 512)
_FULL_WIDTHS = (16, 32, 64, 144, 272, 512)
# For a few short texts. Longer ones lose little by going alone.
_PARTIAL = (Shape(32, 4, 16), Shape(64, 8, 32), Shape(128, 16, 32), Shape(256, 8, 64))
# A pass reads every weight, which on a CPU takes about as long as this many more tokens.
_PASS_TOKENS = 24
# A last batch of up to this many tokens is padded, since another shape would have to be compiled.
_SPARE_TOKENS = 128
# An accelerator compiles for seconds and runs for milliseconds, so it gets few shapes.
_COARSE_WIDTHS = (64, 272, 512)
_COARSE_FEW_TOKENS = 512
# Its grid has this many cells for each token.
_COARSE_CELLS = 4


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
    """Rounds up on a ladder with `steps` rungs between one power of two and the next."""
    unit = max(1, (1 << (size.bit_length() - 1)) // steps)
    return -(-size // unit) * unit


def pack(texts: Sequence[Tokens], shape: Shape, prompt_length: int = 0) -> PackedTexts:
    """Lays texts end to end, with `prompt_length` rows in each for the encoder to fill."""
    ids = np.zeros(shape.tokens, np.int32)
    positions = np.zeros(shape.tokens, np.int32)
    cells = np.full(shape.tokens, shape.texts * shape.width, np.int32)
    grid = np.full((shape.texts, shape.width), shape.tokens, np.int32)
    mask_columns = np.zeros(shape.texts, np.int32)
    beyond = shape.tokens + np.arange(shape.texts * prompt_length, dtype=np.int32)
    prompt_rows = beyond.reshape(shape.texts, prompt_length)
    if texts:
        lengths = np.array([len(text.ids) for text in texts]) + prompt_length
        mask_at, prompt_at = np.array([(text.mask_at, text.prompt_at) for text in texts]).T
        starts, slots = np.cumsum(lengths) - lengths, np.repeat(np.arange(len(texts)), lengths)
        rows = np.arange(len(slots))
        positions[rows] = columns = rows - starts[slots]
        cells[rows] = slots * shape.width + columns
        grid[slots, columns] = rows
        mask_columns[: len(texts)] = mask_at + prompt_length * (prompt_at <= mask_at)
        prompt_rows[: len(texts)] = (starts + prompt_at)[:, None] + np.arange(prompt_length)
        text_rows = np.delete(rows, prompt_rows[: len(texts)])
        ids[text_rows] = np.concatenate([text.ids for text in texts])
    return PackedTexts(ids, positions, cells, grid, mask_columns, prompt_rows)


def shapes(longest: int, budget: int, coarse: bool = False) -> list[Shape]:
    """Lists all that `batches` may give for texts of up to `longest` tokens."""
    widths = (*_WIDTHS, *range(1024, longest + 512, 512))
    choices = _coarse_choices if coarse else _choices
    lengths = {min(width, longest) for width in widths} if longest else ()
    return sorted({shape for length in lengths for shape in choices(length, budget)})


def batches(
    lengths: Sequence[int], budget: int, coarse: bool = False
) -> Iterator[tuple[np.ndarray, Shape]]:
    """Groups texts of like length for a forward pass. Yields their indices and a shape.

    Batches have about `budget` tokens, and what is left over goes in smaller ones. If `coarse`,
    there is one shape for each of a few widths, whatever that wastes.
    """
    sizes = np.asarray(lengths)
    order = np.argsort(-sizes, kind="stable")
    starts = [0, *np.cumsum(sizes[order]).tolist()]

    def end(shape: Shape) -> int:
        return min(bisect.bisect(starts, starts[first] + shape.tokens) - 1, first + shape.texts)

    def cost(shape: Shape) -> float:
        return (shape.tokens + _PASS_TOKENS) / (starts[end(shape)] - starts[first])

    def cheapest(longest: int) -> Shape:
        choices = _choices(longest, budget)
        for small in (*used[-1:], *choices):
            if small.tokens <= _SPARE_TOKENS and end(small) == len(order):
                return small
        is_full = starts[end(choices[-1])] - starts[first] >= 0.85 * choices[-1].tokens
        return choices[-1] if is_full else min(choices, key=cost)

    def fewest(longest: int) -> Shape:
        small, full = _coarse_choices(longest, budget)
        if used and used[-1].width == full.width:
            return used[-1]
        narrower = max((width for width in _COARSE_WIDTHS if width < full.width), default=0)
        return full if sizes[sizes > narrower].sum() - starts[first] > budget / 2 else small

    first, used = 0, list[Shape]()
    while first < len(order):
        used.append(shape := (fewest if coarse else cheapest)(int(sizes[order[first]])))
        yield order[first : end(shape)], shape
        first = end(shape)


def _width_for(longest: int, widths: Sequence[int]) -> int:
    return next((width for width in widths if width >= longest), -(-longest // 512) * 512)


def _coarse_choices(longest: int, budget: int) -> list[Shape]:
    """Gives the shapes for a few texts of up to that length, and for many."""
    width = _width_for(longest, _COARSE_WIDTHS)
    sizes = (max(tokens, width) for tokens in (_COARSE_FEW_TOKENS, budget))
    return [Shape(tokens, _COARSE_CELLS * tokens // width, width) for tokens in sizes]


def _choices(longest: int, budget: int) -> list[Shape]:
    """Gives the shapes for texts of up to that length, from one text alone to a full batch."""
    lone_width, width = _width_for(longest, _WIDTHS), _width_for(longest, _FULL_WIDTHS)
    # Padded rows of the grid cost only attention, so there are enough for texts half as long.
    rows = -(-budget // width)
    full = Shape(
        tokens=rows * width, texts=2 * rows if width in _FULL_WIDTHS else rows, width=width
    )
    partial = (shape for shape in _PARTIAL if longest <= shape.width and shape.tokens < budget)
    return [Shape(tokens=lone_width, texts=1, width=lone_width), *partial, full]


def balanced_groups(lengths: Int[ArrayLike, " texts"], count: int) -> list[list[int]]:
    """Splits texts into groups of nearly equal size and nearly equal total length."""
    order = np.argsort(-np.asarray(lengths), kind="stable")
    laps, places = np.divmod(np.arange(len(order)), count)
    groups = np.where(laps % 2, count - 1 - places, places)
    return [order[groups == group].tolist() for group in range(count)]
