"""Reads CSV and TSV with the csv module, and says where quotation marks allow two readings."""

import collections
import csv
import re
from collections.abc import Iterator, Sequence
from typing import Any

from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.settings import FileFormat
from metaprompter_jax.tables import limits
from metaprompter_jax.tables.columns import Known
from metaprompter_jax.tables.formats import BYTE_ORDER_MARK, Row, Rows, TextFile, is_blank
from metaprompter_jax.tables.headers import find_header, known_cells

# For files of one column. Decoded text never holds half a surrogate pair.
NO_SEPARATOR = "\udfff"
_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "none": NO_SEPARATOR}
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"'*[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?")


class _QuotingError(InputError):
    def __init__(self, source: str, line: int) -> None:
        self.problem = f"{source}, line {line} has a stray or unclosed quotation mark."
        super().__init__(f"{self.problem} Mend it, or give --quoting=none if no cell is quoted.")


def needs_apostrophe(text: str) -> bool:
    """Whether a spreadsheet would run the cell, or would once its apostrophes were read away."""
    return bool(_FORMULA.match(text)) and not _NUMBER.fullmatch(text)


def split(lines: Sequence[str], separator: str) -> list[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_CHARACTERS))
    return [row[: limits.MAX_COLUMNS] for row in csv.reader(lines, delimiter=separator)]


def find_separator(lines: Sequence[str], known: Known) -> str:
    """The separator that gives even rows, or else that reveals the most known column names."""

    def merit(separator: str) -> tuple[bool, int, float]:
        rows = split(lines, separator) or [[]]
        header = rows[find_header(rows, known).row]
        names = known_cells(header, known)
        if separator == NO_SEPARATOR:
            # A known name alone on its line heads one column, whatever commas follow.
            return False, names, 2.0 if names else 0.5
        widths = [len(row) for row in rows if not all(map(is_blank, row))] or [0]
        width, count = collections.Counter(widths).most_common(1)[0]
        # The last row may be cut short, by the end of the sample.
        is_even = (
            width > 1 and len(widths) > 1 and set(widths[: max(2, len(widths) - 1)]) == {width}
        )
        return is_even, names, count / len(widths) if width > 1 else 0.0

    return max((",", "\t", ";", "|", NO_SEPARATOR), key=merit)


def delimited(file: TextFile, form: FileFormat, known: Known) -> Rows:
    head = file.first_lines()
    declared = re.fullmatch(r'"?sep=([^"\r\n])"?\s*', head[0]) if head else None  # Excel's own.
    separator = _SEPARATOR_NAMES.get(form.separator, form.separator)
    separator = separator or ("\t" if form.format == "tsv" else "")
    separator = separator or (declared[1] if declared else find_separator(head, known))
    # People who type a file put a space between the comma and a quoted cell.
    spaced = rf'(?m){re.escape(separator)} +"[^"]+"\s*([,;|]|$)'
    is_spaced = separator != " " and bool(re.search(spaced, "".join(head)))
    options: dict[str, Any] = {"delimiter": separator, "skipinitialspace": is_spaced}
    if form.quoting == "none" or (form.quoting == "auto" and not _is_quoted(file, options)):
        options["quoting"] = csv.QUOTE_NONE

    def rows() -> Iterator[Row]:
        for number, cells, _ in _records(file, options):
            if not (declared and number == 1):
                yield f"line {number}", [_without_apostrophe(cell) for cell in cells]

    return rows


def _records(file: TextFile, options: dict[str, Any]) -> Iterator[tuple[int, list[str], list[str]]]:
    """The first line's number, the cells, and the lines that they came from."""
    lines: list[str] = []

    def remembered() -> Iterator[str]:
        for line in file.exact_lines():
            # A joined file starts between rows. Within a quoted cell, the mark is text.
            lines.append(line if lines else line.lstrip(BYTE_ORDER_MARK))
            yield lines[-1]

    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_CHARACTERS))
    number = 1
    try:
        for cells in csv.reader(remembered(), strict=True, **options):
            if len(cells) > limits.MAX_COLUMNS:
                place = f"{file.source}, line {number}"
                raise limits.past_limit(place, limits.MAX_COLUMNS, "columns")
            yield number, cells, lines
            number += len(lines)
            lines.clear()
    except csv.Error as error:
        raise _QuotingError(file.source, number) from error


def _is_quoted(file: TextFile, options: dict[str, Any]) -> bool:
    """Standard quoting holds wherever it can. A notice names each reading that is in doubt."""
    separator = options["delimiter"]
    doubt = None
    try:
        for number, cells, lines in _records(file, options):
            if len(lines) > 1 and not doubt:
                # A stray mark that pairs up with a later one swallows whole rows.
                counts = [line.count(separator) for line in lines if line.strip()]
                holds_tab = separator == "\t" and any("\t" in cell for cell in cells)
                if holds_tab or min(counts) >= len(cells) - 1:
                    doubt = f"line {number} opens a quotation that makes one row of {len(lines)}"
    except _QuotingError as error:
        # Scripts seldom quote these, whereas texts between commas need their quotation marks.
        if separator not in ("\t", NO_SEPARATOR):
            raise
        notify(
            f"{error.problem} So all quotation marks are read as plain text, and each line as one "
            "row. --quoting=none confirms this."
        )
        return False
    if doubt:
        notify(
            f"{file.source}, {doubt} lines, though each could be a row. If they are, give "
            "--quoting=none. --quoting=standard confirms this reading."
        )
    return True


def _without_apostrophe(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and needs_apostrophe(cell) else cell
