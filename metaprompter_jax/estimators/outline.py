"""What a manifest says of a classifier, which a command can check before JAX is imported."""

import dataclasses
import os
from pathlib import Path
from typing import Any, Self

from metaprompter_jax.data.examples import Label, is_empty
from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.estimators.migration import migrated_fields
from metaprompter_jax.runtime.manifest import read_manifest
from metaprompter_jax.storage import folders
from metaprompter_jax.storage.folders import Fields, PathLike
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.formats import Row
from metaprompter_jax.tables.labelled import SENTENCE_COLUMNS, read_word_pair
from metaprompter_jax.tables.reader import Table

TASKS = ("text", "wic")
_ROLE_NAMES = {
    "model": "model",
    "sentence_model": "sentence encoder",
    "second_sentence_model": "second sentence encoder",
    "entailment_model": "entailment model",
}


@dataclasses.dataclass(frozen=True)
class Outline:
    """What is known of a classifier before it is loaded or fitted."""

    task: str = "text"
    columns: Columns | None = None
    has_tags: bool | None = False
    """Whether a text has a list of labels. None where a file may decide that."""
    model_folders: dict[str, str] = dataclasses.field(default_factory=dict)
    """The folders that may hold its models, by a name for messages."""
    holds_models: bool = False
    is_export: bool = False

    @classmethod
    def read(cls, folder: PathLike) -> Self:
        """Reads a saved classifier's manifest, and none of its arrays."""
        place, model_folders = folders.as_path(folder), {}
        with folders.reporting_damage(place, "classifier"):
            fields = migrated_fields(folders.read_manifest(place, "classifier"))
            if fields["task"] not in TASKS:
                raise ValueError(repr(fields["task"]))
            for role, name in _ROLE_NAMES.items():
                if copy := copy_folder(place, fields, role):
                    model_folders[f"the classifier's copy of its {name}"] = os.fspath(copy)
                if role in fields and not fields[role].get("commit"):
                    model_folders[f"the classifier's {name}"] = os.fspath(fields[role]["name"])
            is_zero_shot = fields.get("recipe", {}).get("texts") == []
            return cls(
                task=fields["task"],
                columns=saved_columns(fields),
                has_tags=True if fields["tag_form"] else None if is_zero_shot else False,
                model_folders=model_folders,
                holds_models=any(copy_folder(place, fields, role) for role in _ROLE_NAMES),
            )

    @classmethod
    def of_export(cls, folder: Path) -> Self:
        fields: Fields = {"columns": None} | read_manifest(folder)  # Earlier ones lack them.
        with folders.reporting_damage(folder, "export"):
            has_tags = fields["rule"]["tag_threshold"] is not None
            return cls(columns=saved_columns(fields), has_tags=has_tags, is_export=True)

    @property
    def expected(self) -> Columns | None:
        """Returns the columns to look for in a file, if any are known."""
        return self.columns or (SENTENCE_COLUMNS if self.task == "wic" else None)

    def read_input(self, table: Table, row: Row, columns: Columns) -> Any:
        """Returns a row's text, pair of texts or word in two sentences. An empty row gives None."""
        if self.task == "wic":
            return read_word_pair(table, row, columns)
        return None if is_empty(text := table.text(row, columns)) else text


def saved_columns(fields: Fields) -> Columns | None:
    columns = fields["columns"]
    return columns and Columns(**columns | {"text": tuple(columns["text"])})


def copy_folder(folder: Path, fields: Fields, role: str) -> Path | None:
    """Returns where a classifier's folder has its copy of one model, if it has one."""
    name = fields.get(f"{role}_folder")
    return folders.part(folder, "classifier", name, folders.MODEL_COPY) if name else None


def check_two_labels(classes: list[Label]) -> None:
    if len(classes) > 2:
        raise InputError(
            f"Word-in-Context has two labels, for same and different, not {listed(classes)}."
        )
