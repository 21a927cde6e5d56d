"""Saved folders: one JSON manifest that names one safetensors file.

The arrays go to a file named after their hash, and the manifest is then swapped in by one rename.
Wherever a save is interrupted, the folder still holds a whole old version or a whole new one.
"""

import contextlib
import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath

from metaprompter_jax import __version__
from metaprompter_jax.errors import InputError, listed

FORMAT_VERSIONS = {"pool": 1, "run": 1, "classifier": 2}
PathLike = str | os.PathLike[str]
Arrays = dict[str, np.ndarray]
Fields = dict[str, Any]
"""Plain values, which JSON can hold."""

# What else each kind of save writes before its manifest.
_COMPANIONS = {
    "pool": r"metrics\.jsonl|learning_curve\.png|run\.json|checkpoints|tensorboard",
    "classifier": r"classifier-model-[0-9a-f]{16}",
}


def grouped(**groups: Mapping[str, Any]) -> Arrays:
    """Several parts' arrays together, each name after its part's."""
    return {f"{part}.{name}": x for part, own in groups.items() for name, x in own.items()}


def group(arrays: Arrays, part: str) -> Arrays:
    prefix = f"{part}."
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}


def is_remote(path: PathLike) -> bool:
    return os.fspath(path).startswith("gs://")


def as_path(path: PathLike) -> Any:
    """A `pathlib.Path`, or its like for a bucket."""
    return epath.Path(path) if is_remote(path) else Path(path)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that becomes `path` only if the block succeeds."""
    if is_remote(path):
        yield path  # An object in a bucket appears whole or not at all.
        return
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def check_target(folder: PathLike, kind: str) -> None:
    """Refuses a place that holds anything but an earlier, or an interrupted, save of this kind."""
    place = as_path(folder)
    if not place.exists():
        return
    if not place.is_dir():
        raise InputError(f"{place} is a file. A {kind} is saved as a folder.")
    if (place / f"{kind}.json").exists():
        read_manifest(place, kind)
        return
    ours = re.compile(rf"\..*|{_arrays_pattern(kind)}|{_COMPANIONS[kind]}")
    if others := sorted(entry.name for entry in place.iterdir() if not ours.fullmatch(entry.name)):
        raise InputError(
            f"{place} holds something other than a {kind} ({listed(others, 3)}). "
            "Choose a new or empty folder."
        )


def save(folder: PathLike, kind: str, fields: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    """Writes `<kind>.json` and `<kind>-<hash>.safetensors`, replacing an earlier save."""
    place = as_path(folder)
    data = safetensors.numpy.save({name: np.ascontiguousarray(a) for name, a in arrays.items()})
    name = _arrays_name(kind, data)
    place.mkdir(parents=True, exist_ok=True)
    with replacing(place / name) as scratch:
        scratch.write_bytes(data)
    write_manifest(place, kind, {"arrays": name, **fields})
    for entry in place.iterdir():
        if entry.name != name and re.fullmatch(_arrays_pattern(kind), entry.name):
            entry.unlink()


@contextlib.contextmanager
def opened(folder: PathLike, kind: str) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """Yields the manifest and arrays. A field that the block finds missing counts as damage."""
    place = as_path(folder)
    manifest = read_manifest(place, kind)
    try:
        path = place / manifest["arrays"]
        if not path.is_file():
            raise InputError(f"{path} is missing, so the {kind} cannot be loaded.")
        data = path.read_bytes()
        if _arrays_name(kind, data) != path.name:
            raise InputError(f"{path} is damaged or cut short.")
        yield manifest, safetensors.numpy.load(data)
    except (KeyError, TypeError) as error:
        raise InputError(f"{place / kind}.json is damaged: bad or missing field {error}") from error


def write_manifest(folder: Path, kind: str, fields: Mapping[str, Any]) -> None:
    header = {"kind": kind, "format_version": FORMAT_VERSIONS[kind], "written_by": __version__}
    with replacing(folder / f"{kind}.json") as scratch:
        scratch.write_text(json.dumps({**header, **fields}, indent=2) + "\n", encoding="utf-8")


def read_manifest(folder: Path, kind: str) -> dict[str, Any]:
    path = folder / f"{kind}.json"
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give the folder that the {kind} was saved as.")
    if not path.is_file():
        raise InputError(f"{folder} is not a saved {kind}: {path} is missing.")
    try:
        manifest = json.loads(path.read_text(encoding="utf-8"))
        newer = manifest["format_version"] > FORMAT_VERSIONS[kind]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, cut short or not a saved {kind}.") from error
    if newer:
        raise InputError(
            f"{path} has format version {manifest['format_version']}, and this release reads "
            f"up to {FORMAT_VERSIONS[kind]}. Upgrade metaprompter_jax."
        )
    return manifest


def _arrays_name(kind: str, data: bytes) -> str:
    return f"{kind}-{hashlib.sha256(data).hexdigest()[:16]}.safetensors"


def _arrays_pattern(kind: str) -> str:
    return rf"{kind}-[0-9a-f]{{16}}\.safetensors"
