"""Runs that are trained together, against the same runs made alone."""

import json
import shutil
import threading
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

from metaprompter_jax import FewShotClassifier, InputError, Notice, meta_test, meta_train, sweep
from metaprompter_jax.models.platforms import PLANS
from metaprompter_jax.training.pools import load_pool
from metaprompter_jax.training.step import Lockstep
from tests import tiny
from tests.training.test_scale import finish, free_cluster, start

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:The model has 2 layers", "ignore:Validation will"),
]

TOPICS = list(tiny.TOPICS)
DATA = {"train": tiny.corpus(6, TOPICS[:3]), "valid": tiny.corpus(6, TOPICS[:3], seed=1)}
# The tiny model's label words need training, so validation has something to tell apart.
PLAN = {"steps": 12, "validate_every": 2, "valid_tasks": 6, "patience": 1, "checkpoint_every": 2}
PLAN |= {"verbalizer": "label_words", "outer_rate": 0.05}
RATES = [0.1, 10.0, 300.0]
GRID = {"vary": {"inner_rate": RATES}, "seeds": [0, 1], "tasks": 4}


def metrics(folder):
    rows = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [[row["step"], row["loss"], row.get("valid_accuracy", 0)] for row in rows]


def assert_same_run(folder, other):
    np.testing.assert_allclose(metrics(folder), metrics(other), atol=1e-3)
    ours, theirs = load_pool(folder), load_pool(other)
    assert (ours.recipe, ours.training["step"]) == (theirs.recipe, theirs.training["step"])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), ours.pool, theirs.pool)


@pytest.fixture(scope="module")
def swept(small, tmp_path_factory):
    """The runs of three rates and two seeds, and the names of the functions that were compiled."""
    compiled = []

    def note(event, seconds, fun_name="", **_):
        compiled.extend([fun_name] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    runs = sweep(output=tmp_path_factory.mktemp("sweep"), **GRID, **DATA, **PLAN, **small)
    jax.monitoring.unregister_event_duration_listener(note)
    return runs, compiled


@pytest.fixture
def calls(monkeypatch):
    """The number of runs, the slots and the steps of each call to the device."""
    noted, take = [], Lockstep.take

    def noting(self, steppers, steps, meta_batches):
        noted.append((len(steppers), self.slots, steps))
        return take(self, steppers, steps, meta_batches)

    monkeypatch.setattr(Lockstep, "take", noting)
    return noted


def test_three_rates_and_two_seeds_compile_one_step_and_equal_their_runs_alone(
    swept, small, tmp_path
):
    runs, compiled = swept
    assert sum("_guarded_steps" in name for name in compiled) == 1
    assert sum("_evaluate" in name for name in compiled) <= 1
    assert len({run.training.steps for run in runs}) > 1
    grid = [(rate, seed) for rate in RATES for seed in (0, 1)]
    for run, (rate, seed) in zip(runs, grid, strict=True):
        alone = tmp_path / f"inner_rate={rate},seed={seed}"
        assert Path(run.folder).name == alone.name
        result = meta_train(output=alone, inner_rate=rate, seed=seed, **DATA, **PLAN, **small)
        assert run.training == result and load_pool(alone).training["dropout"]
        assert_same_run(run.folder, alone)


def test_each_folder_is_an_ordinary_pool_with_its_scores(swept, small):
    first, second, third, *_ = swept[0]
    tested = meta_test(pool=second.folder, input=DATA["valid"], seed=1, tasks=4, **small)
    assert tested.task_accuracies == pytest.approx(second.task_accuracies)
    assert tested.tasks_hash == second.tasks_hash != first.tasks_hash == third.tasks_hash
    classifier = FewShotClassifier(method="metaprompter", pool=first.folder).fit(*DATA["train"])
    assert set(classifier.predict(DATA["train"][0])) <= set(TOPICS[:3])


def test_runs_that_were_left_at_different_steps_catch_up_and_end_alike(
    swept, small, tmp_path, calls, monkeypatch
):
    settings, stop = GRID | DATA | PLAN | small | {"output": tmp_path}, threading.Event()
    stop.set()
    for _ in range(2):
        stopped = sweep(stop=stop, **settings)
    assert {(run.training.steps, run.tasks_hash) for run in stopped} == {(2, None)}
    shutil.rmtree(Path(stopped[3].folder, "checkpoints"))  # As if killed before it was written.
    calls.clear()
    resumed = sweep(**settings)
    assert calls[:3] == [(1, 6, range(1, 2)), (1, 6, range(2, 3)), (6, 6, range(3, 4))]
    for run, unbroken in zip(resumed, swept[0], strict=True):
        assert_same_run(run.folder, unbroken.folder)
    calls.clear()
    monkeypatch.setattr("metaprompter_jax.training.sweeps.score_pool", None)
    assert sweep(**settings) == resumed and not calls


def test_two_processes_make_the_same_sweep_and_one_prints_it(swept, small, tmp_path):
    files = {name: tiny.write_csv(tmp_path / f"{name}.csv", *DATA[name]) for name in DATA}
    settings = files | PLAN | small | {"output": tmp_path / "out", "tasks": 4, "seeds": "0,1"}
    flags = [f"--{name}={value}" for name, value in settings.items()]
    flags += ["--vary=inner_rate=0.1,10.0,300.0", *free_cluster()]
    hosts = [start("experiments.metaprompter.sweep", *flags, f"--process_id={i}") for i in (0, 1)]
    (first, _), (second, _) = map(finish, hosts)
    assert "|" not in second
    for run in swept[0]:
        assert_same_run(tmp_path / "out" / Path(run.folder).name, run.folder)
        assert f"| {100 * np.mean(run.task_accuracies):.2f} " in first


def test_a_run_that_diverges_keeps_its_last_good_pool_and_ends_no_other(swept, small, tmp_path):
    """Each step multiplies the pool by 1 - rate * decay, until float32 overflows."""
    vary = {"inner_rate": RATES, "weight_decay": [1e30, None]}
    with pytest.warns(Notice, match=r"weight_decay=1e\+30,seed=0: .* NaN or infinite at step 2"):
        runs = sweep(output=tmp_path, vary=vary, tasks=4, **DATA, **PLAN, **small)
    for diverged, sound, expected in zip(runs[::2], runs[1::2], swept[0][::2], strict=True):
        assert "The pool of step 1 is kept" in diverged.failure and not diverged.task_accuracies
        assert np.isfinite(load_pool(diverged.folder).pool.values).all()
        assert_same_run(sound.folder, expected.folder)


def test_seeds_whose_texts_differ_in_length_share_a_size_and_keep_their_dropout(
    small, tmp_path, calls
):
    texts, labels = tiny.corpus(12, TOPICS[:3])
    train = [text + " cat" * (row % 12) for row, text in enumerate(texts)], labels
    settings = small | {"train": train, "valid": DATA["valid"], "preset": "paper", "steps": 2}
    settings |= {"validate_every": 0, "inner_steps": 1, "class_texts": 4}
    runs = sweep(output=tmp_path, seeds=[0, 1], tasks=2, **settings)
    assert calls[0][0] == 2
    sizes = []
    for run in runs:
        meta_train(output=(alone := tmp_path / f"alone{run.seed}"), seed=run.seed, **settings)
        assert_same_run(run.folder, alone)
        sizes.append(load_pool(alone).training["sizes"])
    assert sizes[0] != sizes[1]


@pytest.mark.parametrize(
    ("changes", "memory", "expected"),
    [
        ({"vary": {"mix": [0.3, 0.6, 1.0], "outer_rate": [0.1, 0.2]}}, 1e9, [4, 2]),
        ({"vary": {"prompts": [1, 2], "inner_rate": [0.1, 0.2]}}, 1e9, [2, 2]),
        ({"vary": {"optimizer": {"sgd": optax.sgd(1.0)}}, "seeds": [0, 1]}, 1e9, [2]),
        ({"seeds": range(5), "runs_at_once": 4}, 1e9, [3, 2]),
        ({"seeds": range(5)}, 1e6, [2, 2, 1]),
        ({"seeds": range(2), "preset": "finetune"}, 1e9, [1, 1]),
    ],
)
def test_groups_follow_from_what_is_static_and_from_memory(
    small, tmp_path, monkeypatch, changes, memory, expected
):
    groups = []
    monkeypatch.setattr("metaprompter_jax.features.devices.activation_memory", lambda: memory)
    monkeypatch.setattr(
        "metaprompter_jax.training.loop.Group.train", lambda self, _: groups.append(len(self._runs))
    )
    sweep(output=tmp_path, steps=2, **changes, **DATA, **small)
    assert groups == expected


def test_spare_slots_are_given_up_once_they_cost_more_than_compiling(
    swept, small, tmp_path, calls, monkeypatch
):
    monkeypatch.setitem(PLANS, "cpu", PLANS["cpu"]._replace(compile_flops=0))
    settings = DATA | PLAN | small | {"inner_rate": RATES[0], "tasks": 4}
    with pytest.warns(Notice, match="NaN"):
        *_, sound = sweep(
            output=tmp_path, vary={"weight_decay": [*np.arange(1, 6) * 1e30, None]}, **settings
        )
    assert [slots for _, slots, _ in calls[:3]] == [6, 6, 1]
    assert_same_run(sound.folder, swept[0][0].folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vary": {"inner_rte": [1]}}, "Unknown settings: 'inner_rte'"),
        ({"vary": {"mix": [0.5, 2]}}, "mix must be at most 1"),
        ({"vary": {"mix": 0.5}}, "must be a list"),
        ({"vary": {"mix": [0.5, 0.5]}}, "none twice"),
        ({"vary": {"ways": [2]}}, "both given and varied: 'ways'"),
        ({"vary": {"optimizer": [optax.sgd(1.0)]}}, "need names"),
        ({"seed": 1}, "as seeds"),
        ({"split": "test"}, "needs dataset"),
        ({"valid": None, "validate_every": 0}, "no valid classes"),
    ],
)
def test_a_wrong_sweep_is_refused_before_anything_is_trained(small, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        sweep(output=tmp_path / "out", **DATA | small | changes)
    assert not (tmp_path / "out").exists()
