"""Reads CSV and TSV with the csv module."""

import collections
import csv
import re
from collections.abc import Iterator, Sequence
from typing import Any

from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.tables import limits
from metaprompter_jax.tables.columns import KnownNames
from metaprompter_jax.tables.formats import File, RawRow, RowSource, is_blank
from metaprompter_jax.tables.headers import find_header, known_cells

# For files of one column. Decoded text never holds half a surrogate pair.
_NO_SEPARATOR = "\udfff"
_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "none": _NO_SEPARATOR}
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"'*[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?")


def needs_apostrophe(text: str) -> bool:
    """Says whether a spreadsheet would run the cell, now or once its apostrophes are read away."""
    return bool(_FORMULA.match(text)) and not _NUMBER.fullmatch(text)


def split(lines: Sequence[str], separator: str) -> list[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_CHARACTERS))
    return [row[: limits.MAX_COLUMNS] for row in csv.reader(lines, delimiter=separator)]


def find_separator(lines: Sequence[str], known: KnownNames) -> str:
    """Finds the separator that gives even rows, or else reveals the most known column names."""

    def merit(separator: str) -> tuple[bool, int, float]:
        rows = split(lines, separator) or [[]]
        header_at, _ = find_header(rows, known)
        names = known_cells(rows[header_at], known)
        if separator == _NO_SEPARATOR:
            # A known name alone on its line heads one column, whatever commas follow.
            return False, names, 2.0 if names else 0.5
        widths = [len(row) for row in rows if not all(map(is_blank, row))] or [0]
        width, count = collections.Counter(widths).most_common(1)[0]
        # The last row may be cut short, by the end of the sample.
        whole_widths = set(widths[: max(2, len(widths) - 1)])
        is_even = width > 1 and len(widths) > 1 and whole_widths == {width}
        return is_even, names, count / len(widths) if width > 1 else 0.0

    return max((",", "\t", ";", "|", _NO_SEPARATOR), key=merit)


def delimited_rows(file: File, form: FileFormat, known: KnownNames) -> RowSource:
    head = file.first_lines
    declared = re.fullmatch(r'"?sep=([^"\r\n])"?\s*', head[0]) if head else None  # Excel's own.
    separator = _SEPARATOR_NAMES.get(form.separator, form.separator)
    separator = separator or ("\t" if form.format == "tsv" else "")
    separator = separator or (declared[1] if declared else find_separator(head, known))
    # People who type a file put a space between the comma and a quoted cell.
    spaced = rf'(?m){re.escape(separator)} +"[^"]+"\s*([,;|]|$)'
    is_spaced = separator != " " and bool(re.search(spaced, "".join(head)))
    # Scripts seldom quote TSV, so a stray mark there may pair with a later one and swallow rows.
    doubts_quotes = form.quoting == "auto" and separator == "\t"

    def rows() -> Iterator[RawRow]:
        nonlocal doubts_quotes
        csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_CHARACTERS))
        number = 1
        reader: Any = csv.reader(
            file.lines(is_inside_row=lambda: reader.line_num >= number),
            delimiter=separator,
            quoting=csv.QUOTE_NONE if form.quoting == "none" else csv.QUOTE_MINIMAL,
            skipinitialspace=is_spaced,
            strict=True,
        )
        try:
            for cells in reader:
                place = f"line {number}"
                if len(cells) > limits.MAX_COLUMNS:
                    place = f"{file.source}, {place}"
                    raise limits.past_limit(place, limits.MAX_COLUMNS, "columns")
                if doubts_quotes and reader.line_num > number and "\t" in "".join(cells):
                    doubts_quotes = False
                    notify(
                        f"{file.source}, {place} opens a quotation that spans lines and tabs. If "
                        "they are rows, give --quoting=none. --quoting=standard confirms one row."
                    )
                if not (declared and number == 1):
                    yield place, [_without_apostrophe(cell) for cell in cells]
                number = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{file.source}, line {number} has a stray or unclosed quotation mark. Mend it, or "
                "give --quoting=none if no cell is quoted."
            ) from error

    return rows


def _without_apostrophe(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and needs_apostrophe(cell) else cell
