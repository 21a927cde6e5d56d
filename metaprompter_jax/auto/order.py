"""A view for classes that are steps on one scale, such as ratings.

A linear score for each class is highest at an end of the scale, so the middle classes seldom win
(Hastie et al., The Elements of Statistical Learning, section 4.2). Each class's score also rests on
its own few examples, though those of the next steps say much about it.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from metaprompter_jax.auto.views import EncodedLabels, LinearFit, Prior, View

_CLASSES = range(3, 12)  # Two have no middle, and few scales go past 0 to 10.
_FEWEST_CHECKED = 3  # For each class, on average.
# Of the positions' variance. It is added to their noise, which a few examples may understate.
_LEAST_NOISE = 0.05
# Of how far the classes spread along their first direction. Topics spread as far along a second.
_MOST_ACROSS = 0.45


def order_view(offered: Sequence[View], labels: EncodedLabels, title: str) -> View | None:
    """Finds the scale along which a source's scores vary most, and scores a text's place on it.

    The steps g are the first principal component of the left-out scores s, summed by their priors.
    A text's position t = g·s is modelled as a + b g_c, plus normal noise of variance v. Class c
    then has the log-likelihood ((t - a) b g_c - (b g_c)² / 2) / v, which is linear in t. No name is
    read, so it serves for "low" to "high", for 1 to 5, and for "neutral" between two poles.
    Classes that lie on no scale get no such view.
    """
    is_real = labels.in_scope[labels.checked]
    is_enough = is_real.sum() >= _FEWEST_CHECKED * labels.classes and labels.sizes.all()
    if labels.tags is not None or labels.classes not in _CLASSES or not is_enough:
        return None
    weights, bias, held_out = (
        sum(view.prior.mean * view.fit[part] for view in offered if view.key != "sizes")
        for part in range(len(LinearFit._fields))
    )
    scores = np.asarray(held_out)[is_real]
    centred, truth = scores - scores.mean(axis=1, keepdims=True), labels.truth[is_real]
    if not _lie_on_a_line(centred - centred.mean(axis=0), truth):
        return None
    steps = np.linalg.eigh(np.cov(centred.T))[1][:, -1]
    positions, true_steps = scores @ steps, steps[truth]
    design = np.column_stack([true_steps, np.ones(len(positions))])
    slope, intercept = np.linalg.lstsq(design, positions)[0]
    noise = np.var(positions - slope * true_steps) + _LEAST_NOISE * np.var(positions) + 1e-9
    means = max(slope, 0) * steps
    matrix, offset = np.outer(steps, means / noise), -(intercept + means / 2) * means / noise
    fit = LinearFit(weights @ matrix, bias @ matrix + offset, held_out @ matrix + offset)
    return View("order", f"{title}place on a scale", Prior(0.4, 0.3), fit)


def _lie_on_a_line(
    scores: Float[np.ndarray, "checked classes"], truth: Int[np.ndarray, " checked"]
) -> bool:
    """Tells whether the matrix of each class's mean centred scores has one large eigenvalue."""
    members = np.eye(scores.shape[1])[truth]
    means = members.T @ scores / np.maximum(members.sum(axis=0), 1)[:, None]
    *_, second, first = np.linalg.eigvalsh(means + means.T)
    return bool(max(second, 0) < _MOST_ACROSS * first)
