"""Reads labelled texts from TFDS builders and data sources, with no TensorFlow."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from metaprompter_jax.data.examples import Examples, as_examples
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.runtime.texts import is_empty
from metaprompter_jax.storage.folders import PathLike

Builder = Any
"""A `tfds.core.DatasetBuilder`. TFDS is slow to import, so only those who use it do."""
Row = Mapping[str, Any]


def is_builder(given: object) -> bool:
    tfds = sys.modules.get("tensorflow_datasets")
    return tfds is not None and isinstance(given, tfds.core.DatasetBuilder)


def is_data_source(given: Any) -> bool:
    """Says whether `given[i]` is a row that maps the features' names to their values."""
    with contextlib.suppress(LookupError, TypeError):
        return len(given) > 0 and isinstance(given[0], Mapping)
    return False


def find_builder(name: str, data_dir: PathLike | None) -> Builder:
    """Opens a dataset that TFDS has prepared. Only the files in `data_dir` are consulted."""
    from tensorflow_datasets.core import read_only_builder, registered

    try:
        return read_only_builder.builder_from_files(name, data_dir=data_dir)
    except (registered.DatasetNotFoundError, ValueError) as error:
        raise InputError(f"TFDS cannot open {name!r}. Is raw_dir its data_dir? {error}") from error


def prepared_splits(builder: Builder) -> dict[str, Iterable[Row]]:
    """Returns each split's rows, after preparing the builder if it has no files yet."""
    import tensorflow_datasets as tfds

    sequential = (None, tfds.core.FileFormat.TFRECORD)
    if not builder.is_prepared():
        # TFDS's default format cannot be written without TensorFlow.
        builder.download_and_prepare(
            file_format="array_record" if builder.info.file_format in sequential else None,
            download_config=tfds.download.DownloadConfig(try_download_gcs=False),
        )
    info = builder.info
    if info.file_format not in sequential:
        return builder.as_data_source()
    return {
        name: map(info.features.deserialize_example_np, _tf_records(split.filepaths))
        for name, split in info.splits.items()
    }


def read_rows(
    rows: Iterable[Row],
    info: Any,
    text_columns: Sequence[str] = (),
    pair_column: str | None = None,
    label_column: str | None = None,
) -> Examples:
    """Reads the rows that have a text and a label. `info` is their `DatasetInfo`, or None."""
    features = info.features if info else {}
    # By its type's name, since a Sequence of ClassLabels has a ClassLabel's attributes too.
    names = {
        key: kind.names for key, kind in features.items() if type(kind).__name__ == "ClassLabel"
    }
    texts: list[Any] = []
    labels, index = [], -1
    for index, row in enumerate(rows):
        if index == 0:
            text_columns, pair_column, label_column = _columns(
                row, info, list(names), text_columns, pair_column, label_column
            )
        try:
            text: Any = "\n".join(filter(None, (_plain(row[key]) for key in text_columns)))
            text = (text, _plain(row[pair_column])) if pair_column else text
            label = _plain(row[str(label_column)])
        except (KeyError, TypeError, UnicodeDecodeError) as error:
            raise InputError(f"Row {index} is not UTF-8 text with a label: {error!r}") from error
        if label_column in names:  # TFDS gives -1 where a label is withheld.
            label = names[label_column][label] if label >= 0 else None
        if label is not None and not is_empty(text):
            texts.append(text)
            labels.append(label)
    if left_out := index + 1 - len(texts):
        notify(f"Left out {left_out:,} of {index + 1:,} rows, which have no text or no label.")
    return as_examples(texts, labels)


def _columns(
    row: Row,
    info: Any,
    class_labels: list[str],
    texts: Sequence[str],
    pair: str | None,
    label: str | None,
) -> tuple[Sequence[str], str | None, str]:
    """Finds the columns that were not named: by type, and then by name or `supervised_keys`."""
    if unknown := [key for key in (*texts, pair, label) if key and key not in row]:
        raise InputError(f"The data has no feature {listed(unknown)}. It has {listed(row)}.")
    supervised = info.supervised_keys if info and info.supervised_keys else (None, None)

    def choose(role: str, candidates: list[str], declared: object) -> str:
        likely = [key for key in (role, declared) if key in candidates] or candidates
        if len(likely) == 1 or (likely and likely[0] == role):
            return str(likely[0])
        raise InputError(
            f"Cannot tell which feature is the {role}. The data has {listed(row)}. "
            f"Choose with --{role}_column."
        )

    if not (pair or texts) and "text_pair" in row:
        pair = "text_pair"
    free = [key for key in row if key not in (*texts, pair, label)]
    strings = [key for key in free if isinstance(row[key], str | bytes) and key != "label"]
    texts = texts or [choose("text", strings, supervised[0])]
    others = [key for key in free if key not in texts]
    label = label or choose("label", class_labels or others, supervised[1])
    if label in (*texts, pair):
        raise InputError(f"The feature {label!r} cannot be both a text and the label.")
    return texts, pair, label


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic | np.ndarray) and not value.ndim else value
    return value.decode() if isinstance(value, bytes) else value


def _tf_records(paths: Iterable[Any]) -> Iterator[bytes]:
    """Yields the records of TFRecord files: each is a length, a checksum, data and a checksum."""
    for path in paths:
        with path.open("rb") as file:
            while header := file.read(12):
                size = int.from_bytes(header[:8], "little")
                if len(record := file.read(size + 4)) < size + 4:
                    raise InputError(f"{path} is cut short. Prepare the dataset again.")
                yield record[:size]
