"""Learns `auto`'s hyperparameters from episodes: ridge penalties, priors, then subset penalties.

The priors are learned as MAML learns its start. The inner problem weighs the views on an episode's
examples, and the outer loss is on its queries. The inner problem is solved exactly, so the gradient
comes from the implicit function theorem, as in iMAML (Rajeswaran et al., 2019).
"""

import collections
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import optax
import scipy.optimize
from scipy.special import log_softmax, softmax

from experiments.classifier.episodes import PENALTY_FACTORS, Episode
from metaprompter_jax.auto.ensemble import full_class_factor
from metaprompter_jax.auto.hyperparameters import Hyperparameters, traits
from metaprompter_jax.auto.selection import Subset
from metaprompter_jax.auto.views import Prior
from metaprompter_jax.auto.weighing import Weighing, weigh

_BATCH = 10  # Episodes in a step.
_RATE = 0.08  # Adam's first, which falls to zero.
# Pulls each trait's coefficients towards the sources' defaults, since tasks are few.
_DECAY = np.array([2e-4, 1e-3, 1e-3, 2e-4])
# The softened choice's inverse temperature.
_BELIEF = 0.5
# The accuracy for which a penalty leaves its default.
_LEAST_GAIN = 0.003


class Tradeoff(NamedTuple):
    """How a preset chooses among subsets of the models."""

    toll: float
    """The accuracy that a second transformer must gain."""
    decay: float
    """Pulls the subsets' penalties towards zero."""


def learn(episodes: Sequence[Episode], tradeoff: Tradeoff, steps: int) -> Hyperparameters:
    """Learns them all."""
    hparams = learn_priors(episodes, Hyperparameters(learn_penalties(episodes)), steps)
    return dataclasses.replace(hparams, prices=learn_subset_penalties(episodes, hparams, tradeoff))


def learn_penalties(episodes: Sequence[Episode]) -> dict[str, float]:
    """Finds for each view the factor under which it alone gets most queries right."""
    right: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(len(PENALTY_FACTORS)))
    for episode, share in zip(episodes, _shares(episodes), strict=True):
        for view, scores in episode.scores.items():
            right[view] += share * np.mean(
                scores.queries.argmax(axis=2) == episode.query_truth, axis=1
            )
    lead = _LEAST_GAIN * np.equal(PENALTY_FACTORS, 1)
    return {
        view: PENALTY_FACTORS[np.argmax(x + lead)] for view, x in sorted(right.items()) if np.ptp(x)
    }


def learn_priors(
    episodes: Sequence[Episode], hparams: Hyperparameters, steps: int
) -> Hyperparameters:
    views = sorted({view for episode in episodes for view in episode.scores})
    rng, shares = np.random.default_rng(0), _shares(episodes)
    adam = optax.adam(optax.linear_schedule(_RATE, 0, steps), b2=0.99, eps=1e-4)
    # A row for each view, and a last one for the sharpening.
    table = np.zeros((len(views) + 1, 2, len(_DECAY)))
    state = adam.init(table)
    for _ in range(steps):
        gradient = _DECAY * table
        for episode in (episodes[i] for i in rng.choice(len(episodes), _BATCH, p=shares)):
            subset = list(episode.costs)[rng.integers(len(episode.costs))]
            subset += tuple(episode.consultants)
            _, of_priors, of_sharpening = query_loss(episode, subset, hparams)
            gradient[[views.index(view) for view in of_priors]] += (
                np.array([*of_priors.values()]) / _BATCH
            )
            gradient[-1, 0] += of_sharpening / _BATCH
        update, state = adam.update(gradient, state)
        table = table + np.asarray(update)
        rows = table.round(3).tolist()
        priors = dict(zip(views, rows[:-1], strict=True))
        hparams = dataclasses.replace(hparams, priors=priors, sharpening=rows[-1][0])
    return hparams


def query_loss(
    episode: Episode, subset: Subset, hparams: Hyperparameters
) -> tuple[float, dict[str, np.ndarray], np.ndarray]:
    """Returns the mean log loss, and its gradients for the priors and the sharpening."""
    priors, inner, queries = _adapt(episode, subset, hparams)
    task, (means, deviations) = _traits(episode, subset), np.array([*priors.values()]).T
    queries = queries * full_class_factor(episode.labels) * np.exp(task @ hparams.sharpening)
    logs = log_softmax(np.tensordot(inner.weights, queries, 1), axis=1)
    targets = np.eye(logs.shape[1])[episode.query_truth]
    of_weights = np.tensordot(queries, np.exp(logs) - targets, 2) / len(logs)
    # A weight that rests on zero does not follow its prior.
    free, pull = inner.weights > 1e-9, np.zeros(len(priors))
    pull[free] = np.linalg.solve(inner.curvature[np.ix_(free, free)], of_weights[free])
    of_logs = np.stack([means, 2 * (inner.weights - means)]) * pull / deviations**2
    gradients = dict(zip(priors, of_logs.T[:, :, None] * task, strict=True))
    return -np.sum(logs * targets) / len(logs), gradients, (of_weights @ inner.weights) * task


def learn_subset_penalties(
    episodes: Sequence[Episode], hparams: Hyperparameters, tradeoff: Tradeoff
) -> dict[str, list[float]]:
    """Finds those at which a softened choice of subset gets most queries right, less the toll."""
    names = sorted({"+".join(x) for episode in episodes for x in episode.transformers.values()})
    is_second = np.array(["+" in name for name in names])
    # A subset that an episode lacks has an infinite loss.
    losses, costs, right = (np.full((len(episodes), len(names)), x) for x in (np.inf, 0.0, 0.0))
    for row, episode in enumerate(episodes):
        for subset, cost in episode.costs.items():
            cell = row, names.index("+".join(episode.transformers[subset]))
            losses[cell], costs[cell] = _trial_loss(episode, subset, hparams), cost
            right[cell] = _accuracy(episode, subset, hparams)
    # Users may turn off either model, so each choice is also made without it.
    menus = [[np.inf if off in x else 0 for x in names] for off in ("nothing", "second", "mask")]
    losses, shares = losses + np.array(menus)[:, None], _shares(episodes)
    least = losses.min(axis=2, keepdims=True)

    def regret(flat: np.ndarray) -> float:
        constants, factors = flat.reshape(2, -1)
        chances = softmax(-_BELIEF * (losses + costs + constants + factors * least), axis=2)
        gains = np.sum(chances * (right - tradeoff.toll * is_second), axis=2).mean(axis=0)
        return 100 * (tradeoff.decay * flat @ flat - shares @ gains)

    # No constant may favour a second transformer.
    bounds = [(0, None if two else 0) for two in is_second] + [(None, None)] * len(names)
    best = scipy.optimize.minimize(regret, np.zeros(len(bounds)), bounds=bounds).x
    return dict(zip(names, best.reshape(2, -1).T.round(3).tolist(), strict=True))


def _adapt(
    episode: Episode, subset: Subset, hparams: Hyperparameters
) -> tuple[dict[str, Prior], Weighing, np.ndarray]:
    """Returns the views' priors, their weights, and their scores for the queries."""
    priors = _priors(episode, subset, hparams, _traits(episode, subset))
    held_out, queries = (_stacked(episode, priors, hparams, x) for x in ("held_out", "queries"))
    votes = np.full(len(episode.truth), len(episode.labels.checked) / len(episode.truth))
    return priors, weigh(held_out, episode.truth, [*priors.values()], votes), queries


def _accuracy(episode: Episode, subset: Subset, hparams: Hyperparameters) -> float:
    _, inner, queries = _adapt(episode, subset, hparams)
    return np.mean(np.tensordot(inner.weights, queries, 1).argmax(axis=1) == episode.query_truth)


def _trial_loss(episode: Episode, subset: Subset, hparams: Hyperparameters) -> float:
    every = _priors(
        episode, subset, hparams, traits(episode.trial, len(episode.transformers[subset]))
    )
    priors = {
        view: prior for view, prior in every.items() if episode.scores[view].trial is not None
    }
    held_out = _stacked(episode, priors, hparams, "trial")
    return weigh(held_out, episode.trial.truth, [*priors.values()]).cost


def _priors(
    episode: Episode, subset: Subset, hparams: Hyperparameters, task: np.ndarray
) -> dict[str, Prior]:
    views = (view for view in episode.scores if view.partition(".")[0] in subset)
    priors = {view: hparams.prior(view, episode.scores[view].prior, task) for view in views}
    for name in episode.consultants.keys() & subset:
        for view in (view for view in priors if not view.startswith(name)):
            priors[view] = priors[view]._replace(mean=priors[view].mean * episode.consultants[name])
    return priors


def _stacked(episode: Episode, views: dict, hparams: Hyperparameters, part: str) -> np.ndarray:
    places = {view: PENALTY_FACTORS.index(hparams.penalties.get(view, 1)) for view in views}
    return np.array([getattr(episode.scores[view], part)[i] for view, i in places.items()], float)


def _traits(episode: Episode, subset: Subset) -> np.ndarray:
    regular = tuple(name for name in subset if name not in episode.consultants)
    return traits(episode.labels, len(episode.transformers[regular]))


def _shares(episodes: Sequence[Episode]) -> np.ndarray:
    """Weighs the episodes so that every task counts equally."""
    counts = collections.Counter(episode.task for episode in episodes)
    return np.array([1 / counts[episode.task] / len(counts) for episode in episodes])
