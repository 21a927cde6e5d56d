"""The pod script against a stand-in for gcloud, and the Slurm command with no cluster."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from jax._src.clusters import ClusterEnv

from metaprompter_jax import InputError, meta_test, meta_train
from metaprompter_jax.settings.meta_training import Cluster
from metaprompter_jax.training.pools import load_pool
from tests import tiny

ROOT = Path(__file__).parents[2]
FLAGS = ["meta-train", "--template={text} It's {mask}", "--output=gs://bucket/run"]
STUDY = """
import argparse, pathlib, sys, time

def main():
    parser = argparse.ArgumentParser()
    for name in ("--notes", "--gate"):
        parser.add_argument(name)
    options = parser.parse_args()
    import jax
    from helpers.words import WORD
    with open("starts.txt", "a") as file:
        file.write("x")
    print(WORD, pathlib.Path(options.notes).read_text(), "of", jax.process_count())
    while options.gate and not pathlib.Path(options.gate).exists():
        time.sleep(0.1)
    print("the end", end="")
    sys.exit(3 * bool(options.gate))

if __name__ == "__main__":
    main()
"""


def write_program(path, line):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)


@pytest.fixture
def pod(tmp_path, monkeypatch):
    """Two workers whose installers only take notes, and a folder with a user's study."""
    python = f'exec {sys.executable} "$@"'
    write_program(tmp_path / "bin/python3", python)
    stand_in = f'exec {sys.executable} -IS {ROOT}/tests/training/gcloud.py "$@"'
    write_program(tmp_path / "bin/gcloud", stand_in)
    for home in (tmp_path / "worker-0", tmp_path / "worker-1"):
        write_program(home / "metaprompter-env/bin/python", python)
        for installer in ("bin/python3", "metaprompter-uv/bin/uv"):
            write_program(home / installer, 'echo "$@" >> ~/installed')
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    assert shutil.which("gcloud") == str(tmp_path / "bin/gcloud")
    variables = {"TEST_POD": str(tmp_path), "JAX_PLATFORMS": "cpu", "no_proxy": "127.0.0.1"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "user/helpers").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "user")
    Path("study.py").write_text(STUDY)
    Path("helpers/words.py").write_text("WORD = 'hello'")
    Path("private.txt").write_text("not named")
    (tmp_path / "my notes.txt").write_text("world")
    return tmp_path


def start(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = f"--port={free.getsockname()[1]}"
    command = [ROOT / "scripts/launch_tpu_pod.sh", port, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, text=True, start_new_session=True, **pipes)


def launch(*arguments, status=0):
    process = start(*arguments)
    printed, _ = process.communicate(timeout=280)
    assert process.returncode == status, printed
    return printed


def leave_once_it_runs(*arguments):
    """Launches, and then loses the launcher and all of its connections."""
    with start(*arguments) as process:
        assert any("hello" in line for line in process.stdout)
        os.killpg(process.pid, signal.SIGKILL)


def test_a_dry_run_shows_the_command_and_touches_no_worker(pod):
    printed = launch("--dry-run", "pod", "zone-a", *FLAGS, "--train=../my notes.txt")
    assert f"Ships inputs{pod}/my notes.txt" in printed and FLAGS[2] in printed
    assert not list(pod.glob("worker-*/metaprompter-pod*"))
    assert "usage" in launch("--dry-run", "pod", *FLAGS, status=2)


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ([*FLAGS, "--stpes=3"], 1, "Did you mean: steps"),
        ([*FLAGS, "--train", "absent.csv"], 1, "--train: absent.csv does not exist"),
        ([*FLAGS, "--verbalizer=helpers.words:Absent"], 1, "cannot be imported"),
        (["study", "--ntoes=1"], 2, "unrecognized arguments: --ntoes"),
        (["study", "--notes=./absent"], 1, "does not exist"),
        (["absent.module"], 1, "not meta-train, meta-test or a module"),
    ],
)
def test_a_dry_run_catches_mistakes(pod, command, status, message):
    assert message in launch("--dry-run", "pod", "zone-a", *command, status=status)
    assert not Path("starts.txt").exists()


@pytest.mark.slow
def test_a_dry_run_checks_a_binary(pod):
    command = ["--dry-run", "pod", "zone-a", "experiments.metaprompter.table2"]
    assert "Did you mean: seeds" in launch(*command, "--sedes=1", status=1)
    assert "Unknown dataset 'hwu46'" in launch(*command, "--datasets=hwu46", status=1)


@pytest.mark.slow
def test_a_module_runs_once_and_outlives_its_launcher(pod):
    line = ["--pip=einops", "pod", "zone-a", "study", f"--notes={pod}/my notes.txt"]
    leave_once_it_runs(*line, f"--gate=worker:{pod}/gate")
    try:
        assert "has another run" in launch(*line, status=1)
    finally:
        (pod / "gate").touch()
    printed = launch(*line, f"--gate=worker:{pod}/gate", status=3)
    for worker in (0, 1):
        assert printed.count(f"[{worker}] hello world of 2\n") == 1
    assert [path.read_text() for path in Path().glob("pod-results/*/*/starts.txt")] == ["x", "x"]
    assert not list(pod.glob("worker-*/**/private.txt"))

    installed = (pod / "worker-1/installed").read_text()
    [(minor, folder), *_] = re.findall(r"venv .*--python 3\.(\d+) (\S+)", installed)
    [least] = re.findall(r'python_requires=">=3\.(\d+)"', (ROOT / "setup.py").read_text())
    assert int(minor) >= int(least) and f"--python {folder} -e .[tpu,gcs] einops" in installed

    # Once a run is collected, a line starts a new one, with the code as it is now.
    Path("helpers/words.py").write_text("WORD = 'goodbye'")
    printed = launch(*line)
    assert "[1] goodbye world of 2\n" in printed and "[1] the end\n" in printed
    assert (pod / "worker-0/metaprompter-pod/work/starts.txt").read_text() == "xx"


@pytest.mark.slow
def test_a_run_can_be_stopped(pod):
    shutil.rmtree(pod / "worker-1")
    leave_once_it_runs("pod", "zone-a", "study", "--notes=private.txt", "--gate=never")
    launch("--stop", "pod", "zone-a", status=128 + signal.SIGTERM)
    assert "no run to stop" in launch("--stop", "pod", "zone-a", status=1)


@pytest.mark.slow
def test_meta_train_on_two_workers_gives_the_pool_of_one(pod, small):
    settings = small | {"steps": 2, "validate_every": 0, "tasks_per_step": 2, "depth": 1}
    settings["train"] = tiny.write_csv(Path("all.csv"), *tiny.corpus())
    flags = [f"--{name}={value}" for name, value in settings.items()]
    assert launch("pod", "zone-a", "meta-train", *flags, "--output=run").count("Saved the") == 1
    [fetched] = Path().glob("pod-results/*/*/run")
    meta_train(output="alone", **settings)
    np.testing.assert_allclose(
        *(load_pool(run).pool.values for run in (fetched, "alone")), atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::metaprompter_jax.Notice")
def test_a_table_on_two_workers_has_one_record_and_resumes(pod, model):
    texts, _ = tiny.corpus(50)
    labels = [f"class {row // 20}" for row in range(len(texts))]
    Path("mine.py").write_text(f"def load(): return {texts}, {labels}")
    change = '--change={"validate_every": 0, "inner_steps": 1}'
    line = ["pod", "zone-a", "experiments.metaprompter.table2", "--datasets=mine:load", change]
    line += [f"--model={model}", "--steps=1", "--tasks=3", "--shots=5"]
    printed = launch(*line)
    assert printed.count("| MetaPrompter | 5 |") == 1
    [records] = Path().glob("pod-results/*/*/experiments/results/table2.json")
    record = json.loads(records.read_text())[-1]
    [pool] = pod.glob("worker-*/cache/experiments/mine_load-*")
    alone = meta_test(pool=pool, dataset=(texts, labels), model=model, tasks=3)
    assert record["tasks_hash"] == alone.tasks_hash and "127.0.0.1" not in record["command"]
    np.testing.assert_allclose(record["task_accuracies"], alone.task_accuracies, atol=1.01 / 75)
    # Worker 1 has no record, and still must not measure alone.
    assert "[1] notice: Results that" in launch(*line)


def test_the_documented_slurm_command_uses_every_gpu(monkeypatch):
    [line] = re.findall(r"^srun .*", (ROOT / "docs/accelerators.md").read_text("utf-8"), re.M)
    asked = {name: int(count) for name, count in re.findall(r"--([\w-]+)=(\d+)", line)}
    nodes, tasks, used = asked["nodes"], asked.get("ntasks-per-node", 1), []
    for task in range(nodes * tasks):
        slurm = {"JOB_ID": 1, "STEP_NODELIST": "127.0.0.1", "NTASKS": nodes * tasks}
        for name, value in (slurm | {"PROCID": task, "LOCALID": task % tasks}).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        # Naming the method keeps JAX from asking the cloud's metadata server.
        *_, gpus = ClusterEnv.auto_detect_unset_distributed_params(*[None] * 4, "slurm", 1)
        used += [(task // tasks, gpu) for gpu in gpus]
    assert used == [(node, gpu) for node in range(nodes) for gpu in range(asked["gpus-per-node"])]


@pytest.mark.parametrize(
    "given", [{"num_processes": 2}, {"process_id": 1}, {"coordinator": "127.0.0.1"}]
)
def test_half_a_cluster_is_refused(given):
    with pytest.raises(InputError, match=r"coordinator|process_id"):
        Cluster(**given)
