"""Reads the labelled texts that a run draws its tasks from."""

import functools
import os
from collections.abc import Sequence
from typing import Any

from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.data.episodes import thin, thinned
from metaprompter_jax.data.examples import Examples, Label, as_examples
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.settings.meta_training import (
    Sampling,
    Schedule,
    take_plan,
)
from metaprompter_jax.storage.folders import PathLike
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.labelled import read_examples

Data = PathLike | tuple[Sequence[Any], Sequence[Label]]
"""A labelled file, or `(texts, labels)`."""


def read_data(source: Data, options: dict[str, Any], most: int = 0, seed: int = 0) -> Examples:
    """Reads labelled texts, holding at most `most` of each class. 0 is no limit."""
    if isinstance(source, str | os.PathLike):
        columns, form = Columns.take(dict(options)), FileFormat.take(dict(options))
        choose = functools.partial(thin, most=most, seed=seed)
        return read_examples(source, columns, form, choose=choose)[0]
    if not isinstance(source, tuple | list) or len(source) != 2:
        raise InputError("Give the data as a file's path, or as (texts, labels).")
    examples = as_examples(*source)
    if not examples.texts:
        raise InputError("The data has no texts.")
    return thinned(examples, most, seed)


def describe(source: Data | None) -> str | None:
    """Returns a file's name for the record."""
    return os.path.basename(source) if isinstance(source, str | os.PathLike) else None


def take_data(
    options: dict[str, Any],
    dataset: str | None,
    train: Data | None,
    valid: Data | None = None,
    raw_dir: PathLike | None = None,
) -> tuple[dict[str, Examples], Sampling, Schedule]:
    """Takes the run's settings from `options`, and reads each split up to `class_texts` a class."""
    sampling, schedule = take_plan(options)
    most = schedule.class_texts and max(schedule.class_texts, sampling.shots + sampling.queries)
    if dataset is not None and train is None and valid is None:
        whole = load_dataset(dataset, raw_dir)
        splits = {split: thinned(whole[split], most, sampling.seed) for split in whole}
    elif dataset is None and train is not None and raw_dir is None:
        splits = {"train": read_data(train, options, most, sampling.seed)}
    else:
        raise InputError(
            "Give either dataset (with raw_dir, if any) or train (with valid, if any)."
        )
    if valid is not None:
        splits["valid"] = read_data(valid, options, most, sampling.seed)
        trained = splits["train"].classes
        if shared := [label for label in splits["valid"].classes if label in trained]:
            notify(f"Validation will flatter the pool: it shares the classes {listed(shared)}.")
    return splits, sampling, schedule
