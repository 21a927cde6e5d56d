"""Tells a table's header from the titles above it and the data below it."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

from metaprompter_jax.tables.columns import Known, column_key
from metaprompter_jax.tables.formats import is_blank


class HeaderAt(NamedTuple):
    """Indices of the header, and of a row further down that might be the header instead."""

    row: int
    rival: int | None = None


def known_cells(row: Sequence[Any], known: Known) -> int:
    return len(known.keys() & map(column_key, row))


def sure_cells(row: Sequence[Any], known: Known) -> int:
    return sum(known.get(key, False) for key in set(map(column_key, row)))


def find_header(rows: Sequence[Sequence[Any]], known: Known) -> HeaderAt:
    """Finds the header: the first row as wide as the data. Shorter rows above it are titles.

    Where that row has no column's name and a later one has, the later one is the header only if
    what stands above it is too little to be a table. Otherwise it is reported as a rival.
    """
    filled = [sum(not is_blank(cell) for cell in row) for row in rows]
    if not any(filled):
        return HeaderAt(0)
    # pandas gives its index no name.
    widths = [count and count + is_blank(row[0]) for row, count in zip(rows, filled, strict=True)]
    counts = collections.Counter(filter(None, widths))
    usual = max(counts, key=lambda width: (counts[width], width))
    names = [known_cells(row, known) for row in rows]
    first = next(i for i, width in enumerate(widths) if width >= usual or (names[i] and width > 1))
    is_named = sure_cells(rows[first], known) or names[first] >= min(2, filled[first])
    is_ours = {"prediction", "confidence"} <= set(map(column_key, rows[first]))
    if is_ours or (is_named and widths[first] >= min(2, max(widths))):
        return HeaderAt(first)
    for i in range(first + 1, len(rows)):
        sure = sure_cells(rows[i], known)
        as_wide = sum(width >= widths[i] for width in widths[:i])
        is_convincing = names[i] >= 2 or (sure and max(filled) == 1)
        is_set_apart = sure >= 2 and not filled[i - 1]
        if (is_convincing and (as_wide <= 1 or is_set_apart)) or (sure and not as_wide):
            return HeaderAt(i)
        if is_convincing:
            return HeaderAt(first, rival=i)
    return HeaderAt(first)
