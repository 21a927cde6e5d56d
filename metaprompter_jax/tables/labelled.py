"""Reads a user's labelled file."""

import collections
import contextlib
import dataclasses
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from metaprompter_jax.data.examples import (
    Examples,
    as_examples,
    as_string,
    check_training_text,
    fold,
    is_empty,
    well_formed,
)
from metaprompter_jax.data.word_pairs import SPAN_ADVICE, word_pair
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.outputs import PathLike
from metaprompter_jax.settings import FileFormat
from metaprompter_jax.tables.columns import Columns, Known, column_key, known_names
from metaprompter_jax.tables.fields import values_at
from metaprompter_jax.tables.formats import Row
from metaprompter_jax.tables.reader import Table, open_table
from metaprompter_jax.tables.spellings import class_names, label_key
from metaprompter_jax.text.usages import WordPair

_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC)!)")
# A list of one label, as JSON or pandas puts it in a cell.
_LIST_OF_ONE = re.compile(r"""\[\s*(?:"([^"\\]+)"|'([^'\\]+)')\s*\]""")
# Label Studio's CSV has JSON in the cell for a taxonomy, or for several choices.
_ANSWER = re.compile(r'\s*\[?\s*\{\s*"(choices|taxonomy)"\s*:')

Read = Callable[[Table, Row, Columns], Any]
"""Makes a classifier's input from a row."""
Choose = Callable[[Iterable[tuple[Any, str]]], Iterable[tuple[Any, str]]]
"""Keeps some of the (anything, label) pairs that stream past."""


@dataclasses.dataclass(frozen=True)
class Labelled:
    """A file's examples. `places` has each one's place in it, such as "line 12" or "item 3"."""

    inputs: list[Any]
    labels: list[str]
    columns: Columns
    places: list[str]
    weights: list[float] | None = None

    def __iter__(self) -> Iterator[Any]:
        """Unpacks as `inputs, labels, columns`."""
        return iter((self.inputs, self.labels, self.columns))


def read_examples(
    path: PathLike,
    columns: Columns = Columns(),
    form: FileFormat = FileFormat(),
    **options: Any,
) -> tuple[Examples, Columns]:
    """`read_labelled` for texts."""
    found = read_labelled(path, columns, form, **options)
    return as_examples(found.inputs, found.labels), found.columns


def read_labelled(
    path: PathLike,
    columns: Columns,
    form: FileFormat,
    earlier: Columns | None = None,
    most_rows: int | None = None,
    choose: Choose = iter,
    read: Read = Table.text,
    weight_column: str | None = None,
) -> Labelled:
    """The inputs, their labels as strings, and the columns and places that they came from.

    `choose` may thin the rows as they stream past, so that the file is never held whole. It sees
    one spelling of each label, and the checks and notices cover the rows that it drops.
    """
    written: collections.Counter[str] = collections.Counter()

    def keyed(rows: Iterable[tuple[Any, str]]) -> Iterator[tuple[Any, str]]:
        for example, label in rows:
            written[label] += 1
            yield example, label_key(label)

    with open_table(path, form, columns, earlier) as table:
        header, weight = table.header, None
        if weight_column is not None:
            header, weight = header.set_aside(weight_column, "weight", columns)
        found = header.resolve(columns, labelled=True, earlier=earlier)
        known = known_names(columns, earlier)
        rows = list(choose(keyed(_read_rows(table, found, known, most_rows, read, weight))))
    if not rows:
        raise InputError(f"{table.source} has a header but no rows.")
    if earlier is None and 2 < len(written) == written.total():
        notify(f"Every text has a class of its own. Is {found.label!r} the right label column?")
    names = class_names(written)
    inputs, places, weights = ([example[part] for example, _ in rows] for part in range(3))
    if not any(weights):
        raise InputError(f"Every weight under {weight!r} in {table.source} is zero.")
    labels = [names[key] for _, key in rows]
    return Labelled(inputs, labels, found, places, None if weight is None else weights)


def _read_rows(
    table: Table,
    found: Columns,
    known: Known,
    most_rows: int | None,
    read: Read,
    weight: str | None,
) -> Iterator[tuple[tuple[Any, str, float], str]]:
    """Yields ((input, place, weight), label)."""
    assert found.label is not None
    header = list(map(fold, table.header.names))
    for count, row in enumerate(table):
        place = f"{table.source}, {row[0]}"
        text, label = table.text(row, found), _label(table, row, found.label)
        # Joining two files leaves the second one's header among the rows.
        if fold(label) in header and sorted(cells := list(map(fold, row[1]))) == sorted(header):
            if cells != header:
                raise InputError(
                    f"{place} repeats the header in another order. Give the joined files the "
                    "same order of columns."
                )
            notify(f"Skipped {place}, which repeats the header.")
            continue
        for name, value in ((found.text[0], text), (found.label, label)):
            if name == value and not known.get(column_key(name)):
                raise InputError(
                    f"{table.source} seems to have no header: {name!r} in its first row is also a "
                    "value further down. Add a header row or give --noheader. If it has one, give "
                    "--text_column and --label_column."
                )
        check_training_text(text, place)
        if not label_key(label):
            raise InputError(f"{place} has an empty label.")
        if _SPREADSHEET_ERROR.fullmatch(label.strip()):
            raise InputError(f"{place} has no label, but a spreadsheet's error: {label.strip()}.")
        if isinstance(text, str) and _SPREADSHEET_ERROR.fullmatch(text):
            notify(f"The text of {place} is a spreadsheet's error: {text}.")
        if count == most_rows:
            raise InputError(f"{table.source} passes the limit of {most_rows:,} rows.")
        yield (read(table, row, found), row[0], _weight(table, row, weight)), label


def _weight(table: Table, row: Row, name: str | None) -> float:
    if name is None:
        return 1.0
    cell = ", ".join(table.values(row, name))
    with contextlib.suppress(ValueError):
        if 0 <= (weight := float(cell)) < math.inf:
            return weight
    shown = f"{cell!r:.40}" if cell else "nothing"
    raise InputError(
        f"{table.source}, {row[0]} has {shown} under {name!r}. A weight is a number that is "
        "not negative, such as 0, 0.5 or 2."
    )


def _label(table: Table, row: Row, name: str) -> str:
    label = table.value(row, name)
    if answer := _ANSWER.match(label):
        with contextlib.suppress(json.JSONDecodeError, RecursionError):
            # Numbers stay as they are written, as in any other cell.
            found = values_at(json.loads(label, parse_int=str, parse_float=str), [answer[1]])
            label = table.single([*dict.fromkeys(filter(None, map(as_string, found)))], row, name)
    label = well_formed(label)
    alone = _LIST_OF_ONE.fullmatch(label.strip())
    return alone[1] or alone[2] if alone else "" if label == "[]" else label


SENTENCE_COLUMNS = Columns(("sentence1",), "sentence2")


_PLACE_KEYS = ("word", "start1", "end1", "start2", "end2")


def read_word_pair(table: Table, row: Row, columns: Columns) -> WordPair | None:
    """A file's row, or None if a sentence is empty."""
    if is_empty(table.text(row, columns)):
        return None
    if len(columns.text) != 1 or columns.text_pair is None:
        raise InputError(
            f"{table.source} needs the columns sentence1 and sentence2. If they have other names, "
            "give one --text_column and --text_pair_column."
        )
    names = {key: name for key in _PLACE_KEYS if (name := table.header.optional(key))}
    if not names:
        raise InputError(
            f"{table.source} needs a column named word, or the columns {SPAN_ADVICE}. "
            f"It has {listed(table.header.fields, 20)}."
        )
    names |= {"sentence1": columns.text[0], "sentence2": columns.text_pair}
    cells = {key: table.value(row, name) for key, name in names.items()}
    return word_pair(cells, f"{table.source}, {row[0]}")
