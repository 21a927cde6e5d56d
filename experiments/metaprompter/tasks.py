"""What the binaries that score sampled tasks share: their flags, records and cells."""

import functools
import hashlib
import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from absl import flags

from experiments import binary
from experiments.metaprompter.datasets import SETTINGS, USUAL
from metaprompter_jax import InputError
from metaprompter_jax.data.catalog import DATASETS
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.settings.declaration import flattened
from metaprompter_jax.settings.meta_training import (
    Arithmetic,
    Recipe,
    Sampling,
    Schedule,
    preset_defaults,
)
from metaprompter_jax.training.intervals import half_width
from metaprompter_jax.training.splits import named_datasets, read_dataset

MODEL = flags.DEFINE_string("model", None, "The backbone. Default: bert-base-uncased")
TASKS = flags.DEFINE_integer("tasks", 300, "Tasks in a cell, for each seed.", lower_bound=2)
TEXT_COLUMN = flags.DEFINE_multi_string("text_column", None, "The texts' column in your own data.")
LABEL_COLUMN = flags.DEFINE_string("label_column", None, "Its column of labels.")

_KINDS = f"{', '.join(SETTINGS)}, a file, tfds:NAME under --raw_dir, or module:Name"


def define_dataset(default: str) -> flags.FlagHolder:
    """Defines --dataset."""
    flag = flags.DEFINE_string("dataset", default, f"{_KINDS}. Or A,B.", module_name=sys.argv[0])
    flags.register_validator("dataset", lambda name: _are_datasets([name]))
    return flag


def define_columns() -> tuple[flags.FlagHolder, flags.FlagHolder]:
    """Defines --datasets and --shots."""
    datasets = flags.DEFINE_list("datasets", USUAL, f"Each is {_KINDS}.", module_name=sys.argv[0])
    flags.register_validator("datasets", _are_datasets, "Name a dataset.")
    shots = flags.DEFINE_list("shots", "5,1", "Labelled examples a class.")
    flags.register_validator("shots", lambda sizes: all(map(str.isdigit, sizes)), "Give integers.")
    return datasets, shots


def _are_datasets(names: list[str]) -> bool:
    try:
        return bool([named_datasets(name) for name in names])
    except InputError as error:
        raise flags.ValidationError(str(error)) from error


def data(dataset: str) -> dict[str, Any]:
    """Returns the arguments by which `meta_train` and `meta_test` read a dataset."""
    return {"dataset": dataset, "raw_dir": binary.RAW_DIR.value, **_columns()}


def splits(dataset: str) -> dict[str, Examples]:
    return read_dataset(dataset, binary.RAW_DIR.value, _columns())


def _columns() -> dict[str, Any]:
    return {"text_column": TEXT_COLUMN.value, "label_column": LABEL_COLUMN.value}


@functools.cache
def identity(dataset: str) -> dict[str, str]:
    """Returns what a record knows a dataset by. One's own may change, so its rows count too."""
    if set(named_datasets(dataset)) <= DATASETS.keys():
        return {"dataset": dataset}
    rows = json.dumps([(part.texts, part.labels) for part in splits(dataset).values()])
    return {"dataset": dataset, "rows_sha256": hashlib.sha256(rows.encode()).hexdigest()[:16]}


def recipe(options: dict[str, Any]) -> Recipe:
    return Recipe.take(dict(options), **preset_defaults(options))


def brought_up_to_date(cell: dict[str, Any]) -> dict[str, Any]:
    """Gives each setting that a recorded cell lacks its default, as a saved folder does."""
    if "settings" not in cell:
        return cell
    defaults = flattened(Recipe(), Sampling(), Schedule(), Arithmetic(dtype="float32"))
    return cell | {"settings": defaults | cell["settings"]}


def figures(accuracies: Sequence[float], tasks_hash: str) -> dict[str, Any]:
    return {
        "accuracy": float(np.mean(accuracies)),
        "tasks_hash": tasks_hash,
        "task_accuracies": [round(score, 5) for score in accuracies],
    }


def scores(record: dict[str, Any] | None) -> list[float]:
    return record["task_accuracies"] if record else []


def shown(values: Sequence[float], sign: str = "") -> str:
    """Formats the mean in percent, with its 95% interval."""
    if not values:
        return "not run"
    return f"{100 * np.mean(values):{sign}.2f} ± {100 * (half_width(values) or 0):.2f}"


def lead(ours: Sequence[float], other: Sequence[float]) -> str:
    """Formats our lead over another system, paired by task."""
    return shown(np.subtract(ours, other).tolist() if ours and other else [], "+")


def quoted(row: Mapping[str, float], datasets: Sequence[str]) -> list[str]:
    """Formats the paper's figures. A dataset that we cleaned keeps that of its original."""
    names = [dataset.removesuffix("_plain") for dataset in datasets]
    return [f"{row[name]:.2f}" if name in row else "—" for name in names]
