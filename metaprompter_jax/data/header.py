"""Finds the separator and the header among a file's first rows."""

import collections
import csv
from collections.abc import Sequence
from typing import Any

from metaprompter_jax.data.columns import Known, column_key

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
