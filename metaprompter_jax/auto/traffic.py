"""Carries the left-out results over to the user's traffic, by way of the confidence.

Suggested examples are harder than the traffic, and chosen ones are often easier. But an answer of
a given confidence is right about as often in each. With tags this gained nothing.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit, log_expit, logit, softmax

# Left-out fits share nearly all their examples, which multiplies the variance of their results.
SHARED_FITS = 1.5
_MOST_EVIDENCE = 500  # A curve of two numbers is never surer than this many answers make it.
# The prior's deviations around a confidence that is exact: an intercept of 0 and a slope of 1.
_INTERCEPT_DEVIATION = 0.6
_SLOPE_DEVIATION = 0.4
_GRID = np.linspace(-3, 3, 37)  # In those deviations.
_SUREST = 0.999

ClassProbabilities = Float[np.ndarray, "texts classes"]
Confidences = Float[np.ndarray, " _answers"]


class Traffic(NamedTuple):
    """What a classifier says of a sample of the pile. It is sorted, and tells of no one text."""

    texts: int
    """The size of the pile."""
    confidences: list[float]
    routed: list[float]
    """Those of the answers that name a real class."""
    strangers: list[float]
    """The confidence of each example that is alone in its class, had that class not been known."""

    @classmethod
    def of(cls, texts: int, sample: ClassProbabilities, other: int | None) -> "Traffic":
        confidence = sample.max(axis=1)
        routed = confidence[sample.argmax(axis=1) != other]
        return cls(texts, _falling(confidence), _falling(routed), strangers=[])

    def with_strangers(
        self, alone: Float[np.ndarray, "alone classes"], true: Bool[np.ndarray, "alone classes"]
    ) -> "Traffic":
        """Takes the probabilities of the examples that are alone in their class."""
        others = np.where(true, 0, alone)
        return self._replace(
            strangers=_falling(others.max(axis=1) / others.sum(axis=1).clip(1e-30))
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


def _falling(values: Confidences) -> list[float]:
    return sorted(values.astype(float).round(5).tolist(), reverse=True)
