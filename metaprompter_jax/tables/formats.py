"""Streams the rows of each kind of file, as (place, cells). The header is one of the rows."""

import collections
import contextlib
import csv
import itertools
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.tables.columns import Known, column_key

# A separator that no text has, for files of one column.
NO_SEPARATOR = "\x1f"


def is_blank(cell: Any) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())


def known_cells(row: Sequence[Any], known: Known) -> int:
    return sum(column_key(cell) in known for cell in row)


def find_separator(lines: Sequence[str], known: Known) -> str:
    """The separator that reveals the most known column names, or else the most even rows."""

    def merit(separator: str) -> tuple[int, float]:
        rows = [row for row in csv.reader(lines, delimiter=separator) if row] or [[]]
        width, count = collections.Counter(map(len, rows)).most_common(1)[0]
        best = max(rows, key=lambda row: known_cells(row, known))
        names = known_cells(best, known)
        if separator == NO_SEPARATOR:
            # A known name alone on the first line heads one column, whatever commas follow.
            return names, 2.0 if known_cells(rows[0], known) else 0.5
        return names, count / len(rows) if width > 1 else 0.0

    return max((",", "\t", ";", "|", NO_SEPARATOR), key=merit)


def find_header(rows: Sequence[Sequence[Any]], known: Known) -> int:
    """The header's index. Titles and notes may stand above it."""
    filled = [sum(not is_blank(cell) for cell in row) for row in rows]
    names = [known_cells(row, known) for row in rows]
    needed = min(2, max(filled))
    wide = [i for i, count in enumerate(filled) if count >= needed]
    for i in wide:
        # One known name may be a text or a label. Two are a header, and so is a sure one that
        # no row above could stand in for.
        is_sure = any(known.get(column_key(cell)) for cell in rows[i])
        if names[i] >= 2 or (is_sure and (needed == 1 or filled[i] > max(filled[:i], default=0))):
            return i
    return next(
        (i for i in wide if names[i] and filled[i] == max(filled) > filled[wide[0]]), wide[0]
    )


Row = tuple[str, Sequence[Any]]

FIRST_ROWS = 50


def open_text(path: Path, encoding: str) -> TextIO:
    return path.open(encoding="utf-8-sig" if encoding == "utf-8" else encoding, newline="")


def delimited(file: TextIO, source: str, known: Known) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)
    head = list(itertools.islice(file, FIRST_ROWS))
    separator = find_separator(head, known)
    # Spreadsheets quote cells of tab-separated files, but scripts mostly do not.
    quoted = separator != "\t" or _quotes_pair_up(itertools.chain(head, file))
    file.seek(0)
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    # People who type a file put a space between the comma and a quoted cell.
    spaced = bool(re.search(rf'(?m){re.escape(separator)} +"[^"]+"\s*([,;|]|$)', "".join(head)))
    options: dict[str, Any] = {"quoting": quoting, "skipinitialspace": spaced, "strict": True}
    reader = csv.reader(file, delimiter=separator, **options)
    line = 1
    try:
        for cells in reader:
            yield f"line {line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{source}, line {line} has a stray or unclosed quotation mark ({error})."
        ) from error


def plain_lines(file: TextIO) -> Iterator[Row]:
    yield "the header", ["text"]
    for number, line in enumerate(file, 1):
        yield f"line {number}", [line.rstrip("\r\n")]


def json_records(file: TextIO, source: str) -> Iterator[Row]:
    """JSON Lines, or one JSON list. A first pass finds every key."""
    keys = list(dict.fromkeys(key for _, record in _records(file, source) for key in record))
    yield "the header", keys
    for place, record in _records(file, source):
        yield place, [record.get(key) for key in keys]


def parquet(path: Path) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield "the header", file.schema_arrow.names
            numbers = itertools.count(1)
            for batch in file.iter_batches(1024):
                for cells in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    yield f"row {next(numbers)}", cells
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from error


def workbook(path: Path, sheet: str) -> Iterator[Row]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"{path} is not a readable xlsx file: {error}") from error
    try:
        for page in book.worksheets:
            page.reset_dimensions()  # Some programs record a wrong size, which would hide rows.
        used = [
            page.title
            for page in book.worksheets
            if any(cell is not None for row in page.values for cell in row)
        ]
        if sheet not in used and (sheet or len(used) > 1):
            raise InputError(f"{path} has data in the sheets {listed(used)}. Choose with --sheet.")
        if used:
            yield from _sheet_rows(path, book[sheet or used[0]])
    finally:
        book.close()


def _sheet_rows(path: Path, page: Any) -> Iterator[Row]:
    import openpyxl

    # One reading gives a formula's result, and only another shows that there was a formula.
    with contextlib.closing(openpyxl.load_workbook(path, read_only=True)) as book:
        book[page.title].reset_dimensions()
        is_told = False
        for number, (cells, typed) in enumerate(zip(page, book[page.title], strict=True), 1):
            for cell, source in zip(cells, typed, strict=True):
                has_no_result = cell.value is None and cell.data_type == "n"
                if source.data_type == "f" and has_no_result and not is_told:
                    is_told = True
                    notify(
                        f"{path} has formulas with no stored result, first in {cell.coordinate}. "
                        "They are read as empty: open and save the file in a spreadsheet."
                    )
            yield f"row {number}", [_displayed(cell) for cell in cells]


def _displayed(cell: Any) -> Any:
    """A spreadsheet keeps the code 007 as the number 7, with the format 000."""
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value


def _quotes_pair_up(lines: Iterator[str]) -> bool:
    try:
        # A stray quotation mark can pair up with a later one, but then swallows tabs and lines.
        rows = csv.reader(lines, delimiter="\t", strict=True)
        return not any("\t" in cell and "\n" in cell for row in rows for cell in row)
    except csv.Error:
        return False


def _records(file: TextIO, source: str) -> Iterator[tuple[str, dict[str, Any]]]:
    def parse(text: str, first_line: int) -> Any:
        try:
            return json.loads(text.rstrip())
        except json.JSONDecodeError as error:
            raise InputError(
                f"{source}, line {first_line + error.lineno - 1} is not valid JSON ({error.msg}). "
                "Give one list of objects, or one object on each line."
            ) from error

    file.seek(0)
    is_list = file.read(4096).lstrip().startswith("[")
    file.seek(0)
    if is_list:
        items = ((f"item {n}", item) for n, item in enumerate(parse(file.read(), 1), 1))
    else:
        items = ((f"line {n}", parse(line, n)) for n, line in enumerate(file, 1) if line.strip())
    for place, item in items:
        if not isinstance(item, dict | str):
            raise InputError(f"{source}, {place} is neither an object nor a string.")
        yield place, {"text": item} if isinstance(item, str) else item
