"""Times our outer steps beside plain and careful PyTorch, in turns and on the same tasks.

PyTorch always runs the paper's method, so only `paper` is compared like for like.

python -m experiments.benchmarks.step --dataset=hwu64 --output=step.json
python -m experiments.benchmarks.step --random=8
"""

import contextlib
import multiprocessing
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl import app, flags

from experiments import provenance
from experiments.benchmarks.contenders import Ours, StepSettings, Theirs
from experiments.benchmarks.random_model import write_model
from experiments.benchmarks.workers import worker

DATASET = flags.DEFINE_string("dataset", "hwu64", "Whose training classes give the tasks.")
RAW_DIR = flags.DEFINE_string("raw_dir", None, "The dataset's raw files. Default: download them.")
MODEL = flags.DEFINE_string("model", None, "A BERT checkpoint. Default: bert-base-uncased")
STEPS = flags.DEFINE_integer("steps", 5, "Steps for each contender.", lower_bound=1)
DROPOUT = flags.DEFINE_boolean(
    "dropout", False, "Dropout on every side. Off, the losses must agree."
)
RANDOM = flags.DEFINE_integer(
    "random", 0, "Use no network: random weights, and random texts of this mean length.", 0
)
DTYPE = flags.DEFINE_enum(
    "dtype", "float32", ["float32", "bfloat16"], "Ours. PyTorch's is float32."
)
TASKS = flags.DEFINE_integer("tasks_per_step", 1, "Ours. PyTorch takes one task a step.", 1)
PRESETS = flags.DEFINE_list("presets", "paper,fast", "Our steps to run.")
PEERS = flags.DEFINE_list("peers", "careful,plain", "The PyTorch steps to run.")
OUTPUT = flags.DEFINE_string("output", None, "A JSON file for the figures.")
flags.register_validator(
    "presets", lambda presets: {"paper", "fast"} >= set(presets) > set(), "Unknown preset."
)
flags.register_validator("peers", lambda peers: set(peers) <= {"careful", "plain"}, "Unknown peer.")


def measure(
    setup: StepSettings, presets: list[str], peers: list[str], steps: int
) -> dict[str, Any]:
    """Lets each contender take the same steps in turn, and compares their speed and losses."""
    with contextlib.ExitStack() as stack:
        workers = {preset: stack.enter_context(worker(Ours, setup, preset)) for preset in presets}
        # It gives PyTorch the paper's pool and tasks, even where it is not itself timed.
        ours = workers.get("paper") or stack.enter_context(worker(Ours, setup, "paper"))
        device = {"cpu": "cpu", "gpu": "cuda"}.get(ours("device")["platform"])
        if peers and not device:
            sys.exit("PyTorch cannot run beside us on this device. Pass --peers=")
        for peer in peers:
            arguments = (ours("start"), peer == "careful", setup.dropout, device)
            workers[peer] = stack.enter_context(worker(Theirs, *arguments))
        runs: dict[str, list[dict[str, float]]] = {name: [] for name in workers}
        matmul = []
        for index in range(steps):
            for name, ask in workers.items():
                runs[name].append(
                    ask("step", index if name in presets else ours("describe", index))
                )
                print(name, runs[name][-1], file=sys.stderr, flush=True)
            matmul.append(ours("matmul"))
        peaks = {name: ask("peak") for name, ask in workers.items()}
        devices = {name: ask("device") for name, ask in workers.items()}

    def median(name: str, figure: Callable[[dict[str, float]], float]) -> float:
        return statistics.median(map(figure, runs[name]))

    seconds = {name: median(name, lambda run: run["seconds"]) for name in runs}
    rates = {
        name: (setup.tasks_per_step if name in presets else 1) / seconds[name] for name in runs
    }
    gaps = [
        abs(a["loss"] - b["loss"])
        for peer in peers
        for a, b in zip(runs.get("paper", ()), runs[peer], strict=False)
    ]
    return {
        "median_seconds": seconds,
        "speedup": {name: {peer: rates[name] / rates[peer] for peer in peers} for name in presets},
        "tasks_per_second": rates,
        "peak_gb": peaks,
        "devices": devices,
        "step_gflops": {
            name: median(name, lambda run: run["gflop"] / run["seconds"]) for name in presets
        },
        "matmul_gflops": statistics.median(matmul),
        "compile_seconds": {
            name: max(run["compile_seconds"] for run in runs[name]) for name in presets
        },
        "largest_loss_gap": max(gaps, default=None),
        "steps": runs,
    }


def main(argv: list[str]) -> None:
    if len(argv) > 1:
        raise app.UsageError(f"Unexpected argument {argv[1]!r}.")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The contenders share a GPU.
    with tempfile.TemporaryDirectory() as folder:
        if RANDOM.value:
            # In a process of its own, since JAX here would hold the accelerator.
            writer = multiprocessing.get_context("spawn").Process(
                target=write_model, args=(Path(folder),)
            )
            writer.start()
            writer.join()
        setup = StepSettings(
            dataset=DATASET.value,
            raw_dir=RAW_DIR.value,
            model=folder if RANDOM.value else MODEL.value,
            dropout=DROPOUT.value,
            random_length=RANDOM.value,
            dtype=DTYPE.value,
            tasks_per_step=TASKS.value,
        )
        figures = measure(setup, PRESETS.value, PEERS.value, STEPS.value)
    packages = ["jax", "torch"] if PEERS.value else ["jax"]
    provenance.report("experiments.benchmarks.step", packages, figures, OUTPUT.value)
    is_alike = not setup.dropout and setup.tasks_per_step == 1 and setup.dtype == "float32"
    if is_alike and (figures["largest_loss_gap"] or 0) > 1e-3:
        sys.exit("The losses differ, so the steps did not do the same work.")


if __name__ == "__main__":
    app.run(main)
