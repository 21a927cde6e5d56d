"""Reads a task's file from a local folder, or makes it from downloads, checks it and keeps it."""

import csv
import functools
import hashlib
import io
import json
import random
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from experiments.classifier.suite_sources import SOURCES, Parts, Row
from metaprompter_jax.data.downloads import fetch, keep
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.errors import InputError
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.storage.locations import cache_folder
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.labelled import read_examples, read_labelled

TAG_SETS = ["goemotions", "nlupp_hotels"]
MOST_TRAINING_ROWS = 6000
SUMS = Path(__file__).with_name("suite_files.sha256")
"""The SHA-256 of each file that the figures were measured on, as `sha256sum` writes them."""
RECORDED_ROWS = Path(__file__).with_name("suite_rows.npz")
"""Each row's `digest`, in order, for the files whose rows `_drawn` is not known to give."""


def suite_file(name: str, file: str, raw_dir: str | None) -> Examples:
    """Reads `raw_dir/suite/NAME/FILE.csv`. With no `raw_dir`, makes that file from downloads."""
    if raw_dir is not None:
        return _read(name, Path(raw_dir, "suite", name, f"{file}.csv"))
    if f"{name}/{file}.csv" not in _sums():
        raise InputError(f"suite/{name}/{file}.csv has no download. Give it under --raw_dir.")
    path = cache_folder("raw") / "suite" / name / f"{file}.csv"
    if path.is_file() and _is_pinned(name, file, path.read_bytes()):
        return _read(name, path)
    files = _download(name)
    for part, data in files.items():
        keep(path.with_stem(part), data)
    # Not from the cache, which may be read-only.
    with tempfile.TemporaryDirectory() as scratch:
        (copy := Path(scratch, path.name)).write_bytes(files[file])
        return _read(name, copy)


def digest(row: Row) -> bytes:
    """Names a row in 5 bytes. Among 43,000 rows, another shares them once in 25 million times."""
    return hashlib.sha256(json.dumps(row).encode()).digest()[:5]


def _read(name: str, path: Path) -> Examples:
    form = FileFormat(quoting="standard")
    if name not in TAG_SETS:
        return read_examples(path, form=form)[0]
    columns = Columns(label_separator="|", empty_is_no_tag=True)
    texts, labels, _ = read_labelled(path, columns, form, tags=True)
    return Examples(texts, list(map(tuple, labels)), tagged=True)


def _download(name: str) -> dict[str, bytes]:
    """Makes all of a task's files, each of which has passed its check."""
    folder = f"suite/{name}/"
    advice = f"To use other files, point --raw_dir at a folder with {folder}."
    try:
        published = SOURCES[name].read(functools.partial(fetch, file=folder))
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(
            f"The download of {name} is not in its publisher's format ({error!r:.200}). {advice}"
        ) from error
    files = _files(name, published)
    for file, data in files.items():
        if not _is_pinned(name, file, data):
            raise InputError(
                f"{folder}{file}.csv, as made from the download, fails its SHA-256 check: the "
                f"figures were measured on other rows. {advice}"
            )
    return files


def _files(name: str, published: Parts) -> dict[str, bytes]:
    parts = {
        part: [tuple(map(str.strip, row)) for row in rows if row[0].strip()]
        for part, rows in published.items()
    }
    tables = _drawn(parts, SOURCES[name].test) | _recorded(name, parts)
    return {file: _as_csv(rows) for file, rows in tables.items()}


def _drawn(parts: Parts, test_size: int) -> Parts:
    """Shuffles and caps the rows. No training text is repeated, or is among the test rows.

    Any further parts are published few-shot splits, and stay as they are.
    """
    others = dict(parts)
    if "all" in parts:
        rows = _shuffled(_unique(others.pop("all")))
        train, test = rows[test_size:], rows[:test_size]
    else:
        train, test = _shuffled(_unique(others.pop("train"))), others.pop("test")
    test = _shuffled(test)[:test_size]
    tested = set(map(_key, test))
    train = [row for row in train if _key(row) not in tested][:MOST_TRAINING_ROWS]
    return {"train": train, "test": test} | others


def _recorded(name: str, parts: Parts) -> Parts:
    """Picks the rows on record. One that is missing is left for the SHA-256 check to report."""
    with np.load(RECORDED_ROWS) as record:
        files = {file: record.get(f"{name}/{file}") for file in ("train", "test")}
    known = {digest(row): row for rows in parts.values() for row in rows}
    return {
        file: [known[wanted] for wanted in map(bytes, digests) if wanted in known]
        for file, digests in files.items()
        if digests is not None
    }


def _key(row: Row) -> tuple[str, ...]:
    return tuple(" ".join(text.lower().split()) for text in row[:-1])


def _unique(rows: list[Row]) -> Iterable[Row]:
    """Keeps the last of each repeated text, in the place of the first."""
    return {_key(row): row for row in rows}.values()


def _shuffled(rows: Iterable[Row]) -> list[Row]:
    random.Random(0).shuffle(shuffled := list(rows))
    return shuffled


def _as_csv(rows: list[Row]) -> bytes:
    has_pairs = any(len(row) == 3 for row in rows)
    header = ("text", "text_pair", "label") if has_pairs else ("text", "label")
    csv.writer(table := io.StringIO()).writerows([header, *rows])
    return table.getvalue().encode()


def _sums() -> dict[str, str]:
    return {file: sha256 for sha256, file in map(str.split, SUMS.read_text().splitlines())}


def _is_pinned(name: str, file: str, data: bytes) -> bool:
    return hashlib.sha256(data).hexdigest() == _sums()[f"{name}/{file}.csv"]
