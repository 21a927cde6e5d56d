"""Tells a table's header from the titles above it and the data below it."""

import collections
from collections.abc import Sequence
from typing import Any

from metaprompter_jax.tables.columns import KnownNames, column_key
from metaprompter_jax.tables.formats import is_blank


def known_cells(row: Sequence[Any], known: KnownNames) -> int:
    return len(known.keys() & map(column_key, row))


def sure_cells(row: Sequence[Any], known: KnownNames) -> int:
    return sum(known.get(key, False) for key in set(map(column_key, row)))


def find_header(rows: Sequence[Sequence[Any]], known: KnownNames) -> tuple[int, int | None]:
    """Returns the header's index, and that of a rival row further down, if there is one.

    The header is the first row as wide as the data. Where that has no column's name and a later
    row has, the later one wins if too little stands above it to be a table. Else it is the rival.
    """
    filled = [sum(not is_blank(cell) for cell in row) for row in rows]
    if not any(filled):
        return 0, None
    # pandas gives its index no name.
    widths = [count and count + is_blank(row[0]) for row, count in zip(rows, filled, strict=True)]
    counts = collections.Counter(filter(None, widths))
    usual_width = max(counts, key=lambda width: (counts[width], width))
    names = [known_cells(row, known) for row in rows]
    first = next(
        i for i, width in enumerate(widths) if width >= usual_width or (names[i] and width > 1)
    )
    is_named = sure_cells(rows[first], known) or names[first] >= min(2, filled[first])
    is_prediction_output = {"prediction", "confidence"} <= set(map(column_key, rows[first]))
    if is_prediction_output or (is_named and widths[first] >= min(2, max(widths))):
        return first, None
    for i in range(first + 1, len(rows)):
        sure = sure_cells(rows[i], known)
        as_wide = sum(width >= widths[i] for width in widths[:i])
        is_convincing = names[i] >= 2 or (sure and max(filled) == 1)
        is_set_apart = sure >= 2 and not filled[i - 1]
        if (is_convincing and (as_wide <= 1 or is_set_apart)) or (sure and not as_wide):
            return i, None
        if is_convincing:
            return first, i
    return first, None
