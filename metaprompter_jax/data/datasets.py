"""Parses the public datasets, from a local folder or from a download."""

import hashlib
import io
import json
import tarfile
from pathlib import Path, PurePosixPath

from metaprompter_jax.data.catalog import Dataset, find_dataset
from metaprompter_jax.data.downloads import cannot_download, fetch, keep
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.data.newsgroups import plain_message
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.storage.folders import PathLike
from metaprompter_jax.storage.locations import cache_folder

RawExamples = list[tuple[int, str]]
"""(class id, text)."""


def load_dataset(name: str, raw_dir: PathLike | None = None) -> dict[str, Examples]:
    """The examples of the `train`, `valid` and `test` classes, labelled by class name."""
    dataset = find_dataset(name)
    if raw_dir is None:
        path = cache_folder("raw") / dataset.file
        rows = _read(path) if path.exists() else _download(dataset, path)
    else:
        path = Path(raw_dir) / dataset.file
        if not path.is_file():
            others = sorted(other.stem for other in path.parent.glob(f"{name}_*.json"))
            advice = f" That folder has the dataset {listed(others)}." if others else ""
            raise InputError(f"raw_dir has no {dataset.file}: {path} is missing.{advice}")
        rows = _read(path)

    names = {i: label for label, i in _class_ids(dataset).items()}
    if odd := sorted({i for i, _ in rows} ^ set(names)):
        raise InputError(f"{path} does not have {name}'s classes: see the ids {listed(odd)}.")
    if dataset.source != name:
        rows = [(i, plain_message(text)) for i, text in rows]
    examples = Examples([text for _, text in rows], [names[i] for i, _ in rows])
    return {split: examples.only(classes) for split, classes in dataset.splits().items()}


def rows_sha256(rows: RawExamples) -> str:
    return hashlib.sha256(json.dumps(sorted(rows)).encode()).hexdigest()


def _class_ids(dataset: Dataset) -> dict[str, int]:
    return {label: i for split in dataset.splits().values() for label, i in split.items()}


def _read(path: Path) -> RawExamples:
    return _parse_lines(path.read_bytes(), str(path))


def _parse_lines(data: bytes, source: str) -> RawExamples:
    rows = []
    for number, line in enumerate(data.splitlines(), 1):
        try:
            if line.strip():
                row = json.loads(line)
                text = row["raw" if "raw" in row else "sentence"]
                if not isinstance(text, str):
                    raise TypeError(text)
                rows.append((int(row["label"]), text))
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise InputError(
                f'{source}, line {number} is not {{"raw": text, "label": class id}}.'
            ) from error
    return rows


def _parse_newsgroups(data: bytes, class_ids: dict[str, int]) -> RawExamples:
    """An archive with a folder for each group and a numbered file for each message."""
    messages = []
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in archive:
            if file := archive.extractfile(member):
                path = PurePosixPath(member.name)
                text = file.read().decode("latin-1")
                messages.append((class_ids[path.parent.name], int(path.name), text))
    return [(label, text) for label, _, text in sorted(messages)]


def _download(dataset: Dataset, path: Path) -> RawExamples:
    rows: RawExamples = []
    for url in dataset.urls:
        data = fetch(url, dataset.file)
        try:
            is_archive = url.endswith(".tar.gz")
            part = (
                _parse_newsgroups(data, _class_ids(dataset))
                if is_archive
                else _parse_lines(data, url)
            )
        except (OSError, EOFError, tarfile.TarError) as error:
            raise cannot_download(url, dataset.file, error) from error
        # Where a dataset comes as folds, a class is repeated whole in each fold that has it.
        seen = {label for label, _ in rows}
        rows += [row for row in part if row[0] not in seen]
    if len(dataset.urls) > 1:
        rows.sort(key=lambda row: row[0])

    if dataset.rows_sha256 is None:
        notify(f"No SHA-256 is on record for {dataset.name}; its address pins a commit.")
    elif rows_sha256(rows) != dataset.rows_sha256:
        raise InputError(f"The download from {dataset.urls[0]} fails its SHA-256 check.")
    lines = "".join(json.dumps({"raw": text, "label": label}) + "\n" for label, text in rows)
    keep(path, lines.encode())
    return rows
