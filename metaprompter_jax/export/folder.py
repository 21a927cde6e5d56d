"""Writes a classifier as a folder that runs without this package."""

import contextlib
import importlib.resources
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metaprompter_jax import __version__, storage
from metaprompter_jax.errors import InputError, listed, require_extra
from metaprompter_jax.interrupts import interruptible, raise_lost_interrupt
from metaprompter_jax.outputs import PathLike, replacing, scratch_folder

if TYPE_CHECKING:
    from metaprompter_jax.auto.classifier import FittedAuto
    from metaprompter_jax.estimators.predictor import Predictor


def export_classifier(
    estimator: "Predictor", folder: PathLike, int8: bool = False
) -> dict[str, Any]:
    """As `Predictor.export`."""
    place = check_target(folder)
    # These need the optional packages, or JAX.
    from metaprompter_jax.auto.classifier import FittedAuto
    from metaprompter_jax.deploy.runtime import MANIFEST
    from metaprompter_jax.export.agreement import check_export

    if not isinstance(fitted := estimator._ready(), FittedAuto):
        method = "Word-in-Context" if estimator.task == "wic" else f"method={estimator.method_!r}"
        raise InputError(f"{method} cannot be exported. Only method='auto' and its students can.")
    with interruptible(), _made(place), replacing(place / MANIFEST) as manifest:
        with scratch_folder(place) as scratch:
            fields = _write_parts(estimator, fitted, scratch, bool(int8))
            _write_json(scratch / MANIFEST, fields)
            fields["check"] = check_export(estimator, fitted, scratch, bool(int8))
            raise_lost_interrupt()
            _move(scratch, place, fields)
        _write_json(manifest, fields)
    return fields["check"]


def check_target(folder: PathLike) -> Path:
    """Refuses all but a new folder, an empty one and an earlier export, before any work."""
    require_extra("export", "onnx", "onnxruntime")
    from metaprompter_jax.deploy.runtime import MANIFEST, read_manifest

    place = storage.as_path(folder)
    if storage.is_remote(folder):
        raise InputError(f"{folder} is in a bucket. Export to a local folder, and copy that.")
    if not place.exists():
        return place
    if not place.is_dir():
        raise InputError(f"{place} is a file. An export is a folder.")
    if storage.is_saved_folder(place):
        raise InputError(f"{place} holds a saved classifier or pool. Choose a new or empty folder.")
    if (place / MANIFEST).exists():
        read_manifest(place)
    elif others := sorted(entry.name for entry in place.iterdir() if entry.name[0] != "."):
        raise InputError(
            f"{place} holds something other than an export ({listed(others, 3)}). "
            "Choose a new or empty folder."
        )
    return place


def _write_parts(
    estimator: "Predictor", fitted: "FittedAuto", folder: Path, int8: bool
) -> storage.Fields:
    """Gives the manifest."""
    from metaprompter_jax.deploy.runtime import FORMAT_VERSION
    from metaprompter_jax.export.bundle import python_files
    from metaprompter_jax.export.exporters import exporter_for
    from metaprompter_jax.export.head import head_graph, weighted_inputs

    weighted, sources, columns = weighted_inputs(fitted), {}, {}
    exporters = {name: exporter_for(name, fitted.sources[name]) for name in weighted}
    for name, exporter in exporters.items():
        part = exporter(fitted.sources[name], weighted[name], int8)
        sources[name], columns[name] = part.write(folder, name), part.columns
    head_graph(fitted, columns).save(folder / "head.onnx")
    for name, text in python_files().items():
        (folder / name).write_text(text, encoding="utf-8")
    for file in (importlib.resources.files("metaprompter_jax.export") / "shipped").iterdir():
        (folder / file.name).write_bytes(file.read_bytes())
    return {
        "kind": "export",
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "files": sorted(file.name for file in folder.iterdir()),
        "labels": estimator.classes_.tolist(),
        "takes_pairs": estimator.takes_pairs_,
        "clean": bool(getattr(estimator, "clean", False)),
        "min_confidence": estimator.min_confidence_,
        "rule": fitted.rule.stored(),
        "sources": sources,
    }


def _move(scratch: Path, place: Path, fields: storage.Fields) -> None:
    """File by file, since the folder may be a mount, or have the user's own files too."""
    from metaprompter_jax.deploy.runtime import MANIFEST, read_manifest

    earlier = read_manifest(place).get("files", []) if (place / MANIFEST).exists() else []
    # Should this be cut short, the mixture does not load, and the next export replaces it.
    mark = {key: fields[key] for key in ("kind", "format_version")}
    _write_json(scratch / MANIFEST, mark | {"files": [*earlier, *fields["files"]]})
    for name in (MANIFEST, *fields["files"]):
        (scratch / name).replace(place / name)
    for entry in place.iterdir():
        if entry.name in earlier and entry.name not in fields["files"]:
            entry.unlink()


def _write_json(path: Path, fields: storage.Fields) -> None:
    path.write_text(json.dumps(fields, indent=2, default=lambda x: x.item()) + "\n", "utf-8")


@contextlib.contextmanager
def _made(place: Path) -> Iterator[None]:
    """The folders that this makes go again if the block fails."""
    new = [folder for folder in (place, *place.parents) if not folder.exists()]
    place.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):
            for folder in new:
                folder.rmdir()
        raise
