"""Opens a command's files and classifier. What needs neither JAX nor a model is checked first."""

import contextlib
import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import metaprompter_jax
from metaprompter_jax.errors import InputError, require_extra
from metaprompter_jax.estimators.outline import Outline
from metaprompter_jax.runtime.manifest import MANIFEST
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.settings.classifier import MODEL_ROLES
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.storage.locations import enable_compilation_cache
from metaprompter_jax.storage.outputs import PathLike, check_outside
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.labelled import read_inputs
from metaprompter_jax.tables.reader import Table, open_table

# Most files stay in memory. A larger one goes to a file with no name, which a kill cannot leave.
_SPOOL_BYTES = 2**23


def saved_outline(
    folder: str, options: Mapping[str, Any], outputs: dict[str, str | None]
) -> Outline:
    """Reads a classifier's outline, and refuses outputs that could harm its models."""
    outline = Outline.read(folder)
    roles = filter(options.get, MODEL_ROLES)
    moved = {f"--{role}": os.path.expanduser(options[role]) for role in roles}
    check_outside(outputs, moved | outline.model_folders)
    return outline


def load_saved(folder: str, options: dict[str, Any]) -> Any:
    """Loads a classifier, and takes the models' places and any verbalizer from `options`."""
    given = {name: options.pop(name, None) for name in (*MODEL_ROLES, "verbalizer")}
    enable_compilation_cache()
    return metaprompter_jax.load(folder, **given)


def any_outline(folder: str, options: Mapping[str, Any], outputs: dict[str, str | None]) -> Outline:
    """Does what `saved_outline` does, for an export too."""
    if not (Path(folder) / MANIFEST).is_file():
        return saved_outline(folder, options, outputs)
    if moved := options.keys() & {*MODEL_ROLES, "verbalizer"}:
        raise InputError(f"--{min(moved)} cannot go with an export, which holds its models.")
    require_extra("export", "onnxruntime")
    return Outline.of_export(Path(folder))


def load_any(folder: str, options: dict[str, Any], outline: Outline) -> Any:
    """Loads a saved classifier or, without importing JAX, an export."""
    if not outline.is_export:
        return load_saved(folder, options)
    from metaprompter_jax.deploy.runtime import Classifier

    return Classifier(folder)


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
        texts = list(filter(None, read_inputs(table, chosen, outline.read_input)))
    if not texts:
        raise InputError(f"{table.source} has no texts.")
    return texts


@contextlib.contextmanager
def spooled(rows: Iterable[Any]) -> Iterator[tuple[Iterator[Any], int]]:
    """Reads all the rows, so that a broken one is met before any work. Gives their count too."""
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        count = 0
        for row in rows:
            pickle.dump(row, spool)
            count += 1
        spool.seek(0)
        yield (pickle.load(spool) for _ in range(count)), count
