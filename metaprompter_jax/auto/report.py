"""What `auto` tells its user about a fit, all from the examples that it left out."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metaprompter_jax.auto.ensemble import Views, Weighing
from metaprompter_jax.auto.views import Labels
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.errors import notify

_MOST_LISTED = 20
_FEWEST_TO_JUDGE = 10


def build_report(
    examples: Examples, classes: Sequence[Label], labels: Labels, views: Views, weighing: Weighing
) -> dict[str, Any]:
    """Plain values, which JSON can hold."""

    def accuracy(scores: np.ndarray) -> float | None:
        return float(np.mean(scores.argmax(axis=1) == labels.truth)) if len(scores) else None

    probabilities = np.exp(weighing.log_probs)
    predicted, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    wrong = np.flatnonzero(predicted != labels.truth)
    mix_ups = collections.Counter(zip(labels.truth[wrong], predicted[wrong], strict=True))
    # Ten times likelier than the given label, and likelier than not.
    given = probabilities[np.arange(len(predicted)), labels.truth]
    suspects = [i for i in wrong if confidence[i] > max(0.5, 10 * given[i])]
    return {
        "views": [
            {"view": view.title, "weight": float(weight), "accuracy": accuracy(view.fit.held_out)}
            for (_, view), weight in zip(views, weighing.weights, strict=True)
        ],
        "estimated_accuracy": accuracy(probabilities),
        "checked": len(labels.checked),
        "confused": [
            {"label": classes[label], "taken_for": classes[other], "texts": count}
            for (label, other), count in mix_ups.most_common(_MOST_LISTED)
        ],
        "mislabelled": [
            {
                "index": int(labels.checked[i]),
                "text": shown(examples.texts[labels.checked[i]]),
                "label": classes[labels.truth[i]],
                "looks_like": classes[predicted[i]],
                "confidence": float(confidence[i]),
            }
            for i in sorted(suspects, key=lambda i: given[i])[:_MOST_LISTED]
        ],
    }


def report_guessing(report: Mapping[str, Any], labels: Labels) -> None:
    if report["checked"] >= _FEWEST_TO_JUDGE:
        accuracy, guess = report["estimated_accuracy"], np.bincount(labels.truth).max()
        if accuracy <= guess / report["checked"]:
            notify(
                f"The estimated accuracy, {accuracy:.0%}, is no better than always naming the "
                "largest class. Check the labels and add examples before trusting a confidence."
            )


def shown(text: str | tuple[str, str]) -> str | list[str]:
    """A pair as JSON has it, so that a saved report equals the first."""
    return text if isinstance(text, str) else list(text)
