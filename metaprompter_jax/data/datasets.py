"""Parses the public datasets, from a local folder or from a download."""

import hashlib
import io
import json
import tarfile
from pathlib import Path, PurePosixPath

from metaprompter_jax.data.catalog import Dataset, find_dataset
from metaprompter_jax.data.downloads import cannot_download, fetch, keep, parse_lines
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.data.newsgroups import plain_message
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.storage.folders import PathLike
from metaprompter_jax.storage.locations import cache_folder

RawExamples = list[tuple[int, str]]
"""Each example's class id and text."""

_ROW_FORMAT = '{"raw": text, "label": class id}'


def load_dataset(name: str, raw_dir: PathLike | None = None) -> dict[str, Examples]:
    """Loads the examples of the `train`, `valid` and `test` classes, labelled by class name."""
    dataset = find_dataset(name)
    path = (cache_folder("raw") if raw_dir is None else Path(raw_dir)) / dataset.file
    if path.is_file():
        rows = parse_lines(path.read_bytes(), _parse_row, str(path), _ROW_FORMAT)
    elif raw_dir is None:
        rows = _download(dataset, path)
    else:
        others = sorted(other.stem for other in path.parent.glob(f"{name}_*.json"))
        advice = f" That folder has the dataset {listed(others)}." if others else ""
        raise InputError(f"raw_dir has no {dataset.file}: {path} is missing.{advice}")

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


def _parse_row(line: str) -> tuple[int, str]:
    row = json.loads(line)
    if not isinstance(text := row["raw" if "raw" in row else "sentence"], str):
        raise TypeError(text)
    return int(row["label"]), text


def _parse_newsgroups(data: bytes, class_ids: dict[str, int]) -> RawExamples:
    """Parses an archive with a folder for each group and a numbered file for each message."""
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
            if url.endswith(".tar.gz"):
                part = _parse_newsgroups(data, _class_ids(dataset))
            else:
                part = parse_lines(data, _parse_row, url, _ROW_FORMAT)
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
