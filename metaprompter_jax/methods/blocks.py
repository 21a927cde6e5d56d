"""Applies a jitted function to any number of rows, while it is compiled only once."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Array, Shaped

_BLOCK = 32


def in_blocks(
    function: Callable[[np.ndarray], Array], rows: Shaped[np.ndarray, "rows ..."]
) -> Shaped[np.ndarray, "rows ..."]:
    """`function(rows)`, for a function that treats each row on its own."""
    results = []
    # Once even with no rows, to learn the result's shape.
    for start in range(0, max(1, len(rows)), _BLOCK):
        block = rows[start : start + _BLOCK]
        padded = np.resize(block, (_BLOCK, *rows.shape[1:]))
        results.append(np.asarray(function(padded))[: len(block)])
    return np.concatenate(results)
