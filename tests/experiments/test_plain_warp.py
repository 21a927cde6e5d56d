import numpy as np

from metaprompter_jax.features.verbalizer_factory import build_verbalizer
from metaprompter_jax.settings.meta_training import Recipe
from tests.methods.test_soft_verbalizers import LABELS, near, support


def fitted(backbone, features, settings):
    name = "experiments.metaprompter.plain_warp:PlainWarp"
    warp = build_verbalizer(Recipe(verbalizer=name, verbalizer_settings=settings, mix=1.0))
    return np.asarray(warp.fit(support(backbone, features)).vectors)


def test_the_first_step_from_zero_is_a_multiple_of_each_centred_class_mean(backbone):
    features = np.asarray(near(LABELS, 0))
    means = features.reshape(3, 2, -1).mean(axis=1) - features.mean(axis=0)
    vectors = fitted(backbone, near(LABELS, 0), '{"start": "zero", "steps": 1, "rate": 0.3}')
    np.testing.assert_allclose(vectors, 0.3 * means / 3, atol=1e-6)


def test_the_random_start_fills_the_range_of_a_linear_layer_in_pytorch(backbone):
    vectors = fitted(backbone, near(LABELS, 0), '{"steps": 0}')
    assert 0.9 < np.abs(vectors).max() * np.sqrt(vectors.shape[1]) <= 1
