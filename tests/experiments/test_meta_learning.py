import copy
import dataclasses
import sys

import numpy as np
import pytest
from absl import flags

from metaprompter_jax.auto.hyperparameters import Hyperparameters
from metaprompter_jax.auto.views import EncodedLabels, Prior

pytestmark = pytest.mark.slow

IDS = np.repeat([0, 1, 2], 4)
ONE, TWO = ("sentence",), ("sentence", "mask")


@pytest.fixture(scope="module")
def meta():
    """The binaries' tests need its flags to be undefined again."""
    known = set(flags.FLAGS)
    from experiments.classifier import meta_learning

    yield meta_learning
    for name in set(flags.FLAGS) - known:
        delattr(flags.FLAGS, name)
    for name in [name for name in sys.modules if name.partition(".")[0] == "experiments"]:
        del sys.modules[name]


def episode(meta, seed, signals):
    """Each view is noise, plus that much on the true class."""
    rng, labels, truth = np.random.default_rng(seed), EncodedLabels.of(IDS, 3), np.tile(IDS, 5)
    kind, scores = sys.modules[meta.Episode.__module__].Scores, {}
    for view, signal in signals.items():
        held_out, queries = (
            np.tile(rng.normal(size=(len(ids), 3)) + signal * np.eye(3)[ids], (3, 1, 1))
            for ids in (IDS, truth)
        )
        scores[view] = kind(Prior(1, 0.5), held_out, queries, held_out)
    return meta.Episode(
        "task", labels, IDS, labels, truth, scores, {ONE: 0, TWO: 0}, {ONE: ONE, TWO: TWO}, {}
    )


def test_the_meta_gradient_matches_finite_differences(meta):
    task = episode(meta, 0, {"sentence.good": 1.5, "sentence.harmful": -10, "mask.weak": 0.5})
    rng = np.random.default_rng(0)
    hparams = Hyperparameters(priors={view: rng.normal(0, 0.2, (2, 4)) for view in task.scores})
    loss, of_priors, of_sharpening = meta.query_loss(task, TWO, hparams)
    assert not of_priors["sentence.harmful"].any()  # Its weight rests on zero.
    for view, gradient in of_priors.items():
        moved, step = copy.deepcopy(hparams), rng.normal(0, 1e-4, (2, 4))
        moved.priors[view] += step
        change = meta.query_loss(task, TWO, moved)[0] - loss
        assert change == pytest.approx(np.sum(gradient * step), rel=0.05, abs=1e-8)
    sharper = dataclasses.replace(hparams, sharpening=[1e-4, 0, 0, 0])
    assert meta.query_loss(task, TWO, sharper)[0] - loss == pytest.approx(
        1e-4 * of_sharpening[0], 0.01
    )


@pytest.mark.parametrize(("signal", "is_dearer"), [(0, True), (2, False)])
def test_a_source_of_noise_gets_a_low_prior_and_a_high_penalty(meta, signal, is_dearer):
    every = [episode(meta, seed, {"sentence.means": 1, "mask.ridge": signal}) for seed in range(12)]
    hparams, task = (
        meta.learn(every, meta.Tradeoff(0.01, 3e-4), 40),
        meta.traits(every[0].labels, 2),
    )
    assert (hparams.prior("mask.ridge", Prior(1, 0.5), task).mean < 0.5) == is_dearer
    assert (
        hparams.subset_penalty("sentence+mask", 10) > hparams.subset_penalty("sentence", 10)
    ) == is_dearer
