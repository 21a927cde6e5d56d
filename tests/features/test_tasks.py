import numpy as np
import pytest

from metaprompter_jax.data.episodes import Sampler
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.features.forward import mask_features
from metaprompter_jax.features.tasks import TaskBuilder
from metaprompter_jax.features.verbalizer_factory import name_texts
from metaprompter_jax.runtime.template import Template
from metaprompter_jax.settings.meta_training import Recipe, Sampling
from metaprompter_jax.training.pools import build_preset
from tests import tiny


def test_each_class_gets_its_words_as_one_more_example_and_never_as_a_query(backbone):
    recipe = Recipe(preset="fast", depth=1, name_shot=True)
    examples = Examples(*tiny.corpus(4, ("sport", "animal", "fruit")))
    episode = Sampler(examples, Sampling(ways=3, shots=2, queries=2))[0]
    preset, words = build_preset(backbone, recipe), {"animal": ["cat", "dog"]}
    task = TaskBuilder(backbone.tokenizer, preset, examples, words)([episode])

    names = [["cat dog", "fruit", "sport"][index] for index in episode.classes]
    tokens = [backbone.tokenizer.encode(name, Template(recipe.template), 50) for name in names]
    np.testing.assert_allclose(
        task.support.batch.queries[0, 2::3], mask_features(backbone.encoder, tokens), atol=1e-5
    )
    assert task.support.targets[0].argmax(1).tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert task.query.targets[0].argmax(1).tolist() == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ["card lost"]),
        ({"name_shot": False}, []),
        ({"mix": 1}, []),
        ({"template": "{text} {mask} {text_pair}"}, []),
    ],
)
def test_names_are_examples_only_where_they_are_used_and_can_stand_for_a_text(changes, expected):
    assert name_texts(Recipe(**{"name_shot": True} | changes), ["CardLost"], None) == expected
