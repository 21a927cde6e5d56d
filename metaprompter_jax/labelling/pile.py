"""Reads the texts to label, and lays out the file of labels so that `fit` needs no flag for it."""

import dataclasses
import functools
import hashlib
import itertools
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from metaprompter_jax.auto.repeats import wording
from metaprompter_jax.data.examples import as_string, is_empty, well_formed
from metaprompter_jax.errors import InputError, Notice, notify
from metaprompter_jax.runtime.template import MAX_CHARACTERS, Text, halves
from metaprompter_jax.runtime.texts import from_halves
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.storage.outputs import PathLike
from metaprompter_jax.tables.columns import Columns, Header, column_key, is_usual
from metaprompter_jax.tables.formats import Row
from metaprompter_jax.tables.label_cells import LabelledRow, read_answers
from metaprompter_jax.tables.reader import Table, open_table
from metaprompter_jax.tables.spellings import label_key

LABEL = "label"
NO_COLUMN = "none"
_TEXT_COLUMNS = ("text", "text_pair")
# What `fit` would take for a list of tags, or for a spreadsheet's error.
_NO_NAME = re.compile(
    r"""[\[{(]\s*["']|\[(?i:[-\d\s,.]|true|false)*\]$|\{.*\}$|\[?\s*\{\s*"|set\(\)$"""
    r"|#(N/A|[A-Z/0]+[!?])$"
)

ClassNames = tuple[str, ...]
"""A text's classes: most often one, but with tags any number, even none."""


class Item(NamedTuple):
    """A row of the input, or of the file of labels."""

    text: Text
    cells: Sequence[object]
    """As the file of labels has them, up to the label."""
    labels: ClassNames | None = None

    @classmethod
    def of(cls, table: Table, row: Row, columns: Columns, cells: Iterable[object]) -> "Item":
        text = from_halves([well_formed(half) for half in halves(table.text(row, columns))])
        cells = [well_formed(cell) if type(cell) is str else cell for cell in cells]
        return cls(text=text, cells=cells)

    @property
    def id(self) -> str:
        """Hashes the wording. It is the same in every run, so an open page outlives a restart."""
        return hashlib.sha256(wording(self.text).encode()).hexdigest()[:20]

    @property
    def strings(self) -> tuple[str, ...]:
        """Gives the cells as they are in every format."""
        return tuple(map(as_string, self.cells))


RowsById = dict[str, list[Item]]
"""The rows that have each text. The first speaks for them, and has a label if any of them has."""


@dataclasses.dataclass(frozen=True)
class Pile:
    rows: RowsById
    columns: Columns
    """The input's."""
    names: list[str]
    """The header of the file of labels."""
    written: Columns
    """Where that file has the text."""

    @functools.cached_property
    def items(self) -> dict[str, Item]:
        return {key: rows[0] for key, rows in self.rows.items()}

    @functools.cached_property
    def labels(self) -> dict[str, ClassNames]:
        return first_labels(self.rows)

    @functools.cached_property
    def fingerprint(self) -> str:
        strings = [row.strings for rows in self.rows.values() for row in rows]
        return hashlib.sha256(ascii(strings).encode()).hexdigest()[:20]

    def column_flags(self) -> list[str] | None:
        """Gives the flags by which `fit` reads the input's own columns in both files, if any do."""
        text, pair = self.columns.text, self.columns.text_pair
        if (text, pair) == (self.written.text, self.written.text_pair):
            return []
        copied = self.names[: -len(self.written.names)]
        for name in filter(None, [*text, pair]):
            if name not in copied:
                return None
            place = copied.index(name)
            if any(isinstance(item.cells[place], list | dict) for item in self.items.values()):
                return None
        flags = [f"--text_column={name}" for name in text]
        return [*flags, f"--text_pair_column={pair}"] if pair else flags


def first_labels(rows: RowsById) -> dict[str, ClassNames]:
    return {key: first.labels for key, (first, *_) in rows.items() if first.labels is not None}


def read_pile(
    path: PathLike, columns: Columns, form: FileFormat, earlier: Columns | None = None
) -> Pile:
    """Reads the texts and their labels. `earlier` are the columns that a classifier knows."""
    rows: RowsById = {}
    too_long = conflicts = 0
    with open_table(path, form, columns, earlier, lines_allowed=True) as table:
        resolved, header = _resolve(table.header, columns, earlier), table.header.names
        kept_columns = [place for place, name in enumerate(header) if name != resolved.label]
        if table.header.tool == "Prodigy":  # Its verdicts are not about the labels given here.
            header = [f"input_{name}" if name == "answer" else name for name in header]
        label_column = resolved.label or resolved.tag_columns
        unanswered = (LabelledRow(row, None) for row in table)
        for row, given, _ in read_answers(table, table, resolved) if label_column else unanswered:
            item = Item.of(table, row, resolved, (row[1][place] for place in kept_columns))
            if is_empty(item.text):
                continue
            if max(map(len, halves(item.text))) > MAX_CHARACTERS:
                too_long += 1
                continue
            twins = rows.setdefault(item.id, [])
            if given is not None:
                for tag in given:
                    check_name(tag, f"{table.source}, {row[0]}: ")
                item = item._replace(labels=tuple(dict.fromkeys(given)))
                if not twins or twins[0].labels is None:
                    twins.insert(0, item)
                    continue
                conflicts += set(map(label_key, given)) != set(map(label_key, twins[0].labels))
            twins.append(item)
    if not rows:
        raise InputError(f"{table.source} has no texts.")
    if too_long:
        notify(f"Texts that are left out for passing {MAX_CHARACTERS:,} characters: {too_long:,}.")
    if conflicts:
        notify(f"Rows that repeat a text with another label: {conflicts:,}. Each keeps its own.")
    if labels := first_labels(rows):
        notify(
            f"Texts that have a label under {label_column!r} already, and count as examples: "
            f"{len(labels):,}. --label_column={NO_COLUMN} ignores that column."
        )
    if columns.label_separator:  # Even with no column of labels, it asks for tags.
        resolved = dataclasses.replace(resolved, label_separator=columns.label_separator)
    return _laid_out(rows, resolved, [header[place] for place in kept_columns])


def check_name(name: str, place: str = "") -> None:
    """Refuses a class's name that would not read back from a file. `place` starts the message."""
    if not label_key(name):
        raise InputError(f"{place}A class needs a name.")
    if _NO_NAME.match(name.strip()):
        raise InputError(
            f"{place}{name!r:.60} cannot name a class: in a file, it reads as a list or as a "
            "spreadsheet's error."
        )


def _resolve(header: Header, asked: Columns, earlier: Columns | None = None) -> Columns:
    """Finds the columns. Unlike `fit`, it does not take the last one left for the label."""
    if asked.label == NO_COLUMN:
        return header.resolve(dataclasses.replace(asked, label=None), False, earlier)
    taken = set(map(column_key, asked.names))
    usual = (is_usual(name, LABEL) for name in header.fields if column_key(name) not in taken)
    is_known = bool(earlier and earlier.label and header.optional(earlier.label))
    is_export = "cats" in header.fields or (header.tool == "Prodigy" and "accept" in header.names)
    is_asked = bool(asked.label or asked.tag_columns)
    return header.resolve(asked, is_asked or is_known or is_export or any(usual), earlier)


def _laid_out(rows: RowsById, resolved: Columns, header: list[str]) -> Pile:
    """Lays out the input's columns, then the text if `fit` would miss it, then the label."""
    written = Columns(resolved.text, resolved.text_pair, LABEL)
    names = _renamed(header, [LABEL])
    if not _fit_finds(names, written, itertools.chain(*rows.values())):
        added = _TEXT_COLUMNS[: 1 + bool(resolved.text_pair)]
        names = [*_renamed(header, [*_TEXT_COLUMNS, LABEL]), *added]
        written = Columns(added[:1], added[1] if resolved.text_pair else None, LABEL)
        rows = {
            key: [item._replace(cells=[*item.cells, *halves(item.text)]) for item in twins]
            for key, twins in rows.items()
        }
    return Pile(rows, columns=resolved, names=[*names, LABEL], written=written)


def _fit_finds(names: list[str], wanted: Columns, items: Iterable[Item]) -> bool:
    """Tells whether `fit`, with no flag, would read the `wanted` columns of such a file."""
    header = [*names, LABEL]
    try:
        with warnings.catch_warnings(action="ignore", category=Notice):
            if Header(header, "", header).resolve(Columns(), labelled=True) != wanted:
                return False
    except InputError:
        return False
    places = [names.index(name) for name in wanted.names[:-1]]
    # A list in a cell would not read back the same, and a text like its header fails `fit`.
    return all(
        isinstance(item.cells[place], str) and item.text != names[place]
        for item in items
        for place in places
    )


def _renamed(header: Sequence[str], reserved: Sequence[str]) -> list[str]:
    """Renames blank, repeated and reserved names, so that every format reads them back."""
    names: dict[str, None] = {}
    for name in header:
        name = well_formed(name).strip() or "column"
        if column_key(name).partition(".")[0] in reserved:
            name = f"input_{name}"
        numbered = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        names[next(choice for choice in numbered if choice not in names)] = None
    return list(names)
