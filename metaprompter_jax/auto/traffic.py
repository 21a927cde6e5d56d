"""Carries the left-out results over to the user's traffic, by way of the confidence.

Suggested examples are harder than the traffic, and chosen ones are often easier. But an answer of
a given confidence is right about as often in each.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit, log_expit, logit, softmax

from metaprompter_jax.runtime.decision import DecisionRule

# Left-out fits share nearly all their examples, which multiplies the variance of their results.
SHARED_FITS = 1.5
_MOST_EVIDENCE = 500  # A curve of two numbers is never surer than this many answers make it.
# The prior's deviations around a confidence that is exact: an intercept of 0 and a slope of 1.
_INTERCEPT_DEVIATION = 0.6
_SLOPE_DEVIATION = 0.4
_GRID = np.linspace(-3, 3, 37)  # In those deviations.
_SUREST = 0.999

ClassProbabilities = Float[np.ndarray, "texts classes"]
Confidences = Float[np.ndarray, " answers"]


class Traffic(NamedTuple):
    """What a classifier says of a sample of the pile. It is sorted, and tells of no one text."""

    texts: int
    """The size of the pile."""
    confidences: list[float]
    """Of each whole answer."""
    routed: list[float]
    """Of each real class, or tag, that was given."""
    outcomes: list[float]
    """The `expected_outcomes`."""
    strangers: list[float]
    """The confidence of each example that is alone in its class, had that class not been known."""

    @classmethod
    def of(
        cls,
        texts: int,
        rule: DecisionRule,
        sample: ClassProbabilities,
        strangers: Float[np.ndarray, "alone classes"],
    ) -> "Traffic":
        def falling(values: np.ndarray) -> list[float]:
            return sorted(values.astype(float).round(5).tolist(), reverse=True)

        is_real = np.arange(sample.shape[1]) != rule.other
        is_sure = sample >= (rule.tag_threshold or 0)
        return cls(
            texts=texts,
            confidences=falling(whole_confidence(rule, sample)),
            routed=falling(sample[rule.given(sample) & is_real[None] & is_sure]),
            outcomes=expected_outcomes(rule, sample).tolist(),
            strangers=falling(strangers.max(axis=1) / strangers.sum(axis=1).clip(1e-12)),
        )

    @classmethod
    def restore(cls, report: Mapping[str, Any]) -> "Traffic | None":
        return cls(**report["traffic"]) if "traffic" in report else None


class Curves(NamedTuple):
    """A posterior over the curves P(right | confidence c) = sigmoid(a + b logit c), on a grid."""

    intercepts: Float[np.ndarray, " curves"]
    slopes: Float[np.ndarray, " curves"]
    weights: Float[np.ndarray, " curves"]

    @classmethod
    def of(
        cls, confidence: Confidences, right: Bool[np.ndarray, " answers"], traffic: Traffic
    ) -> "Curves":
        """Fits them to left-out answers, among which each stranger counts as a mistake."""
        a, b = (axis.ravel() for axis in np.meshgrid(_GRID, _GRID))
        prior = cls(_INTERCEPT_DEVIATION * a, 1 + _SLOPE_DEVIATION * b, -(a**2 + b**2) / 2)
        signs = np.append(2.0 * right - 1, -np.ones(len(traffic.strangers)))
        evidence = log_expit(signs * prior._odds(np.append(confidence, traffic.strangers)))
        discount = SHARED_FITS + len(signs) / _MOST_EVIDENCE
        return prior._replace(weights=softmax(prior.weights + evidence.sum(axis=1) / discount))

    def __call__(self, confidence: Confidences) -> Float[np.ndarray, "curves answers"]:
        return expit(self._odds(confidence))

    def _odds(self, confidence: Confidences) -> Float[np.ndarray, "curves answers"]:
        odds = logit(np.clip(confidence, 1 - _SUREST, _SUREST))
        return self.intercepts[:, None] + self.slopes[:, None] * odds[None]


def whole_confidence(rule: DecisionRule, probabilities: ClassProbabilities) -> Confidences:
    """Gives the probability of each text's class, or that all of its tags are right."""
    if not rule.has_tags:
        return probabilities.max(axis=1)
    return np.where(rule.given(probabilities), probabilities, 1 - probabilities).prod(axis=1)


def expected_outcomes(
    rule: DecisionRule, probabilities: ClassProbabilities
) -> Float[np.ndarray, "3"]:
    """Gives a text's mean number of right, missed and extra labels, if the probabilities hold."""
    given = rule.given(probabilities)
    cells = probabilities[given], probabilities[~given], 1 - probabilities[given]
    return np.array([cell.sum() for cell in cells], float) / len(probabilities)
