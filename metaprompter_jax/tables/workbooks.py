"""Reads an xlsx sheet as a spreadsheet shows it.

openpyxl streams rows and knows number formats, but trusts a file's sizes and refuses Strict OOXML.
So it is given an unpacked copy, which is measured and put in the usual dialect on the way.
"""

import contextlib
import datetime
import functools
import itertools
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO, Any

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL, ReadOnlyCell
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._read_only import ReadOnlyWorksheet

from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.tables import limits
from metaprompter_jax.tables.columns import KnownNames
from metaprompter_jax.tables.formats import FIRST_ROWS, File, RawRow, RowSource
from metaprompter_jax.tables.headers import known_cells

_RESPELLINGS = {
    b'="http://purl.oclc.org/ooxml/spreadsheetml/main': (
        b'="http://schemas.openxmlformats.org/spreadsheetml/2006/main'
    ),
    b'="http://purl.oclc.org/ooxml/officeDocument/relationships': (
        b'="http://schemas.openxmlformats.org/officeDocument/2006/relationships'
    ),
    # openpyxl drops the escape of an underscore when it is in capitals, and too early.
    b"_x005F_": b"_x005f_",
}
_FORMULA_WITHOUT_RESULT = re.compile(
    rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>'
)
_UNUSED_PARTS = re.compile(r"xl/(media|embeddings|pivotCache|calcChain|model|vbaProject)")
# Real workbooks have about one tag for each packed byte, and every tag costs time and memory.
_TAGS_PER_BYTE = 5
_FREE_TAGS = 1_000_000
_ADVICE = "Save the sheet as CSV."


@contextlib.contextmanager
def workbook_rows(file: File, title: str, known: KnownNames) -> Iterator[RowSource]:
    source = file.source
    with tempfile.TemporaryFile() as copy:
        with _as_input_error(source), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # Of styles that it leaves out.
            uncomputed = _unpack(file, copy)
            book = openpyxl.load_workbook(copy, read_only=True, data_only=True, keep_links=False)
        with contextlib.closing(book):
            sheet = _choose_sheet(book, source, title, known)
            if cell := uncomputed.get(sheet._worksheet_path):
                notify(
                    f"{source} has formulas with no stored result, first in {cell}. "
                    "They are read as empty: open and save the file in a spreadsheet."
                )
            yield functools.partial(_rows, sheet, source)


@contextlib.contextmanager
def _as_input_error(source: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each have many kinds.
        raise InputError(f"{source} is not a readable xlsx file: {error!s:.200}") from error


def _unpack(file: File, target: IO[bytes]) -> dict[str, str]:
    """Unpacks the workbook, and returns each part's first formula with no stored result."""
    uncomputed: dict[str, str] = {}
    source, packed, tags = file.source, file.size, 0
    most_tags = _FREE_TAGS + _TAGS_PER_BYTE * packed
    with file.open() as raw, zipfile.ZipFile(raw) as archive, zipfile.ZipFile(target, "w") as copy:
        parts = {p.filename: p for p in archive.infolist() if not _UNUSED_PARTS.match(p.filename)}
        if "[Content_Types].xml" not in parts:
            raise InputError(f"{source} is a zip archive, not an xlsx file. Unpack it first.")
        limits.check_unpacked(source, sum(p.file_size for p in parts.values()), packed, _ADVICE)
        for name, part in parts.items():
            if not name.endswith((".xml", ".rels")):
                continue
            with archive.open(part) as old, copy.open(name, "w") as new:
                for block in _blocks(old, source):
                    if (tags := tags + block.count(b"<")) > most_tags:
                        unit = f"XML tags for a file of {packed:,} bytes"
                        raise limits.past_limit(source, most_tags, unit, _ADVICE)
                    if b"<f" in block and (formula := _FORMULA_WITHOUT_RESULT.search(block)):
                        uncomputed.setdefault(name, formula[1].decode())
                    for written, usual in _RESPELLINGS.items():
                        block = block.replace(written, usual)
                    new.write(block)
    return uncomputed


def _blocks(part: IO[bytes], source: str) -> Iterator[bytes]:
    """Yields the XML in blocks that are cut only between tags."""
    rest = b""
    while more := part.read(2**20):
        block, bracket, rest = (rest + more).rpartition(b"<")
        rest = bracket + rest
        if len(rest) > limits.MAX_SHEET_CELL_BYTES:
            raise limits.past_limit(source, limits.MAX_SHEET_CELL_BYTES, "bytes in a cell", _ADVICE)
        yield block
    yield rest


def _choose_sheet(
    book: openpyxl.Workbook, source: str, title: str, known: KnownNames
) -> ReadOnlyWorksheet:
    def has_data(sheet: ReadOnlyWorksheet) -> bool:
        return any(cell is not None for _, cells in _rows(sheet, source) for cell in cells)

    def has_names(sheet: ReadOnlyWorksheet) -> bool:
        head = itertools.islice(_rows(sheet, source), FIRST_ROWS)
        return any(known_cells(cells, known) for _, cells in head)

    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs record a wrong size, which would hide rows.
    if title in [sheet.title for sheet in book.worksheets]:
        return book[title]
    shown = [
        sheet for sheet in book.worksheets if sheet.sheet_state == "visible" and has_data(sheet)
    ]
    if len(shown) == 1 and not title:
        return shown[0]
    if not title and len(tables := list(filter(has_names, shown))) == 1:
        notify(f"Taking the sheet {tables[0].title!r} of {source}. --sheet chooses another.")
        return tables[0]
    if used := [sheet.title for sheet in shown or filter(has_data, book.worksheets)]:
        sheets = "sheets" if shown else "hidden sheets"
        raise InputError(f"{source} has data in the {sheets} {listed(used)}. Choose with --sheet.")
    raise InputError(f"{source} is empty.")


def _rows(sheet: ReadOnlyWorksheet, source: str) -> Iterator[RawRow]:
    count, was_empty = 0, False
    with _as_input_error(source):
        for number, cells in enumerate(sheet.iter_rows(), 1):
            if number > limits.MAX_SHEET_ROWS:
                raise limits.past_limit(source, limits.MAX_SHEET_ROWS, "rows in a sheet")
            if (count := count + len(cells)) > limits.MAX_SHEET_CELLS:
                raise limits.past_limit(source, limits.MAX_SHEET_CELLS, "cells in a sheet", _ADVICE)
            if cells or not was_empty:  # One empty row stands for a gap of any height.
                yield f"row {number}", _values(cells)
            was_empty = not cells


def _values(cells: Sequence[ReadOnlyCell]) -> list[Any]:
    """Reads a row less its last empty cells, of which one with a format may have thousands."""
    stored = [index for index, cell in enumerate(cells) if cell is not EMPTY_CELL]
    filled = {index: _displayed(cells[index]) for index in stored if cells[index].value is not None}
    return [filled.get(index) for index in range(max(filled, default=min(len(cells), 2) - 1) + 1)]


def _displayed(cell: ReadOnlyCell) -> Any:
    value = cell.value
    if isinstance(value, str) and "_x" in value:
        # The escapes are of UTF-16 units, so two may make one character.
        return unescape(value).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    # A spreadsheet keeps the code 007 as the number 7, with the format 000.
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime.datetime) and "h" not in cell.number_format.lower():
        return value.date() if value.time() == datetime.time() else value
    return value
