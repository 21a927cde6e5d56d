"""Meta-trains a grid of settings over seeds, and prints one table, paired by task and seed.

python -m experiments.metaprompter.sweep --vary=inner_rate=0.03,0.1,0.3 --seeds=0,1,2

It takes every flag of `metaprompter meta-train`. With no data given, it uses Liu54.
"""

import contextlib
import itertools
import json
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import flags

from experiments import binary, provenance
from experiments.metaprompter import tasks
from metaprompter_jax import InputError, sweep
from metaprompter_jax.cli import meta
from metaprompter_jax.cli.flags import Flags
from metaprompter_jax.data.catalog import SPLITS
from metaprompter_jax.interrupts import StopRequest
from metaprompter_jax.progress import say
from metaprompter_jax.storage.locations import cache_folder
from metaprompter_jax.training.sweeps import SweepRun
from metaprompter_jax.training.train import digest

VARY = flags.DEFINE_multi_string(
    "vary", None, 'NAME=A,B. Repeat it for a grid. Values with commas are JSON: NAME="a, b","c".'
)
SEEDS = flags.DEFINE_list("seeds", "0", "Each seed trains a pool and draws its own tasks.")
SPLIT = flags.DEFINE_enum("split", "valid", SPLITS, "The classes to score on.")
AT_ONCE = flags.DEFINE_integer("runs_at_once", 32, "The most runs in a group.", lower_bound=1)
flags.FLAGS["output"].help = "The runs' folder, or a gs:// path. Default: in the cache."

TRAINING = Flags()
meta.train_flags(TRAINING)
SETTINGS = [name for name in TRAINING.values if name not in flags.FLAGS and name != "seed"]
for setting in SETTINGS:
    flags.DEFINE_flag(TRAINING.values[setting], module_name=sys.argv[0])


def values(text: str) -> list[Any]:
    """Reads JSON values with commas between them, or else bare words and numbers."""
    with contextlib.suppress(ValueError):
        return json.loads(f"[{text}]")
    return [_word(word) for word in text.split(",")]


def _word(text: str) -> Any:
    for read in (json.loads, float):
        with contextlib.suppress(ValueError):
            return read(text)
    return text


def table_rows(runs: Sequence[SweepRun]) -> list[list[str]]:
    """Sets each combination against the first that was scored on the same tasks."""
    baselines: dict[tuple, list[SweepRun]] = {}
    rows = []
    for changes, group in itertools.groupby(runs, key=lambda run: run.changes):
        seeds = list(group)
        if any(run.failure for run in seeds):
            cells = ["diverged", "", *("diverged" if run.failure else _mean(run) for run in seeds)]
        else:
            base = baselines.setdefault(tuple(run.tasks_hash for run in seeds), seeds)
            gain = "baseline" if base is seeds else tasks.lead(_samples(seeds), _samples(base))
            cells = [tasks.shown(_samples(seeds)), gain, *map(_seed_cell, seeds, base)]
        kept = " ".join(str(run.training.best_step) for run in seeds)
        texts = [text.replace("|", r"\|") for text in changes.values()]
        rows.append([*texts, *cells[: None if len(seeds) > 1 else 2], kept])
    return rows


def _samples(seeds: Sequence[SweepRun]) -> list[float]:
    """Returns each seed's accuracy, or with one seed each task's."""
    by_seed = [run.task_accuracies for run in seeds]
    return by_seed[0] if len(seeds) == 1 else np.mean(by_seed, axis=1).tolist()


def _mean(run: SweepRun) -> str:
    return f"{100 * np.mean(run.task_accuracies):.2f}"


def _seed_cell(run: SweepRun, base: SweepRun) -> str:
    gain = tasks.lead(run.task_accuracies, base.task_accuracies)
    return _mean(run) if run is base else f"{_mean(run)} ({gain})"


def main() -> None:
    varied = [flag.partition("=") for flag in VARY.value or []]
    vary = {name: values(text) for name, equals, text in varied if equals}
    if len(vary) < len(varied):
        raise InputError("Write --vary=NAME=A,B, once for each setting.")
    # This checks the paths, and reads the label words.
    options = TRAINING.parse([f"--output={binary.OUTPUT.value or cache_folder('experiments')}"])
    output = options.pop("output")
    shared = ("model", "raw_dir", "text_column", "label_column")
    options |= {name: flags.FLAGS[name].value for name in shared}
    if not {"dataset", "train"} & {*options, *vary}:
        options["dataset"] = "liu54"
    if not binary.OUTPUT.value:
        output += f"/sweep-{digest([options, provenance.code_sha256()])}"
    say(f"The runs are in {output}.")
    with StopRequest() as stop:
        runs = sweep(
            output=output,
            vary=vary,
            seeds=map(_word, SEEDS.value),
            split=SPLIT.value,
            runs_at_once=AT_ONCE.value,
            stop=stop,
            tasks=None if "tasks" in vary else tasks.TASKS.value,
            **options,
        )
    if not all(run.task_accuracies or run.failure for run in runs):
        print("Stopped. The same command goes on.", file=sys.stderr)
        sys.exit(128 + stop.signal_number)
    by_seed = [f"seed {seed}" for seed in SEEDS.value if len(SEEDS.value) > 1]
    header = [*vary, f"accuracy, {SPLIT.value} classes", "paired gain", *by_seed, "steps kept"]
    binary.print_markdown(header, table_rows(runs))


if __name__ == "__main__":
    binary.run(main)
