"""Meta-trains and meta-tests on a public dataset, doing nothing that is already on record."""

import dataclasses
import hashlib
import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from experiments import provenance
from experiments.configs.datasets import SETTINGS
from metaprompter_jax import InputError, meta_test, meta_train
from metaprompter_jax.caches import cache_folder, enable_compilation_cache
from metaprompter_jax.cli.main import run_plainly
from metaprompter_jax.data.catalog import find_dataset
from metaprompter_jax.settings import Recipe, preset_defaults, refuse_unknown, take_plan
from metaprompter_jax.storage import replacing
from metaprompter_jax.training.evaluation import half_width

RAW_DIR = flags.DEFINE_string("raw_dir", None, "The datasets' raw files. Default: download them.")
WORK_DIR = flags.DEFINE_string("work_dir", None, "Where pools are kept. Default: in the cache.")
OUTPUT = flags.DEFINE_string("output", None, "The JSON file. Default: in experiments/results.")
MODEL = flags.DEFINE_string("model", None, "The backbone. Default: bert-base-uncased")
PRESET = flags.DEFINE_enum("preset", "fast", ["fast", "paper"], "The variant of the method.")
CENTER = flags.DEFINE_enum("center", "support", ["support", "task", "none"], "RepVerb's centre.")
LABEL_WORDS = flags.DEFINE_enum(
    "label_words", "names", ["names", "authors"], "authors reads raw_dir/NAME/label_words.json."
)
SEEDS = flags.DEFINE_list("seeds", "0", "Each seed trains a pool and draws its own test tasks.")
TASKS = flags.DEFINE_integer("tasks", 300, "Test tasks for each seed.", lower_bound=2)
STEPS = flags.DEFINE_integer("steps", None, "Outer steps. Default: the preset's.")
RUN = flags.DEFINE_boolean("run", True, "With --norun, only show what is on record.")
flags.register_validator(
    "seeds", lambda seeds: seeds and all(map(str.isdigit, seeds)), "Give whole numbers."
)


class Runs:
    """The cells of one result file. A cell is known by all of its resolved settings."""

    def __init__(self, name: str) -> None:
        self._command = provenance.command(f"experiments.{name}")
        self._path = Path(OUTPUT.value or Path(__file__).parent / "results" / f"{name}.json")
        self._records = json.loads(self._path.read_bytes()) if self._path.exists() else []

    def cell(self, dataset: str, shots: int, split: str = "test", **changes: Any) -> str:
        """Accuracy in percent with its 95% interval: over seeds if several, or else over tasks."""
        scores = [self._scores(dataset, shots, split, int(seed), changes) for seed in SEEDS.value]
        if not all(scores):
            return "not run"
        values = scores[0] if len(scores) == 1 else [float(np.mean(seed)) for seed in scores]
        return f"{100 * np.mean(values):.2f} ± {100 * half_width(values):.2f}"

    def _scores(
        self, dataset: str, shots: int, split: str, seed: int, changes: dict[str, Any]
    ) -> list[float]:
        given = {"preset": PRESET.value, "center": CENTER.value, "steps": STEPS.value}
        given |= SETTINGS[dataset] | changes | {"seed": seed}
        training = {
            "dataset": dataset,
            "model": MODEL.value,
            "label_words": LABEL_WORDS.value,
            "settings": _resolved(dict(given)),
        }
        cell = {**training, "shots": shots, "split": split, "tasks": TASKS.value}
        for record in self._records:
            if record["cell"] == cell:
                return record["task_accuracies"]
        if not RUN.value:
            return []
        shared = {"dataset": dataset, "raw_dir": RAW_DIR.value, "label_words": _words(dataset)}
        pool = _trained(training, shared | given)
        result = meta_test(
            pool=pool, shots=shots, split=split, tasks=TASKS.value, seed=seed, **shared
        )
        self._records.append(
            {
                "cell": cell,
                "command": self._command,
                "hardware": provenance.hardware(),
                "best_step": result.settings["pool"]["step"],
                "accuracy": result.accuracy,
                "tasks_hash": result.tasks_hash,
                "task_accuracies": [round(score, 5) for score in result.task_accuracies],
            }
        )
        with replacing(self._path) as scratch:
            scratch.write_text("[\n" + ",\n".join(map(json.dumps, self._records)) + "\n]\n")
        return self._records[-1]["task_accuracies"]


def protocol() -> list[str]:
    """The flags that each row of a table repeats, in the order of `PROTOCOL`."""
    return [PRESET.value, CENTER.value, LABEL_WORDS.value, " ".join(SEEDS.value), str(TASKS.value)]


PROTOCOL = ["preset", "centre", "label words", "seeds", "tasks a seed"]


def print_markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")


def run(main: Callable[[], None]) -> None:
    """Runs a binary as the `metaprompter` command is run: with progress and plain messages."""

    def parsed(argv: list[str]) -> int:
        if len(argv) > 1:
            raise app.UsageError(f"Unexpected argument {argv[1]!r}.")
        enable_compilation_cache()
        return run_plainly(main)

    app.run(parsed)


def _resolved(options: dict[str, Any]) -> dict[str, Any]:
    """Every setting, so that a result is never taken for one of a recipe that has since changed."""
    plan = take_plan(options)
    groups = [Recipe.take(options, **preset_defaults(options)), *plan]
    refuse_unknown(options)
    return {name: value for group in groups for name, value in dataclasses.asdict(group).items()}


def _trained(training: dict[str, Any], arguments: dict[str, Any]) -> Path:
    digest = hashlib.sha256(json.dumps(training, sort_keys=True).encode()).hexdigest()[:16]
    folder = Path(WORK_DIR.value or cache_folder("experiments")) / f"{training['dataset']}-{digest}"
    if not folder.exists():
        unfinished = folder.with_suffix(".partial")
        shutil.rmtree(unfinished, ignore_errors=True)
        meta_train(output=unfinished, model=training["model"], **arguments)
        unfinished.rename(folder)
    return folder


def _words(dataset: str) -> dict[str, list[str]] | None:
    if LABEL_WORDS.value == "names":
        return None
    if RAW_DIR.value is None:
        raise InputError("--label_words=authors reads NAME/label_words.json under --raw_dir.")
    entry = find_dataset(dataset)
    words = json.loads(Path(RAW_DIR.value, entry.file).with_name("label_words.json").read_bytes())
    classes = {name for split in entry.splits().values() for name in split}
    return {name: own for name, own in words.items() if name in classes}
