"""Reads a user's labelled file."""

from metaprompter_jax.data.columns import Columns, fold
from metaprompter_jax.data.examples import Examples, as_examples, check_training_text, spellings
from metaprompter_jax.data.tables import open_table
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.settings import FileFormat
from metaprompter_jax.storage import PathLike


def read_examples(
    path: PathLike,
    columns: Columns = Columns(),
    form: FileFormat = FileFormat(),
    earlier: Columns | None = None,
    most_rows: int | None = None,
) -> tuple[Examples, Columns]:
    """The examples, with labels as strings, and the columns that they came from."""
    texts, labels = [], []
    with open_table(path, form, columns, earlier) as table:
        found = table.header.resolve(columns, labelled=True, earlier=earlier)
        assert found.label is not None
        for place, cells in table:
            text, label = table.text(cells, found), table.value(cells, found.label)
            check_training_text(text, f"{table.source}, {place}")
            if not label.strip():
                raise InputError(f"{table.source}, {place} has an empty label.")
            if isinstance(cells[table.header.names.index(found.label)], list | dict):
                raise InputError(f"{table.source}, {place} has {label:.60}, not a single label.")
            if len(texts) == most_rows:
                raise InputError(f"{table.source} passes the limit of {most_rows:,} rows.")
            texts.append(text)
            labels.append(label)
        if not texts:
            raise InputError(f"{table.source} has a header but no rows.")

    chosen = {}
    for key, group in spellings(labels).items():
        chosen[key] = str(group[0]).strip()
        if len(group) > 1:
            notify(f"The labels {listed(group)} are taken as one class, {chosen[key]!r}.")
    return as_examples(texts, [chosen[fold(label)] for label in labels]), found
