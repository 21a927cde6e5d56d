"""Few-shot tasks for learning `auto`'s hyperparameters, each reduced to its views' scores.

Examples and queries both come from a task's training texts. No test file is scored here.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from experiments.classifier import suite
from metaprompter_jax.auto.classifier import as_training_set
from metaprompter_jax.auto.hyperparameters import Hyperparameters
from metaprompter_jax.auto.selection import (
    FittedViews,
    Subset,
    candidate_subsets,
    consult,
    learn_views,
    transformers,
    trial_rows,
)
from metaprompter_jax.auto.sources.base import Source, Sources, TrainingSet
from metaprompter_jax.auto.views import EncodedLabels, Prior, View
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
    labels: EncodedLabels
    truth: Int[np.ndarray, " rows"]
    trial: EncodedLabels
    query_truth: Int[np.ndarray, " queries"]
    scores: dict[str, Scores]
    """By `source.view`."""
    costs: dict[Subset, float]
    transformers: dict[Subset, list[str]]
    consultants: dict[str, float]
    """Those that paid, each with its discount."""


def draws(pool: Examples, count: int) -> Iterator[tuple[Examples, Examples]]:
    """Yields examples and queries, `count` times a size, or fewer for tasks of many classes."""
    rng, classes = np.random.default_rng(0), len(pool.classes)
    ways = [classes] * count if classes < 5 else [classes] * (count // 3 + 1) + [3, 5][: count // 2]
    for shots in suite.SHOTS:
        for seed, way in enumerate(ways):
            way = min(way, _MOST_EXAMPLES // shots)
            part = pool.only(rng.permutation(np.array(pool.classes, object))[:way].tolist())
            rows = suite.draw(part, shots, seed)
            rest = rng.permutation(np.setdiff1d(np.arange(len(part.texts)), rows))[:_ROWS]
            if len(rest) >= 10:
                yield part.at(rows), part.at(rest)


def episode(task: str, offered: Sources, examples: Examples, queries: Examples) -> Episode:
    training_set = as_training_set(examples, examples.classes, None)
    tried = trial_rows(training_set.labels)
    trial, scores = training_set.at(tried), {}
    rows = np.random.default_rng(0).permutation(len(training_set.labels.checked))[:_ROWS]
    sources = {name: source for name, source in offered.items() if not source.is_consultant}
    consultants = _consulted(offered, sources, trial, training_set)
    for name, source in (sources | consultants).items():
        features = source.read_examples(examples.texts).features
        learned, whole = _at_each_penalty(source, features, training_set)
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
    possible = candidate_subsets(sources, costs)
    return Episode(
        task=task,
        labels=training_set.labels,
        truth=training_set.labels.truth[rows],
        trial=trial.labels,
        query_truth=np.array([examples.classes.index(label) for label in queries.labels]),
        scores=scores,
        costs={subset: sum(costs[name] or 0 for name in subset) for subset in possible},
        transformers={subset: transformers(sources, subset) for subset in possible},
        consultants={name: source.discount for name, source in consultants.items()},
    )


def _consulted(
    offered: Sources, regular: Sources, trial: TrainingSet, whole: TrainingSet
) -> dict[str, Source]:
    """Gives the consultants that pay, beside all other sources under their default priors."""
    if not (consultants := offered.keys() - regular.keys()):
        return {}
    features = {name: x.read_examples(trial.texts).features for name, x in regular.items()}
    chosen = FittedViews.of(regular, features, trial, Hyperparameters())
    opinions = {name: consult(name, offered[name], chosen, trial, whole) for name in consultants}
    return {
        name: opinion.source for name, opinion in opinions.items() if opinion and opinion.gain > 0
    }


class _Everywhere(dict):
    """One factor for every view."""

    def __init__(self, factor: float) -> None:
        self.factor = factor

    def get(self, *_: object) -> float:
        return self.factor


def _at_each_penalty(
    source: Source, features: np.ndarray, training_set: TrainingSet
) -> tuple[Source, dict[str, list[View]]]:
    by_key: dict[str, list[View]] = {}
    for factor in PENALTY_FACTORS:
        penalised = dataclasses.replace(training_set, penalties=_Everywhere(factor))
        learned, views = learn_views(source, features, penalised)
        for view in views:
            by_key.setdefault(view.key, []).append(view)
    # Whether the classes seem to lie on a scale may depend on the penalty.
    return learned, {key: x for key, x in by_key.items() if len(x) == len(PENALTY_FACTORS)}
