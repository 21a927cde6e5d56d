"""The one reader of users' files: any supported format in, a header and streamed rows out."""

import collections
import contextlib
import functools
import itertools
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from metaprompter_jax.data.examples import as_string
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.runtime.texts import normalised
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.storage.outputs import PathLike
from metaprompter_jax.tables import delimited, texts
from metaprompter_jax.tables.columns import Columns, Header, KnownNames, known_names
from metaprompter_jax.tables.fields import Keys, values_at
from metaprompter_jax.tables.formats import FIRST_ROWS, FORMATS, File, Row, RowSource, is_blank
from metaprompter_jax.tables.headers import find_header, known_cells, sure_cells
from metaprompter_jax.tables.records import LAYOUTS, json_records

_DELIMITED = ("csv", "tsv")
_GRIDS = (*_DELIMITED, "xlsx")
_JSON = ("json", "jsonl", *LAYOUTS)
_JSON_START = re.compile(r'\s*(\[\s*(\[\s*)*[{"]|\[\s*\[\s*\[|\{\s*")')


class Table:
    """A file's header and its rows of data, which may be iterated more than once."""

    def __init__(
        self,
        rows: RowSource,
        file: File,
        kind: str,
        form: FileFormat,
        known: KnownNames,
        nested: Iterable[Keys] = (),
    ) -> None:
        self.file, self.source, self.kind = file, file.source, kind
        self._rows = rows
        self._must_check_widths = kind in _DELIMITED
        if kind in _GRIDS:
            names, self._rows_above_data = self._find_names(form, known)
        else:
            names, self._rows_above_data = list(next(rows())[1]), 1
        if not names:
            raise InputError(f"{self.source} is empty.")

        # A name that heads several columns, as Jira's Labels does, is one field with many values.
        columns = collections.defaultdict(list)
        for index, name in enumerate(names):
            columns[name].append(index)
        paths = [keys for keys in nested if keys]
        branches = {keys[0] for keys in paths} - {keys[0] for keys in paths if len(keys) == 1}
        paths += [(name,) for name in names if name not in branches]
        # Of a nested field and a column with the same dotted name, the column is read.
        self._fields = {
            ".".join(keys): (columns[keys[0]], keys[1:])
            for keys in sorted(paths, key=lambda keys: (len(keys) == 1, columns[keys[0]]))
        }
        fields = sorted(self._fields, key=lambda name: self._fields[name][0])
        self.header = Header(names, self.source, fields)

    def __iter__(self) -> Iterator[Row]:
        width = len(self.header.names)
        counts: collections.Counter[int] = collections.Counter()
        first_places: dict[int, str] = {}
        for place, cells in itertools.islice(self._rows(), self._rows_above_data, None):
            if not all(map(is_blank, cells[width:])):
                raise InputError(
                    f"{self.source}, {place} has more cells than the header has names. Put texts "
                    "that hold the separator in quotation marks, and name every column. If the "
                    "file is not split as it should be, give --separator or --header_row."
                )
            # A blank row is spacing in a sheet of several columns. Elsewhere it is an empty text.
            if self.kind in _GRIDS and all(map(is_blank, cells)) and not width == len(cells) == 1:
                continue
            counts[len(cells)] += 1
            first_places.setdefault(len(cells), place)
            yield Row(place, [*cells[:width], *[None] * (width - len(cells))])
        if self._must_check_widths and len(counts) > 1:
            self._must_check_widths = False
            usual = max(counts, key=lambda size: (counts[size], -size))
            odd = max(size for size in counts if size != usual)
            notify(
                f"{self.source}, {first_places[odd]} has a width of {odd} cells, and most rows "
                f"have {usual}. Check that a text there does not hold the separator without "
                f"quotation marks. Rows of another width: {counts.total() - counts[usual]:,}."
            )

    def locate(self, row: Row) -> str:
        return f"{self.source}, {row.place}"

    def cells(self, row: Row, name: str) -> list[Any]:
        """Gives a field's values that are not blank. A list or a repeated column has many."""
        indices, keys = self._fields[name]
        values = (value for index in indices for value in values_at(row.cells[index], keys))
        return [value for value in values if not is_blank(value)]

    def is_filled(self, row: Row, name: str) -> bool:
        """Says whether a field has a value, or the empty list that stands for no tag."""
        indices, keys = self._fields[name]
        holders = [row.cells[index] for index in indices]
        for key in keys:
            holders = [holder.get(key) for holder in holders if isinstance(holder, dict)]
        return [] in holders or bool(self.cells(row, name))

    def value(self, row: Row, name: str) -> str:
        return self.single(self.strings(self.cells(row, name), row, name), row, name)

    def strings(self, cells: Sequence[Any], row: Row, name: str) -> list[str]:
        if any(isinstance(cell, dict) for cell in cells):
            raise InputError(
                f"{self.locate(row)} has an object under {name!r}, not a single value. "
                f"Name a field inside it with a dot, as in {name}.name."
            )
        return list(map(as_string, cells))

    def single(self, values: Iterable[str], row: Row, name: str) -> str:
        if len(distinct := dict.fromkeys(values)) > 1:
            shown = listed((value[:40] for value in distinct), 3)
            raise InputError(
                f"{self.locate(row)} has {shown} under {name!r}, not a single value. Keep one, or "
                "choose with --text_column or --label_column."
            )
        return "".join(distinct)

    def text(self, row: Row, columns: Columns) -> Text:
        parts = (normalised(self.value(row, name)) for name in columns.text)
        text, pair = "\n".join(filter(None, parts)), columns.text_pair
        return text if pair is None else (text, normalised(self.value(row, pair)))

    def _find_names(self, form: FileFormat, known: KnownNames) -> tuple[list[str], int]:
        """Finds the columns' names, and how many rows come before the data."""
        first_rows = list(itertools.islice(self._rows(), max(FIRST_ROWS, form.header_row)))
        head = [cells for _, cells in first_rows]
        numbers = [int(place.split()[1]) for place, _ in first_rows]
        if all(is_blank(cell) for cells in head for cell in cells):
            if any(not is_blank(cell) for _, cells in self._rows() for cell in cells):
                raise InputError(f"{self.source} starts with many blank rows. Give --header_row.")
            return [], 0
        if not form.header:
            return [str(n + 1) for n in range(max(len(_trimmed(cells)) for cells in head))], 0
        if form.header_row:
            header = dict(zip(numbers, head, strict=True)).get(form.header_row, ())
            if not _trimmed(header):
                raise InputError(f"--header_row: {self.source} has no names at {form.header_row}.")
            header_at = numbers.index(form.header_row)
            return self._with_unnamed(header, header_at + 1), header_at + 1
        header_at, rival = find_header(head, known)
        if skipped := sum(bool(_trimmed(cells)) for cells in head[:header_at]):
            notify(
                f"The header of {self.source} is at {first_rows[header_at][0]}. Rows skipped above "
                f"it: {skipped}. --header_row chooses another."
            )
        if rival is not None:
            notify(
                f"{self.source}, {first_rows[rival][0]} is read as data, though it looks like a "
                f"header. If it is the header, give --header_row={numbers[rival]}."
            )
        return self._with_unnamed(head[header_at], header_at + 1), header_at + 1

    def _with_unnamed(self, header: Sequence[Any], start: int) -> list[str]:
        """Adds a blank name for each column at the end that has none, but has notes in it."""
        names = _trimmed(header)
        # Between separators, a row that is wider than the header's line is a text cut in two.
        widest = len(header) if self.kind in _DELIMITED else sys.maxsize
        rows = itertools.islice(self._rows(), start, None) if widest > len(names) else ()
        width = max((len(_trimmed(cells)) for _, cells in rows if len(cells) <= widest), default=0)
        return names + [""] * (width - len(names))


@contextlib.contextmanager
def open_table(
    path: PathLike, form: FileFormat, *columns: Columns | None, lines_allowed: bool = False
) -> Iterator[Table]:
    """Opens a file, a folder of classes, or standard input for `-`.

    `columns` name what may be in its header. With `lines_allowed`, text that is no table gives
    one row for each line.
    """
    known = known_names(*columns)
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(_rereadable(path, form.encoding))
        kind = "folder" if str(path) != "-" and Path(path).is_dir() else form.format
        if kind != "folder" and not file.size and not lines_allowed:
            raise InputError(f"{file.source} is empty.")
        if kind == "auto":
            kind = FORMATS.get(file.ending) or _format_of_text(file, form, known, lines_allowed)
        for flag, kinds in (("sheet", ("xlsx",)), ("records", _JSON)):
            if getattr(form, flag) and kind not in kinds:
                raise InputError(f"--{flag} is for {kinds[0]} files, and {file.source} is not one.")

        nested: Iterable[Keys] = ()
        if kind == "folder":
            rows = texts.folder_rows(Path(path), file.source, form, labelled=not lines_allowed)
        elif kind == "xlsx":
            from metaprompter_jax.tables.workbooks import workbook_rows  # Slow to import.

            rows = stack.enter_context(workbook_rows(file, form.sheet, known))
        elif kind == "parquet":
            from metaprompter_jax.tables.parquet import parquet_fields, parquet_rows

            rows, nested = functools.partial(parquet_rows, file), parquet_fields(file)
        elif kind in _JSON:
            rows, nested = json_records(file, known, form.records, kind)
        elif kind in _DELIMITED:
            rows = delimited.delimited_rows(file, form, known)
        else:
            rows = functools.partial(texts.plain_lines if kind == "lines" else texts.fasttext, file)
        yield Table(rows, file, kind, form, known, nested)


@contextlib.contextmanager
def _rereadable(path: PathLike, encoding: str) -> Iterator[File]:
    """Yields a file that can be read many times. A pipe gets a copy, which outlives no kill."""
    location, is_stdin = Path(path), str(path) == "-"
    if not is_stdin and (location.is_file() or location.is_dir()):
        yield File(str(path), location, encoding)
        return
    if not is_stdin and not location.exists():
        raise InputError(f"{path} is missing; give a file.")
    with tempfile.TemporaryFile() as copy:
        with contextlib.nullcontext(sys.stdin.buffer) if is_stdin else location.open("rb") as pipe:
            shutil.copyfileobj(pipe, copy)
        copy.flush()
        yield File("standard input" if is_stdin else str(path), copy.fileno(), encoding)


def _format_of_text(file: File, form: FileFormat, known: KnownNames, lines_allowed: bool) -> str:
    """Tells the format where the name does not, as for `.txt` or standard input."""
    lines = file.first_lines
    if _JSON_START.match("".join(lines)):
        return "json"
    if texts.FASTTEXT_LABEL.search(next(filter(str.strip, lines), "")):
        return "fasttext"
    if not lines_allowed or form.separator or form.header_row:
        return "csv"
    separator = delimited.find_separator(lines, known)
    rows = [row for row in delimited.split(lines, separator) if _trimmed(row)] or [[]]
    header_at, _ = find_header(rows, known)
    header = rows[header_at]
    # In a sentence, a comma is followed by a space.
    is_prose = any(cell.startswith(" ") and not known_cells([cell], known) for cell in header)
    is_even = len(header) > 1 and all(len(row) == len(header) for row in rows[header_at:][:-1])
    is_named = header_at == 0 and sure_cells(header, known)
    if not is_prose and (is_named or (is_even and known_cells(header, known))):
        return "csv"
    has_names = any(len(row) > 1 and sure_cells(row, known) for row in rows)
    may_be_table = has_names or (is_even and not is_prose and len(rows) > header_at + 1)
    if may_be_table or file.ending not in ("", ".txt"):
        notify(
            f"Each line of {file.source} is read as one text, though it may have another format. "
            "--format=csv reads it as a table, and --format=lines confirms this reading."
        )
    return "lines"


def _trimmed(cells: Sequence[object]) -> list[str]:
    names = [as_string(cell) for cell in cells]
    while names and not names[-1].strip():
        names.pop()
    return names
