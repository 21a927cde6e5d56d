"""Writes a classifier as a folder that runs without this package."""

import contextlib
import importlib.resources
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from metaprompter_jax.errors import InputError, listed, require_extra
from metaprompter_jax.interrupts import interruptible, raise_lost_interrupt
from metaprompter_jax.runtime.manifest import FORMAT_VERSION, MANIFEST, read_manifest, sha256
from metaprompter_jax.storage import folders
from metaprompter_jax.storage.folders import Fields
from metaprompter_jax.storage.outputs import PathLike, scratch_folder
from metaprompter_jax.version import __version__

# The name that `predict.py` knows the copy of `runtime` by.
_RUNTIME = "metaprompter_runtime"


def write_export(
    place: Path, write_models: Callable[[Path], Fields], check: Callable[[Path], Fields]
) -> Fields:
    """Builds an export aside, moves it to `place` if `check` passes it, and gives the check.

    `write_models` writes into a folder, and gives the classifier's entries in the manifest.
    """
    with interruptible(), _made(place), scratch_folder(place) as scratch:
        manifest = {
            "kind": "export",
            "format_version": FORMAT_VERSION,
            "written_by": __version__,
            **write_models(scratch),
            "sha256": {file.name: sha256(file) for file in sorted(scratch.iterdir())},
        }
        _copy("export/shipped", scratch)
        _copy("runtime", scratch / _RUNTIME)
        files = _files(scratch)
        _write_manifest(scratch, manifest | {"files": files})  # The check opens the folder.
        report = check(scratch)
        _write_manifest(scratch, manifest | {"files": files, "check": report})
        earlier = read_manifest(place).get("files", []) if (place / MANIFEST).exists() else []
        stale = set(earlier).intersection(_files(place)).difference(files)
        raise_lost_interrupt()
        try:
            _move(scratch, place, files, stale)
        except (KeyboardInterrupt, SystemExit):
            _move(scratch, place, files, stale)  # Half of each export would not load.
            raise
    return report


def check_target(folder: PathLike) -> Path:
    """Refuses all but a new folder, an empty one and an earlier export, before any work."""
    require_extra("export", "onnx", "onnxruntime")
    place = folders.as_path(folder)
    if folders.is_remote(folder):
        raise InputError(f"{folder} is in a bucket. Export to a local folder, and copy that.")
    if not place.exists():
        return place
    if not place.is_dir():
        raise InputError(f"{place} is a file. An export is a folder.")
    if folders.is_saved_folder(place):
        raise InputError(f"{place} holds a saved classifier or pool. Choose a new or empty folder.")
    if (place / MANIFEST).exists():
        read_manifest(place)
    elif others := sorted(entry.name for entry in place.iterdir() if entry.name[0] != "."):
        raise InputError(
            f"{place} holds something other than an export ({listed(others, 3)}). "
            "Choose a new or empty folder."
        )
    return place


def _copy(package_folder: str, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for file in (importlib.resources.files("metaprompter_jax") / package_folder).iterdir():
        if file.is_file():
            (target / file.name).write_bytes(file.read_bytes())


def _files(folder: Path) -> list[str]:
    paths = [*folder.glob("*"), *folder.glob(f"{_RUNTIME}/*")]
    return sorted(path.relative_to(folder).as_posix() for path in paths if path.is_file())


def _move(scratch: Path, place: Path, files: Iterable[str], stale: Iterable[str]) -> None:
    """Moves the files not yet moved, singly: `place` may be a mount, or have the user's files too.

    The manifest goes first, so that after a kill the mixture is refused, and can be replaced.
    """
    for name in stale:
        (place / name).unlink(missing_ok=True)
    for name in (MANIFEST, *files):
        (place / name).parent.mkdir(exist_ok=True)
        if (scratch / name).exists():
            (scratch / name).replace(place / name)


def _write_manifest(folder: Path, manifest: Fields) -> None:
    content = json.dumps(manifest, indent=2, default=lambda scalar: scalar.item())
    (folder / MANIFEST).write_text(content + "\n", "utf-8")


@contextlib.contextmanager
def _made(place: Path) -> Iterator[None]:
    """Makes a folder and its parents, and removes them again if the block fails."""
    new = [folder for folder in (place, *place.parents) if not folder.exists()]
    place.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):
            for folder in new:
                folder.rmdir()
        raise
