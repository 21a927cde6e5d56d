"""Resolves the data and label words that meta-training and meta-testing are given."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

from metaprompter_jax.data.episodes import thin, thinned
from metaprompter_jax.data.examples import Examples, Label, as_examples
from metaprompter_jax.errors import InputError
from metaprompter_jax.settings import FileFormat
from metaprompter_jax.storage import PathLike
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.labelled import read_examples

Data = PathLike | tuple[Sequence[Any], Sequence[Label]]
"""A labelled file, or `(texts, labels)`."""


@dataclasses.dataclass(frozen=True)
class DataReader:
    columns: Columns
    form: FileFormat

    @classmethod
    def take(cls, options: dict[str, Any]) -> "DataReader":
        return cls(Columns.take(options), FileFormat.take(options))

    def __call__(self, source: Data, most: int = 0, seed: int = 0) -> Examples:
        """Keeps at most `most` texts of each class, and of a file holds no more. 0 is no limit."""
        if isinstance(source, str | os.PathLike):
            choose = functools.partial(thin, most=most, seed=seed)
            return read_examples(source, self.columns, self.form, choose=choose)[0]
        if not isinstance(source, tuple | list) or len(source) != 2:
            raise InputError("Give the data as a file's path, or as (texts, labels).")
        examples = as_examples(*source)
        if not examples.texts:
            raise InputError("The data has no texts.")
        return thinned(examples, most, seed)


def describe(source: Data | None) -> str | None:
    """A file's name for the record."""
    return os.path.basename(source) if isinstance(source, str | os.PathLike) else None
