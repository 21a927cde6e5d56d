"""Writes a classifier as a folder that runs without this package."""

import contextlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from metaprompter_jax.errors import InputError, listed, require_extra
from metaprompter_jax.interrupts import interruptible, raise_lost_interrupt
from metaprompter_jax.runtime.manifest import FORMAT_VERSION, MANIFEST, read_manifest, sha256
from metaprompter_jax.storage import folders
from metaprompter_jax.storage.folders import Fields
from metaprompter_jax.storage.outputs import PathLike, scratch_folder
from metaprompter_jax.version import __version__

# The name that `predict.py` knows its copy of this package by, and what that copy holds.
_RUNTIME = "metaprompter_runtime"
_MODULES = ("runtime/*", "serving/*", "errors", "escaping", "interrupts", "version")
_PACKAGE = Path(__file__).parents[1]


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
        _copy_code(scratch)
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


def copy_export(source: Path, place: Path, min_confidence: float | None) -> None:
    """Writes an export again with another threshold, and with today's code around its models."""
    manifest = read_manifest(source)
    manifest.update(min_confidence=min_confidence, written_by=__version__)

    def copy_models(folder: Path) -> Fields:
        for name in (Path(name).name for name in manifest["files"]):
            if name.endswith((".onnx", ".data", ".npz", "tokenizer.json")):
                shutil.copyfile(source / name, folder / name)
        return manifest

    with folders.reporting_damage(source, "export"):
        write_export(place, copy_models, check=lambda folder: manifest["check"])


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


def _copy_code(target: Path) -> None:
    for file in filter(Path.is_file, (_PACKAGE / "export/shipped").iterdir()):
        shutil.copyfile(file, target / file.name)
    for file in (file for pattern in _MODULES for file in _PACKAGE.glob(f"{pattern}.py")):
        copy = target / _RUNTIME / file.relative_to(_PACKAGE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    (target / _RUNTIME / "__init__.py").touch()


def _files(folder: Path) -> list[str]:
    paths = [*folder.glob("*"), *folder.glob(f"{_RUNTIME}/**/*.py")]
    return sorted(path.relative_to(folder).as_posix() for path in paths if path.is_file())


def _move(scratch: Path, place: Path, files: Iterable[str], stale: Iterable[str]) -> None:
    """Moves the files not yet moved, singly: `place` may be a mount, or have the user's files too.

    The manifest goes first, so that after a kill the mixture is refused, and can be replaced.
    """
    for name in stale:
        (place / name).unlink(missing_ok=True)
    for name in (MANIFEST, *files):
        (place / name).parent.mkdir(parents=True, exist_ok=True)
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
