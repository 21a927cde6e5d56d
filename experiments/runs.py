"""Meta-trains and meta-tests on a public dataset, doing nothing that is already on record."""

import dataclasses
import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from experiments.binary import RAW_DIR, Records
from experiments.configs.datasets import SETTINGS
from metaprompter_jax import InputError, meta_test, meta_train
from metaprompter_jax.caches import cache_folder
from metaprompter_jax.data.catalog import find_dataset
from metaprompter_jax.settings import Recipe, preset_defaults, refuse_unknown, take_plan
from metaprompter_jax.training.evaluation import half_width

WORK_DIR = flags.DEFINE_string("work_dir", None, "Where pools are kept. Default: in the cache.")
MODEL = flags.DEFINE_string("model", None, "The backbone. Default: bert-base-uncased")
PRESET = flags.DEFINE_enum("preset", "fast", ["fast", "paper"], "The variant of the method.")
CENTER = flags.DEFINE_enum("center", "support", ["support", "task", "none"], "RepVerb's centre.")
LABEL_WORDS = flags.DEFINE_enum(
    "label_words", "names", ["names", "authors"], "authors reads raw_dir/NAME/label_words.json."
)
SEEDS = flags.DEFINE_list("seeds", "0", "Each seed trains a pool and draws its own test tasks.")
TASKS = flags.DEFINE_integer("tasks", 300, "Test tasks for each seed.", lower_bound=2)
STEPS = flags.DEFINE_integer("steps", None, "Outer steps. Default: the preset's.")
flags.register_validator(
    "seeds", lambda seeds: seeds and all(map(str.isdigit, seeds)), "Give whole numbers."
)


class Runs:
    """The cells of one result file. A cell is known by all of its resolved settings."""

    def __init__(self, name: str) -> None:
        self._records = Records(name, f"experiments.{name}")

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

        def measure() -> dict[str, Any]:
            words = _words(dataset)
            shared = {"dataset": dataset, "raw_dir": RAW_DIR.value, "label_words": words}
            pool = _trained(training, shared | given)
            result = meta_test(
                pool=pool, shots=shots, split=split, tasks=TASKS.value, seed=seed, **shared
            )
            return {
                "best_step": result.settings["pool"]["step"],
                "accuracy": result.accuracy,
                "tasks_hash": result.tasks_hash,
                "task_accuracies": [round(score, 5) for score in result.task_accuracies],
            }

        record = self._records.get(cell, measure)
        return record["task_accuracies"] if record else []


def protocol() -> list[str]:
    """The flags that each row of a table repeats, in the order of `PROTOCOL`."""
    return [PRESET.value, CENTER.value, LABEL_WORDS.value, " ".join(SEEDS.value), str(TASKS.value)]


PROTOCOL = ["preset", "centre", "label words", "seeds", "tasks a seed"]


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
