import numpy as np
import pytest
import scipy.spatial
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from metaprompter_jax.methods.similarity import (
    MEASURES,
    centred_ranks,
    compare,
    cosine,
    dominant_dimension,
    pruned_cosine,
    spearman,
)

# Few values, so that there are many ties. The two zeros are equal.
TIED = arrays(np.float32, (2, 11), elements=st.sampled_from([-2.5, -0.0, 0.0, 2**-99, 1.0, 7.0]))


def test_values_worked_out_by_hand():
    a, b = np.array([3.0, 4.0, 100.0]), np.array([4.0, 3.0, -100.0])
    assert cosine(a, b) == pytest.approx((24 - 10_000) / 10_025)
    assert dominant_dimension(np.stack([a, b])) == 2
    assert pruned_cosine(a, b, 2) == pytest.approx(24 / 25)
    # Ranks (1, 2, 3) and (3, 2, 1).
    assert spearman(a, b) == pytest.approx(-1)


@given(TIED)
def test_ties_are_ranked_as_in_scipy(x):
    np.testing.assert_array_equal(centred_ranks(x), scipy.stats.rankdata(x, axis=1) - 6)
    expected = scipy.stats.spearmanr(*x).statistic if np.ptp(x, axis=1).all() else 0
    assert spearman(*x) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("hidden", [1, 2, 768, 1280])
def test_ranks_at_real_sizes(hidden):
    x = np.random.default_rng(0).normal(size=(3, 2, hidden)).astype(np.float32).round(2)
    expected = scipy.stats.rankdata(x, axis=-1) - (hidden + 1) / 2
    np.testing.assert_array_equal(centred_ranks(x), expected)


def test_leading_axes_broadcast():
    a, b = np.split(np.random.default_rng(0).normal(size=(7, 40)), [4])
    expected = scipy.stats.spearmanr(a, b, axis=1).statistic[:4, 4:]
    np.testing.assert_allclose(spearman(a[:, None], b[None]), expected, atol=1e-6)
    expected = 1 - scipy.spatial.distance.cdist(a[:, 1:], b[:, 1:], "cosine")
    np.testing.assert_allclose(pruned_cosine(a[:, None], b[None], 0), expected, atol=1e-6)


@pytest.mark.parametrize("measure", MEASURES)
def test_a_zero_vector_is_like_nothing(measure):
    assert compare(measure, np.zeros(11), np.arange(11.0), 0) == 0


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("place", [0, 2])
def test_a_nan_gives_nan_in_its_own_row_alone(measure, place):
    rows = np.tile([1.0, 2, 3, 4], (2, 1))
    rows[0, place] = np.nan
    np.testing.assert_allclose(compare(measure, rows, rows[1], 2), [np.nan, 1], rtol=1e-6)
