"""Calibration on 30 HWU64 intents with 5 examples each, and confidence on unrelated requests.

    python -m experiments.classifier.off_topic --raw_dir=DATA

An intent's name starts with its scenario. Unrelated requests come from scenarios with no intent
among the 30, apart from `general`, whose remarks belong to any.
"""

import functools
import re
from typing import Any

import numpy as np
from absl import flags
from sklearn.metrics import roc_auc_score

from experiments import binary
from experiments.classifier import draws
from experiments.classifier.systems import calibration_error
from metaprompter_jax import FewShotClassifier

DRAWS = flags.DEFINE_integer("draws", 3, "Draws of the intents and examples.", lower_bound=2)
INTENTS, SHOTS, TEXTS = 30, 5, 1000


def scenario(intent: Any) -> str:
    return re.split(r"[\W_]", intent)[0]


def measure(seed: int) -> dict[str, Any]:
    whole = draws.all_classes("hwu64")
    order = np.random.default_rng(seed).permutation(sorted(set(map(scenario, whole.classes))))
    intents = sorted(whole.classes, key=lambda intent: order.tolist().index(scenario(intent)))
    related = {"general", *map(scenario, intents[:INTENTS])}
    test, source = draws.split_off(whole.only(intents[:INTENTS]), TEXTS, seed)
    others = whole.only([intent for intent in intents if scenario(intent) not in related])
    train, unrelated = (
        draws.shots(source, SHOTS, seed),
        draws.split_off(others, TEXTS // 2, seed)[0],
    )

    classifier = FewShotClassifier(**draws.models()).fit(train.texts, train.labels)
    known, unknown = (classifier.predict_proba(own.texts) for own in (test, unrelated))
    right = classifier.classes_[known.argmax(axis=1)] == test.labels
    is_known = np.arange(len(known) + len(unknown)) < len(known)
    return {
        "accuracy": float(right.mean()),
        "calibration_error": calibration_error(known.max(axis=1), right),
        "auroc": roc_auc_score(is_known, np.vstack([known, unknown]).max(axis=1)),
    }


def main() -> None:
    records = binary.Records("off_topic", "experiments.classifier.off_topic")
    runs = [
        records.get(draws.models() | {"draw": seed}, functools.partial(measure, seed))
        for seed in range(DRAWS.value)
    ]
    rows = []
    for figure in ("accuracy", "calibration_error", "auroc"):
        values = [run[figure] for run in runs if run]
        is_whole = len(values) == len(runs)
        rows.append(
            [
                figure,
                f"{np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}" if is_whole else "not run",
            ]
        )
    binary.print_markdown(["figure", f"mean ± deviation over {DRAWS.value} draws"], rows)


if __name__ == "__main__":
    binary.run(main)
