"""What `auto` tells its user about a fit, all from the examples that it left out."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metaprompter_jax.auto.ensemble import Views, Weighing
from metaprompter_jax.auto.views import Labels
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.errors import listed, notify

_MOST_LISTED = 20
_FEWEST_TO_JUDGE = 10
_FEWEST_TO_JUDGE_A_CLASS = 4
# Left-out fits share nearly all their examples, which multiplies the estimate's variance.
_SHARED_FITS = 1.5
_NEW_TEXTS = 200


def build_report(
    examples: Examples,
    classes: Sequence[Label],
    labels: Labels,
    views: Views,
    weighing: Weighing,
    fault: str | None,
) -> dict[str, Any]:
    """Plain values, which JSON can hold. A `fault` in the features rules out any estimate."""
    tested = np.bincount(labels.truth, minlength=labels.classes)
    withheld = fault or _too_few(tested, labels)

    def accuracy(scores: np.ndarray) -> float | None:
        return None if withheld else float(np.mean(scores.argmax(axis=1) == labels.truth))

    probabilities = np.exp(weighing.log_probs)
    predicted, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    wrong = np.flatnonzero((predicted != labels.truth) & (not fault))
    right = tested - np.bincount(labels.truth[wrong], minlength=labels.classes)
    recalls = [
        float(x / n) if n and not withheld else None for x, n in zip(right, tested, strict=True)
    ]
    mix_ups = collections.Counter(zip(labels.truth[wrong], predicted[wrong], strict=True))
    # Ten times likelier than the given label, and likelier than not.
    given = probabilities[np.arange(len(predicted)), labels.truth]
    suspects = [i for i in wrong if confidence[i] > max(0.5, 10 * given[i])]
    report = {
        "views": [
            {"view": view.title, "weight": float(weight), "accuracy": accuracy(view.fit.held_out)}
            for (_, view), weight in zip(views, weighing.weights, strict=True)
        ],
        "estimated_accuracy": accuracy(probabilities),
        "interval": None if withheld else _interval(right.sum() / tested.sum(), labels),
        "balanced_accuracy": None
        if withheld
        else float(np.mean(right[tested > 0] / tested[tested > 0])),
        "no_estimate": withheld,
        "checked": len(labels.checked),
        "classes": [
            {"label": label, "texts": int(size), "checked": int(count), "recall": recall}
            for label, size, count, recall in zip(
                classes, labels.sizes, tested, recalls, strict=True
            )
        ],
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
    if fault:
        notify(fault)
    else:
        _report_weaknesses(report)
    return report


def _too_few(tested: np.ndarray, labels: Labels) -> str | None:
    if tested.sum() < _FEWEST_TO_JUDGE:
        return (
            f"It needs {_FEWEST_TO_JUDGE} examples that each have a different one in their class."
        )
    if np.count_nonzero(tested) < np.count_nonzero(labels.sizes) / 2:
        return "Most classes have only one example, which cannot be left out."
    return None


def _interval(accuracy: float, labels: Labels) -> list[float]:
    """Wilson's, for the accuracy on a few hundred new texts that are like the examples."""
    count, z = 1 / (_SHARED_FITS / len(labels.checked) + 1 / _NEW_TEXTS), 1.96

    def bound(p: float, side: int) -> float:
        spread = z * np.sqrt(p * (1 - p) / count + z**2 / (4 * count**2))
        return float(np.clip((p + z**2 / (2 * count) + side * spread) / (1 + z**2 / count), 0, 1))

    # A left-out example meets a class that is one short, which matters where classes are tiny.
    shortfall = np.mean(0.25 / labels.sizes[labels.truth] ** 2)
    return [bound(accuracy, -1), bound(min(accuracy + shortfall, 1), 1)]


def _report_weaknesses(report: Mapping[str, Any]) -> None:
    rows, accuracy = report["classes"], report["estimated_accuracy"]
    largest = max(row["texts"] for row in rows)
    if tiny := [row["label"] for row in rows if 0 < row["texts"] < min(4, largest / 4)]:
        notify(f"The classes {listed(tiny)} have far fewer examples than the largest. Add some.")
    if accuracy is None:
        return
    judged = (row for row in rows if row["checked"] >= _FEWEST_TO_JUDGE_A_CLASS)
    if accuracy <= max(row["checked"] for row in rows) / report["checked"]:
        notify(
            f"The estimated accuracy, {accuracy:.0%}, is no better than always naming the "
            "largest class. Check the labels and add examples before trusting a confidence."
        )
    if weak := [row["label"] for row in judged if row["recall"] < 0.5]:
        notify(f"Most examples of the classes {listed(weak)} are taken for another class.")


def shown(text: str | tuple[str, str]) -> str | list[str]:
    """A pair as JSON has it, so that a saved report equals the first."""
    return text if isinstance(text, str) else list(text)
