"""The confidence from which answers keep a promised precision, by labelled texts."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from metaprompter_jax.auto.left_out import LEAST_SCORE, LeftOut
from metaprompter_jax.auto.traffic import ClassProbabilities, Confidences, Curves, Traffic
from metaprompter_jax.data.examples import Label
from metaprompter_jax.data.tags import indicators
from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.runtime.decision import DecisionRule
from metaprompter_jax.settings.classifier import check_precision

# In standard deviations. Chosen on training texts, for the promise to hold in 9 fits of 10.
MARGIN = 1.8
_DOUBT = 0.1  # With a pile: the posterior chance that the precision is below its bound.
_FEWEST_SHARE = 0.2  # Of a pile's answers. The curve says too little about a thinner top.
_RESIDUALS = 50  # The left-out answers from which their own results outweigh the curve's.

Bounds = tuple[Confidences, Confidences]
"""Falling confidences, and a lower bound on the precision of the answers down to each."""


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
    confidence, right = _answers(left_out.true, left_out.probabilities, left_out.rule)
    if left_out.traffic:
        bounds = _traffic_bounds(confidence, right, left_out.traffic)
    else:
        bounds = _sample_bounds(confidence, right, margin)
    return for_student(left_out, _lowest(*bounds, precision))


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
    return _lowest(*_sample_bounds(*_answers(true, probabilities, rule), MARGIN), precision)


def _answers(
    true: Bool[np.ndarray, "texts classes"], probabilities: ClassProbabilities, rule: DecisionRule
) -> tuple[Confidences, Bool[np.ndarray, " answers"]]:
    """Gives the confidence of each answer that a promise is about, and whether it is right."""
    # Below the fit's own threshold, a tag would only dilute the precision down to the promise.
    given = routed(rule, probabilities, rule.tag_threshold or LEAST_SCORE)
    return probabilities[given], true[given]


def _sample_bounds(
    confidence: Confidences, right: Bool[np.ndarray, " answers"], margin: float
) -> Bounds:
    """Bounds the precision by Wilson's formula, for traffic of which the answers are a sample."""
    confidence, reached = running_precision(confidence, 1.0 * right)
    return confidence, wilson(reached, np.arange(1, len(reached) + 1), -margin)


def _traffic_bounds(
    confidence: Confidences, right: Bool[np.ndarray, " answers"], traffic: Traffic
) -> Bounds:
    """Bounds the precision by a low quantile of the curves' means over the pile's answers.

    Where the left-out answers fall short of the curves, the bound falls by their mean residual.
    """
    if not traffic.routed:
        return np.zeros(0), np.zeros(0)
    curves, thresholds = Curves.of(confidence, right, traffic), np.array(traffic.routed)
    counts = np.arange(1, len(thresholds) + 1)
    reached = curves(thresholds).cumsum(axis=1) / counts[None]
    bounds = np.quantile(reached, _DOUBT, axis=0, weights=curves.weights, method="inverted_cdf")
    is_above = confidence[None] >= thresholds[:, None]
    residuals = is_above @ (right - curves.weights @ curves(confidence))
    bounds += np.minimum(residuals, 0) / (is_above.sum(axis=1) + _RESIDUALS)
    return thresholds, bounds * (counts >= _FEWEST_SHARE * len(counts))


def _lowest(confidence: Confidences, bounds: Confidences, precision: float) -> float:
    # No threshold lies between equal confidences.
    bounds[:-1] *= confidence[:-1] > confidence[1:]
    if (enough := np.flatnonzero(bounds >= precision)).size:
        return float(confidence[enough[-1]])
    best, needed = math.floor(100 * bounds.max(initial=0)), MARGIN**2 * precision / (1 - precision)
    raise InputError(
        f"{_refusal(precision)} The most that they support is {best}%. Ask for less, or add "
        f"labelled texts: it takes about {math.ceil(needed):,} confident answers with no mistake, "
        "and more with any."
    )


def _refusal(precision: float) -> str:
    return f"The examples cannot support a precision of {100 * precision:.4g}%."


def for_student(left_out: LeftOut, threshold: float) -> float:
    """Turns a threshold on the left-out scores into a student's, if they are its teacher's."""
    if not left_out.student_thresholds:
        return threshold
    teachers, students = np.transpose(left_out.student_thresholds)
    return float(np.interp(threshold, teachers, students))
