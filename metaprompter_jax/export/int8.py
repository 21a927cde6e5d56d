"""Matrix products in int8, with three changes to the usual dynamic quantisation.

Each token has its own scale, where one for the batch would make a text's answer depend on the
others. Outlier dimensions are evened out first, as in SmoothQuant (Xiao et al., 2023). And no
product can overflow, on any CPU.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from metaprompter_jax.export.graph import Graph, Value

Kernel = Float[np.ndarray, "inputs outputs"]

_LEAST_GELU = -0.17  # The function's minimum.
_ZERO_OF_GELU = 16  # The byte that stands for 0, so that nearly all bytes are positive values.
_TINY = 1e-12  # Keeps a scale from being 0.


def smoothed(
    graph: Graph, x: Value, kernels: Sequence[Kernel], sizes: Float[np.ndarray, " inputs"]
) -> tuple[Value, list[Kernel]]:
    """Returns x / s and each diag(s) W, which have the same products but smaller outliers.

    s_i = sqrt(max(size_i / median size, 1) / w_i), where size_i is the usual size of x_i, and w_i
    is the root mean square of the kernels' row i, over the standard deviation of all their weights.
    """
    joined = np.hstack(kernels)
    weights = np.sqrt(np.mean(joined**2, axis=1)) / (joined.std() + _TINY)
    factors = np.sqrt(np.maximum(sizes / (np.median(sizes) + _TINY), 1) / (weights + 1e-3))
    factors = factors.astype(np.float32)
    return graph("Mul", x, 1 / factors), [kernel * factors[:, None] for kernel in kernels]


def int8_products(graph: Graph, x: Value, kernels: Sequence[Kernel], gelu: bool) -> list[Value]:
    """Multiplies `x`, of (tokens, inputs), by each kernel. `gelu` says that a GELU gave `x`."""
    zero = np.uint8(_ZERO_OF_GELU if gelu else 128)
    step = np.float32(1 / (255 - zero))
    least = -_LEAST_GELU / (zero * step) if gelu else _TINY
    largest = graph("ReduceMax", x if gelu else graph("Abs", x), [1])
    largest = graph("Max", largest, np.float32(least))
    rounded = graph("QuantizeLinear", graph("Div", x, largest), step, zero)
    return [
        graph("Mul", graph("MatMulIntegerToFloat", rounded, weights, step, scales, zero), largest)
        for weights, scales in map(_rounded, kernels)
    ]


def _rounded(kernel: Kernel) -> tuple[np.ndarray, Float[np.ndarray, " outputs"]]:
    """Rounds a kernel to bytes, and returns them with each column's scale.

    A CPU without VNNI adds the products of rows 2i and 2i + 1 in 16 bits, which hold 255 * 128.
    Bounding those sums costs less precision than the usual remedy, seven-bit weights.
    """
    sums = np.add.reduceat(kernel, np.arange(0, len(kernel), 2))
    scales = np.maximum(np.abs(np.vstack([kernel, sums])).max(axis=0), _TINY) / 127
    return np.rint(kernel / scales[None]).astype(np.int8), scales.astype(np.float32)
