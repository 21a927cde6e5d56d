"""The confidence from which answers keep a promised precision, by labelled texts."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from metaprompter_jax.auto.left_out import LEAST_SCORE, LeftOut
from metaprompter_jax.data.examples import Label
from metaprompter_jax.data.tags import indicators
from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.runtime.decision import DecisionRule
from metaprompter_jax.settings.classifier import check_precision

# In standard deviations. Chosen on training texts, for the promise to hold in 9 fits of 10.
MARGIN = 1.8

ClassProbabilities = Float[np.ndarray, "texts classes"]


def wilson(share: float | np.ndarray, count: float | np.ndarray, z: float) -> Any:
    """Gives Wilson's upper bound on a share p of n, or for a negative `z` the lower.

    (p + z² / 2n + z √(p (1 - p) / n + z² / 4n²)) / (1 + z² / n)
    """
    spread = z * np.sqrt(share * (1 - share) / count + z**2 / (4 * count**2))
    return np.clip((share + z**2 / (2 * count) + spread) / (1 + z**2 / count), 0, 1)


def routed(
    rule: DecisionRule, probabilities: ClassProbabilities, min_confidence: float | None
) -> Bool[np.ndarray, "texts classes"]:
    """Marks the real classes that each text is sent to. A promise is about these alone."""
    given = dataclasses.replace(rule, min_confidence=min_confidence).given(probabilities)
    return given & (np.arange(given.shape[1]) != rule.other)[None]


def running_precision(
    confidence: Float[np.ndarray, " answers"], right: Float[np.ndarray, " answers"]
) -> tuple[Float[np.ndarray, " answers"], Float[np.ndarray, " answers"]]:
    """Gives the confidences in falling order, and the precision of the answers down to each."""
    order = np.argsort(-confidence)
    return confidence[order], np.cumsum(right[order]) / np.arange(1, len(order) + 1)


def threshold_for(left_out: LeftOut, precision: float, margin: float = MARGIN) -> float:
    """Finds the lowest confidence from which a lower bound on the precision reaches the promise."""
    check_precision(precision)
    if left_out.no_estimate:
        raise InputError(f"{_refusal(precision)} {left_out.no_estimate}")
    lowest = _lowest(left_out.true, left_out.probabilities, left_out.rule, precision, margin)
    return for_student(left_out, lowest)


def held_out_threshold(
    truth: Sequence[Sequence[Label]],
    classes: Sequence[Label],
    probabilities: ClassProbabilities,
    rule: DecisionRule,
    precision: float,
) -> float:
    """Finds the same from texts that the classifier never saw, drawn at random from its traffic.

    `truth` has each text's labels. An answer is wrong for a text whose label is not in `classes`.
    """
    check_precision(precision)
    true = indicators(truth, classes).toarray() > 0
    if any(map(len, truth)) and not true.any():
        raise InputError(f"None of the labels is among the classes, {listed(classes)}.")
    return _lowest(true, probabilities, rule, precision, MARGIN)


def _lowest(
    true: Bool[np.ndarray, "texts classes"],
    probabilities: ClassProbabilities,
    rule: DecisionRule,
    precision: float,
    margin: float,
) -> float:
    # Below the fit's own threshold, a tag would only dilute the precision down to the promise.
    given = routed(rule, probabilities, rule.tag_threshold or LEAST_SCORE)
    confidence, reached = running_precision(probabilities[given], 1.0 * true[given])
    bounds = wilson(reached, np.arange(1, len(reached) + 1), -margin)
    # No threshold lies between equal confidences.
    bounds[:-1] *= confidence[:-1] > confidence[1:]
    if (enough := np.flatnonzero(bounds >= precision)).size:
        return float(confidence[enough[-1]])
    best, needed = math.floor(100 * bounds.max(initial=0)), margin**2 * precision / (1 - precision)
    raise InputError(
        f"{_refusal(precision)} The most that they support is {best}%. Ask for less, or add "
        f"examples: it takes {math.ceil(needed):,} confident answers with no mistake, and more "
        "with any."
    )


def _refusal(precision: float) -> str:
    return f"The examples cannot support a precision of {100 * precision:.4g}%."


def for_student(left_out: LeftOut, threshold: float) -> float:
    """Turns a threshold on the left-out scores into a student's, if they are its teacher's."""
    if not left_out.student_thresholds:
        return threshold
    teachers, students = np.transpose(left_out.student_thresholds)
    return float(np.interp(threshold, teachers, students))
