"""The folder that a classifier is saved as."""

import dataclasses
import shutil
import tempfile
from pathlib import Path
from typing import Any

from metaprompter_jax import storage
from metaprompter_jax.estimators.fitted import Fitted
from metaprompter_jax.models.backbone import Backbone, ModelId, reload_backbone
from metaprompter_jax.models.hub import MODEL_FILES
from metaprompter_jax.settings import Recipe
from metaprompter_jax.storage import PathLike
from metaprompter_jax.text.labels import LabelPieces
from metaprompter_jax.training.pools import pool_from


def save_classifier(
    folder: PathLike, fitted: Fitted, about: dict[str, Any], include_models: bool
) -> None:
    """`about` is the estimator's own description of itself, and is given back on loading."""
    storage.check_target(folder, "classifier")
    fields = {
        "model": dataclasses.asdict(fitted.backbone.id),
        "model_folder": _copy_model(fitted.backbone, Path(folder)) if include_models else None,
        "recipe": dataclasses.asdict(fitted.recipe),
        "classes": fitted.classes,
        "about": about,
    }
    arrays = {
        "features": fitted.features,
        "class_ids": fitted.class_ids,
        "piece_ids": fitted.label_pieces.ids,
        "piece_weights": fitted.label_pieces.weights,
    }
    storage.save(
        folder, "classifier", fields, arrays | (fitted.pool._asdict() if fitted.pool else {})
    )


def load_classifier(folder: PathLike, model: PathLike | None) -> tuple[Fitted, dict[str, Any]]:
    with storage.opened(folder, "classifier") as (fields, arrays):
        if model is None and fields["model_folder"]:
            model = Path(folder, fields["model_folder"])
        fitted = Fitted(
            backbone=reload_backbone(ModelId(**fields["model"]), model),
            recipe=Recipe(**fields["recipe"]),
            pool=pool_from(arrays) if "keys" in arrays else None,
            classes=fields["classes"],
            label_pieces=LabelPieces(arrays["piece_ids"], arrays["piece_weights"]),
            features=arrays["features"],
            class_ids=arrays["class_ids"],
        )
        return fitted, fields["about"]


def _copy_model(backbone: Backbone, folder: Path) -> str:
    """Copies under a name of its own, so that an earlier save stays whole until it is replaced."""
    target = folder / f"classifier-model-{backbone.id.weights_sha256[:16]}"
    if not target.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            copy = Path(scratch, "model")
            copy.mkdir()
            for name in MODEL_FILES:
                if (backbone.folder / name).is_file():
                    shutil.copyfile(backbone.folder / name, copy / name)
            copy.rename(target)
    return target.name
