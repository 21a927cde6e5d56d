"""Runs one command on every worker of a Cloud TPU slice, and brings back what it wrote.

The run is detached. The same line follows it again, or starts it again after a pre-emption.
"""

import argparse
import hashlib
import json
import re
import shlex
import subprocess
import sys
import tarfile
import tempfile
import time
import uuid
from collections.abc import Callable
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

from pod_job import ROOT, Job, files_in

from metaprompter_jax.cli.main import run_plainly
from metaprompter_jax.errors import InputError

_SCRIPT = "metaprompter-pod.sh"
# Connections in a row that may fail with nothing new in the log.
_ATTEMPTS = 5


class Pod:
    """A slice's workers, each of which runs the functions of pod_worker.sh."""

    def __init__(self, name: str, zone: str) -> None:
        self._name, self._zone = name, zone
        described = json.loads(self._call("describe", name, "--format=json"))
        self.addresses = [worker["ipAddress"] for worker in described["networkEndpoints"]]
        self.send(ROOT / "scripts/pod_worker.sh", _SCRIPT)

    def each(self, job: Callable[[int], Any]) -> list[Any]:
        """Does a job for all workers at once, in threads that Ctrl-C need not wait for."""
        with ThreadPool(len(self.addresses)) as threads:
            return threads.map(job, range(len(self.addresses)))

    def send(self, path: Path, name: str) -> None:
        self._call("scp", str(path), f"{self._name}:{name}", "--worker=all")

    def do(self, worker: int | str, *arguments: str) -> str:
        return self._call(*self._ssh(worker, *arguments))

    def follow(self, worker: int) -> int:
        """Prints each line of a worker's log once, and returns its run's exit status."""
        printed = failures = 0
        while failures < _ATTEMPTS:
            command = self._gcloud(*self._ssh(worker, "follow"))
            with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as ssh:
                for line in ssh.stdout:
                    whole = re.fullmatch(
                        r"(\d+|status):(.*);end\r?\n", line.decode(errors="replace")
                    )
                    if whole and whole[1] == "status":
                        return int(whole[2])
                    if whole and int(whole[1]) > printed:
                        print(f"[{worker}] {whole[2]}\n", end="", flush=True)
                        printed, failures = int(whole[1]), 0
            time.sleep(2**failures - 1)
            failures += 1
        raise InputError(f"Lost touch with worker {worker}. Run the same line again.")

    def fetch(self, worker: int, folder: Path) -> None:
        self.do(worker, "pack")
        with tempfile.TemporaryDirectory() as scratch:
            archive = f"{scratch}/results.tar.gz"
            packed = f"{self._name}:metaprompter-results.tar.gz"
            self._call("scp", packed, archive, f"--worker={worker}")
            with tarfile.open(archive) as tar:
                if tar.getnames():
                    tar.extractall(folder, filter="data")
                    print(f"What worker {worker} wrote is in {folder}")

    def _ssh(self, worker: int | str, *arguments: str) -> list[str]:
        command = shlex.join(["bash", _SCRIPT, *arguments])
        return ["ssh", self._name, f"--worker={worker}", f"--command={command}"]

    def _gcloud(self, *arguments: str) -> list[str]:
        return ["gcloud", "compute", "tpus", "tpu-vm", *arguments, f"--zone={self._zone}"]

    def _call(self, *arguments: str) -> str:
        done = subprocess.run(self._gcloud(*arguments), stdout=subprocess.PIPE, text=True)
        if done.returncode:
            raise InputError(f"gcloud {shlex.join(arguments)} ended with {done.returncode}.")
        return done.stdout


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("launch_tpu_pod.sh", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--dry-run", action="store_true", help="Check the flags and files, and call no gcloud.")
    add("--stop", action="store_true", help="Stop the slice's run, and bring back what it wrote.")
    add("--pip", action="append", default=[], help="One more package for the workers.")
    add("--port", type=int, default=8476, help="Where the workers meet, on worker 0.")
    add("name", metavar="TPU_NAME")
    add("zone", metavar="ZONE")
    add(
        "command",
        nargs=argparse.REMAINDER,
        help="meta-train, meta-test or a module, and its flags.",
    )
    options = parser.parse_args()
    if options.stop == bool(options.command) or "-" in [word[:1] for word in options.command[:1]]:
        parser.error("give TPU_NAME, ZONE and a command, or --stop with no command")
    return options


def show(job: Job) -> None:
    for name, source in job.files.items():
        size = sum(path.stat().st_size for path in files_in(source))
        print(f"Ships {name} ({size / 1e6:.1f} MB)")
    print(f"Runs {shlex.join([job.target, *job.arguments])}", flush=True)


def start(pod: Pod, job: Job, command: str, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        job.pack(archive := Path(scratch, "job.tar.gz"))
        pod.send(archive, "metaprompter-pod.tar.gz")
    pod.do("all", "install", *options.pip)
    launch, count = uuid.uuid4().hex, len(pod.addresses)
    coordinator = f"{pod.addresses[0]}:{options.port}"
    pod.each(
        lambda i: pod.do(i, "start", launch, command, *job.python_arguments(coordinator, count, i))
    )
    print("Started. Ctrl-C leaves it running, and the same line follows it again.", flush=True)


def main(options: argparse.Namespace) -> None:
    if not options.stop:
        show(job := Job(options.command[0], options.command[1:]))
    if options.dry_run:
        return
    pod = Pod(options.name, options.zone)
    command = hashlib.sha256(json.dumps(options.command).encode()).hexdigest()[:16]
    states = pod.each(lambda worker: re.findall(r"command:(\w+)", pod.do(worker, "state")))
    busy = {running for state in states for running in state}
    if options.stop:
        if not busy:
            raise InputError(f"{options.name} has no run to stop.")
        pod.do("all", "stop")
    elif not busy:
        start(pod, job, command, options)
    elif busy == {command}:
        print("Following the run that this line started before.", flush=True)
    else:
        raise InputError(
            f"{options.name} has another run. Follow it with its own line, or end it with --stop."
        )
    # A worker that was replaced since the start has no part in that run.
    statuses = pod.each(lambda worker: pod.follow(worker) if states[worker] or not busy else 255)
    results = Path("pod-results", f"{options.name}-{time.strftime('%Y%m%d-%H%M%S')}")
    pod.each(lambda worker: pod.fetch(worker, results / f"worker-{worker}"))
    pod.do("all", "release")
    print(f"Exit status of each worker: {', '.join(map(str, statuses))}", flush=True)
    # Where one worker fails, JAX aborts the others, so the lowest status is the likeliest cause.
    sys.exit(min(filter(None, statuses), default=0))


if __name__ == "__main__":
    chosen = parse()
    sys.exit(run_plainly(lambda: main(chosen)))
