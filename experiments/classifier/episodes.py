"""Few-shot tasks for learning `auto`'s recipe, each reduced to its views' scores.

Examples and queries both come from a task's training texts. No test file is scored here.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from experiments.classifier import suite
from metaprompter_jax.auto.classifier import as_lesson
from metaprompter_jax.auto.lineup import Lineup, Sources, lineups, transformers, trial_rows
from metaprompter_jax.auto.sources.base import Lesson, Source
from metaprompter_jax.auto.views import Labels, Prior, View
from metaprompter_jax.data.examples import Examples

PENALTY_FACTORS = (1 / 3, 1.0, 3.0)
# Of the left-out examples and of the queries. More would slow the learning and change little.
_ROWS = 200
_MOST_EXAMPLES = 640


class Scores(NamedTuple):
    prior: Prior
    held_out: Float[np.ndarray, "factors rows classes"]
    queries: Float[np.ndarray, "factors queries classes"]
    trial: Float[np.ndarray, "factors tried tried_classes"] | None


class Episode(NamedTuple):
    task: str
    labels: Labels
    truth: Int[np.ndarray, " rows"]
    trial: Labels
    query_truth: Int[np.ndarray, " queries"]
    scores: dict[str, Scores]
    """By `source.view`."""
    costs: dict[Lineup, float]
    transformers: dict[Lineup, list[str]]


def draws(pool: Examples, count: int) -> Iterator[tuple[Examples, Examples]]:
    """Examples and queries, `count` times for each size. Tasks of many classes get fewer draws.

    Those are also drawn with a few of their classes, or few classes would always mean tone.
    """
    rng, classes = np.random.default_rng(0), len(pool.classes)
    ways = [classes] * count if classes < 5 else [classes] * (count // 3 + 1) + [3, 5][: count // 2]
    for shots in suite.SHOTS:
        for seed, way in enumerate(ways):
            way = min(way, _MOST_EXAMPLES // shots)
            own = pool.only(rng.permutation(np.array(pool.classes, object))[:way].tolist())
            rows = suite.draw(own, shots, seed)
            rest = rng.permutation(np.setdiff1d(np.arange(len(own.texts)), rows))[:_ROWS]
            if len(rest) >= 10:
                yield own.at(rows), own.at(rest)


def episode(task: str, sources: Sources, examples: Examples, queries: Examples) -> Episode:
    lesson = as_lesson(examples, examples.classes, None)
    tried = trial_rows(lesson.labels)
    trial, scores = lesson.at(tried), {}
    rows = np.random.default_rng(0).permutation(len(lesson.labels.checked))[:_ROWS]
    for name, source in sources.items():
        features = source.read_examples(examples.texts).features
        learned, whole = _at_each_penalty(source, features, lesson)
        is_all = len(tried) == len(features)
        small = whole if is_all else _at_each_penalty(source, features[tried], trial)[1]
        inputs = learned.read(queries.texts).features
        # Here a class is short only if it has no text left for the queries, so a prior on this
        # view would learn to shun small classes.
        whole.pop("sizes", None)
        for key, views in whole.items():
            scores[f"{name}.{key}"] = Scores(
                views[0].prior,
                np.float32([view.fit.held_out[rows] for view in views]),
                np.float32([inputs @ view.fit.weights + view.fit.bias for view in views]),
                np.float32([view.fit.held_out for view in small[key]]) if key in small else None,
            )
    costs = {name: source.cost(trial.texts) for name, source in sources.items()}
    possible = lineups(sources, costs)
    return Episode(
        task,
        lesson.labels,
        lesson.labels.truth[rows],
        trial.labels,
        np.array([examples.classes.index(label) for label in queries.labels]),
        scores,
        {own: sum(costs[name] or 0 for name in own) for own in possible},
        {own: transformers(sources, own) for own in possible},
    )


class _Everywhere(dict):
    """One factor for every view."""

    def __init__(self, factor: float) -> None:
        self.factor = factor

    def get(self, *_: object) -> float:
        return self.factor


def _at_each_penalty(
    source: Source, features: np.ndarray, lesson: Lesson
) -> tuple[Source, dict[str, list[View]]]:
    found: dict[str, list[View]] = {}
    for factor in PENALTY_FACTORS:
        own = dataclasses.replace(lesson, penalties=_Everywhere(factor))
        learned, views = source.learn(features, own)
        for view in views:
            found.setdefault(view.key, []).append(view)
    return learned, found
