"""Writes rows as they come, in the format that a file's name asks for."""

import csv
import datetime
import itertools
import json
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

from metaprompter_jax.data.examples import as_string
from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.storage import PathLike, replacing

Rows = Iterable[Sequence[Any]]

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".xlsx")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?")
_XLSX_ROWS, _XLSX_CHARACTERS = 1_048_576, 32_767


def check_output(path: PathLike | None) -> None:
    """Fails before the work is done, rather than after."""
    if path is None:
        return
    path = Path(path)
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"The output file {path} must end in one of {listed(_SUFFIXES)}.")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"The output file {path} is a folder, or is in one that does not exist.")


def write_table(path: PathLike | None, names: Sequence[str], rows: Rows) -> None:
    """CSV on standard output if `path` is None. A file gets its name only once it is whole."""
    check_output(path)
    if path is None:
        _delimited(sys.stdout, names, rows, ",")
        return
    suffix = Path(path).suffix.lower()
    with replacing(Path(path)) as scratch:
        if suffix == ".xlsx":
            _workbook(scratch, names, rows)
            return
        # A lone surrogate, which JSON input can hold, is written back as its JSON escape.
        with scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            if suffix in (".json", ".jsonl"):
                _json(file, names, rows, as_list=suffix == ".json")
            else:
                _delimited(file, names, rows, "\t" if suffix == ".tsv" else ",")


def _delimited(file: TextIO, names: Sequence[str], rows: Rows, separator: str) -> None:
    def as_text(cell: Any) -> str:
        # Without the apostrophe, a spreadsheet would run the cell as a formula.
        text = as_string(cell)
        return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text

    plain = csv.writer(file, delimiter=separator, lineterminator="\n")
    # With that line ending, the csv module would leave a lone carriage return unquoted.
    quoted = csv.writer(file, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in itertools.chain([names], rows):
        cells = [as_text(cell) for cell in row]
        (quoted if any("\r" in cell for cell in cells) else plain).writerow(cells)


def _json(file: TextIO, names: Sequence[str], rows: Rows, as_list: bool) -> None:
    if len(set(names)) < len(names):
        raise InputError(f"JSON output needs distinct column names, not {listed(names, 20)}.")
    file.write("[" if as_list else "")
    for number, row in enumerate(rows):
        record = {name: c if c == c else None for name, c in zip(names, row, strict=True)}
        line = json.dumps(record, ensure_ascii=False, default=as_string)
        file.write(f"{',' if number else ''}\n{line}" if as_list else f"{line}\n")
    file.write("\n]\n" if as_list else "")


def _workbook(path: Path, names: Sequence[str], rows: Rows) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def as_cell(value: Any) -> Any:
        if value is None or (isinstance(value, int | float) and abs(value) < 1e15):
            return value
        if isinstance(value, datetime.date | datetime.time) and not getattr(value, "tzinfo", None):
            return value
        # XML cannot hold control characters; `_xHHHH_` is the format's own escape for them.
        text = ILLEGAL_CHARACTERS_RE.sub(lambda m: f"_x{ord(m[0]):04X}_", as_string(value))
        if len(text) > _XLSX_CHARACTERS:
            raise InputError(f"An xlsx cell holds {_XLSX_CHARACTERS:,} characters. Write CSV.")
        cell = WriteOnlyCell(sheet, text.encode(errors="backslashreplace").decode())
        cell.data_type = "s"  # Never a formula.
        return cell

    try:
        for number, row in enumerate(itertools.chain([names], rows)):
            if number == _XLSX_ROWS:
                raise InputError(f"An xlsx sheet holds {_XLSX_ROWS:,} rows. Write CSV.")
            sheet.append([as_cell(value) for value in row])
    finally:
        book.save(path)  # Also after an error, to close the library's own scratch file.
