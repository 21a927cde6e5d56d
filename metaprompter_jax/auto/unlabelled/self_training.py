"""Learns from a pile of unlabelled texts, by guessing their classes.

The guesses give one more view for each model, which is weighed like any other. An example's
left-out score in it comes from guesses that were made anew without that example.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.linalg import norm
from scipy.special import expit, logit, softmax

from metaprompter_jax.auto.ensemble import full_class_factor
from metaprompter_jax.auto.hyperparameters import Hyperparameters
from metaprompter_jax.auto.scope import Evidence, Probe
from metaprompter_jax.auto.selection import Combined, FittedViews
from metaprompter_jax.auto.sources.base import Sources, TrainingSet
from metaprompter_jax.auto.unlabelled.pile import Summary, pile_readers, read_pile, with_cache
from metaprompter_jax.auto.unlabelled.pile_scope import Clusters, Guesses, Nearest, scope_terms
from metaprompter_jax.auto.unlabelled.space import Points, Space
from metaprompter_jax.auto.views import EncodedLabels, Inputs, LinearFit, Prior, View, unit_rows
from metaprompter_jax.auto.weighing import Views
from metaprompter_jax.errors import notify
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.storage.folders import Arrays

_FEWEST = 20  # Fewer texts show no structure.
_MOST_SPARED = 500  # Of a pile's texts. Their mean confidence is good to about a point.
# Past this share of the examples' spread, their offset shows that the pile is written otherwise.
_MOST_OFFSET = 0.15
_LEAST_LIKENESS = 0.7  # Below it, such a pile is about other things too.
_COMPARED = 1000  # Texts of each side that are enough to tell.
_ROUNDS = 4  # Of guessing and refitting.
_SHARPNESS = 2  # Multiplies the scores before each round's softmax.
_MEANS = 20  # The weight of the guessed class means.
_RIDGE = 5  # The weight of the ridge regression on the guesses.
_PENALTY = 0.01  # That regression's.
# The divergence of the classes' sizes from even ones, from which they are believed.
_SKEWED = 0.06
# An example has had its say in the guesses, so here it only steadies a class that the pile lacks.
_EXAMPLE = 0.6
# A text guides the guesses if it is this much surer to be in scope than a prediction needs.
_STRICTNESS = 2
_WEIGHT = 2  # Of the guesses, beside the examples' views.
_HALF = 30  # The texts a class that give them half of that weight.
# The deviation of that weight's prior, as a share of its mean.
_DOUBT = 0.2
_TAG_PRIOR = Prior(0.1, 0.3)  # Guessed tags count for little, unless the examples back them.
# In standard deviations of a sign test.
_CHANCE = 1.5
_LEAST_CORRELATION = 0.75  # Of the first guesses with the last, below which they have strayed.
_LEAST_GAP = 1.65  # A normal cloud that is cut in half has a gap of 1.32.
_MOST_CLASSES = 5  # With more, the two likeliest are often close even where the guesses are good.


class PileViews(NamedTuple):
    views: Views
    evidence: dict[str, list[Evidence]]
    """Of a text's being in scope, by source."""
    discount: float = 1.0
    """For the other views' priors. The guesses repeat much of what those say."""
    spared: int = 0
    """The pile's first so many texts taught nothing, and can stand for the user's traffic."""


def pile_views(
    offered: FittedViews, training_set: TrainingSet, pile: Sequence[Text], summary: Summary | None
) -> PileViews:
    """Returns views to add to the examples' `offered` ones, or none if the pile cannot help."""
    size = len(pile) + (summary.size if summary else 0)
    if not size:
        return PileViews([], {})
    if size < max(_FEWEST, len(training_set.texts)):
        notify(
            f"Fitting without the unlabelled texts. It takes {_FEWEST} different ones, and more "
            f"than there are examples, but there are {size:,}."
        )
        return PileViews([], {}, spared=min(len(pile), _MOST_SPARED) * (len(pile) >= _FEWEST))
    spared = min(max(len(pile) // 4, _FEWEST), _MOST_SPARED) * (len(pile) >= 2 * _FEWEST)
    readers = with_cache(pile_readers(offered.sources, offered.features, summary))
    read = read_pile(readers, pile)
    if summary:
        read = {name: np.vstack([x, summary.features(name)]) for name, x in read.items()}
    features = {name: offered.features[name] for name in read}
    learned = learn_from_pile(readers, features, training_set, read, offered.hparams, spared)
    sizes = {name: len(view.fit.weights) for name, view in offered.views}
    placed = [(x, view._replace(fit=view.fit.placed(0, sizes[x]))) for x, view in learned.views]
    return learned._replace(views=placed)


def learn_from_pile(
    sources: Sources,
    features: Arrays,
    training_set: TrainingSet,
    pile: Arrays,
    hparams: Hyperparameters,
    spared: int = 0,
) -> PileViews:
    """Self-trains on the `pile`'s features, starting from the examples' `features`.

    The first `spared` texts teach nothing, and so show how sure it is of new ones.
    """
    new = {name: x[: spared or None] for name, x in pile.items()}
    pile = {name: x[spared:] for name, x in pile.items()}
    space, labels = Space.of(sources, pile), training_set.labels
    shifts = dict.fromkeys(pile, 0.0)
    if _offset(space(features)) > _MOST_OFFSET:
        name = next(iter(pile))
        columns = sources[name].blocks[0].columns
        if _likeness(features[name][:, columns], pile[name][:, columns]) < _LEAST_LIKENESS:
            notify("Fitting without the unlabelled texts, since they are unlike the examples.")
            return PileViews([], {})
        # They differ by what all of one side's texts share, such as a greeting or a footer.
        shifts = {name: features[name].mean(axis=0) - x.mean(axis=0) for name, x in pile.items()}
        space = space.ignoring(space(features).mean(axis=0))
    points, examples = space(pile), space(features)
    pile = {name: x + shifts[name] for name, x in pile.items()}
    clusters = Clusters.of(points, labels.classes)

    def fit(rows: np.ndarray) -> tuple[Guesses, np.ndarray, np.ndarray, list[Nearest]]:
        fold = training_set.at(rows, every_class=True)
        known = {name: features[name][rows] for name in pile}
        guesses = _guess(FittedViews.of(sources, known, fold, hparams), pile)
        terms = scope_terms(guesses, points, clusters, examples[rows], fold.labels)
        return guesses, *_refine(guesses, points, space, examples[rows], fold.labels), terms

    # Each source has its own term of a point's place, and so an equal part in every constant.
    count = len(pile)
    held_out = np.zeros((count, len(labels.checked), labels.classes))
    nearness = np.zeros((count, 2, len(labels.checked)))
    for places in folds(labels):
        rows = labels.checked[places]
        _, weights, bias, terms = fit(np.flatnonzero(~np.isin(labels.groups, labels.groups[rows])))
        for number, name in enumerate(pile):
            part = space.part(name, features[name][rows])
            held_out[number, places] = part @ weights + bias / count
            nearness[number][:, places] = [
                weight * (count * part @ directions.T + floors).max(axis=1)
                for weight, directions, floors in terms
            ]
    guesses, weights, bias, terms = fit(np.arange(len(labels.ids)))
    learned, prior, is_sound = PileViews([], {}), _TAG_PRIOR, True
    if labels.tags is None:
        pile_scores = points @ weights + bias
        # Class names alone are too weak a guide to hold the guesses to.
        is_sound = not (len(examples) and has_drifted(guesses, pile_scores))
        offered = FittedViews.of(sources, features, training_set, hparams)
        first = _guess(offered, {name: x + shifts[name] for name, x in new.items()})
        learned = PileViews([], {}, _temperature(first, space(new) @ weights + bias))
        prior = Prior(mean := learned.discount / full_class_factor(labels), _DOUBT * mean)
    for name, scores, near in zip(pile, held_out, nearness, strict=True):
        linear = LinearFit(*space.linear(name, weights, bias / count), scores)
        title = f"{sources[name].title}unlabelled texts"
        learned.views.append((name, View("pile", title, prior, linear)))
        learned.evidence[name] = [
            Evidence(Probe(weight, 0, *space.linear(name, count * directions.T, floors)), left_out)
            for (weight, directions, floors), left_out in zip(terms, near, strict=True)
        ]
    return (learned if is_sound else PileViews([], learned.evidence))._replace(spared=spared)


def has_drifted(guesses: Guesses, pile_scores: Float[np.ndarray, "texts classes"]) -> bool:
    """Tells whether the guesses left the examples behind, and found no gap between classes.

    So it goes where classes are steps on a scale, such as ratings: one of them takes over a topic.
    The gap is the mean of the texts' margins, over their standard deviation.
    """
    if not 2 <= pile_scores.shape[1] <= _MOST_CLASSES:
        return False
    real = guesses.in_scope >= np.median(guesses.in_scope) / 2
    margins = np.diff(np.sort((guesses.scores + pile_scores)[real], axis=1)[:, -2:])
    centred = (x - x.mean(axis=1, keepdims=True) for x in (guesses.scores[real], pile_scores[real]))
    first, last = (x - x.mean(axis=0) for x in centred)
    strays = np.vdot(first, last) < _LEAST_CORRELATION * norm(first) * norm(last)
    return bool(strays and margins.mean() < _LEAST_GAP * margins.std())


def better(alone: Combined, helped: Combined, labels: EncodedLabels) -> Combined:
    """Keeps the pile's views, unless by a sign test they lose more examples than chance would."""
    targets, real = labels.targets, labels.in_scope[labels.checked]
    before, after = (targets[real, x.held_out[real].argmax(axis=1)] for x in (alone, helped))
    lost, won = np.sum(before & ~after), np.sum(after & ~before)
    has_a_say = helped.weights[len(alone.weights) :].any()
    return helped if has_a_say and lost - won <= _CHANCE * np.sqrt(lost + won) else alone


def folds(labels: EncodedLabels) -> list[Int[np.ndarray, " _places"]]:
    """Deals the checked examples' places into folds, class by class, so that none is emptied."""
    order = np.random.default_rng(0).permutation(len(labels.checked))
    order = order[np.argsort(labels.truth[order], kind="stable")]
    count = min(len(order), 10 if len(labels.ids) <= 500 else 4)
    return [order[start::count] for start in range(count)]


def _offset(examples: Points) -> float:
    """Measures how far their mean is from the pile's, beyond what chance gives so few."""
    if not len(examples):
        return 0.0
    spread = np.mean(np.square(examples), axis=0).sum() + 1e-9
    return float(np.square(examples.mean(axis=0)).sum() / spread - 1 / len(examples))


def _likeness(examples: Inputs, pile: Float[np.ndarray, "texts size"]) -> float:
    """Tells how far two sets of texts vary in the same ways, whatever their means.

    That is the RV coefficient of their covariances, tr(AB) / √(tr(A²) tr(B²)). Each trace is the
    variance of the cosines between different texts, which few texts do not bias.
    """
    if len(examples) < 4:  # Too few cosines to vary.
        return 0.0
    a, b = (unit_rows(x[:_COMPARED] - x.mean(axis=0)) for x in (examples, pile))
    within = [np.var((x @ x.T)[np.triu_indices(len(x), 1)]) for x in (a, b)]
    return float(np.var(a @ b.T) / np.sqrt(np.prod(within) + 1e-12))


def _guess(offered: FittedViews, pile: Arrays) -> Guesses:
    """Scores the pile with the classifier that those views make."""
    ensemble, (scope, _) = offered.combine().ensemble, offered.scope(pile, more={})
    inputs = {name: offered.sources[name].as_inputs(x) for name, x in pile.items()}
    scores = ensemble.scores(inputs)
    in_scope = expit(logit(scope(inputs)) - _STRICTNESS) if scope else np.ones(len(scores))
    return Guesses(scores, in_scope)


def _temperature(guesses: Guesses, pile_scores: Float[np.ndarray, "texts classes"]) -> float:
    """Finds the factor on the summed scores that leaves the classifier as sure as it was.

    Guesses agree with one another, whether or not they are right, and so are no ground for more.
    """

    def confidence(scores: np.ndarray) -> float:
        return softmax(scores, axis=1).max(axis=1) @ guesses.in_scope

    factors = np.geomspace(0.02, 1, 16)
    reached = [confidence(factor * (guesses.scores + pile_scores)) for factor in factors]
    return float(np.interp(confidence(guesses.scores), reached, factors))


def _refine(
    guesses: Guesses,
    points: Points,
    space: Space,
    examples: Float[np.ndarray, "examples directions"],
    labels: EncodedLabels,
) -> tuple[Float[np.ndarray, "directions classes"], Float[np.ndarray, " classes"]]:
    """Fits class means and a ridge regression to the guesses, which they improve in turn.

    As in EM for a mixture, the classes' sizes are learned too, so they need not be even.
    """
    guessed, in_scope = guesses
    scores, sizes, are_tags = guessed, np.ones(labels.classes), labels.tags is not None
    for _ in range(1 if are_tags else _ROUNDS):
        chances = expit(scores) if are_tags else softmax(_SHARPNESS * scores + np.log1p(sizes), 1)
        # Squared, so that sure guesses count most.
        shares = (chances**2 * in_scope[:, None]).astype(np.float32)
        sums = shares.T @ points + _EXAMPLE * labels.sums(examples)
        # A class of which nothing is known stays at the centre.
        sizes = shares.sum(axis=0) + _EXAMPLE * labels.masses + 1e-3
        means = sums / sizes[:, None]
        lengths = norm(means, axis=1) + 1e-9
        rates = sizes / sizes.sum()
        # Sizes that differ only a little are likelier to be the guesses' fault than the pile's.
        skew = min(rates @ np.log(rates * len(rates)) / _SKEWED, 1)
        # The distance from each mean. For even classes, halfway to the cosine, which does better.
        cosine = (1 - skew) / 2
        weights = _MEANS * means.T / (cosine * lengths + (1 - cosine) * lengths.mean())
        weights += _RIDGE * (sums / len(points) / (space.variances + _PENALTY)).T
        bias = -(1 - cosine) * _MEANS / 2 * lengths**2 / lengths.mean()
        bias += skew * _RIDGE * sizes / len(points)
        scores = guessed + points @ weights.astype(np.float32) + bias
    weight = _WEIGHT * shares.sum() / (shares.sum() + _HALF * labels.classes)
    return weight * weights, weight * bias
