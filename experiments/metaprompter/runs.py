"""Meta-trains and meta-tests on a dataset, doing nothing that is already on record."""

import atexit
import base64
import hashlib
import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags

from experiments import provenance
from experiments.binary import RAW_DIR, Records, from_first
from experiments.metaprompter import tasks
from experiments.metaprompter.baselines import FULL_SIZE
from experiments.metaprompter.datasets import SETTINGS
from metaprompter_jax import InputError, meta_test, meta_train
from metaprompter_jax.data.catalog import find_dataset
from metaprompter_jax.models.platforms import current_plan
from metaprompter_jax.settings.declaration import flattened, refuse_unknown
from metaprompter_jax.settings.meta_training import (
    PROMPTING,
    Arithmetic,
    Recipe,
    preset_defaults,
    take_plan,
)
from metaprompter_jax.settings.presets import preset_settings
from metaprompter_jax.storage.locations import cache_folder
from metaprompter_jax.training.splits import describe

WORK_DIR = flags.DEFINE_string("work_dir", None, "Where pools are kept. Default: in the cache.")
PRESET = flags.DEFINE_enum("preset", "fast", ["fast", "paper"], "MetaPrompter's variant.")
CENTER = flags.DEFINE_enum("center", "support", ["support", "task", "none"], "RepVerb's centre.")
LABEL_WORDS = flags.DEFINE_enum(
    "label_words", "names", ["names", "authors"], "authors reads raw_dir/NAME/label_words.json."
)
SEEDS = flags.DEFINE_list("seeds", "0", "Each seed trains a pool and draws its own test tasks.")
STEPS = flags.DEFINE_integer("steps", None, "Outer steps. Default: the preset's.")
FULL = flags.DEFINE_boolean(
    "full_size", False, "Give HATT, DS, MLADA and ContrastNet their own schedules, and all --tasks."
)
CHANGE = flags.DEFINE_string("change", "{}", "Other settings of meta-train, as a JSON object.")
flags.register_validator(
    "seeds", lambda seeds: seeds and all(map(str.isdigit, seeds)), "Give whole numbers."
)

PROTOCOL = ["preset", "centre", "label words", "seeds", "tasks a seed"]
Changes = dict[str, Any]
# Most of a short run's time goes to encoding its test texts.
_SHORT_TEST = 100


class Runs:
    """The cells of one result file. A cell is known by all of its resolved settings."""

    def __init__(self, name: str, module: str | None = None) -> None:
        self._records = Records(
            name, module or f"experiments.metaprompter.{name}", tasks.brought_up_to_date
        )

    def cell(self, dataset: str, shots: int, split: str, run: bool, changes: Changes) -> str:
        return tasks.shown(self.scores(dataset, shots, split, run, changes))

    def scores(
        self, dataset: str, shots: int, split: str, run: bool, changes: Changes, count: int = 0
    ) -> list[float]:
        """Returns each seed's accuracy, or with one seed each task's. It is empty if not run."""
        trial = {"shots": shots, "split": split, "tasks": count or _test_tasks(changes)}

        def seed_scores(seed: int) -> list[float]:
            def measure() -> dict[str, Any] | None:
                return _test(dataset, seed, changes, trial) if run else None

            cell = _training(dataset, seed, changes) | trial
            return tasks.scores(self._records.get(cell, measure))

        by_seed = [seed_scores(int(seed)) for seed in SEEDS.value]
        if not all(by_seed):
            return []
        return by_seed[0] if len(by_seed) == 1 else np.mean(by_seed, axis=1).tolist()


def protocol(changes: Changes) -> list[str]:
    """Returns the flags that each row of a table repeats, in the order of `PROTOCOL`."""
    chosen = {"preset": PRESET.value, "center": CENTER.value} | changes
    seeds = " ".join(SEEDS.value)
    verbalizer = ["—", "—"] if _is_unprompted(changes) else [chosen["center"], LABEL_WORDS.value]
    return [chosen["preset"], *verbalizer, seeds, str(_test_tasks(changes))]


def settings(dataset: str, seed: int, changes: Changes) -> dict[str, Any]:
    """Merges the flags, the dataset's settings and `changes` into `meta_train`'s arguments."""
    try:
        more = {**json.loads(CHANGE.value)}
    except (ValueError, TypeError) as error:
        raise InputError(f"--change must be a JSON object: {error}") from error
    given = {"preset": PRESET.value, "center": CENTER.value, "steps": STEPS.value}
    if not _is_unprompted(changes):
        return given | SETTINGS.get(dataset, {}) | more | changes | {"seed": seed}
    size = FULL_SIZE[changes["preset"]] if FULL.value else {}
    steps = {} if STEPS.value is None else {"steps": STEPS.value}
    asked = SETTINGS.get(dataset, {}) | size | steps | more
    return {name: asked[name] for name in asked if name not in PROMPTING} | changes | {"seed": seed}


def resolved(options: dict[str, Any]) -> dict[str, Any]:
    """Fills in every default, so that a record no longer matches once a default has changed."""
    plan = take_plan(options)
    recipe = Recipe.take(options, **preset_defaults(options))
    precision = Arithmetic.take(options).resolved(recipe, current_plan().dtype)
    refuse_unknown(options)
    return flattened(recipe, *plan, precision)


def trained(dataset: str, seed: int, changes: Changes) -> Path:
    """Gives the pool's folder, after training it unless this very code has done so before."""
    made_from = _training(dataset, seed, changes) | {"code": provenance.code_sha256()}
    described = json.dumps(made_from, sort_keys=True)
    digest = hashlib.sha256(described.encode()).hexdigest()[:16]
    folder = Path(WORK_DIR.value or cache_folder("experiments")) / f"{file_name(dataset)}-{digest}"
    if not json.loads(from_first(json.dumps(folder.exists()))):
        unfinished = folder.with_suffix(".partial")
        options = _data(dataset, changes) | settings(dataset, seed, changes)
        if dataset in SETTINGS:  # Its layout is the one on record, however long its texts are.
            chosen = made_from["settings"]
            layout = preset_settings(chosen["preset"]).for_long_texts
            options |= {name: chosen[name] for name in layout}
        meta_train(output=unfinished, model=tasks.MODEL.value, **options)
        if jax.process_index() == 0:
            unfinished.rename(folder)
    return _on_every_host(folder)


def file_name(dataset: str) -> str:
    return re.sub(r"\W+", "_", describe(dataset) or "")


def _on_every_host(pool: Path) -> Path:
    """Gives each process but the first, which alone has the folder, a copy of the pool's files."""
    if jax.process_count() == 1:
        return pool
    is_first = jax.process_index() == 0
    files = {
        path.name: base64.b64encode(path.read_bytes()).decode()
        for path in pool.glob("pool*")
        if is_first
    }
    files = json.loads(from_first(json.dumps(files)))
    if is_first:
        return pool
    copy = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, copy)
    for name, content in files.items():
        (copy / name).write_bytes(base64.b64decode(content))
    return copy


def label_words(dataset: str) -> dict[Any, list[str]] | None:
    if LABEL_WORDS.value == "names":
        return None
    if RAW_DIR.value is None:
        raise InputError("--label_words=authors reads NAME/label_words.json under --raw_dir.")
    entry = find_dataset(dataset)
    words = json.loads(Path(RAW_DIR.value, entry.file).with_name("label_words.json").read_bytes())
    classes = {name for split in entry.splits().values() for name in split}
    return {name: words[name] for name in words if name in classes}


def _is_unprompted(changes: Changes) -> bool:
    """Says whether the system does without a template, a verbalizer and label words."""
    return changes.get("preset") in FULL_SIZE


def _test_tasks(changes: Changes) -> int:
    is_short = _is_unprompted(changes) and not FULL.value
    return min(tasks.TASKS.value, _SHORT_TEST) if is_short else tasks.TASKS.value


def _training(dataset: str, seed: int, changes: Changes) -> dict[str, Any]:
    return {
        **tasks.identity(dataset),
        "model": tasks.MODEL.value,
        "label_words": None if _is_unprompted(changes) else LABEL_WORDS.value,
        "settings": resolved(settings(dataset, seed, changes)),
    }


def _data(dataset: str, changes: Changes) -> dict[str, Any]:
    words = None if _is_unprompted(changes) else label_words(dataset)
    return tasks.data(dataset) | {"label_words": words}


def _test(dataset: str, seed: int, changes: Changes, trial: dict[str, Any]) -> dict[str, Any]:
    pool, dtype = trained(dataset, seed, changes), settings(dataset, seed, changes).get("dtype")
    result = meta_test(pool=pool, seed=seed, dtype=dtype, **trial, **_data(dataset, changes))
    best_step = result.settings["pool"]["step"]
    return {"best_step": best_step, **tasks.figures(result.task_accuracies, result.tasks_hash)}
