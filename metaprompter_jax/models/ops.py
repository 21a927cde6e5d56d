"""Small array operations, each written for speed in the encoder's backward pass."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

# Recomputing a cheap operation costs less than writing its intermediate values to memory.
recomputed = jax.checkpoint

# Accelerators ignore both.
TUNING: dict[str, Any] = {
    # XLA keeps to 256-bit vectors unless told otherwise, even where there are wider ones.
    "xla_cpu_prefer_vector_width": 512,
    # Scratch memory is mapped afresh on every call, and its page faults are slow.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
# Only for the outermost function of a computation, and so never for a public one.
tuned_jit = functools.partial(jax.jit, compiler_options=TUNING)


@recomputed
def gelu(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """The exact GELU, through erf, which is faster on a CPU than the erfc in `jax.nn.gelu`."""
    return 0.5 * x * (1 + jax.lax.erf(x / math.sqrt(2)))


@jax.custom_vjp
def move_rows(
    x: Float[Array, "old hidden"], source: Int[Array, " new"], target: Int[Array, " old"]
) -> Float[Array, "new hidden"]:
    """`x[source]`, with zeros where `source` is out of range. `target` is the inverse mapping.

    No row is taken twice, so the gradient is another gather instead of a slow scatter-add.
    """
    return jnp.take(x, source, axis=0, mode="fill", fill_value=0)


move_rows.defvjp(
    lambda x, source, target: (move_rows(x, source, target), (source, target)),
    lambda maps, grad: (move_rows(grad, maps[1], maps[0]), None, None),
)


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
