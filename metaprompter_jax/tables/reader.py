"""The one reader of users' files: any supported format in, a header and streamed rows out."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import os
import re
import shutil
import sys
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from metaprompter_jax.data.examples import as_string
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.outputs import PathLike
from metaprompter_jax.settings import FileFormat
from metaprompter_jax.tables import delimited, texts
from metaprompter_jax.tables.columns import Columns, Header, Known, known_names
from metaprompter_jax.tables.fields import Keys, values_at
from metaprompter_jax.tables.formats import (
    FIRST_ROWS,
    Row,
    Rows,
    TextFile,
    checked_encoding,
    is_blank,
    stated_format,
)
from metaprompter_jax.tables.headers import find_header, known_cells, sure_cells
from metaprompter_jax.tables.records import LAYOUTS, json_records
from metaprompter_jax.text.template import Text

_DELIMITED = ("csv", "tsv")
_GRIDS = (*_DELIMITED, "xlsx")
_JSON = ("json", "jsonl", *LAYOUTS)
_JSON_START = re.compile(r'\s*(\[\s*(\[\s*)*[{"]|\[\s*\[\s*\[|\{\s*")')


class Table:
    """May be iterated more than once. Every row has one cell for each of `header.names`."""

    def __init__(
        self,
        rows: Rows,
        source: str,
        kind: str,
        form: FileFormat,
        known: Known,
        nested: Iterable[Keys] = (),
    ) -> None:
        self.source = source
        self._rows, self._is_grid = rows, kind in _GRIDS
        self._checks_widths = kind in _DELIMITED
        if self._is_grid:
            names, self._skipped = self._find_names(form, known)
        else:
            names, self._skipped = list(next(rows())[1]), 1
        if not names:
            raise InputError(f"{source} is empty.")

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
        self.header = Header(names, source, fields)

    def __iter__(self) -> Iterator[Row]:
        width = len(self.header.names)
        counts: collections.Counter[int] = collections.Counter()
        first_places: dict[int, str] = {}
        for place, cells in itertools.islice(self._rows(), self._skipped, None):
            if not all(map(is_blank, cells[width:])):
                raise InputError(
                    f"{self.source}, {place} has more cells than the header has names. Put texts "
                    "that hold the separator in quotation marks, and name every column. If the "
                    "file is not split as it should be, give --separator or --header_row."
                )
            # A blank row is spacing in a sheet of several columns. Elsewhere it is an empty text.
            if self._is_grid and all(map(is_blank, cells)) and not width == len(cells) == 1:
                continue
            counts[len(cells)] += 1
            first_places.setdefault(len(cells), place)
            yield place, [*cells[:width], *[None] * (width - len(cells))]
        if self._checks_widths and len(counts) > 1:
            self._checks_widths = False
            usual = max(counts, key=lambda size: (counts[size], -size))
            odd = max(size for size in counts if size != usual)
            notify(
                f"{self.source}, {first_places[odd]} has a width of {odd} cells, and most rows "
                f"have {usual}. Check that a text there does not hold the separator without "
                f"quotation marks. Rows of another width: {counts.total() - counts[usual]:,}."
            )

    def values(self, row: Row, name: str) -> list[str]:
        """A field's distinct values that are not blank. A list or a repeated column has many."""
        indices, keys = self._fields[name]
        found = [value for index in indices for value in values_at(row[1][index], keys)]
        if any(isinstance(value, dict) for value in found):
            raise InputError(
                f"{self.source}, {row[0]} has an object under {name!r}, not a single value. "
                f"Name a field inside it with a dot, as in {name}.name."
            )
        return list(dict.fromkeys(as_string(value) for value in found if not is_blank(value)))

    def is_filled(self, row: Row, name: str) -> bool:
        """An empty list counts: it says that a text has no tags."""
        indices, _ = self._fields[name]
        is_list = any(row[1][index] == [] for index in indices) and name in self.header.names
        return is_list or bool(self.values(row, name))

    def value(self, row: Row, name: str) -> str:
        return self.single(self.values(row, name), row, name)

    def single(self, found: Sequence[str], row: Row, name: str) -> str:
        if len(found) > 1:
            raise InputError(
                f"{self.source}, {row[0]} has {listed((v[:40] for v in found), 3)} under {name!r}, "
                "not a single value. Keep one, or choose with --text_column or --label_column."
            )
        return "".join(found)

    def text(self, row: Row, columns: Columns) -> Text:
        def clean(name: str) -> str:
            # A no-break space, or an accent stored apart from its letter, would give other tokens.
            return unicodedata.normalize("NFC", self.value(row, name).strip().replace("\xa0", " "))

        text = "\n".join(filter(None, map(clean, columns.text)))
        return text if columns.text_pair is None else (text, clean(columns.text_pair))

    def _find_names(self, form: FileFormat, known: Known) -> tuple[list[str], int]:
        """The columns' names, and how many rows come before the data."""
        first = list(itertools.islice(self._rows(), max(FIRST_ROWS, form.header_row)))
        head = [cells for _, cells in first]
        numbers = [int(place.split()[1]) for place, _ in first]
        if all(is_blank(cell) for cells in head for cell in cells):
            if any(not is_blank(cell) for _, cells in self._rows() for cell in cells):
                raise InputError(f"{self.source} starts with many blank rows. Give --header_row.")
            return [], 0
        if not form.header:
            return [str(n + 1) for n in range(max(len(_trimmed(cells)) for cells in head))], 0
        if form.header_row:
            at = numbers.index(form.header_row) if form.header_row in numbers else None
            if at is None or not _trimmed(head[at]):
                raise InputError(f"--header_row: {self.source} has no names at {form.header_row}.")
            return _trimmed(head[at]), at + 1
        at, rival = find_header(head, known)
        if skipped := sum(bool(_trimmed(cells)) for cells in head[:at]):
            notify(
                f"The header of {self.source} is at {first[at][0]}. Rows skipped above it: "
                f"{skipped}. --header_row chooses another."
            )
        if rival is not None:
            notify(
                f"{self.source}, {first[rival][0]} is read as data, though it looks like a header. "
                f"If it is the header, give --header_row={numbers[rival]}."
            )
        return _trimmed(head[at]), at + 1


@contextlib.contextmanager
def open_table(
    path: PathLike, form: FileFormat, *columns: Columns | None, lines_allowed: bool = False
) -> Iterator[Table]:
    """Opens a file, a folder of classes, or standard input for `-`.

    `columns` name what may be in its header. With `lines_allowed`, text that is no table gives
    one row for each line.
    """
    known = known_names(*columns)
    checked_encoding(form.encoding)
    with contextlib.ExitStack() as stack:
        path = stack.enter_context(rereadable(path))
        place, source = Path(path), str(path)
        file = TextFile(place, source, form.encoding)
        kind = "folder" if place.is_dir() else form.format
        if kind != "folder" and not place.stat().st_size and not lines_allowed:
            raise InputError(f"{source} is empty.")
        if kind == "auto":
            kind = stated_format(place, source) or _format_of_text(file, form, known, lines_allowed)
        for flag, kinds in (("sheet", ("xlsx",)), ("records", _JSON)):
            if getattr(form, flag) and kind not in kinds:
                raise InputError(f"--{flag} is for {kinds[0]} files, and {source} is not one.")

        nested: Iterable[Keys] = ()
        if kind == "folder":
            rows = texts.class_folders(place, source, form)
        elif kind == "xlsx":
            from metaprompter_jax.tables.workbooks import workbook  # Slow to import.

            rows = stack.enter_context(workbook(place, source, form.sheet, known))
        elif kind == "parquet":
            from metaprompter_jax.tables.parquet import parquet, parquet_fields

            rows, nested = functools.partial(parquet, place, source), parquet_fields(place, source)
        elif kind in _JSON:
            rows, nested = json_records(file, known, form.records, kind)
        elif kind in _DELIMITED:
            rows = delimited.delimited(file, form, known)
        else:
            rows = functools.partial(texts.plain_lines if kind == "lines" else texts.fasttext, file)
        yield Table(rows, source, kind, form, known, nested)


@dataclasses.dataclass(frozen=True)
class _Copy:
    """A temporary file, which messages call by the name of what it was copied from."""

    path: Path
    source: str

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return self.source


@contextlib.contextmanager
def rereadable(path: PathLike) -> Iterator[PathLike]:
    """A path that can be opened many times. A pipe can be read only once, so it is copied."""
    place, is_stdin = Path(path), str(path) == "-"
    if not is_stdin and (place.is_file() or place.is_dir()):
        yield path
        return
    if not is_stdin and not place.exists():
        raise InputError(f"{path} is missing; give a file.")
    with contextlib.ExitStack() as stack:
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), place.name)
        pipe = sys.stdin.buffer if is_stdin else stack.enter_context(place.open("rb"))
        with copy.open("wb") as target:
            shutil.copyfileobj(pipe, target)
        yield _Copy(copy, "standard input" if is_stdin else str(path))


def _format_of_text(file: TextFile, form: FileFormat, known: Known, lines_allowed: bool) -> str:
    """For a name that does not say, such as `.txt` or standard input."""
    lines = file.first_lines()
    if _JSON_START.match("".join(lines)):
        return "json"
    if texts.FASTTEXT_LABEL.search(next(filter(str.strip, lines), "")):
        return "fasttext"
    if not lines_allowed or form.separator or form.header_row:
        return "csv"
    separator = delimited.find_separator(lines, known)
    rows = [row for row in delimited.split(lines, separator) if _trimmed(row)] or [[]]
    at = find_header(rows, known).row
    header = rows[at]
    # In a sentence, a comma is followed by a space.
    is_prose = any(c.startswith(" ") and not known_cells([c], known) for c in header)
    is_even = len(header) > 1 and all(len(row) == len(header) for row in rows[at:][:-1])
    is_named = sure_cells(header, known) if at == 0 else False
    if not is_prose and (is_named or (is_even and known_cells(header, known))):
        return "csv"
    has_names = any(len(row) > 1 and sure_cells(row, known) for row in rows)
    if has_names or (is_even and not is_prose and len(rows) > at + 1):
        notify(
            f"Each line of {file.source} is read as one text, though it may be a table. "
            "--format=csv reads it as a table, and --format=lines confirms this reading."
        )
    return "lines"


def _trimmed(cells: Sequence[object]) -> list[str]:
    names = [as_string(cell) for cell in cells]
    while names and not names[-1].strip():
        names.pop()
    return names
