"""Runs whose output is a `gs://` path. Each `connected` block is a new machine."""

import json
import threading
from pathlib import Path

import numpy as np
import pytest

from metaprompter_jax import InputError, meta_test, meta_train
from metaprompter_jax.training.pools import load_pool
from metaprompter_jax.training.step import Lockstep
from tests import tiny
from tests.training.bucket import Bucket, connected

PLACE = "gs://bucket/run"
FORMAT_1 = Path(__file__).parents[1] / "estimators/format_1"

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The model has 2 layers")]


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Bucket() as server:
        yield server
    assert not list(tmp_path.glob("gs:*"))


@pytest.fixture
def train(bucket, small, monkeypatch):
    """The run of `pool_folder`, on a new machine. It gives the steps that were taken there."""
    take_step = Lockstep.take

    def run(until=None, **changes):
        stop, taken = threading.Event(), []

        def noted(self, steppers, steps, tasks):
            taken.extend(steps)
            if until in steps:
                stop.set()
            return take_step(self, steppers, steps, tasks)

        monkeypatch.setattr(Lockstep, "take", noted)
        plan = {"steps": 60, "validate_every": 0, "outer_rate": 0.02} | changes
        with connected(bucket.url):
            meta_train(train=tiny.corpus(), output=PLACE, stop=stop, **plan, **small)
        return taken

    return run


def names(bucket, folder):
    inside = (name.removeprefix(folder) for name in bucket.objects if name.startswith(folder))
    return {name.partition("/")[0] for name in inside}


def losses(data):
    return [json.loads(row)["loss"] for row in data.splitlines()]


def test_a_new_machine_resumes_and_ends_as_an_unbroken_run(bucket, train, pool_folder, small):
    assert train(until=9) == list(range(1, 10))
    assert {"arrays", "progress"} < names(bucket, "run/checkpoints/9/")
    assert train() == list(range(10, 61))
    assert train() == []
    assert names(bucket, "run/checkpoints/") == {"60"}
    assert len(names(bucket, "run/tensorboard/")) == 1
    assert bucket.objects["run/learning_curve.png"].startswith(b"\x89PNG")
    unbroken = (pool_folder / "metrics.jsonl").read_bytes()
    assert losses(bucket.objects["run/metrics.jsonl"]) == pytest.approx(losses(unbroken), abs=1e-4)
    with connected(bucket.url):
        pools = load_pool(PLACE).pool, load_pool(pool_folder).pool
        assert meta_test(pool=PLACE, input=tiny.corpus(), tasks=2, **small).accuracy > 0.5
    tiny.assert_same_weights(*pools)
    with pytest.raises(InputError, match="seed was 0, not 7"):
        train(seed=7)


@pytest.mark.parametrize("last", ["arrays/", "commit_success.txt"])
def test_a_cut_upload_leaves_the_checkpoint_before_it(bucket, train, last):
    bucket.refused = f"run/checkpoints/4/{last}"
    with pytest.raises(OSError, match="Forbidden"):
        train(checkpoint_every=2)
    bucket.refused, bucket.objects["run/checkpoints/4/arrays/left"] = (), b"over"
    assert train(until=4) == [3, 4]
    assert names(bucket, "run/checkpoints/") == {"4"}
    assert "left" not in names(bucket, "run/checkpoints/4/arrays/")
    assert train(until=5) == [5]


def test_a_damaged_checkpoint_is_named_by_its_place_in_the_bucket(bucket, train):
    train(until=1)
    bucket.objects["run/checkpoints/1/progress/metadata"] = b"{"
    with pytest.raises(InputError, match=f"{PLACE}/checkpoints/1 is damaged"):
        train()


def test_a_format_1_run_resumes_once_copied_to_a_bucket(bucket, train):
    for path in (FORMAT_1 / "run").rglob("*"):
        name = path.relative_to(FORMAT_1).as_posix()
        # The cloud's console marks each folder with an empty object.
        bucket.objects |= {name: path.read_bytes()} if path.is_file() else {f"{name}/": b""}
    bucket.objects["run/run.json"] = tiny.without_dropout(bucket.objects["run/run.json"])
    assert train(dropout=False) == [58, 59, 60]
    stored = [row["loss"] for row in json.loads((FORMAT_1 / "run_metrics.json").read_text())]
    expected = [*stored[:57], *tiny.RESUMED_LOSSES]
    np.testing.assert_allclose(losses(bucket.objects["run/metrics.jsonl"]), expected, atol=1e-4)
    assert "run/checkpoints/57/commit_success.txt" not in bucket.objects
