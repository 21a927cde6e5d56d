"""Times this checkout beside another one, in turns, to show what a change did to the speed.

git worktree add ../earlier COMMIT
python -m experiments.benchmarks.regression --baseline=../earlier --raw_dir=DATA
"""

import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from absl import app, flags

from experiments import provenance
from metaprompter_jax.data.datasets import load_dataset

_TINY_MODEL = "google/bert_uncased_L-2_H-128_A-2"
_STEPS = [f"step_{preset}_{data}" for preset in ("paper", "fast") for data in ("hwu64", "reuters")]
_CASES = ["cold_fit", "cold_meta_train", "host_5_classes", "host_41_classes", *_STEPS]

BASELINE = flags.DEFINE_string("baseline", None, "The other checkout.", required=True)
RAW_DIR = flags.DEFINE_string("raw_dir", None, "The datasets' raw files. Default: download them.")
MODEL = flags.DEFINE_string("model", None, "For the steps. Default: bert-base-uncased")
CASES = flags.DEFINE_list("cases", _CASES, "What to time.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "Turns for each side.", lower_bound=1)
TASKS = flags.DEFINE_integer("tasks", 6, "Tasks for each step's mean.", lower_bound=1)
OUTPUT = flags.DEFINE_string("output", None, "A JSON file for the figures.")
flags.register_validator("cases", lambda cases: set(cases) <= set(_CASES), f"Not among {_CASES}.")


def python_arguments(case: str, examples: Path, output: Path) -> list[str]:
    """Returns the arguments with which Python runs a case."""
    if case == "cold_fit":
        return ["-m", "metaprompter_jax", "fit", f"--train={examples}", f"--output={output}"]
    if case == "cold_meta_train":
        options = ["--dataset=hwu64", "--steps=10", f"--model={_TINY_MODEL}", f"--output={output}"]
        options += [f"--raw_dir={RAW_DIR.value}"] if RAW_DIR.value else []
        return ["-m", "metaprompter_jax", "meta-train", *options]
    settings = {"raw_dir": RAW_DIR.value, "model": MODEL.value, "tasks": TASKS.value}
    return [str(Path(__file__).with_name("regression_cases.py")), case, json.dumps(settings)]


def seconds(case: str, checkout: Path, scratch: Path) -> float:
    """Runs a case in a new process. A cold one starts from an empty cache."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        arguments = python_arguments(case, scratch / "examples.csv", Path(folder, "output"))
        is_cold = case.startswith("cold")
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        environment |= {"METAPROMPTER_CACHE": f"{folder}/cache"} if is_cold else {}
        started = time.perf_counter()
        printed = subprocess.check_output(
            [sys.executable, *arguments], cwd=checkout, env=environment
        )
        return time.perf_counter() - started if is_cold else float(printed)


def main(argv: list[str]) -> None:
    sides = {"baseline": Path(BASELINE.value).resolve(), "ours": Path(__file__).parents[2]}
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        intents = load_dataset("hwu64", RAW_DIR.value)["train"]
        with Path(scratch, "examples.csv").open("w", newline="") as file:
            rows = [
                (text, name)
                for name in intents.classes[:5]
                for text in intents.only([name]).texts[:8]
            ]
            csv.writer(file).writerows([("text", "label"), *rows])
        for case in CASES.value:
            turns = [
                {side: seconds(case, checkout, Path(scratch)) for side, checkout in sides.items()}
                for _ in range(ROUNDS.value)
            ]
            speedup = statistics.median(turn["baseline"] / turn["ours"] for turn in turns)
            figures[case] = {"speedup": speedup, "seconds": turns}
            print(case, figures[case], file=sys.stderr, flush=True)
    provenance.report("experiments.benchmarks.regression", ["jax"], figures, OUTPUT.value)


if __name__ == "__main__":
    app.run(main)
