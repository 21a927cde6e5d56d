"""Writes rows as they come, in the format that a file's name asks for."""

import collections
import contextlib
import csv
import dataclasses
import datetime
import itertools
import os
import re
import sys
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

from metaprompter_jax.data.examples import as_string
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.escaping import as_json, printable
from metaprompter_jax.storage.outputs import PathLike, atomic_write, check_file_target
from metaprompter_jax.tables import limits
from metaprompter_jax.tables.delimited import needs_apostrophe
from metaprompter_jax.tables.formats import BYTE_ORDER_MARK, File

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".parquet")
_XLSX_CHARACTERS = 32_767
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# XML would also turn a carriage return into a line feed, and text may look like an escape.
_XLSX_ESCAPED = re.compile(rf"{_NOT_XML.pattern}|\r|_(?=x[0-9A-Fa-f]{{4}})")


@dataclasses.dataclass(frozen=True)
class WithByteOrderMark:
    """The path of a CSV or TSV file that is to start with the mark by which Excel knows UTF-8."""

    path: PathLike

    def __fspath__(self) -> str:
        return os.fspath(self.path)


def check_output(path: PathLike | None) -> None:
    """Refuses a path that `write_table` could not write, before the work rather than after it."""
    if path is None:
        return
    suffixes = _SUFFIXES[:2] if isinstance(path, WithByteOrderMark) else _SUFFIXES
    if Path(path).suffix.lower() not in suffixes:
        raise InputError(f"The output file {Path(path)} must end in one of {listed(suffixes)}.")
    check_file_target(Path(path))


def holds_lists(path: PathLike | None) -> bool:
    return path is not None and Path(path).suffix.lower() in (".json", ".jsonl", ".parquet")


def write_table(
    path: PathLike | None,
    names: Sequence[str],
    rows: Iterable[Sequence[Any]],
    like: Sequence[Any] = (),
    parquet: File | None = None,
) -> None:
    """Writes a file, which gets its name only once it is whole, or else CSV on standard output.

    In Parquet, the last columns have the types of `like`, and the others those of `parquet`,
    if the rows came from that file.
    """
    check_output(path)
    if path is None:
        return _write_delimited(sys.stdout, names, rows, ",")
    suffix = Path(path).suffix.lower()
    encoding = "utf-8-sig" if isinstance(path, WithByteOrderMark) else "utf-8"
    with atomic_write(path) as scratch:
        if suffix == ".xlsx":
            return _write_workbook(scratch, names, rows)
        if suffix == ".parquet":
            from metaprompter_jax.tables.parquet import extend_parquet, write_parquet  # Slow.

            if parquet:
                return extend_parquet(scratch, _distinct(names), rows, like, parquet)
            return write_parquet(scratch, _distinct(names), rows, like)
        # A lone surrogate, which JSON input can hold, is written back as its JSON escape.
        with scratch.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
            if suffix in (".json", ".jsonl"):
                _write_json(file, names, rows, as_list=suffix == ".json")
            else:
                _write_delimited(file, names, rows, "\t" if suffix == ".tsv" else ",")


def _write_delimited(
    file: TextIO, names: Sequence[str], rows: Iterable[Sequence[Any]], separator: str
) -> None:
    is_terminal = file.isatty()

    def as_text(cell: Any) -> str:
        text = printable(as_string(cell), keep="\n") if is_terminal else as_string(cell)
        return f"'{text}" if needs_apostrophe(text) else text

    plain = csv.writer(file, delimiter=separator, lineterminator="\n")
    # The csv module would leave a lone carriage return unquoted. Readers skip a bare space or mark.
    quoted = csv.writer(file, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in itertools.chain([names], rows):
        cells = [as_text(cell) for cell in row]
        needs_quotes = any("\r" in cell or cell[:1] in (" ", BYTE_ORDER_MARK) for cell in cells)
        (quoted if needs_quotes else plain).writerow(cells)


def _write_json(
    file: TextIO, names: Sequence[str], rows: Iterable[Sequence[Any]], as_list: bool
) -> None:
    keys = _distinct(names)
    file.write("[" if as_list else "")
    for number, row in enumerate(rows):
        line = as_json(dict(zip(keys, row, strict=True)), ensure_ascii=False, default=as_string)
        file.write(f"{',' if number else ''}\n{line}" if as_list else f"{line}\n")
    file.write("\n]\n" if as_list else "")


def _distinct(names: Sequence[str]) -> list[str]:
    """Numbers repeated names, as an object's keys: the second `Labels` becomes `Labels_2`."""
    keys: dict[str, None] = {}
    given = set(names)
    for name in names:
        numbered = (f"{name}_{number}" for number in itertools.count(2))
        free = (key for key in numbered if key not in keys and key not in given)
        keys[next(free) if name in keys else name] = None
    return list(keys)


def _write_workbook(path: Path, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    import openpyxl
    from openpyxl.cell.cell import WriteOnlyCell
    from openpyxl.writer.excel import ExcelWriter

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")
    counts: collections.Counter[str] = collections.Counter()
    first_rows: dict[str, int] = {}

    def as_cell(value: Any, number: int) -> Any:
        if _is_native(value):
            return value
        text = as_string(value)
        stored, is_cut = _stored(text)
        for change, happened in (
            (f"were cut to the {_XLSX_CHARACTERS:,} characters that xlsx allows", is_cut),
            ("have control characters, which xlsx stores as _xHHHH_", _NOT_XML.search(text)),
        ):
            if happened:
                counts[change] += 1
                first_rows.setdefault(change, number)
        cell = WriteOnlyCell(sheet, stored)
        cell.data_type = "s"  # Never a formula.
        return cell

    try:
        for number, row in enumerate(itertools.chain([names], rows), 1):
            if number > limits.MAX_SHEET_ROWS:
                raise InputError(f"An xlsx sheet holds {limits.MAX_SHEET_ROWS:,} rows. Write CSV.")
            sheet.append([as_cell(value, number) for value in row])
        # `book.save` would leave its archive open on a full disk.
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            ExcelWriter(book, archive).save()
    finally:
        with contextlib.suppress(Exception):  # It is closed already, unless something failed.
            sheet.close()
    for change, count in counts.items():
        notify(
            f"Cells that {change}: {count:,}, first in row {first_rows[change]} of the output. "
            "CSV and JSON keep them as they are."
        )


def _is_native(value: Any) -> bool:
    """Says whether a spreadsheet has a type that holds the value without loss."""
    if isinstance(value, datetime.date | datetime.time):
        return not getattr(value, "tzinfo", None) and getattr(value, "year", 1901) > 1900
    return value is None or (isinstance(value, int | float) and abs(value) < 1e15)


def _stored(text: str) -> tuple[str, bool]:
    """Gives the text with the format's escapes, and whether it had to be cut."""
    escaped = _XLSX_ESCAPED.sub(lambda m: f"_x{ord(m[0]):04X}_", text[: _XLSX_CHARACTERS + 1])
    units = escaped.encode("utf-16-le")  # Excel counts an emoji as two.
    if len(units) <= 2 * _XLSX_CHARACTERS:
        return escaped, False
    cut = units[: 2 * _XLSX_CHARACTERS].decode("utf-16-le", "ignore")
    return re.sub(r"(?<!_x[0-9A-F]{4})_(x[0-9A-F]{0,4})?\Z", "", cut), True
