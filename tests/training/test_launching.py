"""The pod script and the Slurm command, with no pod and no cluster."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from jax._src.clusters import ClusterEnv

from metaprompter_jax import InputError
from metaprompter_jax.settings.meta_training import Cluster

ROOT = Path(__file__).parents[2]
FLAGS = ["meta-train", "--template={text} It's {mask}", "--output=gs://bucket/run"]


def dry_run(*arguments):
    script = ROOT / "scripts/launch_tpu_pod.sh"
    return subprocess.run([script, "--dry-run", *arguments], capture_output=True, text=True)


def test_the_pod_script_runs_the_command_on_every_worker():
    *start, remote = shlex.split(dry_run("pod", "zone-a", *FLAGS).stdout.splitlines()[-1])
    assert start[4:] == ["ssh", "pod", "--zone=zone-a", "--worker=all"]
    assert shlex.split(remote.removeprefix("--command="))[1:] == [*FLAGS, "--detect_cluster"]
    no_zone = dry_run("pod", *FLAGS)
    assert no_zone.returncode == 2 and "usage" in no_zone.stderr and not no_zone.stdout


def test_the_pod_script_installs_a_python_that_the_package_supports():
    lines = dry_run("pod", "zone-a", *FLAGS).stdout.splitlines()
    install, run = (shlex.split(line)[-1].removeprefix("--command=") for line in lines[-2:])
    [(minor, folder)] = re.findall(r"uv venv [^&]*--python 3\.(\d+) (\S+)", install)
    [least] = re.findall(r'python_requires=">=3\.(\d+)"', (ROOT / "setup.py").read_text())
    assert int(minor) >= int(least)
    assert re.search(rf"uv pip install [^&]*--python {folder} ", install)
    assert run.startswith(f"{folder}/bin/metaprompter ")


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
