"""What the binaries that score sampled tasks share: their flags, records and cells."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from absl import flags

from experiments import binary
from experiments.metaprompter.datasets import SETTINGS, USUAL
from metaprompter_jax.settings.declaration import flattened
from metaprompter_jax.settings.meta_training import (
    Arithmetic,
    Recipe,
    Sampling,
    Schedule,
    preset_defaults,
)
from metaprompter_jax.training.intervals import half_width

MODEL = flags.DEFINE_string("model", None, "The backbone. Default: bert-base-uncased")
TASKS = flags.DEFINE_integer("tasks", 300, "Tasks in a cell, for each seed.", lower_bound=2)


def define_columns() -> tuple[flags.FlagHolder, flags.FlagHolder]:
    """Defines --datasets and --shots."""
    datasets = binary.choices("datasets", list(SETTINGS), "The datasets.", USUAL)
    shots = flags.DEFINE_list("shots", "5,1", "Labelled examples a class.")
    flags.register_validator("shots", lambda sizes: all(map(str.isdigit, sizes)), "Give integers.")
    return datasets, shots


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
