"""Scores a classifier's probabilities against the true labels."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from metaprompter_jax.auto.thresholds import routed
from metaprompter_jax.data.tags import indicators
from metaprompter_jax.runtime.decision import DecisionRule
from metaprompter_jax.storage.folders import PathLike

_THRESHOLDS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Scored(NamedTuple):
    """A classifier's probabilities for some labelled texts."""

    truth: Sequence[Sequence[str]]
    """Each text's labels, which may lie outside `names`."""
    names: list[str]
    probabilities: Float[np.ndarray, "texts classes"]
    rule: DecisionRule


def evaluate(
    truth: Sequence[Sequence[str]],
    names: list[str],
    probabilities: Float[np.ndarray, "texts classes"],
    rule: DecisionRule,
    plot: PathLike | None = None,
) -> dict[str, Any]:
    """Gives overall figures, a row for each class that is true or predicted, and a curve.

    With one label a text, a minimum confidence changes only the precision and the coverage.
    Those two are about the real classes: an answer of "none of these" earns nothing.
    """
    from sklearn import metrics  # Slow to import, and `predict` does without.

    unseen = sorted({label for labels in truth for label in labels} - set(names))
    true = indicators(truth, [*names, *unseen]).toarray() > 0

    padding = ((0, 0), (0, len(unseen)))
    real = true & (np.arange(true.shape[1]) != rule.other)[None]

    def curve_point(threshold: float | None) -> dict[str, float | None]:
        sent = np.pad(routed(rule, probabilities, threshold), padding)
        count, right = int(sent.sum()), int((sent & real).sum())
        covered = right if rule.has_tags else int((sent.any(axis=1) & real.any(axis=1)).sum())
        return {
            "min_confidence": rule.tag_threshold if threshold is None else threshold,
            "precision": right / count if count else None,
            "coverage": covered / max(int(real.sum()), 1),
        }

    answering = rule if rule.has_tags else dataclasses.replace(rule, min_confidence=None)
    given = np.pad(answering.given(probabilities), padding)
    present = np.flatnonzero((true | given).any(axis=0))
    labels = [[*names, *unseen][column] for column in present]
    scores = metrics.precision_recall_fscore_support(true, given, zero_division=0)
    report = {
        "accuracy": float((true == given).all(axis=1).mean()),
        "macro_f1": float(scores[2][present].sum() / max(len(present), 1)),
        "texts": len(truth),
        "classes": [
            {"label": label, "precision": p, "recall": r, "f1": f1, "texts": int(count)}
            for label, p, r, f1, count in zip(
                labels, *(score[present].tolist() for score in scores), strict=True
            )
        ],
        "unseen_labels": unseen,
        "curve": [curve_point(threshold) for threshold in _THRESHOLDS[rule.has_tags :]],
    }
    if rule.other is not None:
        report["other_label"] = names[rule.other]
    if rule.has_tags:
        report["micro_f1"] = float(metrics.f1_score(true, given, average="micro", zero_division=0))
    if rule.has_tags or rule.min_confidence is not None:
        report |= curve_point(rule.min_confidence)
    if plot:  # Matplotlib is slow to import.
        from metaprompter_jax.plots.confusion import plot_confusion
        from metaprompter_jax.plots.coverage import plot_tags

        confusion = true[:, present].T.astype(int) @ given[:, present]
        figure = plot_tags(report) if rule.has_tags else plot_confusion(confusion, labels, report)
        figure.savefig(plot)
    return report
