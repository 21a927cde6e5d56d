"""Reads the labelled texts that a run draws its tasks from."""

import functools
import operator
import os
import pkgutil
import re
from collections.abc import Mapping, Sequence
from typing import Any

from metaprompter_jax.data import sources
from metaprompter_jax.data.catalog import DATASETS, SPLITS
from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.data.episodes import split_classes, thin, thinned
from metaprompter_jax.data.examples import Examples, Label, as_examples, combined
from metaprompter_jax.errors import InputError, check_choice, listed, notify
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.settings.meta_training import (
    Sampling,
    Schedule,
    take_plan,
)
from metaprompter_jax.storage.folders import PathLike
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.labelled import read_examples

Data = PathLike | tuple[Sequence[Any], Sequence[Label]] | sources.Builder | Sequence[Any]
"""A labelled file, `(texts, labels)`, a TFDS builder or data source, or a list of these."""

_TFDS = "tfds:"
_MODULE_NAME = re.compile(r"[\w.]+:[\w.]+")
_SPLIT_NAMES = {"validation": "valid", "val": "valid", "dev": "valid"}


def read_data(
    data: Data, options: dict[str, Any], most: int = 0, seed: int = 0, split: str = "test"
) -> Examples:
    """Reads labelled texts, holding at most `most` of each class. 0 is no limit.

    Of data that has several splits, it reads `split`.
    """
    parts = []
    for source in _several(data):
        if _is_path(source) and not _names_object(source):
            parts.append(_read_file(source, options, most, seed))
            continue
        splits, info = _open(source, None)
        rows = _pick(splits, split) if len(splits) > 1 else next(iter(splits.values()))
        if not (examples := _read(rows, info, options)).texts:
            raise InputError("The data has no texts with labels.")
        parts.append(thinned(examples, most, seed))
    return combined(parts)


def read_dataset(
    dataset: Data, raw_dir: PathLike | None, options: dict[str, Any], most: int = 0, seed: int = 0
) -> dict[str, Examples]:
    """Reads one dataset or several, as splits that share no class."""
    datasets = [_class_splits(source, raw_dir, options) for source in named_datasets(dataset)]
    return {
        split: thinned(combined([_unseen(datasets, part, split) for part in datasets]), most, seed)
        for split in SPLITS
        if all(split in splits for splits in datasets)
    }


def named_datasets(dataset: Data) -> list[Any]:
    """Lists the datasets, after checking that each name could mean one. Commas part names."""
    is_list = isinstance(dataset, str) and not os.path.exists(dataset)
    datasets = [name.strip() for name in str(dataset).split(",")] if is_list else _several(dataset)
    for name in filter(_is_path, datasets):
        if not (name in DATASETS or _names_object(name) or os.path.exists(name)):
            raise InputError(
                f"Unknown dataset {name!r}. The datasets are {listed(DATASETS)}. "
                "Your own is a file that exists, tfds:NAME or module:Name."
            )
    return datasets


def describe(data: Data | None) -> str | None:
    """Names the data for the record, with no folders. None if a part has no name."""
    names = []
    for source in _several(data):
        info = source.info if sources.is_builder(source) else getattr(source, "dataset_info", None)
        if _is_path(source):
            names += [os.path.basename(part) for part in str(source).split(",")]
        elif info:
            names.append(info.full_name)
        else:
            return None
    return ",".join(names)


def take_data(
    options: dict[str, Any],
    dataset: Data | None,
    train: Data | None,
    valid: Data | None = None,
    raw_dir: PathLike | None = None,
) -> tuple[dict[str, Examples], Sampling, Schedule]:
    """Takes the run's settings from `options`, and reads each split up to `class_texts` a class."""
    sampling, schedule = take_plan(options)
    most = schedule.class_texts and max(schedule.class_texts, sampling.shots + sampling.queries)
    if dataset is not None and train is None and valid is None:
        splits = read_dataset(dataset, raw_dir, options, most, sampling.seed)
    elif dataset is None and train is not None and raw_dir is None:
        splits = {"train": read_data(train, options, most, sampling.seed, "train")}
    else:
        raise InputError(
            "Give either dataset (with raw_dir, if any) or train (with valid, if any)."
        )
    if valid is not None:
        splits["valid"] = read_data(valid, options, most, sampling.seed, "valid")
        trained = splits["train"].classes
        if shared := [label for label in splits["valid"].classes if label in trained]:
            notify(f"Validation will flatter the pool: it shares the classes {listed(shared)}.")
    return splits, sampling, schedule


def read_test_data(
    options: dict[str, Any],
    dataset: Data | None,
    input: Data | None,
    split: str | None,
    raw_dir: PathLike | None,
) -> dict[str, Examples]:
    """Reads the splits of a meta-test, which include `split`."""
    if split is not None:
        check_choice("split", split, SPLITS)
    if dataset is not None and input is None:
        splits = read_dataset(dataset, raw_dir, options)
        _pick(splits, split or "test")
        return splits
    if dataset is None and input is not None and raw_dir is None and split is None:
        return {"test": read_data(input, options)}
    raise InputError("Give either dataset (with split and raw_dir, if any) or input.")


def _class_splits(
    source: Any, raw_dir: PathLike | None, options: dict[str, Any]
) -> dict[str, Examples]:
    """Keeps a dataset's splits if each has classes of its own, and otherwise makes such splits."""
    if isinstance(source, str) and source in DATASETS:
        return load_dataset(source, raw_dir)
    opened, info = _open(source, raw_dir)
    splits = {name: _read(rows, info, options) for name, rows in opened.items()}
    splits = {name: examples for name, examples in splits.items() if examples.texts}
    whole = functools.reduce(operator.add, splits.values(), Examples([], []))
    are_apart = sum(len(examples.classes) for examples in splits.values()) == len(whole.classes)
    if are_apart and {"train", "test"} <= splits.keys():
        return splits
    splits = split_classes(whole)
    notify(
        f"The classes of {describe(source) or 'the data'} are dealt into three splits. "
        f"Those for testing are {listed(splits['test'].classes)}."
    )
    return splits


def _unseen(
    datasets: list[dict[str, Examples]], splits: dict[str, Examples], split: str
) -> Examples:
    """Returns a dataset's split, less the texts that another dataset holds out from it."""
    later = SPLITS[SPLITS.index(split) + 1 :]
    others = [other for other in datasets if other is not splits]
    held_out = {
        text for other in others for name in other.keys() & later for text in other[name].texts
    }
    examples = splits[split]
    rows = [row for row, text in enumerate(examples.texts) if text not in held_out]
    if count := len(examples.texts) - len(rows):
        notify(f"Left out {count:,} {split} texts that another dataset validates or tests on.")
    return examples.at(rows)


def _open(source: Any, raw_dir: PathLike | None) -> tuple[dict[str, Any], Any]:
    """Returns each split's unread data, and TFDS's description of it if there is one."""
    if _is_path(source) and _names_object(source):
        source = _named_object(source, raw_dir)
    if sources.is_builder(source):
        splits, info = sources.prepared_splits(source), source.info
    else:
        splits = source if isinstance(source, dict) and source else {"all": source}
        info = None
    return {_SPLIT_NAMES.get(name, str(name)): rows for name, rows in splits.items()}, info


def _named_object(name: str, raw_dir: PathLike | None) -> Any:
    if name.startswith(_TFDS):
        return sources.find_builder(name.removeprefix(_TFDS), raw_dir)
    try:
        named = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{name!r} cannot be imported: {error}. Is it on PYTHONPATH?") from error
    return named() if callable(named) else named


def _read(source: Any, info: Any, options: dict[str, Any]) -> Examples:
    if _is_path(source):
        return _read_file(source, options)
    if info or sources.is_data_source(source):
        columns = Columns.take(dict(options))
        if columns.tag_columns:
            raise InputError("A data source has one label_column.")
        info = info or getattr(source, "dataset_info", None)
        return sources.read_rows(source, info, columns.text, columns.text_pair, columns.label)
    if not isinstance(source, tuple | list) or len(source) != 2:
        raise InputError(
            "Give the data as a file's path, as (texts, labels), as a TFDS builder or data "
            "source, or as a list of these."
        )
    return as_examples(*source)


def _read_file(path: PathLike, options: dict[str, Any], most: int = 0, seed: int = 0) -> Examples:
    columns, form = Columns.take(dict(options)), FileFormat.take(dict(options))
    choose = functools.partial(thin, most=most, seed=seed)
    return read_examples(path, columns, form, choose=choose)[0]


def _pick(splits: Mapping[str, Any], split: str) -> Any:
    if split not in splits:
        raise InputError(f"The data has no {split} split. It has {listed(splits)}.")
    return splits[split]


def _several(data: Any) -> list[Any]:
    """Tells a list of sources from one source, such as `(texts, labels)`."""

    def is_source(item: Any) -> bool:
        is_pair = isinstance(item, tuple | list) and len(item) == 2
        if is_pair and all(hasattr(part, "__len__") and not _is_path(part) for part in item):
            return True
        return _is_path(item) or sources.is_builder(item) or sources.is_data_source(item)

    is_list = isinstance(data, tuple | list) and data and all(map(is_source, data))
    return list(data) if is_list else [data]


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _names_object(name: PathLike) -> bool:
    if not isinstance(name, str) or os.path.exists(name):
        return False
    return name.startswith(_TFDS) or bool(_MODULE_NAME.fullmatch(name))
