"""The view for classes that are steps on a scale."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from metaprompter_jax.auto import views
from metaprompter_jax.auto.order import order_view

STEPS = np.array([0, -2, 1, 2, -1])  # The classes' numbers say nothing of their order.


def ratings(per_class, seed):
    ids = np.repeat(np.arange(len(STEPS)), per_class)
    x = np.random.default_rng(seed).normal(0, 0.3, (len(ids), 3))
    x[:, 0] += STEPS[ids]
    return x, ids


def ridge_and_order(x, ids):
    labels = views.EncodedLabels.of(ids, ids.max() + 1)
    ridge = views.View("ridge", "", views.Prior(1, 1), views.ridge(x, labels, 1.0))
    return ridge, order_view([ridge], labels, "")


def test_it_finds_the_middle_classes_that_a_ridge_masks():
    (x, ids), (new, truth) = ratings(8, seed=0), ratings(200, seed=1)
    ridge, order = (
        np.mean((new @ view.fit.weights + view.fit.bias).argmax(axis=1) == truth)
        for view in ridge_and_order(x, ids)
    )
    best = LinearDiscriminantAnalysis().fit(*ratings(1000, seed=2)).score(new, truth)
    assert ridge < 0.6 and order > best - 0.05


@given(st.permutations(range(len(STEPS))), st.integers(0, 99))
def test_renaming_the_classes_only_moves_their_scores(renamed, seed):
    x, ids = ratings(4, seed)
    first, second = (ridge_and_order(x, y)[1].fit for y in (ids, np.array(renamed)[ids]))
    np.testing.assert_allclose(second.held_out[:, renamed], first.held_out, atol=1e-6)


def test_classes_that_each_have_a_direction_of_their_own_get_none():
    x, ids = ratings(8, seed=0)
    assert ridge_and_order(np.eye(len(STEPS))[ids] + x[:, 1:2], ids)[1] is None


def test_it_needs_a_middle_class_and_a_few_examples_of_each():
    x, ids = ratings(4, seed=0)
    assert ridge_and_order(x[ids < 2], ids[ids < 2])[1] is None
    assert ridge_and_order(*ratings(2, seed=0))[1] is None
