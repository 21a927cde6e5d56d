"""Compares a student's probabilities with its teacher's, on texts that it did not learn from."""

from typing import Any

import numpy as np

from metaprompter_jax.auto.left_out import LEAST_SCORE
from metaprompter_jax.auto.thresholds import ClassProbabilities, routed, running_precision, wilson
from metaprompter_jax.data.examples import Label
from metaprompter_jax.runtime.decision import DecisionRule

# The precision that a student may give up by the teacher's probabilities, which favour the teacher.
_SLACK = 0.02
_THRESHOLDS = 50


def shortfall(student: ClassProbabilities, teacher: ClassProbabilities, are_tags: bool) -> float:
    """Estimates how much less often the student is right, were the teacher's probabilities true."""
    if are_tags:
        differs = (student > 0.5) != (teacher > 0.5)
        return float(np.sum(differs * np.abs(2 * teacher - 1)) / teacher.sum())
    chosen = teacher[np.arange(len(student)), student.argmax(axis=1)]
    return float(np.mean(teacher.max(axis=1) - chosen))


def agreement(
    student: ClassProbabilities,
    teacher: ClassProbabilities,
    rule: DecisionRule,
    classes: list[Label],
) -> dict[str, Any]:
    """Reports how often the student gives the teacher's answer, in all and for each class."""
    given, wanted = rule.given(student), rule.given(teacher)
    share = float((given == wanted).all(axis=1).mean())
    rows: list[dict[str, Any]] = [
        {
            "label": label,
            "checked": int(has_it.sum()),
            "agreement": float(gets_it[has_it].mean()) if has_it.any() else None,
        }
        for label, has_it, gets_it in zip(classes, wanted.T, given.T, strict=True)
    ]
    checked = (row for row in rows if row["checked"])
    return {
        "checked": len(given),
        "agreement": share,
        "interval": [float(wilson(share, len(given), z)) for z in (-1.96, 1.96)],
        "class_agreement": rows,
        "worst_class": min(checked, key=lambda x: (x["agreement"], -x["checked"]), default=None),
    }


def matching_thresholds(
    student: ClassProbabilities, teacher: ClassProbabilities, rule: DecisionRule
) -> list[list[float]]:
    """Pairs thresholds of the teacher's with the student's, in rising order.

    At its threshold the student gives as many answers as the teacher, or fewer if that is what it
    takes to be as precise. An answer counts as right with the teacher's probability for it.
    """
    wanted, given = (routed(rule, scores, LEAST_SCORE) for scores in (teacher, student))
    if not (wanted.any() and given.any()):
        return []
    thresholds, promised = running_precision(teacher[wanted], teacher[wanted])
    confidence, reached = running_precision(student[given], teacher[given])
    pairs = [[1.0, 1.0]]
    # Closer together among the surest answers, which is where a promise puts a threshold.
    for count in np.unique(np.ceil(np.linspace(0, 1, _THRESHOLDS)[1:] ** 2 * len(thresholds))):
        last = int(count) - 1
        is_precise = reached[: last + 1] >= promised[last] - _SLACK
        matched = confidence[np.flatnonzero(is_precise).max(initial=0)]
        pairs.append([float(thresholds[last]), min(float(matched), pairs[-1][1])])
    # Below them all, the teacher holds nothing back. Nor need a student that is as precise.
    pairs.append([0.0, 0.0 if is_precise[-1] else pairs[-1][1]])
    return pairs[::-1]
