import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import log_softmax
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from metaprompter_jax.auto import views
from metaprompter_jax.auto.ensemble import Ensemble, Novelty, full_class_factor
from metaprompter_jax.auto.views import EncodedLabels, Prior, View
from metaprompter_jax.auto.weighing import weigh, weigh_views

IDS = np.array([0, 0, 0, 1, 1, 2, 0])
LABELS = EncodedLabels.of(IDS, 3)


@given(seed=st.integers(0, 999), size=st.sampled_from([3, 12]))
def test_ridge_and_its_leave_one_out_match_refitting_in_scikit_learn(seed, size):
    x, targets = np.random.default_rng(seed).normal(1, 1, (7, size)), np.eye(3)[IDS]

    def refitted(rows):
        return Ridge(0.5).fit(x[rows], targets[rows]).predict(x) - targets[rows].mean(0)

    view = views.ridge(x, LABELS, 0.5)
    np.testing.assert_allclose(x @ view.weights + view.bias, refitted(np.arange(7)), atol=1e-9)
    expected = [refitted(np.arange(7) != row)[row] for row in (0, 1, 2, 3, 4, 6)]
    np.testing.assert_allclose(view.held_out, expected, atol=1e-9)


@given(seed=st.integers(0, 999), size=st.sampled_from([3, 12]))
def test_a_group_of_repeats_is_left_out_as_if_refitted_without_it(seed, size):
    x, targets = normalize(np.random.default_rng(seed).normal(1, 1, (7, size))), np.eye(3)[IDS]
    groups = np.array([0, 1, 0, 3, 3, 5, 0])
    labels = EncodedLabels.of(IDS, 3, groups)
    assert labels.checked.tolist() == [0, 1]  # The second class is all one group.
    ridge, means = views.ridge(x, labels, 0.5), views.class_means(x, labels, np.zeros((3, size)))
    for row in (0, 1):
        rest = groups != groups[row]
        expected = Ridge(0.5).fit(x[rest], targets[rest]).predict(x)[row] - targets[rest].mean(0)
        np.testing.assert_allclose(ridge.held_out[row], expected, atol=1e-9)
        cosines = 1 - cdist(x[[row]], targets[rest].T @ x[rest], "cosine")[0]
        np.testing.assert_allclose(means.held_out[row], cosines, atol=1e-9)


@given(seed=st.integers(0, 999), size=st.sampled_from([3, 12]))
def test_weighted_views_match_refitting_with_weights(seed, size):
    rng, groups = np.random.default_rng(seed), np.array([0, 1, 0, 3, 4, 5, 6])
    x, targets, counts = (
        normalize(rng.normal(1, 1, (7, size))),
        np.eye(3)[IDS],
        rng.uniform(0.1, 5, 7),
    )
    labels = EncodedLabels.of(IDS, 3, groups, counts)
    ridge, means = views.ridge(x, labels, 0.5), views.class_means(x, labels, np.zeros((3, size)))
    for place, row in enumerate(labels.checked):
        rest = counts * (groups != groups[row])
        expected = Ridge(0.5).fit(x, targets, rest).predict(x)[row] - np.average(targets, 0, rest)
        np.testing.assert_allclose(ridge.held_out[place], expected, atol=1e-9)
        cosines = 1 - cdist(x[[row]], (targets.T * rest) @ x, "cosine")[0]
        np.testing.assert_allclose(means.held_out[place], cosines, atol=1e-9)


@given(seed=st.integers(0, 999))
def test_kernel_ridge_and_its_leave_one_out_match_scikit_learn(seed):
    x, targets = np.random.default_rng(seed).normal(size=(9, 5)), np.eye(3)[IDS]
    kernel = np.exp(-cdist(x, x[:7], "sqeuclidean") / 4)

    def refitted(rows):
        # A large constant in the kernel is a free intercept.
        fitted = KernelRidge(0.1, kernel="precomputed").fit(
            kernel[rows][:, rows] + 1e6, targets[rows]
        )
        return fitted.predict(kernel[:, rows] + 1e6) - targets[rows].mean(0)

    view = views.kernel_ridge(kernel[:7], kernel[:7], LABELS, 0.1)
    np.testing.assert_allclose(kernel @ view.weights + view.bias, refitted(np.arange(7)), atol=5e-3)
    expected = [refitted(np.delete(np.arange(7), row))[row] for row in LABELS.checked]
    np.testing.assert_allclose(view.held_out, expected, atol=5e-3)


def test_landmarks_are_bounded_distinct_and_from_every_class(monkeypatch):
    monkeypatch.setattr(views, "MOST_LANDMARKS", 7)
    ids, groups = np.repeat([0, 1, 2], [50, 9, 4]), np.minimum(np.arange(63), 59)
    assert np.bincount(ids[views.landmark_rows(EncodedLabels.of(ids, 3, groups))]).tolist() == [
        3,
        3,
        1,
    ]


@given(seed=st.integers(0, 999))
def test_newtons_method_finds_what_scipy_does(seed):
    rng = np.random.default_rng(seed)
    scores, truth, votes = (
        rng.normal(size=(4, 30, 3)),
        rng.integers(3, size=30),
        rng.random(30) + 0.01,
    )
    means, deviations = rng.uniform(0.1, 9, (2, 4))

    def cost(weights):
        logs = log_softmax(np.tensordot(weights, scores, 1), axis=1)[np.arange(30), truth]
        return np.sum((weights - means) ** 2 / deviations**2) / 2 - votes @ logs

    best = scipy.optimize.minimize(cost, means, bounds=[(0, None)] * 4, tol=1e-13)
    weighing = weigh(scores, truth, list(map(Prior, means, deviations)), votes)
    np.testing.assert_allclose(weighing.weights, best.x, atol=1e-3)
    assert weighing.cost == pytest.approx(best.fun)


def test_class_means_leave_the_example_out_and_keep_the_name_in():
    x, names = np.split(normalize(np.random.default_rng(0).normal(size=(10, 4))), [7])
    means = names + np.stack([x[1] + x[2] + x[6], x[3] + x[4], x[5]])
    held_out = views.class_means(x, LABELS, names).held_out
    np.testing.assert_allclose(held_out[0], 1 - cdist(x[:1], means, "cosine")[0])


def test_weighing_recovers_the_true_temperature_and_ignores_noise():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(2, 4000, 3))
    truth = (2 * scores[0] + rng.gumbel(size=(4000, 3))).argmax(1)
    assert weigh(scores, truth, [Prior(1, 5)] * 2).weights == pytest.approx([2, 0], abs=0.1)
    assert weigh(scores[:, :0], truth[:0], [Prior(1, 5), Prior(3, 1)]).weights.tolist() == [1, 3]


def clusters(rng, ids, noise):
    return normalize(np.eye(40)[ids] + rng.normal(0, noise, (len(ids), 40)))


def test_a_text_like_no_class_gets_no_confidence_but_keeps_its_order():
    rng, labels = np.random.default_rng(0), EncodedLabels.of(np.repeat([0, 1], 8), 2)
    means = views.class_means(clusters(rng, labels.ids, 0.05), labels, np.zeros((2, 40)))
    offered = [("sentence", View("means", "", Prior(12, 3), means, tells_novelty=True))]
    ensemble, _ = Ensemble.of(offered, weigh_views(offered, labels), labels)
    texts = {"sentence": normalize(np.eye(40)[[1, 1]] + np.eye(40)[[1, 9]] * [[1], [3]])}
    near, far = ensemble.probabilities(texts)[:, 1]
    assert near > 0.95 and 0.5 < far < 0.52
    assert ensemble._replace(novelty=None).probabilities(texts)[1, 1] > 0.9


@pytest.mark.parametrize(("cosine", "factor"), [(9, 1), (-9, 1.5), (np.log(8.9), 1.14)])
def test_the_scores_are_sharpened_by_what_novelty_takes(cosine, factor):
    # A share of 0.1 leaves 0.75 of p = 7 / 9, whose odds of 3.5 are 3 to the power of 1.14.
    novelty = Novelty(np.eye(2), np.array(0), np.array(1))
    compensation = novelty.compensation(np.log([[0.75, 0.25]]), np.array([[cosine, -10.0]]))
    assert compensation == pytest.approx(factor, abs=0.002)


def test_the_scores_are_sharpened_most_for_small_classes():
    # The class of one is never left out, and the six other examples' classes average 10 / 3.
    assert full_class_factor(LABELS) == pytest.approx(1.18)
    assert full_class_factor(EncodedLabels.of(np.repeat([0, 1], 60), 2)) == pytest.approx(1.01)
    assert full_class_factor(EncodedLabels.of(np.arange(3), 3)) == 1


def test_rounding_errors_between_equal_texts_are_not_learned():
    rng, labels = np.random.default_rng(0), EncodedLabels.of(np.repeat([0, 1], 6), 2)
    same, other = rng.normal(size=(2, 64))
    view = views.standardised_ridge(same + rng.normal(0, 1e-7, (12, 64)), labels, 1.0)
    assert np.abs(other @ view.weights + view.bias).max() < 0.05


@pytest.mark.parametrize("groups", [np.arange(9), np.array([0, 0, 1, 2, 3, 4, 5, 6, 7])])
def test_a_left_out_example_can_be_scored_at_other_inputs(groups):
    rng, ids = np.random.default_rng(0), np.repeat([0, 1, 2], 3)
    x, weights = rng.normal(size=(9, 4)), rng.uniform(0.5, 2, 9)
    labels = views.EncodedLabels.of(ids, 3, groups, weights)
    as_new = rng.normal(size=(len(labels.checked), 4))
    held_out = views.ridge(x, labels, 0.7, as_new).held_out
    for place, row in enumerate(labels.checked):
        rest = groups != groups[row]
        targets = np.eye(3)[ids[rest]]
        reference = Ridge(0.7).fit(x[rest], targets, weights[rest]).predict(as_new[[place]])[0]
        shares = np.average(targets, axis=0, weights=weights[rest])
        np.testing.assert_allclose(held_out[place], reference - shares, atol=1e-8)


def test_neighbours_are_pooled_and_a_left_out_one_leaves_its_pool():
    ids = np.array([0, 1, 0, 1, 1, 0, 1])
    x = normalize(np.eye(5)[ids] + np.random.default_rng(0).normal(0, 0.1, (7, 5)))
    means = normalize([x[ids == pool].sum(axis=0) for pool in (0, 1)])
    np.testing.assert_allclose(views.neighbour_means(x), means)
    assert not len(views.neighbour_means(x[:2]))
    held_out = views.nearest(x, views.EncodedLabels.of(ids, 2), np.arange(7)).held_out
    np.testing.assert_allclose(held_out[0], [x[0] @ normalize([x[2] + x[5]])[0], x[0] @ means[1]])
