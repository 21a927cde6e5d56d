"""The benchmark's classifiers that run on cached features."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from sklearn.linear_model import LogisticRegression

from experiments.classifier import suite
from metaprompter_jax.auto.classifier import FittedAuto
from metaprompter_jax.auto.hyperparameters import Hyperparameters
from metaprompter_jax.auto.sources.base import Sources
from metaprompter_jax.data.examples import Examples

Answer = tuple[Float[np.ndarray, "texts classes"], dict[str, Any]]
"""Probabilities, and what else is known of the fit."""
System = Callable[[Examples, list], Answer]

NAMES = ["auto", "fast", "logistic"]


def build(system: str, task: str, texts: Examples) -> System:
    """It reads all the `texts` ahead."""
    if system == "logistic":
        alone = suite.arguments(task, model="none", second_sentence_model="none")
        return _logistic(suite.cached_sources(alone, texts)["sentence"])
    preset = "fast" if system == "fast" else "accurate"
    sources = suite.cached_sources(suite.arguments(task, preset=preset), texts)
    return auto(sources, suite.unseen_hparams(task, preset))


def auto(sources: Sources, hparams: Hyperparameters, pile: Sequence = ()) -> System:
    def answer(train: Examples, texts: list) -> Answer:
        fitted = FittedAuto.fit(sources, train.classes, train, None, hparams=hparams, pile=pile)
        subset = "+".join(name for name in fitted.ensemble.weights if fitted.sources[name].models)
        return fitted.probabilities(texts), {
            "interval": fitted.report["interval"],
            "lineup": subset,
        }

    return answer


def _logistic(source: Any) -> System:
    def answer(train: Examples, texts: list) -> Answer:
        fitted = LogisticRegression(C=30, max_iter=1000)
        fitted.fit(suite.embeddings(source, train.texts), train.class_ids)
        return fitted.predict_proba(suite.embeddings(source, texts)), {}

    return answer


def score(system: System, trains: list[Examples], test: Examples) -> dict[str, list]:
    """A list for each figure, with an entry for each draw of examples."""
    figures = collections.defaultdict(list)
    for train in trains:
        probabilities, known = system(train, test.texts)
        right = np.array(train.classes, object)[probabilities.argmax(axis=1)] == test.labels
        error = calibration_error(probabilities.max(axis=1), right)
        for name, value in ({"accuracy": right.mean(), "calibration_error": error} | known).items():
            figures[name].append(
                value if value is None or name == "lineup" else np.round(value, 4).tolist()
            )
    return dict(figures)


def held(runs: list[dict[str, list]]) -> str:
    """The share of fits whose interval holds the test accuracy, of those that gave one."""
    both = (x for run in runs for x in zip(run.get("interval", []), run["accuracy"], strict=False))
    return share(
        [interval[0] <= accuracy <= interval[1] for interval, accuracy in both if interval]
    )


def share(cases: list[bool]) -> str:
    return f"{np.mean(cases):.0%} of {len(cases)}" if cases else ""


def calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 10) -> float:
    """The mean gap between confidence and accuracy, over equally wide bins."""
    placed = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(placed, confidence - right)).sum() / len(right))
