import json
import threading
from dataclasses import replace
from pathlib import Path

import filelock
import jax
import numpy as np
import pytest
import scipy.stats

from metaprompter_jax import InputError, Notice, Workbench, meta_test, meta_train
from metaprompter_jax.methods.maml import meta_loss
from metaprompter_jax.settings.meta_training import Schedule
from metaprompter_jax.tables.labelled import read_examples
from metaprompter_jax.training.checkpoints import TrainingResult
from metaprompter_jax.training.pools import load_pool
from metaprompter_jax.training.run import advanced, is_validated
from tests import tiny

DATA = tiny.corpus()


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def read_requests():
    """Model-written requests. Four classes are for testing, and the rest for training."""
    examples, _ = read_examples(Path(__file__).with_name("requests.csv"))
    parts = examples.only(examples.classes[4:]), examples.only(examples.classes[:4])
    return [(part.texts, part.labels) for part in parts]


def scripted(kept, accuracies, **settings):
    """Notes in `kept` the steps whose pools would be saved."""
    scores, schedule, state = iter(accuracies), Schedule(**settings), TrainingResult()
    while not state.finished:
        step = state.steps + 1
        accuracy = next(scores) if is_validated(schedule, step) else None
        state = advanced(schedule, state, step, accuracy, may_keep=True)
        kept += [step] * (state.best_step == step)
    return state


def test_training_lowers_the_loss_and_logs_each_step(pool_folder):
    rows = metrics(pool_folder)
    assert [row["step"] for row in rows] == list(range(1, 61))
    assert all(row["seconds"] > 0 for row in rows)
    losses = [row["loss"] for row in rows]
    assert np.mean(losses[-20:]) < np.mean(losses[:10]) - 0.02


@pytest.mark.parametrize(("preset", "tuned"), [("fast", False), ("finetune", True)])
@pytest.mark.slow
def test_only_a_preset_that_tunes_the_model_steps_its_weights(small, backbone, preset, tuned):
    bench = Workbench(DATA, preset=preset, **small)
    before = bench.stepper.trainable
    bench.stepper(1, bench.tasks(1))
    moved = jax.tree.map(lambda old, new: int((old != new).sum()), before, bench.stepper.trainable)
    # Some weights, such as the keys' biases, have no gradient, and start too near zero to decay.
    pool, model = 8 * (1 + 3) * tiny.HIDDEN, sum(x.size for x in jax.tree.leaves(backbone.encoder))
    assert sum(jax.tree.leaves(moved)) == pytest.approx(model if tuned else pool, rel=0.1)


@pytest.mark.real_models
def test_meta_training_on_real_weights_improves_accuracy_on_unseen_classes(tmp_path):
    settings = {"model": "distilbert/distilroberta-base", "ways": 3, "shots": 1, "queries": 4}
    train, test = read_requests()
    meta_train(train=train, output=tmp_path, steps=60, validate_every=0, warm_up=1.0, **settings)
    trained, untrained = (
        meta_test(pool=pool, input=test, tasks=40, inner_steps=0, **settings)
        for pool in (tmp_path, None)
    )
    assert trained.tasks_hash == untrained.tasks_hash
    paired = scipy.stats.ttest_rel(trained.task_accuracies, untrained.task_accuracies)
    assert paired.confidence_interval().low > 0


def test_a_seed_fixes_the_run_and_the_best_pool_is_the_one_saved(small, tmp_path):
    valid = tiny.corpus(seed=1)
    settings = {"train": DATA, "outer_rate": 0.02, "decay": False, **small}
    result = meta_train(
        output=tmp_path / "a", valid=valid, steps=6, validate_every=2, valid_tasks=3, **settings
    )
    checks = {
        r["step"]: r["valid_accuracy"] for r in metrics(tmp_path / "a") if "valid_accuracy" in r
    }
    assert list(checks) == [2, 4, 6] and result.best_step == max(checks, key=checks.get)
    meta_train(output=tmp_path / "b", steps=result.best_step, validate_every=0, **settings)
    tiny.assert_same_weights(*(load_pool(tmp_path / name).pool for name in "ab"))


@pytest.mark.slow
def test_a_run_with_an_empty_prompt_saves_and_resumes(small, tmp_path):
    settings = {"train": DATA, "preset": "finetune", "steps": 3, "validate_every": 0, **small}
    whole, broken, stop = tmp_path / "whole", tmp_path / "broken", threading.Event()
    meta_train(output=whole, **settings)
    stop.set()
    # Each call stops after one step, so only a resumed run gets further.
    assert [meta_train(output=broken, stop=stop, **settings).steps for _ in range(3)] == [1, 2, 3]
    losses = ([row["loss"] for row in metrics(folder)] for folder in (broken, whole))
    np.testing.assert_allclose(*losses, atol=1e-4)
    pool = load_pool(broken).pool
    assert pool.prompt.shape == (0, tiny.HIDDEN)
    tiny.assert_same_weights(pool, load_pool(whole).pool)


def test_early_stopping_counts_checks_without_gain():
    kept = []
    result = scripted(kept, [0.5, 0.4, 0.7, 0.7, 0.6, 0.1, 0.9], steps=100, validate_every=2)
    assert (result, kept) == (TrainingResult(12, 6, 0.7, 3, finished=True), [1, 2, 6])


def test_the_last_step_is_validated_too():
    assert scripted([], [0.5, 0.6], steps=5, validate_every=3) == TrainingResult(5, 5, 0.6, 0, True)


def test_an_output_folder_is_never_taken_over(small, pool_folder, tmp_path):
    def train(output):
        meta_train(train=DATA, output=output, steps=1, validate_every=0, **small)

    with pytest.raises(InputError, match="steps was 60, not 1"):
        train(pool_folder)
    assert len(metrics(pool_folder)) == 60
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="Another"):
        train(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        train(tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stpes": 3}, "Unknown settings: 'stpes'"),
        ({"ways": 1}, "ways must be at least 2"),
        ({"preset": "slow"}, "preset must be one of"),
        ({"preset": "paper", "depth": 2}, "only with the fast preset"),
        ({"depth": 0}, "at least 1, not 0"),
        ({"warm_up": 0.5}, "cannot go with warm_up"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"mix": float("nan")}, "mix must be a number"),
        ({"center": "query"}, "center must be one of"),
        ({"dataset": "hwu64"}, "either dataset"),
        ({"label_words": {"plant": ["tree"]}}, "'plant'"),
        ({"template": "{text}"}, "has no {mask}"),
    ],
)
def test_wrong_settings_are_refused_by_name(small, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        meta_train(train=DATA, output=tmp_path / "pool", **small | settings)
    assert not (tmp_path / "pool").exists()


def test_meta_test_pairs_pools_on_the_same_tasks(small, tmp_path):
    # The tiny model's class means need no training, but its label words do.
    small = small | {"verbalizer": "label_words"}
    meta_train(train=DATA, output=tmp_path, steps=100, validate_every=0, outer_rate=0.05, **small)
    small = small | {"tasks": 60}
    trained, untrained = (
        meta_test(pool=p, input=tiny.corpus(12, seed=1), **small) for p in (tmp_path, None)
    )
    assert trained.tasks_hash == untrained.tasks_hash
    assert (
        trained.tasks_hash != meta_test(input=tiny.corpus(12, seed=1), seed=1, **small).tasks_hash
    )
    assert trained.accuracy == pytest.approx(np.mean(trained.task_accuracies))
    assert trained.accuracy > untrained.accuracy
    low, high = scipy.stats.ttest_1samp(untrained.task_accuracies, 0).confidence_interval()
    assert untrained.interval == pytest.approx((high - low) / 2)


def test_a_pool_refuses_another_template(pool_folder):
    with pytest.raises(InputError, match="trained with template="):
        meta_test(pool=pool_folder, input=DATA, template="{text} {mask}")


def test_validation_on_training_classes_gets_a_notice(small, tmp_path):
    data = {"train": tiny.corpus(), "valid": tiny.corpus(seed=1)}
    with pytest.warns(Notice, match="shares the classes 'animal'"):
        meta_train(**data, output=tmp_path, steps=1, valid_tasks=1, **small)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"warm_up": 0.5}, [0, 0, 2, 2]), ({"inner_steps": 3}, [3, 3, 3, 3])],
)
@pytest.mark.slow
def test_the_warm_up_has_no_inner_loop_unless_inner_steps_is_given(small, settings, expected):
    """With a rate of 0 the pool stays, so each loss is that of one number of inner steps."""
    options = small | {"inner_steps": None, "steps": 4, "outer_rate": 0, "dropout": False}
    options |= {"verbalizer": "label_words", "inner_rate": 30.0}
    bench = Workbench(DATA, **options | settings)
    tasks, pool = bench.tasks(1), bench.stepper.trainable
    by_steps = {
        steps: float(
            jax.jit(meta_loss)(
                replace(bench.learner, inner_steps=steps), pool, bench.stepper.frozen, tasks, None
            )
        )
        for steps in {0, *expected}
    }
    assert abs(by_steps[0] - by_steps[expected[-1]]) > 1e-3
    losses = [bench.stepper(step, tasks).loss for step in range(1, 5)]
    assert losses == pytest.approx([by_steps[steps] for steps in expected], abs=1e-5)


def test_the_cap_on_texts_holds_for_training_but_not_for_testing(small, tmp_path, monkeypatch):
    monkeypatch.setenv("METAPROMPTER_CACHE", str(tmp_path))
    data = tiny.write_csv(tmp_path / "a.csv", *tiny.corpus(30))
    output = tmp_path / "pool"
    meta_train(train=data, output=output, steps=40, validate_every=0, class_texts=5, **small)
    # Five texts and the name of each class.
    assert len(list((tmp_path / "features").iterdir())) == 6 * len(tiny.TOPICS)
    meta_test(pool=output, input=data, tasks=20, **small)
    assert len(list((tmp_path / "features").iterdir())) > 15 * len(tiny.TOPICS)


def test_the_default_pool_is_fast_and_records_its_depth(pool_folder):
    recipe = load_pool(pool_folder).recipe
    assert (recipe.preset, recipe.depth) == ("fast", tiny.LAYERS)
    with pytest.raises(InputError, match="trained with depth=2, not 1"):
        meta_test(pool=pool_folder, input=DATA, depth=1)


def test_a_depth_beyond_the_model_is_refused(small):
    with pytest.raises(InputError, match="at most the model's 2 layers, not 13"):
        meta_test(input=DATA, depth=13, **small)
