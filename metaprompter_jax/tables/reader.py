"""The one reader of users' files: any supported format in, a header and streamed rows out."""

import codecs
import contextlib
import csv
import itertools
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from metaprompter_jax.data.examples import as_string
from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.settings import FileFormat
from metaprompter_jax.storage import PathLike
from metaprompter_jax.tables import formats
from metaprompter_jax.tables.columns import Columns, Header, Known, known_names
from metaprompter_jax.tables.formats import Row, find_header, find_separator, is_blank, known_cells
from metaprompter_jax.text.template import Text

_KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "delimited"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".xlsx", ".xlsm"), "workbook"),
    ".parquet": "parquet",
}
_UNSUPPORTED = (".xls", ".xlsb", ".ods", ".numbers", ".gz", ".zip", ".pdf", ".docx")


class Table:
    """May be iterated more than once. Every row has one cell for each name in `header`."""

    def __init__(
        self, path: Path, source: str, form: FileFormat, known: Known, lines_allowed: bool
    ) -> None:
        self.source = source
        self._path, self._form, self._known = path, form, known
        try:
            "a".encode(form.encoding)  # Refuses codecs that are not for text, such as hex.
            self._encoding = codecs.lookup(form.encoding).name
        except (LookupError, ValueError):
            raise InputError(f"--encoding: {form.encoding!r} is not a known encoding.") from None
        if path.suffix.lower() in _UNSUPPORTED:
            raise InputError(f"{source}: save it as CSV, TSV, JSON, JSON Lines, Parquet or xlsx.")
        self._kind = _KINDS.get(path.suffix.lower()) or self._kind_of_text(lines_allowed)
        if form.sheet and self._kind != "workbook":
            raise InputError(f"--sheet is for xlsx files, and {source} is not one.")

        first_rows = list(itertools.islice(self._rows(), formats.FIRST_ROWS))
        head = [cells for _, cells in first_rows]
        if all(is_blank(cell) for cells in head for cell in cells):
            raise InputError(f"{source} is empty.")
        self._header_at = find_header(head, known) if self._kind in ("delimited", "workbook") else 0
        names = [as_string(cell) for cell in head[self._header_at]]
        while not names[-1].strip():
            names.pop()
        self.header = Header(names, source)
        if skipped := sum(not all(map(is_blank, cells)) for cells in head[: self._header_at]):
            place = first_rows[self._header_at][0]
            notify(f"The header of {source} is at {place}. Rows skipped above it: {skipped}.")

    def __iter__(self) -> Iterator[Row]:
        width = len(self.header.names)
        for place, cells in itertools.islice(self._rows(), self._header_at + 1, None):
            if not all(map(is_blank, cells[width:])):
                raise InputError(
                    f"{self.source}, {place} has more cells than the header has names. Put texts "
                    "that hold the separator in quotation marks, and name every column."
                )
            # A blank row is spacing in a sheet of several columns. Elsewhere it is an empty text.
            is_sheet = self._kind in ("delimited", "workbook")
            if is_sheet and all(map(is_blank, cells)) and not width == len(cells) == 1:
                continue
            yield place, [*cells[:width], *[None] * (width - len(cells))]

    def value(self, row: Row, name: str) -> str:
        place, cells = row
        cell = cells[self.header.names.index(name)]
        if isinstance(cell, list | dict):
            raise InputError(
                f"{self.source}, {place} has {as_string(cell):.60} under {name!r}, not a single "
                "value. Give one object for each text, as pandas does with orient='records'."
            )
        return as_string(cell)

    def text(self, row: Row, columns: Columns) -> Text:
        text = "\n".join(filter(None, (self.value(row, name).strip() for name in columns.text)))
        if columns.text_pair is None:
            return text
        return text, self.value(row, columns.text_pair).strip()

    def _rows(self) -> Iterator[Row]:
        if self._kind == "parquet":
            yield from formats.parquet(self._path)
        elif self._kind == "workbook":
            yield from formats.workbook(self._path, self._form.sheet)
        else:
            with self._opened() as file:
                if self._kind == "json":
                    yield from formats.json_records(file, self.source)
                elif self._kind == "lines":
                    yield from formats.plain_lines(file)
                else:
                    yield from formats.delimited(file, self.source, self._known)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[TextIO]:
        try:
            with formats.open_text(self._path, self._encoding) as file:
                yield file
        except UnicodeError as error:
            raise InputError(
                f"{self.source} is not {self._form.encoding} text. Save it as UTF-8, or name its "
                "encoding, as in --encoding=cp1252 or --encoding=utf-16."
            ) from error

    def _kind_of_text(self, lines_allowed: bool) -> str:
        """For a name that does not say, such as `.txt` or standard input."""
        with self._opened() as file:
            first = file.readline()
        if first.strip() == "[" or first.replace(" ", "").startswith(('{"', "[{", '["')):
            return "json"
        cells = next(csv.reader([first], delimiter=find_separator([first], self._known)), [])
        is_header = known_cells(cells, self._known) and (len(cells) > 1 or "text" in first.lower())
        # In a sentence, a comma is followed by a space.
        prose = [c for c in cells if c.startswith(" ") and not known_cells([c], self._known)]
        return "lines" if lines_allowed and (prose or not is_header) else "delimited"


@contextlib.contextmanager
def open_table(
    path: PathLike, form: FileFormat, *columns: Columns | None, lines_allowed: bool = False
) -> Iterator[Table]:
    """Opens a file, or standard input for `-`. `columns` name what may be in its header."""
    known = known_names(*columns)
    file = Path(path)
    if file.is_file():
        yield Table(file, str(path), form, known, lines_allowed)
        return
    if str(path) != "-" and (file.is_dir() or not file.exists()):
        raise InputError(f"{path} is {'a folder' if file.is_dir() else 'missing'}; give a file.")
    # A pipe can be read only once, so it is copied to disk.
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        copy = Path(folder, "input")
        pipe = sys.stdin.buffer if str(path) == "-" else stack.enter_context(file.open("rb"))
        with copy.open("wb") as target:
            shutil.copyfileobj(pipe, target)
        source = "standard input" if str(path) == "-" else str(path)
        yield Table(copy, source, form, known, lines_allowed)
