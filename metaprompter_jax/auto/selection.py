"""Fits a subset of the sources, and chooses the subset by a trial on some of the examples."""

import dataclasses
import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from metaprompter_jax.auto.ensemble import Ensemble
from metaprompter_jax.auto.hyperparameters import Hyperparameters, traits
from metaprompter_jax.auto.order import order_view
from metaprompter_jax.auto.scope import Evidence, Scope
from metaprompter_jax.auto.sources.base import (
    FeatureBatch,
    Source,
    Sources,
    TrainingSet,
    features_of,
)
from metaprompter_jax.auto.tagging import for_tags
from metaprompter_jax.auto.views import EncodedLabels, Inputs, Prior, View
from metaprompter_jax.auto.weighing import Views, weigh_views
from metaprompter_jax.storage.folders import Arrays
from metaprompter_jax.threads import map_in_threads

Subset = tuple[str, ...]
"""The names of some sources."""
Costs = Mapping[str, float | None]

_MOST_TRANSFORMERS = 2  # Each one more slows every prediction.
_TRIAL = 96  # Examples that every source reads, before any is dropped.
# The log loss that a consultant saves by chance, with its choice of variants and of weights.
_LUCK = 0.2


def candidate_subsets(sources: Sources, costs: Costs) -> list[Subset]:
    """Lists the subsets that have every free source, and at least one that can lead."""
    choices = ([True] if cost is None else [False, True] for cost in costs.values())
    every = (tuple(itertools.compress(costs, kept)) for kept in itertools.product(*choices))
    led = (subset for subset in every if subset and sources[subset[0]].leads)
    return [subset for subset in led if len(transformers(sources, subset)) <= _MOST_TRANSFORMERS]


def transformers(sources: Sources, subset: Collection[str]) -> list[str]:
    """Names the sources that run a model on each text, other than consultants."""
    return [name for name in subset if sources[name].models and not sources[name].is_consultant]


def learn_views(
    source: Source, features: Inputs, training_set: TrainingSet
) -> tuple[Source, list[View]]:
    """Lets a source learn. One with a model also offers its views' scores as places on a scale."""
    learned, offered = source.learn(features, training_set)
    order = order_view(offered, training_set.labels, source.title) if source.models else None
    return learned, [*offered, order] if order else offered


def trial_rows(labels: EncodedLabels) -> Int[np.ndarray, " rows"]:
    """Picks several examples of each of the largest classes: leave-one-out needs classmates."""
    rows = labels.distinct[labels.in_scope[labels.distinct] | (labels.tags is not None)]
    # A text's tags cannot be drawn one by one.
    ids = labels.ids[rows] if labels.tags is None else labels.in_scope[rows]
    classes, sizes = np.unique(ids, return_counts=True)
    rng, quota = np.random.default_rng(0), max(8, _TRIAL // len(classes))
    largest = classes[np.lexsort((rng.random(len(classes)), -sizes))][:_TRIAL]
    by_class = [rng.permutation(rows[ids == class_id])[:quota] for class_id in largest]
    return np.sort(np.concatenate(by_class)[:_TRIAL])


class Combined(NamedTuple):
    views: Views
    weights: Float[np.ndarray, " views"]
    ensemble: Ensemble
    held_out: Float[np.ndarray, "checked classes"]


class FittedViews(NamedTuple):
    """The views that sources offer once they have learned from the examples, before weighing."""

    sources: Sources
    features: Arrays
    """The examples'. A source that has none here has not learned, and offers no view."""
    views: Views
    labels: EncodedLabels
    hparams: Hyperparameters

    @classmethod
    def of(
        cls, sources: Sources, features: Arrays, training_set: TrainingSet, hparams: Hyperparameters
    ) -> Self:
        learned, views = dict(sources), []
        for name in (name for name in sources if name in features):
            penalised = dataclasses.replace(training_set, penalties=hparams.penalties_of(name))
            learned[name], offered = learn_views(sources[name], features[name], penalised)
            views += [(name, view) for view in offered]
        return cls(learned, features, views, labels=training_set.labels, hparams=hparams)

    def within(self, subset: Collection[str]) -> Views:
        """Picks a subset's views, and gives each the prior that it has in that subset."""
        count = len(transformers(self.sources, subset))
        if self.labels.tags is not None:
            return [(name, for_tags(view, count)) for name, view in self.views if name in subset]
        task, kept = traits(self.labels, count), []
        for name, view in self.views:
            if name in subset:
                share = np.prod([self.sources[other].discount for other in subset if other != name])
                mean, deviation = self.hparams.prior(f"{name}.{view.key}", view.prior, task)
                kept.append((name, view._replace(prior=Prior(float(share * mean), deviation))))
        return kept

    def combine(
        self, flattens: bool = True, more: Views | tuple[()] = (), discount: float = 1.0
    ) -> Combined:
        """Weighs the views and sums them into an ensemble.

        `more` views bring their own priors. Those of the others are multiplied by `discount`,
        but for a consultant's: `more` repeats nothing of what it says.
        """
        labels, count = self.labels, len(transformers(self.sources, self.features))
        shares = {name: 1 if x.is_consultant else discount for name, x in self.sources.items()}
        views = [
            (name, view._replace(prior=Prior(*np.multiply(shares[name], view.prior))))
            for name, view in self.within(self.features)
        ]
        views += [(name, view if labels.tags is None else for_tags(view, 1)) for name, view in more]
        weighing = weigh_views(views, labels)
        sharpening = float(np.exp(traits(labels, count) @ self.hparams.sharpening))
        ensemble, held_out = Ensemble.of(views, weighing, labels, sharpening, flattens)
        return Combined(views=views, weights=weighing.weights, ensemble=ensemble, held_out=held_out)

    def scope(
        self, subset: Collection[str], more: Mapping[str, list[Evidence]]
    ) -> tuple[Scope | None, Float[np.ndarray, " checked"] | None]:
        """Fits a scope, and gives the left-out examples' chances of being in it, unless pairs."""
        evidence = {}
        for name in subset:
            offered = {view.key: view for source, view in self.views if source == name}
            if terms := self.sources[name].scope(self.features[name], self.labels, offered):
                evidence[name] = [*terms, *more.get(name, ())]
        return Scope.of(evidence, self.labels, bool(more)) if evidence else (None, None)


def choose_subset(trial: FittedViews, costs: Costs) -> Subset:
    """Returns the subset with the least sum of log loss on the `trial`, penalty and cost."""
    candidates = candidate_subsets(trial.sources, costs)
    losses = {subset: weigh_views(trial.within(subset), trial.labels).cost for subset in candidates}

    def total(subset: Subset) -> float:
        key = "+".join(transformers(trial.sources, subset))
        penalty = trial.hparams.subset_penalty(key, min(losses.values()))
        return losses[subset] + penalty + sum(costs[name] or 0 for name in subset)

    return min(losses, key=total)


class Opinion(NamedTuple):
    """A consultant in one of its variants, on trial beside the chosen sources."""

    source: Source
    batch: FeatureBatch
    gain: float
    """The log loss that it saves, less its cost and less what luck would give."""


def consult(
    name: str, consultant: Source, chosen: FittedViews, trial: TrainingSet, whole: TrainingSet
) -> Opinion | None:
    """Tries each variant that a consultant offers, and returns the best, whether or not it pays."""
    alone = weigh_views(chosen.within(chosen.features), trial.labels).cost
    # Each tag is a question of its own, so an example's loss would grow with their number.
    cases = len(trial.labels.checked) * (1 if trial.labels.tags is None else trial.labels.classes)

    def tried(variant: Source) -> Opinion:
        batch = variant.read_examples(trial.texts)
        added = FittedViews.of({name: variant}, {name: batch.features}, trial, chosen.hparams)
        joined = chosen._replace(
            sources={**chosen.sources, **added.sources}, views=chosen.views + added.views
        )
        loss = weigh_views(joined.within([*chosen.features, name]), trial.labels).cost
        return Opinion(variant, batch, alone - loss - (variant.cost(trial.texts) or 0) - _LUCK)

    opinions = map(tried, consultant.variants(trial, whole, alone / max(cases, 1)))
    return max(opinions, key=lambda opinion: opinion.gain, default=None)


def read_best_subset(
    sources: Sources, training_set: TrainingSet, hparams: Hyperparameters
) -> tuple[Arrays, Sources]:
    """Returns the examples' features for the chosen sources, and the consultants among those.

    The other sources read only the trial.
    """
    texts, labels = training_set.texts, training_set.labels
    consultants = {name: source for name, source in sources.items() if source.is_consultant}
    regular = {name: source for name, source in sources.items() if not source.is_consultant}
    rows = trial_rows(labels) if labels.in_scope.any() else np.zeros(0, int)
    costs = {name: source.cost([texts[row] for row in rows]) for name, source in regular.items()}
    candidates = candidate_subsets(regular, costs)
    if not labels.in_scope[labels.checked].any() or (len(candidates) == 1 and not consultants):
        subset = _unjudged_subset(regular, candidates, labels)
        kept = {
            name: variant
            for name, consultant in consultants.items()
            for variant in itertools.islice(consultant.variants(training_set, training_set, 0), 1)
        }
        readers = {name: regular[name] for name in subset} | kept
        return features_of({name: x.read_examples(texts) for name, x in readers.items()}), kept
    trial, rest = training_set.at(rows), np.setdiff1d(np.arange(len(texts)), rows)
    # Side by side, since much of a first fit is compiling.
    read = map_in_threads(lambda x: x.read_examples(trial.texts), regular.values(), len(regular))
    tried = dict(zip(regular, read, strict=True))
    offered = FittedViews.of(
        regular, {x: batch.features for x, batch in tried.items()}, trial, hparams
    )
    readers = {name: regular[name] for name in choose_subset(offered, costs)}
    chosen = offered._replace(features={name: offered.features[name] for name in readers})
    for name, consultant in consultants.items():
        opinion = consult(name, consultant, chosen, trial, training_set)
        if opinion and opinion.gain > 0:
            readers[name], tried[name] = opinion.source, opinion.batch
    batches, order = {}, np.argsort([*rows, *rest])
    for name, source in readers.items():
        others = source.read_examples([texts[row] for row in rest])
        features = np.concatenate([tried[name].features, others.features])[order]
        batches[name] = FeatureBatch(features, [*tried[name].cuts, *others.cuts])
    return features_of(batches), {name: x for name, x in readers.items() if x.is_consultant}


def _unjudged_subset(sources: Sources, candidates: list[Subset], labels: EncodedLabels) -> Subset:
    """Chooses where no example can be left out: the sentence encoders, and the free sources.

    Two encoders err on different names. Tags get the first, to whose cosines their level is set.
    """
    leaders = [name for name, source in sources.items() if source.leads]
    wanted = leaders[: _MOST_TRANSFORMERS if labels.tags is None else 1]
    return max(candidates, key=lambda names: (sum(name in names for name in wanted), -len(names)))
