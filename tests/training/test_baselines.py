import json

import jax
import numpy as np
import pytest

from metaprompter_jax import FewShotClassifier, InputError, meta_test, meta_train
from metaprompter_jax.baselines.metaprompting import WholeModel
from metaprompter_jax.data.episodes import Sampler
from metaprompter_jax.data.examples import as_examples
from metaprompter_jax.settings.meta_training import Recipe, Sampling
from metaprompter_jax.training.inspection import inspect_pool
from metaprompter_jax.training.pools import load_pool
from tests import tiny

pytestmark = pytest.mark.slow

DATA = tiny.corpus()
SHAPE = {"ways": 3, "shots": 2, "queries": 2}


def metaprompting(model, folder, **settings):
    plan = {"validate_every": 0, "inner_steps": 1, "dropout": False, **SHAPE, **settings}
    meta_train(train=DATA, model=model, output=folder, preset="metaprompting", **plan)
    return [json.loads(row)["loss"] for row in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("verbalizer", ["label_words", "warp", "protoverb", "repverb"])
def test_each_metaprompting_variant_lowers_its_query_loss(model, tmp_path, verbalizer):
    order = {"second_order": verbalizer == "label_words"}
    losses = metaprompting(
        model, tmp_path, verbalizer=verbalizer, steps=40, model_rate=3e-3, **order
    )
    assert np.mean(losses[-10:]) < 0.7 * np.mean(losses[:10])


def test_the_model_has_its_own_rate_and_is_saved_whole(model, backbone, tmp_path):
    rates = {"model_rate": 1e-3, "outer_rate": 0.0, "weight_decay": 0.0, "second_order": False}
    metaprompting(model, tmp_path, verbalizer="repverb", steps=1, **rates)
    tuned = load_pool(tmp_path).pool
    start = WholeModel.of(backbone.encoder, tuned.prompt).weights
    assert set(tuned.weights) == set(start)
    # Adam's first step moves a weight by the rate.
    moved = np.abs(tuned.weights["layers.0.up.kernel"] - start["layers.0.up.kernel"])
    assert np.median(moved) == pytest.approx(1e-3, rel=0.01)
    assert all(row in start["words.embedding"].tolist() for row in tuned.prompt.tolist())
    assert sum(w.size for w in start.values()) == sum(w.size for w in tiny.weights().values())

    assert (
        meta_test(pool=tmp_path, input=DATA, tasks=2, **SHAPE).settings["preset"] == "metaprompting"
    )
    with pytest.raises(InputError, match="whole tuned model"):
        FewShotClassifier(pool=tmp_path).fit(*DATA)
    with pytest.raises(InputError, match="not a pool"):
        inspect_pool(tmp_path, DATA)


@pytest.mark.parametrize("name", ["repverb", "warp", "protoverb"])
def test_a_frozen_task_is_scored_as_the_classifier_scores_it(model, name):
    rng = np.random.default_rng(0)
    data = DATA[0], rng.permutation(DATA[1]).tolist()  # So that the accuracy is not simply 1.
    # ProtoVerb's random start goes by a class's position, and the classifier sorts its classes.
    for seed in range(100):
        shape = SHAPE | {"queries": 4, "seed": seed}
        task = Sampler(as_examples(*data), Sampling(**shape), "test")[0]
        if (names := [data[1][row] for row in task.support[:, 0]]) == sorted(names):
            break
    support, query = ([np.array(part)[rows.ravel()] for part in data] for rows in task[1:])
    expected = FewShotClassifier(method=name, model=model).fit(*support).score(*query)
    result = meta_test(input=data, model=model, preset="frozen", verbalizer=name, tasks=1, **shape)
    assert result.accuracy == pytest.approx(expected)


def test_finetuning_adapts_a_copy_of_the_model(model, backbone):
    before = jax.tree.map(np.array, backbone.encoder)
    shared = {"input": DATA, "model": model, "tasks": 8, "verbalizer": "label_words", **SHAPE}
    frozen = meta_test(preset="frozen", **shared)
    still, tuned = (meta_test(preset="finetune", inner_rate=rate, **shared) for rate in (0, 0.1))
    assert still.task_accuracies == frozen.task_accuracies
    assert tuned.accuracy > frozen.accuracy + 0.2
    jax.tree.map(np.testing.assert_array_equal, before, backbone.encoder)


def test_what_a_preset_cannot_do_is_refused(model, tmp_path):
    with pytest.raises(InputError, match="nothing to train"):
        meta_train(train=DATA, model=model, output=tmp_path, preset="frozen")
    with pytest.raises(InputError, match="inner_steps must be 0"):
        meta_test(input=DATA, model=model, preset="frozen", inner_steps=1)
    with pytest.raises(InputError, match="prompt_length must be at least 1"):
        Recipe(prompt_length=0)
