"""Line-ups of sources: what one learns, and which to keep, from a trial on some examples."""

import dataclasses
import itertools
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from metaprompter_jax.auto.ensemble import Ensemble
from metaprompter_jax.auto.recipe import AutoRecipe, traits
from metaprompter_jax.auto.scope import Evidence, Scope
from metaprompter_jax.auto.sources.base import Lesson, Source
from metaprompter_jax.auto.tagging import for_tags
from metaprompter_jax.auto.views import Labels, Prior
from metaprompter_jax.auto.weighing import Views, weigh_views
from metaprompter_jax.storage.folders import Arrays

Sources = Mapping[str, Source]
Lineup = tuple[str, ...]
Costs = Mapping[str, float | None]

MOST_TRANSFORMERS = 2
_TRIAL = 96


def lineups(sources: Sources, costs: Costs) -> list[Lineup]:
    """Each has every source that costs nothing, and one at least that can lead."""
    choices = ([True] if cost is None else [False, True] for cost in costs.values())
    every = (tuple(itertools.compress(costs, kept)) for kept in itertools.product(*choices))
    return [
        own
        for own in every
        if own and sources[own[0]].leads and len(transformers(sources, own)) <= MOST_TRANSFORMERS
    ]


def transformers(sources: Sources, lineup: Collection[str]) -> list[str]:
    return [name for name in lineup if sources[name].models]


def trial_rows(labels: Labels) -> Int[np.ndarray, " rows"]:
    """Several examples of each of the largest classes: leave-one-out needs classmates."""
    rows = labels.distinct[labels.in_scope[labels.distinct] | (labels.tags is not None)]
    # A text's tags cannot be drawn one by one.
    ids = labels.ids[rows] if labels.tags is None else labels.in_scope[rows]
    classes, sizes = np.unique(ids, return_counts=True)
    rng, quota = np.random.default_rng(0), max(8, _TRIAL // len(classes))
    largest = classes[np.lexsort((rng.random(len(classes)), -sizes))][:_TRIAL]
    each = [rng.permutation(rows[ids == own])[:quota] for own in largest]
    return np.sort(np.concatenate(each)[:_TRIAL])


def learn_views(
    sources: Sources, features: Arrays, lesson: Lesson, recipe: AutoRecipe
) -> tuple[Sources, Views]:
    """The sources as they are after learning, and the views of those that have features."""
    learned, views = dict(sources), []
    for name in (name for name in sources if name in features):
        own = dataclasses.replace(lesson, penalties=recipe.penalties_of(name))
        learned[name], found = sources[name].learn(features[name], own)
        views += [(name, view) for view in found if f"{name}.{view.key}" not in recipe.omitted]
    return learned, views


def views_of(
    lineup: Collection[str], sources: Sources, views: Views, labels: Labels, recipe: AutoRecipe
) -> Views:
    """The line-up's views, each with the prior that it has in that company."""
    count = len(transformers(sources, lineup))
    if labels.tags is not None:
        return [(name, for_tags(view, count)) for name, view in views if name in lineup]
    task, found = traits(labels, count), []
    for name, view in views:
        if name in lineup:
            share = np.prod([sources[other].discount for other in lineup if other != name])
            mean, deviation = recipe.prior(f"{name}.{view.key}", view.prior, task)
            prior = view.prior._replace(mean=float(share * mean), deviation=deviation)
            found.append((name, view._replace(prior=prior)))
    return found


class Combined(NamedTuple):
    views: Views
    weights: Float[np.ndarray, " views"]
    ensemble: Ensemble
    held_out: Float[np.ndarray, "checked classes"]


def combine(
    lineup: Collection[str],
    sources: Sources,
    views: Views,
    labels: Labels,
    recipe: AutoRecipe,
    flattens: bool = True,
    more: Views | tuple[()] = (),
    discount: float = 1.0,
) -> Combined:
    """`more` views bring their own priors. Those of the others are multiplied by `discount`."""
    own = views_of(lineup, sources, views, labels, recipe)
    own = [(name, x._replace(prior=Prior(*np.multiply(discount, x.prior)))) for name, x in own]
    own += [(name, view if labels.tags is None else for_tags(view, 1)) for name, view in more]
    weighing, task = weigh_views(own, labels), traits(labels, len(transformers(sources, lineup)))
    sharpening = float(np.exp(task @ recipe.sharpening))
    ensemble, held_out = Ensemble.of(own, weighing, labels, sharpening, flattens)
    return Combined(own, weighing.weights, ensemble, held_out)


def learn_scope(
    sources: Sources,
    features: Arrays,
    views: Views,
    labels: Labels,
    more: Mapping[str, list[Evidence]] | None = None,
) -> tuple[Scope | None, Any]:
    """With what it would give the left-out examples."""
    evidence = {}
    for name, source in sources.items():
        own = {view.key: view for reader, view in views if reader == name}
        if found := source.scope(features[name], labels, own):
            evidence[name] = [*found, *(more or {}).get(name, ())]
    return Scope.of(evidence, labels) if evidence else (None, None)


def choose(
    sources: Sources, costs: Costs, features: Arrays, trial: Lesson, recipe: AutoRecipe
) -> Lineup:
    """The least sum of log loss on the `trial`, and of price."""
    _, views = learn_views(sources, features, trial, recipe)
    losses = {
        own: weigh_views(views_of(own, sources, views, trial.labels, recipe), trial.labels).cost
        for own in lineups(sources, costs)
    }

    def total(lineup: Lineup) -> float:
        price = recipe.price("+".join(transformers(sources, lineup)), min(losses.values()))
        return losses[lineup] + price + sum(costs[name] or 0 for name in lineup)

    return min(losses, key=total)
