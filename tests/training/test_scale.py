"""Several devices and processes, and runs that are cut short. Processes meet only on loopback."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

from metaprompter_jax.cli.main import main
from metaprompter_jax.training.pools import load_pool
from metaprompter_jax.training.step import Lockstep
from tests import tiny
from tests.training.bucket import Bucket, connected

pytestmark = pytest.mark.slow

SABOTAGE = "tests.training.sabotage"


@pytest.fixture(scope="module")
def command(small, tmp_path_factory):
    """Three tasks a step divide over neither two devices nor four. Dropout is on."""
    data = tiny.write_csv(tmp_path_factory.mktemp("data") / "all.csv", *tiny.corpus())
    plan = {"steps": 6, "tasks_per_step": 3, "validate_every": 3, "valid_tasks": 3}
    settings = small | plan | {"train": data, "checkpoint_every": 2, "depth": 1, "outer_rate": 0.02}
    flags = [f"--{name}={value}" for name, value in settings.items()]
    return lambda output: ["meta-train", *flags, f"--output={output}"]


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert main([*command(folder), "--profile_step=2"]) == 0
    return folder


def start(module, *arguments, devices=1):
    variables = {
        "JAX_NUM_CPU_DEVICES": str(devices),
        "JAX_PLATFORMS": "cpu",
        "no_proxy": "127.0.0.1",
    }
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, code=0):
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == code, err
    return out, err


def free_cluster():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--num_processes=2"]


def start_two(arguments, second_dies="never:0"):
    cluster = free_cluster()
    return [
        start(SABOTAGE, fate, *arguments, *cluster, f"--process_id={index}", "--peer_timeout=20")
        for index, fate in enumerate(["never:0", second_dies])
    ]


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def assert_same_run(folder, unbroken):
    assert [row["step"] for row in metrics(folder)] == [1, 2, 3, 4, 5, 6]
    for name in ("loss", "valid_accuracy"):
        ours, theirs = ([row.get(name, 0) for row in metrics(run)] for run in (folder, unbroken))
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    ours, theirs = load_pool(folder), load_pool(unbroken)
    assert ours.training == theirs.training
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours.pool, theirs.pool)


def test_four_devices_give_the_same_run_and_resume_one_killed_in_mid_save(
    command, unbroken, model, tmp_path
):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    finish(start(SABOTAGE, "save:4", *command(killed)), -signal.SIGKILL)
    assert len(metrics(killed)) == 4 and len(list((killed / "checkpoints").iterdir())) == 2
    commands = json.dumps([command(whole), command(killed)])
    _, err = finish(start("tests.training.on_four_devices", model, commands, devices=4))
    assert "padded to 4 with tasks of zero weight" in err and "Going on from step 2" in err
    assert_same_run(whole, unbroken)
    assert_same_run(killed, unbroken)


def test_two_processes_resume_from_a_bucket_and_one_reports_it(
    command, unbroken, tmp_path, monkeypatch
):
    arguments, take_step = command("gs://bucket/run"), Lockstep.take

    def interrupted(self, steppers, steps, tasks):
        if 3 in steps:
            signal.raise_signal(signal.SIGTERM)
        return take_step(self, steppers, steps, tasks)

    monkeypatch.setattr(Lockstep, "take", interrupted)
    with Bucket() as bucket:
        with connected(bucket.url), pytest.raises(SystemExit):
            main(arguments)
        monkeypatch.setenv("TEST_BUCKET", bucket.url)
        first, second = map(finish, start_two(arguments))
    assert "Saved the pool" in first[0] and "Saved the pool" not in second[0]
    assert all("Going on from step 3" in err for _, err in (first, second))
    # Both keep to the smaller device's memory.
    assert all("memory 2e+09" in out for out, _ in (first, second))
    assert "run/checkpoints/6/commit_success.txt" in bucket.objects
    assert_same_run(bucket.copy_to(tmp_path) / "run", unbroken)


def test_when_one_process_dies_the_other_fails_and_one_can_resume(
    command, unbroken, tmp_path, capsys
):
    first, second = start_two(command(tmp_path), second_dies="step:4")
    finish(second, -signal.SIGKILL)
    first.communicate(timeout=120)
    assert first.returncode != 0
    assert main(command(tmp_path)) == 0 and "Going on from step 2" in capsys.readouterr().err
    assert_same_run(tmp_path, unbroken)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_first(command, unbroken, tmp_path, monkeypatch, number):
    taken, take_step, usual = [], Lockstep.take, signal.getsignal(number)

    def interrupted(self, steppers, steps, tasks):
        taken.extend(steps)
        if 3 in steps:
            signal.raise_signal(number)
        return take_step(self, steppers, steps, tasks)

    monkeypatch.setattr(Lockstep, "take", interrupted)
    with pytest.raises(SystemExit, match=str(128 + number)):
        main(command(tmp_path))
    assert signal.getsignal(number) == usual
    assert main(command(tmp_path)) == main(command(tmp_path)) == 0
    assert taken == [1, 2, 3, 4, 5, 6]
    assert_same_run(tmp_path, unbroken)
    assert board_losses(tmp_path) == [
        (r["step"], pytest.approx(r["loss"])) for r in metrics(tmp_path)
    ]


def board_losses(folder):
    [path] = (folder / "tensorboard").glob("events.*")
    data, losses = path.read_bytes(), []
    while data:
        # A record is its length, a checksum, an event and a checksum.
        end = 12 + struct.unpack("<Q", data[:8])[0]
        event, data = Event.FromString(data[12:end]), data[end + 4 :]
        losses += [(event.step, x.simple_value) for x in event.summary.value if x.tag == "loss"]
    return losses


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--inner_rate=0.5", "inner_rate was 1.0, not 0.5"),
        ('--label_words={"metal":["tin"]}', "label_words changed"),
        ("--seed=7", "other settings: seed was 0, not 7. Choose"),
        ("--num_processes=2", "needs a coordinator"),
    ],
)
def test_a_changed_setting_is_refused_by_name(command, unbroken, capsys, flag, message):
    assert main([*command(unbroken), flag]) == 1 and message in capsys.readouterr().err
    assert len(metrics(unbroken)) == 6 and list(unbroken.rglob("*.xplane.pb"))


def test_a_step_that_is_past_cannot_be_traced(command, unbroken, capsys):
    assert main([*command(unbroken), "--profile_step=3"]) == 0
    assert "nothing is traced" in capsys.readouterr().err
