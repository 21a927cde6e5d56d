"""Shorthands for the tests of the reader."""

import contextlib
import warnings

from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.labelled import read_labelled
from metaprompter_jax.tables.reader import open_table


def written(folder, name, content):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def examples(path, columns=Columns(), **form):
    file = read_labelled(path, columns, FileFormat(**form))
    return list(zip(file.inputs, file.labels, strict=True))


def labelled(path, columns=Columns(), **options):
    """As `fit` reads it, where the file decides between classes and tags."""
    return read_labelled(path, columns, FileFormat(), **{"tags": None} | options)


def table(path, **form):
    """The header and the rows, as `predict` reads them."""
    with open_table(path, FileFormat(**form), lines_allowed=True) as opened:
        return [list(opened.header.names), *(list(cells) for _, cells in opened)]


@contextlib.contextmanager
def no_notice():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield
