"""Checks of a command's files that need neither JAX nor a model, and so come first."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

from metaprompter_jax.data.examples import MAX_FIT_ROWS, as_examples, check_trainable, is_empty
from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.estimators.migration import migrated_fields
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.storage import folders
from metaprompter_jax.storage.outputs import PathLike
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.labelled import (
    SENTENCE_COLUMNS,
    Labelled,
    Read,
    read_inputs,
    read_labelled,
    read_word_pair,
)
from metaprompter_jax.tables.reader import Table, open_table
from metaprompter_jax.text.usages import WordPair

_ROLES = {
    "model": "model",
    "sentence_model": "sentence encoder",
    "second_sentence_model": "second sentence encoder",
}


@dataclasses.dataclass(frozen=True)
class Outline:
    """What is known of a classifier before it is loaded or fitted."""

    task: str = "text"
    columns: Columns | None = None
    models: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The folders that may hold its models, by a name for messages."""
    tags: bool | None = False
    """Whether a text has a list of labels. None where a file may decide that."""
    holds_models: bool = False

    @classmethod
    def saved(cls, folder: str, options: Mapping[str, Any]) -> Self:
        """Reads the manifest alone. `options` may say where the models have moved."""
        place, models = folders.as_path(folder), {}
        with folders.reporting_damage(place, "classifier"):
            fields = migrated_fields(folders.read_manifest(place, "classifier"))
            for role, name in _ROLES.items():
                if moved := options.get(role):
                    models[f"--{role}"] = os.path.expanduser(moved)
                if copy := fields.get(f"{role}_folder"):
                    part = folders.part(place, "classifier", copy, folders.MODEL_COPY)
                    models[f"the classifier's copy of its {name}"] = os.fspath(part)
                if role in fields and not fields[role].get("commit"):
                    models[f"the classifier's {name}"] = os.fspath(fields[role]["name"])
            columns = fields["columns"]
            columns = columns and Columns(**columns | {"text": tuple(columns["text"])})
            is_zero_shot = fields.get("recipe", {}).get("texts") == []
            tags = True if fields["tag_form"] else None if is_zero_shot else False
            holds_models = any(fields.get(f"{role}_folder") for role in _ROLES)
            return cls(fields["task"], columns, models, tags, holds_models)

    @property
    def expected(self) -> Columns | None:
        return self.columns or (SENTENCE_COLUMNS if self.task == "wic" else None)

    @property
    def read(self) -> Read:
        return read_word_pair if self.task == "wic" else Table.text


def read_training(
    path: PathLike,
    columns: Columns,
    form: FileFormat,
    outline: Outline,
    adding: bool,
    weight_column: str | None = None,
    other: str | None = None,
    skip_unlabelled: bool = False,
) -> Labelled:
    """Reads the examples for `fit`, and checks that they are enough."""
    inputs, labels, _ = file = read_labelled(
        path,
        columns,
        form,
        outline.expected,
        MAX_FIT_ROWS,
        read=outline.read,
        weight_column=weight_column,
        tags=outline.tags,
        skip_unlabelled=skip_unlabelled,
    )
    if file.tagged:
        labels = [tag for tags in labels for tag in tags]
    elif outline.task == "text":
        as_examples(inputs, labels)
    elif len(classes := sorted(set(labels))) > 2:
        raise InputError(
            f"Word-in-Context has two labels, for same and different, not {listed(classes)}."
        )
    if not adding:
        check_trainable([*labels, *filter(None, [other])], len(inputs), file.tagged)
    return file


@contextlib.contextmanager
def open_inputs(
    path: PathLike, columns: Columns, form: FileFormat, outline: Outline
) -> Iterator[tuple[Table, Columns]]:
    """Opens any file that `predict` takes, and finds its columns."""
    with open_table(path, form, columns, outline.expected, lines_allowed=True) as table:
        yield table, table.header.resolve(columns, labelled=False, earlier=outline.expected)


def read_texts(path: PathLike, columns: Columns, form: FileFormat, outline: Outline) -> list[Text]:
    """Reads the texts that are not empty, from any file that `predict` takes."""
    with open_inputs(path, columns, form, outline) as (table, chosen):
        texts = list(filter(_is_filled, read_inputs(table, chosen, outline.read)))
    if not texts:
        raise InputError(f"{table.source} has no texts.")
    return texts


def _is_filled(given: Any) -> bool:
    """Says whether an input has text. An empty row of Word-in-Context has been read as None."""
    return isinstance(given, WordPair) or (given is not None and not is_empty(given))
