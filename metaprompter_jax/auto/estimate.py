"""The accuracy to expect on new texts, and what more labels would add to it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from metaprompter_jax.auto.left_out import LeftOut
from metaprompter_jax.auto.traffic import SHARED_FITS, Curves

NEW_TEXTS = 200  # An interval is for a test set of this size, which varies too.
# The examples were part of the traffic too, and the rest is easier for their going. They count for
# less than a text each, since a text that was suggested for being in doubt is hardest left out.
_EXAMPLE_WEIGHT = 0.5
_MISFIT = 0.004  # The variance, in coin tosses, of what no curve foresees.
# What twice the labels gained in simulated labelling of training texts:
_FOUND = 0.2  # this much of the unseen share,
_LEARNED = 0.14  # and this much of the error rate, over the root of the examples a class.
_NEEDED = 0.04  # The gain from which more labels are needed.
_HELPFUL = 0.015
_MOST_NEEDY = 5


class Estimate(NamedTuple):
    accuracy: float
    tosses: float
    """As many coin tosses as would vary as much as its error on `NEW_TEXTS` does."""
    unseen_share: float
    """Of the texts, those of classes that have no example yet."""
    hit: float = 1.0
    """The weight of a left-out example that is right."""
    miss: float = 1.0
    """That of one that is wrong."""

    @classmethod
    def of(cls, left_out: LeftOut, alone: float) -> "Estimate":
        """Estimates for the pile's traffic or, with no pile, for texts like the examples.

        The share `alone` of the examples have no classmate. Left out, they would be of an unknown
        class, and so they count as mistakes (Good, 1953).
        """
        rule, probabilities, traffic = left_out.rule, left_out.probabilities, left_out.traffic
        right = (left_out.true == rule.given(probabilities)).all(axis=1)
        plain = float(right.mean() * (1 - alone))
        if traffic is None:
            return cls(plain, 1 / (SHARED_FITS / len(right) + 1 / NEW_TEXTS), alone)
        curves = Curves.of(probabilities.max(axis=1), right, traffic)
        chances = curves(np.array(traffic.confidences))
        share = traffic.texts / (traffic.texts + _EXAMPLE_WEIGHT * len(right) / (1 - alone))
        accuracies = share * chances.mean(axis=1) + (1 - share) * plain
        accuracy = float(curves.weights @ accuracies)
        variance = curves.weights @ (accuracies - accuracy) ** 2
        variance += share**2 * np.var(curves.weights @ chances) / len(traffic.confidences)
        variance += (1 - share) ** 2 * plain * (1 - plain) * SHARED_FITS / len(right)
        tosses = 1 / (variance / (accuracy * (1 - accuracy)) + _MISFIT + 1 / NEW_TEXTS)
        hit, miss = accuracy / max(plain, 1e-9), (1 - accuracy) / max(1 - plain, 1e-9)
        return cls(accuracy, tosses, alone * miss, hit, miss)


def advice(
    estimate: Estimate | None, classes: Sequence[Mapping[str, Any]], left_out: LeftOut
) -> dict[str, Any]:
    """Says what twice the labels would gain, and for which of the report's `classes` most."""

    def gain_of(error: float, examples: float) -> float:
        return float(_LEARNED * error / np.sqrt(max(examples, 1)))

    def need(row: Mapping[str, Any]) -> float:
        """Gives the gain in a class's recall, as if one more example had been half right."""
        missed = row["checked"] * (0.5 if row["recall"] is None else 1 - row["recall"])
        return gain_of((missed + 0.5) / (row["checked"] + 1), row["texts"] + 1)

    gain = None
    if estimate and not left_out.no_estimate:
        size = np.mean([row["texts"] for row in classes])
        gain = _FOUND * estimate.unseen_share + gain_of(1 - estimate.accuracy, size)
    verdict = "needed" if gain is None or gain >= _NEEDED else "helps"
    real = (row for column, row in enumerate(classes) if column != left_out.rule.other)
    needy = sorted((row for row in real if need(row) >= _HELPFUL), key=need, reverse=True)
    return {
        "more_labels": "little_gain" if gain is not None and gain < _HELPFUL else verdict,
        "expected_gain": gain,
        "classes": [row["label"] for row in needy[:_MOST_NEEDY]],
        "unseen_share": estimate.unseen_share if estimate and not left_out.rule.has_tags else None,
    }
