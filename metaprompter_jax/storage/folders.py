"""Saved folders: one JSON manifest that names one safetensors file.

The arrays go to a file named after their hash, and the manifest is then swapped in by one rename.
Wherever a save is interrupted, the folder still holds a whole old version or a whole new one.
Saves take turns, and a load waits for a save. A folder may come from a stranger, so its manifest
can name nothing but the folder's own parts.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath

from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.interrupts import raise_lost_interrupt
from metaprompter_jax.storage.derived import derived
from metaprompter_jax.storage.outputs import PathLike, atomic_write
from metaprompter_jax.version import __version__

FORMAT_VERSIONS = {"pool": 2, "run": 1, "classifier": 3}
Arrays = dict[str, np.ndarray]
Fields = dict[str, Any]
"""Plain values, which JSON can hold."""

MODEL_COPY = r"classifier-model-[0-9a-f]{16}"
# What else each kind of save writes before its manifest.
_COMPANIONS = {
    "pool": r"metrics\.jsonl|learning_curve\.png|run\.json|checkpoints|tensorboard",
    "classifier": MODEL_COPY,
}


class _Damaged(InputError):
    pass


def grouped(**groups: Mapping[str, Any]) -> Arrays:
    """Joins several parts' arrays, each under the name `part.name`."""
    return {f"{part}.{name}": groups[part][name] for part in groups for name in groups[part]}


def group(arrays: Arrays, part: str) -> Arrays:
    prefix = f"{part}."
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def is_remote(path: PathLike) -> bool:
    return os.fspath(path).startswith("gs://")


def check_path(name: str, value: object) -> None:
    if not isinstance(value, str | os.PathLike) or "\0" in os.fsdecode(value):
        raise InputError(f"{name} must be a name or a path, not {value!r:.60}.")


def as_path(path: PathLike) -> Any:
    """Returns a `pathlib.Path`, or its like for a bucket."""
    check_path("folder", path)
    return epath.Path(path) if is_remote(path) else Path(path)


def check_target(folder: PathLike, kind: str) -> None:
    """Refuses a folder that holds anything but an earlier, or an interrupted, save of this kind."""
    root = as_path(folder)
    if not root.exists():
        return
    if not root.is_dir():
        raise InputError(f"{root} is a file. A {kind} is saved as a folder.")
    if _earlier_manifest(root, kind):
        return
    ours = re.compile(rf"\..*|{kind}\.json|{_arrays_pattern(kind)}|{_COMPANIONS[kind]}")
    if others := sorted(entry.name for entry in root.iterdir() if not ours.fullmatch(entry.name)):
        raise InputError(
            f"{root} holds something other than a {kind} ({listed(others, 3)}). "
            "Choose a new or empty folder."
        )


def save(
    folder: PathLike,
    kind: str,
    fields: Mapping[str, Any],
    arrays: Mapping[str, Any],
    copy_models: Callable[[Path], Fields] = lambda folder: {},
) -> None:
    """Writes `<kind>.json` and `<kind>-<hash>.safetensors`, replacing an earlier save.

    `copy_models` may write folders beside them, and gives the fields that name those.
    """
    root = as_path(folder)
    tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    root.mkdir(parents=True, exist_ok=True)
    with _locked(root, for_saving=True) as is_alone:
        check_target(root, kind)
        earlier = _named_parts(_earlier_manifest(root, kind))
        # With no lock, another save may be about to delete a file of the same contents.
        data = safetensors.numpy.save(tensors, None if is_alone else {"save": uuid.uuid4().hex})
        manifest = {"arrays": _arrays_name(kind, data), **fields, **copy_models(root)}
        _write(root / manifest["arrays"], data)
        raise_lost_interrupt()
        write_manifest(root, kind, manifest)
        for entry in root.iterdir():
            is_part = re.fullmatch(f"{_arrays_pattern(kind)}|{MODEL_COPY}", entry.name)
            is_ours = is_alone or entry.name in earlier
            if is_part and is_ours and entry.name not in _named_parts(manifest):
                remove(entry)


@contextlib.contextmanager
def opened(folder: PathLike, kind: str) -> Iterator[tuple[Fields, Arrays]]:
    """Yields the manifest and arrays, while no save can change them."""
    root = as_path(folder)
    with _locked(root, for_saving=False), reporting_damage(root, kind):
        yield _read(root, kind)


@contextlib.contextmanager
def reporting_damage(folder: Path, kind: str) -> Iterator[None]:
    """Reports a field of the manifest that the block cannot use as damage."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        message = f"{folder / kind}.json is damaged: bad or missing field {error}"
        raise InputError(message) from error


def part(folder: Path, kind: str, name: object, pattern: str) -> Path:
    """Returns the path of a file or folder that the manifest names, if the name fits `pattern`."""
    if not (isinstance(name, str) and re.fullmatch(pattern, name)):
        raise InputError(
            f"{folder / kind}.json names {name!r:.80}, which is no part of a saved {kind}. "
            "It is damaged, or was edited to point outside its folder."
        )
    return folder / name


def remove(path: Path) -> None:
    """Removes a file or a folder. Of a link, it removes only the link itself."""
    if isinstance(path, Path) and path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def is_saved_folder(folder: Path) -> bool:
    for kind in FORMAT_VERSIONS:
        with contextlib.suppress(InputError, OSError):
            if "arrays" in read_manifest(folder, kind):
                return True
    return False


def write_manifest(folder: Path, kind: str, fields: Mapping[str, Any]) -> None:
    header = {"kind": kind, "format_version": FORMAT_VERSIONS[kind], "written_by": __version__}
    text = json.dumps({**header, **fields}, indent=2, default=_plain) + "\n"
    _write(folder / f"{kind}.json", text.encode())


def read_manifest(folder: Path, kind: str) -> Fields:
    path = folder / f"{kind}.json"
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give the folder that the {kind} was saved as.")
    if not path.is_file() and (folder / "export.json").is_file():
        raise InputError(f"{folder} is an export. Run its predict.py, or serve it.")
    if not path.is_file():
        raise InputError(f"{folder} is not a saved {kind}: {path} is missing.")
    try:
        manifest = json.loads(path.read_text(encoding="utf-8-sig"))
        newer = manifest["format_version"] > FORMAT_VERSIONS[kind]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise _Damaged(f"{path} is damaged, cut short or not a saved {kind}.") from error
    if newer:
        raise InputError(
            f"{path} has format version {manifest['format_version']}, and this release reads "
            f"up to {FORMAT_VERSIONS[kind]}. Upgrade metaprompter_jax."
        )
    return manifest


def _earlier_manifest(root: Path, kind: str) -> Fields:
    """Reads the manifest that a save would replace. A damaged one beside our arrays is none."""
    if not (root / f"{kind}.json").exists():
        return {}
    try:
        return read_manifest(root, kind)
    except _Damaged:
        if any(re.fullmatch(_arrays_pattern(kind), entry.name) for entry in root.iterdir()):
            return {}
        raise


def _read(root: Path, kind: str) -> tuple[Fields, Arrays]:
    manifest = read_manifest(root, kind)
    path = part(root, kind, manifest["arrays"], _arrays_pattern(kind))
    data = None
    with contextlib.suppress(FileNotFoundError):
        data = path.read_bytes() if path.is_file() else None
    if data is None:
        if read_manifest(root, kind)["arrays"] != path.name:
            return _read(root, kind)  # Where there are no locks, a save may come in between.
        raise InputError(f"{path} is missing, so the {kind} cannot be loaded.")
    with contextlib.suppress(safetensors.SafetensorError):
        if derived(f"{kind} arrays", [path], lambda: _arrays_name(kind, data)) == path.name:
            return manifest, safetensors.numpy.load(data)
    raise InputError(f"{path} is damaged or cut short.")


def _write(path: Path, data: bytes) -> None:
    # A link here may be a stranger's, or lead into a store of old versions: it is not followed.
    is_link = isinstance(path, Path) and path.is_symlink()
    target = path.with_name(f".{uuid.uuid4().hex}") if is_link else path
    with atomic_write(target) as scratch:
        as_path(scratch).write_bytes(data)
    if is_link:
        target.replace(path)


@contextlib.contextmanager
def _locked(root: Path, for_saving: bool) -> Iterator[bool]:
    """Yields whether the folder is held. Buckets, Windows and some network disks cannot do it.

    The lock is on the folder itself, so it leaves no file and works where that is read-only.
    """
    with contextlib.ExitStack() as stack:
        is_held = False
        if sys.platform != "win32" and isinstance(root, Path):
            import fcntl

            with contextlib.suppress(OSError):
                handle = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, handle)
                fcntl.flock(handle, fcntl.LOCK_EX if for_saving else fcntl.LOCK_SH)
                is_held = True
        yield is_held


def _named_parts(manifest: Fields) -> set[str]:
    return {str(value) for key, value in manifest.items() if key == "arrays" or "_folder" in key}


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value.tolist()


def _arrays_name(kind: str, data: bytes) -> str:
    return f"{kind}-{hashlib.sha256(data).hexdigest()[:16]}.safetensors"


def _arrays_pattern(kind: str) -> str:
    return rf"{kind}-[0-9a-f]{{16}}\.safetensors"
