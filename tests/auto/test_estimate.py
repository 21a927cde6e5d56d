"""The estimate, its thresholds and its advice, on simulated answers whose truth is known."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metaprompter_jax import InputError
from metaprompter_jax.auto.estimate import Estimate, advice
from metaprompter_jax.auto.left_out import LeftOut
from metaprompter_jax.auto.thresholds import threshold_for, wilson
from metaprompter_jax.auto.traffic import Traffic
from metaprompter_jax.runtime.decision import DecisionRule


def simulated(seed, count=80, power=1.0, rule=None):
    """Makes hard examples and easy traffic. An answer is right with its confidence to a power."""
    rng, rule = np.random.default_rng(seed), rule or DecisionRule()
    hard, easy = rng.uniform(0.5, 0.9, count), 1 - 0.5 * rng.beta(0.5, 2, 500)
    right = rng.random(count) < hard**power
    left_out = LeftOut(
        classes=["a", "b"],
        rule=rule,
        indices=np.arange(count),
        true=np.stack([right, ~right], axis=1),
        probabilities=np.stack([hard, 1 - hard], axis=1),
        traffic=Traffic.of(5000, np.stack([easy, 1 - easy], axis=1), rule.other),
    )
    return left_out, easy


@pytest.mark.parametrize("power", [0.7, 1, 1.5])
def test_hard_examples_give_the_traffics_accuracy_and_a_threshold_that_holds(power):
    errors, holds, kept = [], [], []
    for seed in range(20):
        left_out, easy = simulated(seed, power=power)
        estimate, truth = Estimate.of(left_out, 0), np.mean(easy**power)
        low, high = (wilson(estimate.accuracy, estimate.tosses, z) for z in (-1.96, 1.96))
        errors.append(estimate.accuracy - truth)
        holds.append(low < truth < high)
        with contextlib.suppress(InputError):
            answered = easy[easy >= threshold_for(left_out, 0.9)]
            kept.append(np.mean(answered**power) > 0.89)
    # The examples' own accuracy is 15 to 25 points lower.
    assert abs(np.mean(errors)) < 0.04
    assert np.mean(holds) >= 0.9
    assert np.mean(kept) >= 0.9 and len(kept) >= 15


def test_many_labels_overrule_a_confidence_that_is_far_too_high():
    left_out, easy = simulated(0, count=2000, power=3)
    assert Estimate.of(left_out, 0).accuracy < np.mean(easy**3) + 0.02 < easy.mean() - 0.1
    assert np.mean(easy[easy >= threshold_for(left_out, 0.9)] ** 3) > 0.89


@given(st.integers(0, 100), st.floats(0, 0.1))
def test_the_weighed_examples_add_up_to_the_estimate(seed, alone):
    left_out, _ = simulated(seed, count=20)
    estimate, right = Estimate.of(left_out, alone), left_out.true[:, 0].mean() * (1 - alone)
    hits, misses = right * estimate.hit, (1 - right) * estimate.miss
    assert hits / (hits + misses) == pytest.approx(estimate.accuracy)
    assert estimate.unseen_share <= 1 - estimate.accuracy


def test_traffic_that_never_reaches_a_real_class_supports_no_threshold():
    with pytest.raises(InputError, match="cannot support"):
        threshold_for(simulated(0, rule=DecisionRule(other=0))[0], 0.8)


@pytest.mark.parametrize(
    ("accuracy", "unseen", "size", "verdict"),
    [(0.99, 0, 8, "little_gain"), (0.7, 0, 4, "helps"), (0.7, 0.1, 4, "needed")],
)
def test_the_advice_follows_the_errors_and_names_the_weak_class(accuracy, unseen, size, verdict):
    classes = [
        {"label": label, "texts": size, "checked": size, "recall": recall}
        for label, recall in (("a", 1.0), ("b", 0.4))
    ]
    told = advice(Estimate(accuracy, 50, unseen), classes, simulated(0)[0])
    assert (told["more_labels"], told["classes"]) == (verdict, ["b"])
    assert advice(None, classes, simulated(0)[0])["more_labels"] == "needed"
