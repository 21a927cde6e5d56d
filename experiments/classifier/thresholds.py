"""Does `threshold_for` keep its promise, and how many texts does it answer?

    python -m experiments.classifier.thresholds --raw_dir=DATA
    python -m experiments.classifier.thresholds --raw_dir=DATA --on=train --margins=1,1.3,1.6,2

The second scores the training texts that were not drawn, and is how the margin was chosen.
"""

import collections
import contextlib
import functools
import itertools
import warnings
from typing import Any

import numpy as np
from absl import flags

from experiments import binary
from experiments.classifier import draws, suite
from metaprompter_jax import InputError, Notice
from metaprompter_jax.auto.classifier import FittedAuto
from metaprompter_jax.auto.thresholds import MARGIN, threshold_for

PRECISIONS, SLACK = (0.9, 0.95), 0.02

SETS = binary.choices("sets", suite.ENGLISH, "The tasks.")
SHOTS = flags.DEFINE_list("shots", "8,32", "Examples a class.")
DRAWS = flags.DEFINE_integer("draws", 5, "Draws of the examples.", lower_bound=1)
ON = flags.DEFINE_enum("on", "test", ["train", "test"], "The texts to score.")
MARGINS = flags.DEFINE_list("margins", str(MARGIN), "In standard deviations.")


def hindsight(confidence: np.ndarray, right: np.ndarray, precision: float) -> float:
    """The coverage of the best threshold for these very texts."""
    counts = np.arange(1, len(right) + 1)
    kept = np.cumsum(right[np.argsort(-confidence)]) / counts >= precision
    return counts[kept].max(initial=0) / len(right)


def measure(name: str, shots: int) -> dict[str, Any]:
    """For each margin and precision: each offered threshold's precision, coverage and hindsight."""
    pool, test = suite.load(name, binary.RAW_DIR.value)
    sources = suite.cached_sources(suite.arguments(name), pool)
    recipe, offers = suite.unseen_recipe(name, "accurate"), collections.defaultdict(list)
    for seed in range(DRAWS.value):
        train = pool.at(rows := suite.draw(pool, shots, seed))
        new = test if ON.value == "test" else pool.at(np.setdiff1d(range(len(pool.texts)), rows))
        if len(new.texts) < 100:
            return {"fits": 0, "offers": {}}
        with warnings.catch_warnings(action="ignore", category=Notice):
            fitted = FittedAuto.fit(sources, train.classes, train, None, recipe=recipe)
            answers = fitted.rule(np.array(train.classes, object), fitted.probabilities(new.texts))
        right, confidence = answers.labels == new.labels, answers.confidence
        for margin, precision in itertools.product(MARGINS.value, PRECISIONS):
            with contextlib.suppress(InputError):
                kept = confidence >= threshold_for(fitted.report, precision, float(margin))
                reached = right[kept].mean() if kept.any() else 1
                found = reached, kept.mean(), hindsight(confidence, right, precision)
                offers[f"{margin} {precision}"].append(np.round(found, 4).tolist())
    return {"fits": DRAWS.value, "offers": offers}


def main() -> None:
    records, runs = binary.Records("thresholds", "experiments.classifier.thresholds"), []
    plan = {"draws": DRAWS.value, "on": ON.value, "margins": MARGINS.value} | draws.given_models()
    for name, shots in itertools.product(SETS.value, map(int, SHOTS.value)):
        cell = {"set": name, "shots": shots} | plan
        runs.append(records.get(cell, functools.partial(measure, name, shots)))
    done, rows = [run for run in runs if run], []
    for margin, precision in itertools.product(MARGINS.value, PRECISIONS):
        offers = [own for run in done for own in run["offers"].get(f"{margin} {precision}", [])]
        reached, *coverages = np.reshape(offers, (-1, 3)).T
        figures = (reached >= precision - SLACK, reached, *coverages)
        offered = f"{len(offers)} of {sum(run['fits'] for run in done)}"
        shown = (f"{own.mean():.1%}" if offers else "" for own in figures)
        rows.append([margin, f"{precision:.0%}", offered, *shown])
    names = ["offered", "at most 2 points short", "precision", "coverage", "in hindsight"]
    binary.print_markdown(["margin", "promise", *names], rows)


if __name__ == "__main__":
    binary.run(main)
