"""Resolves the data and label words that meta-training and meta-testing are given."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from metaprompter_jax.data.columns import Columns
from metaprompter_jax.data.examples import Examples, Label, as_examples
from metaprompter_jax.data.labelled import read_examples
from metaprompter_jax.errors import InputError
from metaprompter_jax.settings import FileFormat
from metaprompter_jax.storage import PathLike

Source = PathLike | tuple[Sequence[Any], Sequence[Label]]
"""A labelled file, or `(texts, labels)`."""


@dataclasses.dataclass(frozen=True)
class SourceReader:
    columns: Columns
    form: FileFormat

    @classmethod
    def take(cls, options: dict[str, Any]) -> "SourceReader":
        return cls(Columns.take(options), FileFormat.take(options))

    def __call__(self, source: Source) -> Examples:
        if isinstance(source, str | os.PathLike):
            return read_examples(source, self.columns, self.form)[0]
        if not isinstance(source, tuple | list) or len(source) != 2:
            raise InputError("Give the data as a file's path, or as (texts, labels).")
        examples = as_examples(*source)
        if not examples.texts:
            raise InputError("The data has no texts.")
        return examples


def describe(source: Source | None) -> str | None:
    """A file's name for the record."""
    return os.path.basename(source) if isinstance(source, str | os.PathLike) else None
