"""Intervals for a mean. It imports no JAX, so that a benchmark's peer need not."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.stats


def half_width(values: Sequence[float]) -> float | None:
    """Half the width of the mean's 95% Student interval. One value has none."""
    if len(values) < 2:
        return None
    quantile = scipy.stats.t.ppf(0.975, len(values) - 1)
    return float(quantile * np.std(values, ddof=1) / math.sqrt(len(values)))
