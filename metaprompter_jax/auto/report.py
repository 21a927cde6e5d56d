"""What `auto` tells its user about a fit, all from the examples that it left out."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from metaprompter_jax.auto.estimate import NEW_TEXTS, Estimate, advice
from metaprompter_jax.auto.left_out import FEWEST_TO_JUDGE, LeftOut
from metaprompter_jax.auto.thresholds import wilson
from metaprompter_jax.auto.traffic import SHARED_FITS
from metaprompter_jax.auto.views import EncodedLabels
from metaprompter_jax.auto.weighing import Views
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.data.tags import indicators
from metaprompter_jax.errors import listed, notify

_MOST_LISTED = 20  # As many as someone would read.
_FEWEST_TO_JUDGE_A_CLASS = 4  # With fewer, a low recall may be chance.

ClassMarks = Bool[np.ndarray, "checked classes"]


def build_report(
    left_out: LeftOut,
    examples: Examples,
    labels: EncodedLabels,
    views: Views,
    weights: Float[np.ndarray, " views"],
    fault: str | None,
) -> dict[str, Any]:
    """Draws the report, in values that JSON can hold. With a `fault`, it blames no label."""
    rule, true, no_estimate = left_out.rule, left_out.true, left_out.no_estimate
    given = rule.given(left_out.probabilities)
    estimate = None
    if len(true) >= FEWEST_TO_JUDGE and not fault:
        estimate = Estimate.of(left_out, len(labels.alone) / len(labels.distinct))
    hit, miss = (estimate.hit, estimate.miss) if estimate else (1, 1)
    hits, missed = hit * (true & given).sum(axis=0), miss * (true & ~given).sum(axis=0)
    is_right = (true == given).all(axis=1)
    sizes = indicators(examples.tags, left_out.classes).sum(axis=0)
    rows = left_out.rows(list(map(as_json, examples.labels)))
    wrong = np.flatnonzero(~is_right & (fault is None))

    def mean(values: np.ndarray) -> float | None:
        return None if no_estimate or not len(values) else float(values.mean())

    def view_accuracy(scores: np.ndarray) -> float | None:
        """Gives how often a view's first choice is right."""
        is_real = labels.in_scope[labels.checked]
        return mean(labels.targets[is_real, scores[is_real].argmax(axis=1)])

    recalls = [
        None if no_estimate or not total else float(part / total)
        for part, total in zip(hits, hits + missed, strict=True)
    ]
    report: dict[str, Any] = {
        "views": [
            {
                "view": view.title,
                "weight": float(weight),
                "accuracy": view_accuracy(view.fit.held_out),
            }
            for (_, view), weight in zip(views, weights, strict=True)
        ],
        "estimated_accuracy": None,
        "interval": None,
        "balanced_accuracy": mean(np.array([x for x in recalls if x is not None])),
        "no_estimate": no_estimate,
        "texts": len(labels.ids),
        "checked": len(labels.checked),
        "classes": [
            {"label": label, "texts": int(size), "checked": int(checked), "recall": recall}
            for label, size, checked, recall in zip(
                left_out.classes, sizes, true.sum(axis=0), recalls, strict=True
            )
        ],
        **_mistakes(left_out, examples, rows, given, wrong),
        "left_out": rows,
    }
    report["advice"] = advice(estimate, report["classes"], left_out)
    if left_out.traffic:
        report["traffic"] = left_out.traffic._asdict()
    if rule.has_tags:
        report |= dict.fromkeys(["micro_f1", "f1_interval", "macro_f1"])
        report["tag_threshold"] = rule.tag_threshold
        for row, has_it, gets_it in zip(report["classes"], true.T, given.T, strict=True):
            row["precision"] = mean(has_it[gets_it])
    if estimate and not no_estimate:
        report["estimated_accuracy"] = estimate.accuracy
        report["interval"] = _interval(estimate, left_out, sizes)
        report |= _f1(true, given) if rule.has_tags else {}
    if fault:
        notify(fault)
    elif not rule.has_tags:
        _report_weaknesses(report)
    return report


def _mistakes(
    left_out: LeftOut,
    examples: Examples,
    rows: list[dict[str, Any]],
    given: ClassMarks,
    wrong: Int[np.ndarray, " wrong"],
) -> dict[str, Any]:
    """Lists the classes that are confused, and the examples whose labels look wrong."""
    classes, true, probabilities = left_out.classes, left_out.true, left_out.probabilities
    mix_ups = collections.Counter(
        (classes[missed], classes[extra])
        for i in wrong
        for missed in np.flatnonzero(true[i] & ~given[i])
        for extra in np.flatnonzero(given[i] & ~true[i])
    )
    if left_out.rule.has_tags:
        # The chance of what it was told about the tag that it most doubts.
        label_chance = np.where(true, probabilities, 1 - probabilities).min(axis=1)
        suspects = [i for i in wrong if label_chance[i] < 0.1 and rows[i]["confidence"] > 0.8]
    else:
        # Ten times likelier than the given label, and likelier than not.
        label_chance = probabilities[true]
        suspects = [i for i in wrong if rows[i]["confidence"] > max(0.5, 10 * label_chance[i])]
    return {
        "confused": [
            {"label": label, "taken_for": other, "texts": count}
            for (label, other), count in mix_ups.most_common(_MOST_LISTED)
        ],
        "mislabelled": [
            {
                "index": rows[i]["index"],
                "text": as_json(examples.texts[rows[i]["index"]]),
                "label": rows[i]["label"],
                "looks_like": rows[i]["prediction"],
                "confidence": rows[i]["confidence"],
            }
            for i in sorted(suspects, key=lambda i: label_chance[i])
        ],
    }


def _f1(true: ClassMarks, given: ClassMarks) -> dict[str, Any]:
    """Gives both F1 scores. The interval is the delta method's, widened as the accuracy's is."""
    hits, chances = 2 * (true & given), true.astype(int) + given
    micro, seen = hits.sum() / max(chances.sum(), 1), chances.any(axis=0)
    spread = (
        np.std(hits.sum(axis=1) - micro * chances.sum(axis=1)) * len(true) / max(chances.sum(), 1)
    )
    count = 1 / (SHARED_FITS / len(true) + 1 / NEW_TEXTS)
    # As many coin tosses as would vary that much, so that a perfect score has an interval too.
    count *= micro * (1 - micro) / spread**2 if spread else 1
    return {
        "micro_f1": float(micro),
        "f1_interval": [float(wilson(micro, count, z)) for z in (-1.96, 1.96)],
        "macro_f1": float(
            np.sum(hits.sum(axis=0)[seen] / chances.sum(axis=0)[seen]) / max(seen.sum(), 1)
        ),
    }


def _interval(
    estimate: Estimate, left_out: LeftOut, sizes: Float[np.ndarray, " classes"]
) -> list[float]:
    """Returns Wilson's 95% interval for the accuracy on new texts."""
    accuracy, count = estimate.accuracy, estimate.tosses
    # A left-out example meets a class that is one short, which matters where classes are tiny.
    shortfall = 0 if left_out.rule.has_tags else np.mean(0.25 / (left_out.true @ sizes) ** 2)
    bounds = wilson(accuracy, count, -1.96), wilson(min(accuracy + shortfall, 1), count, 1.96)
    return list(map(float, bounds))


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


def as_json(value: Any) -> Any:
    """Gives a pair of texts, or tags, as JSON would, so that a saved report equals the first."""
    return list(value) if isinstance(value, tuple) else value
