"""Reads a user's labelled file."""

import collections
import contextlib
import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from metaprompter_jax.data.examples import (
    Examples,
    as_examples,
    check_training_text,
    fold,
    is_empty,
)
from metaprompter_jax.data.word_pairs import SPAN_ADVICE, UnplacedWordError, word_pair
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.outputs import PathLike
from metaprompter_jax.settings import FileFormat
from metaprompter_jax.tables.columns import Columns, Known, column_key, known_names
from metaprompter_jax.tables.formats import Row
from metaprompter_jax.tables.label_cells import has_several, read_label, read_tags
from metaprompter_jax.tables.reader import Table, open_table
from metaprompter_jax.tables.spellings import class_names, label_key
from metaprompter_jax.text.usages import WordPair

_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC)!)")

Read = Callable[[Table, Row, Columns], Any]
"""Makes a classifier's input from a row."""
Choose = Callable[[Iterable[tuple[Any, str]]], Iterable[tuple[Any, str]]]
"""Keeps some of the (anything, label) pairs that stream past."""


@dataclasses.dataclass(frozen=True)
class Labelled:
    """A file's examples. `places` has each one's place in it, such as "line 12" or "item 3"."""

    inputs: list[Any]
    labels: list[Any]
    """Strings, or lists of them."""
    columns: Columns
    places: list[str]
    weights: list[float] | None = None
    pile: list[Any] = dataclasses.field(default_factory=list)
    """The inputs of the rows that were skipped for having no label."""

    @property
    def tagged(self) -> bool:
        return isinstance(self.labels[0], list)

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
    tags: bool | None = False,
    skip_unlabelled: bool = False,
) -> Labelled:
    """The inputs, their labels as strings, and the columns and places that they came from.

    `choose` may thin the rows as they stream past, so that the file is never held whole. It sees
    one spelling of each label, and the checks and notices cover the rows that it drops.
    `tags` says whether a row has a list of labels. If None, they do where any row has several.
    """
    written: collections.Counter[str] = collections.Counter()
    pile = []

    def with_labels(table: Table, found: Columns) -> Iterator[Row]:
        for row in table:
            if not skip_unlabelled or table.is_filled(row, str(found.label)):
                yield row
            elif not is_empty(table.text(row, found)):
                pile.append(read(table, row, found))

    def keyed(rows: Iterable[tuple[Any, list[str]]]) -> Iterator[tuple[Any, Any]]:
        for example, labels in rows:
            written.update(labels)
            yield example, set(map(label_key, labels)) if tags else label_key(labels[0])

    with open_table(path, form, columns, earlier) as table:
        header, weight = table.header, None
        if weight_column is not None:
            header, weight = header.set_aside(weight_column, "weight", columns)
        found = header.resolve(columns, labelled=True, earlier=earlier)
        if tags is None:
            first = itertools.islice(table, None if skip_unlabelled else most_rows)
            several = (has_several(table, row, str(found.label)) for row in first)
            tags = bool(found.label_separator) or any(several)
        elif found.label_separator and not tags:
            raise InputError(
                "--label_separator is for tags, and this classifier gives each text one label. "
                "Tags need a new fit, with --method=auto and no pool."
            )
        known = known_names(columns, earlier)
        own = (found, known, most_rows, read, weight, tags)
        rows = list(choose(keyed(_read_rows(table, with_labels(table, found), *own))))
    if pile and not rows:
        raise InputError(f"No row of {table.source} has a label under {found.label!r} yet.")
    if not rows:
        raise InputError(f"{table.source} has a header but no rows.")
    if earlier is None and not tags and 2 < len(written) == written.total():
        notify(f"Every text has a class of its own. Is {found.label!r} the right label column?")
    names = class_names(written)
    inputs, places, weights = ([example[part] for example, _ in rows] for part in range(3))
    if not any(weights):
        raise InputError(f"Every weight under {weight!r} in {table.source} is zero.")
    labels = [sorted(names[x] for x in key) if tags else names[key] for _, key in rows]
    if set(names) == {"0", "1"} and labels.count(["0", "1"]) > len(labels) / 2:
        raise InputError(
            f"{table.source} seems to have a row of 0s and 1s under {found.label!r}. Give each "
            "text the list of its tags' names."
        )
    return Labelled(inputs, labels, found, places, None if weight is None else weights, pile)


def read_inputs(table: Table, found: Columns, read: Read) -> Iterator[Any]:
    """Many rows may lack a word's span, so all of those are named at once."""
    first = None
    others: list[str] = []
    for row in table:
        try:
            yield read(table, row, found)
        except UnplacedWordError as error:
            others += [row[0]] if first else []
            first = first or error
    if first and others:
        raise InputError(f"{first} The word's place is also unclear in {listed(others, 20)}.")
    if first:
        raise first


def _read_rows(
    table: Table,
    rows: Iterable[Row],
    found: Columns,
    known: Known,
    most_rows: int | None,
    read: Read,
    weight: str | None,
    tags: bool,
) -> Iterator[tuple[tuple[Any, str, float], list[str]]]:
    """Yields ((input, place, weight), labels)."""
    assert found.label is not None
    header = list(map(fold, table.header.names))
    for count, row in enumerate(rows):
        place = f"{table.source}, {row[0]}"
        text, separator = table.text(row, found), found.label_separator
        if tags:
            labels = read_tags(table, row, found.label, separator)
        else:
            labels = [read_label(table, row, found.label)]
        label = (separator or " ").join(labels)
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
        if not tags and not label_key(label):
            raise InputError(
                f"{place} has an empty label. If it is yet to be labelled, give fit "
                "--skip_unlabelled. If the labels are tags, and a text may have none, give fit a "
                "--label_separator."
            )
        if _SPREADSHEET_ERROR.fullmatch(label.strip()):
            raise InputError(f"{place} has no label, but a spreadsheet's error: {label.strip()}.")
        if isinstance(text, str) and _SPREADSHEET_ERROR.fullmatch(text):
            notify(f"The text of {place} is a spreadsheet's error: {text}.")
        if count == most_rows:
            raise InputError(f"{table.source} passes the limit of {most_rows:,} rows.")
        yield (read(table, row, found), row[0], _weight(table, row, weight)), labels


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
