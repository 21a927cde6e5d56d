"""Intervals for a mean. It imports no JAX, so that a benchmark's peer need not."""

from collections.abc import Sequence

import scipy.stats


def half_width(values: Sequence[float]) -> float | None:
    """Returns half the width of the mean's 95% Student interval. One value has none."""
    if len(values) < 2:
        return None
    return float(scipy.stats.t.ppf(0.975, len(values) - 1) * scipy.stats.sem(values))
