"""The confidence from which answers keep a promised precision, by the left-out examples."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from metaprompter_jax.arguments import check_precision
from metaprompter_jax.errors import InputError

# In standard deviations. Chosen on training texts, for the promise to hold in 9 fits of 10.
MARGIN = 1.8


def wilson(share: Any, count: Any, z: float) -> Any:
    """The upper bound on a share, or for a negative `z` the lower."""
    spread = z * np.sqrt(share * (1 - share) / count + z**2 / (4 * count**2))
    return np.clip((share + z**2 / (2 * count) + spread) / (1 + z**2 / count), 0, 1)


def threshold_for(report: Mapping[str, Any], precision: float, margin: float = MARGIN) -> float:
    """The lowest confidence from which a lower bound on the left-out precision reaches it."""
    check_precision(precision)
    if "left_out" not in report:
        raise InputError("This classifier was saved without its left-out scores. Fit it again.")
    refusal = f"The examples cannot support a precision of {100 * precision:.4g}%."
    if report["no_estimate"]:
        raise InputError(f"{refusal} {report['no_estimate']}")
    confidence, right = _answers(report).T
    order = np.argsort(-confidence)
    confidence, counts = confidence[order], np.arange(1, len(order) + 1)
    bounds = wilson(np.cumsum(right[order]) / counts, counts, -margin)
    # No threshold lies between equal confidences.
    bounds[:-1] *= confidence[:-1] > confidence[1:]
    if (enough := np.flatnonzero(bounds >= precision)).size:
        return float(confidence[enough[-1]])
    best, needed = math.floor(100 * bounds.max(initial=0)), margin**2 * precision / (1 - precision)
    raise InputError(
        f"{refusal} The most that they support is {best}%. Ask for less, or add examples: it "
        f"takes {math.ceil(needed):,} confident answers with no mistake, and more with any."
    )


def _answers(report: Mapping[str, Any]) -> Float[np.ndarray, "answers 2"]:
    """The confidence of each answer, or of each possible tag, and whether it is right."""
    rows = report["left_out"]
    if "tag_threshold" in report:
        found = [(p, tag in row["label"]) for row in rows for tag, p in row["scores"]]
    else:
        found = [(row["confidence"], row["prediction"] == row["label"]) for row in rows]
    return np.array(found, float).reshape(-1, 2)
