"""Chooses the few padded sizes that all of a run's tasks share, so that each is compiled once."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from metaprompter_jax.models.config import EncoderConfig
from metaprompter_jax.models.platforms import current_plan
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.text.packing import Shape, round_up

# The values of each dimension that are tried.
_QUANTILES = np.linspace(0, 1, 21)


class TextSize(NamedTuple):
    """The room that a text gets: its share of the packed tokens, and its row of the grid."""

    tokens: Any
    width: Any

    @classmethod
    def of(cls, groups: Iterable[Sequence[Tokens]], prompt_length: int) -> "TextSize":
        """Returns the least size that holds every group."""
        lengths = [[len(text.ids) for text in group] for group in groups]
        mean = max(sum(group) / len(group) for group in lengths)
        longest = max(map(max, lengths)) + prompt_length
        width = _next_multiple(longest, current_plan().width_multiple)
        return cls(math.ceil(4 * mean) / 4 + prompt_length, width)

    @classmethod
    def holding(cls, sizes: Sequence["TextSize"]) -> "TextSize":
        """Returns the least size that holds all of these."""
        return cls(max(size.tokens for size in sizes), max(size.width for size in sizes))

    def holds(self, other: "TextSize") -> Any:
        return (self.tokens >= other.tokens) & (self.width >= other.width)

    def rounded(self) -> "TextSize":
        """Rounds the size up to one of a few, for texts that no run has planned for."""
        return TextSize(round_up(math.ceil(self.tokens), 16), round_up(self.width, 4))

    def shape(self, texts: int, parts: int = 1) -> Shape:
        """Returns the shape of each of that many `balanced_groups` of the texts."""
        slots = math.ceil(texts / parts)
        # Two such groups differ by less than one text.
        tokens = min((texts * self.tokens + (parts - 1) * self.width) / parts, slots * self.width)
        return Shape(_next_multiple(tokens, current_plan().token_multiple), slots, self.width)


def texts_that_fit(size: TextSize, config: EncoderConfig, memory: float) -> int:
    """Returns how many texts' activations for a backward pass fit in `memory` bytes."""
    dense = size.tokens * (2 * config.hidden + config.intermediate)
    attention = size.width * (3 * config.hidden + config.heads * size.width)
    return max(1, int(memory / (4 * config.layers * (dense + attention))))


Cost = Callable[[TextSize], Any]
"""The FLOPs that a meta-batch takes when it is padded to a size. The fields may be arrays."""


def choose_sizes(
    needs: Sequence[TextSize], cost: Cost, compiled: Sequence[TextSize] = ()
) -> list[TextSize]:
    """Picks sizes that hold every need, for the least sum of computing and compiling.

    `compiled` has the sizes of an earlier run, whose programs may be on disk.
    """
    plan, asked = current_plan(), _stacked(needs)
    tokens, widths = np.meshgrid(
        *(np.unique(np.quantile(part, _QUANTILES, method="higher")) for part in asked)
    )
    candidates = list(map(TextSize, tokens.ravel().tolist(), widths.ravel().tolist()))
    costs = _costs(candidates, asked, cost)

    def with_one_more(chosen: list[int]) -> list[int]:
        totals = np.minimum(costs, costs[chosen].min(axis=0)).sum(axis=1)
        return [*chosen, int(totals.argmin())]

    def total(chosen: list[int]) -> float:
        return costs[chosen].min(axis=0).sum() + len(chosen) * plan.compile_flops

    best = chosen = [len(candidates) - 1]  # The largest holds them all.
    while len(chosen) < plan.most_shapes:
        chosen = with_one_more(chosen)
        for _ in range(2 * len(chosen)):  # Each smaller size is chosen again, given the others.
            chosen = with_one_more([chosen[0], *chosen[2:]])
        best = min(best, chosen, key=total)
    is_usable = 0 < len(compiled) <= plan.most_shapes
    if is_usable and _costs(compiled, asked, cost).min(axis=0).sum() < total(best):
        return list(compiled)
    return sorted({candidates[index] for index in best}, key=cost)


def _costs(
    sizes: Sequence[TextSize], asked: TextSize, cost: Cost
) -> Float[np.ndarray, "sizes needs"]:
    columns = TextSize(*(part[:, None] for part in _stacked(sizes)))
    return np.where(columns.holds(asked), cost(columns), np.inf)


def _stacked(sizes: Sequence[TextSize]) -> TextSize:
    return TextSize(*map(np.array, zip(*sizes, strict=True)))


def _next_multiple(size: float, unit: int) -> int:
    return math.ceil(size / unit) * unit
