"""Weighs views by how well their sum predicts held-out examples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # Loads its optimisers at their first use, which is in a fit.
from jaxtyping import Bool, Float, Int
from scipy.special import expit, log_expit, log_softmax, logit

from metaprompter_jax.auto.views import EncodedLabels, Prior, View

_MOST_STEPS = 30  # Of Newton's method, which seldom needs as many.
# How far one tag's log-odds are believed to lie from those that all tags share.
_TAG_DEVIATION = 0.4

Views = list[tuple[str, View]]
"""Each with the name of the source whose inputs it scores."""


class Weighing(NamedTuple):
    weights: Float[np.ndarray, " views"]
    log_probs: Float[np.ndarray, "checked classes"]
    cost: float
    """The summed log loss, with the priors' penalty."""
    curvature: Float[np.ndarray, "views views"]
    """The cost's Hessian, through which the priors are meta-learned."""
    intercept: Float[np.ndarray, " classes"] | float = 0.0


def weigh(
    held_out: Float[np.ndarray, "views checked classes"],
    truth: Int[np.ndarray, " checked"],
    priors: Sequence[Prior],
    votes: Float[np.ndarray, " checked"] | None = None,
) -> Weighing:
    """Finds the views' weights w ≥ 0 by Newton's method. For scores s, it minimises

        -Σ_i votes_i log softmax(Σ_v w_v s_vi)[truth_i] + Σ_v ((w_v - mean_v) / deviation_v)² / 2

    That is stacking (Wolpert, 1992) with a normal prior. The weights' overall size is the
    temperature, so this also calibrates the probabilities.
    """
    means, deviations = np.array(priors, float).T
    rows, flat = np.arange(len(truth)), held_out.reshape(len(held_out), -1)
    votes = np.ones(len(truth)) if votes is None else votes

    def evaluate(weights: np.ndarray) -> Weighing:
        logs = log_softmax((weights @ flat).reshape(held_out.shape[1:]), axis=1)
        cost = np.sum(((weights - means) / deviations) ** 2) / 2 - votes @ logs[rows, truth]
        return Weighing(weights, logs, float(cost), np.diag(deviations**-2))

    best = evaluate(means)
    for _ in range(_MOST_STEPS):
        weighted = held_out * (np.exp(best.log_probs) * votes[:, None])
        expected = weighted.sum(axis=2)
        gradient = expected.sum(axis=1) - held_out[:, rows, truth] @ votes
        gradient += (best.weights - means) / deviations**2
        curvature = weighted.reshape(flat.shape) @ flat.T - (expected / votes) @ expected.T
        curvature += best.curvature
        # The exact minimum of the quadratic model, within the bounds.
        root = np.linalg.cholesky(curvature)
        right_side = np.linalg.solve(root, curvature @ best.weights - gradient)
        step = scipy.optimize.nnls(root.T, right_side)[0] - best.weights
        if -gradient @ step < 1e-9:
            break
        tries = (evaluate(best.weights + step / 2**halved) for halved in range(20))
        best = next((tried for tried in tries if tried.cost < best.cost), best)
    return best._replace(curvature=curvature)


def weigh_yes_no(
    held_out: Float[np.ndarray, "views cases"],
    truth: Bool[np.ndarray, " cases"],
    priors: Sequence[Prior],
    intercept: Prior,
    votes: Float[np.ndarray, " cases"],
) -> Weighing:
    """Fits a logistic regression, as a softmax over no and yes."""
    # No weight is negative, so the intercept is the difference of two.
    ones = np.ones(len(truth))
    yes = np.vstack([held_out, ones, -ones])
    signed = [intercept._replace(mean=max(sign * intercept.mean, 0)) for sign in (1, -1)]
    scores = np.stack([np.zeros_like(yes), yes], axis=2)
    weighing = weigh(scores, truth.astype(int), [*priors, *signed], votes)
    *weights, up, down = weighing.weights
    return weighing._replace(weights=np.array(weights), intercept=float(up - down))


def weigh_views(views: Views, labels: EncodedLabels) -> Weighing:
    """Weighs the views on the left-out examples: under a softmax, or for tags under sigmoids."""
    held_out = np.stack([view.fit.held_out for _, view in views])
    priors = [view.prior for _, view in views]
    if labels.tags is not None:
        return _weigh_for_tags(held_out, priors, labels)
    is_real = labels.in_scope[labels.checked]
    weighing = weigh(held_out[:, is_real], labels.truth[is_real], priors, labels.votes[is_real])
    scores = np.tensordot(weighing.weights, held_out, 1)
    return weighing._replace(log_probs=log_softmax(scores, axis=1))


def _weigh_for_tags(
    held_out: Float[np.ndarray, "views checked classes"],
    priors: Sequence[Prior],
    labels: EncodedLabels,
) -> Weighing:
    """Fits weights that all tags share, so that a rare one borrows strength, and intercepts."""
    targets, votes = labels.targets, labels.votes[:, None]
    # As if one tag had been seen in a few more chances than there are tags.
    rate = (targets.sum() + 1) / (targets.size + labels.classes + 10)
    shared = weigh_yes_no(
        held_out=held_out.reshape(len(priors), -1),
        truth=targets.ravel(),
        priors=priors,
        intercept=Prior(float(logit(rate)), 2.0),
        votes=np.repeat(votes, labels.classes),
    )
    odds = np.tensordot(shared.weights, held_out, 1) + shared.intercept
    offsets = np.zeros(labels.classes)
    for _ in range(_MOST_STEPS):
        chances = expit(odds + offsets[None])
        errors = votes * (targets - chances)
        curvature = np.sum(votes * chances * (1 - chances), axis=0) + _TAG_DEVIATION**-2
        offsets += ((errors.sum(axis=0) - offsets / _TAG_DEVIATION**2) / curvature).clip(-0.5, 0.5)
    # One Newton step takes each example back out of its tags' intercepts.
    log_probs = log_expit(odds + offsets[None] - errors / curvature[None])
    return shared._replace(log_probs=log_probs, intercept=shared.intercept + offsets)
