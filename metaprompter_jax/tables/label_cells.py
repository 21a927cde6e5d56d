"""Reads one label, or several tags, from a row."""

import ast
import contextlib
import json
import re

from metaprompter_jax.data.examples import as_string, well_formed
from metaprompter_jax.tables.fields import values_at
from metaprompter_jax.tables.formats import Row
from metaprompter_jax.tables.reader import Table
from metaprompter_jax.tables.spellings import label_key

_QUOTED = r"""(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')"""
# Names in a list or a set, as JSON, pandas or NumPy puts them in a cell.
_NAMES = re.compile(rf"[\[{{(]\s*+(?:{_QUOTED}\s*+,?\s*+)++[\]}})]|\[\s*\]|set\(\)")
_NUMBERS = re.compile(r"\[[\d\s,]+\]")
# Label Studio's CSV has JSON in the cell for a taxonomy, or for several choices.
_ANSWER = re.compile(r'\s*\[?\s*\{\s*"(choices|taxonomy)"\s*:')


def read_label(table: Table, row: Row, name: str) -> str:
    """Several names in one cell of text are one label, as they are written."""
    cell = well_formed(table.value(row, name))
    found = _unpacked(cell)
    return table.single(found, row, name) if _ANSWER.match(cell) or len(found) < 2 else cell


def has_several(table: Table, row: Row, name: str) -> bool:
    found = (own for cell in table.values(row, name) for own in _unpacked(well_formed(cell)))
    return len(set(map(label_key, found))) > 1


def read_tags(table: Table, row: Row, name: str, separator: str | None) -> list[str]:
    tags = []
    for cell in map(well_formed, table.values(row, name)):
        if _NUMBERS.fullmatch(cell.strip()):
            tags += re.findall(r"\d+", cell)
        elif (found := _unpacked(cell)) == [cell] and separator:
            tags += [part.strip() for part in cell.split(separator)]
        else:
            tags += found
    return [tag for tag in tags if label_key(tag)]


def _unpacked(cell: str) -> list[str]:
    with contextlib.suppress(ValueError, SyntaxError, RecursionError):
        if answer := _ANSWER.match(cell):
            # Numbers stay as they are written, as in any other cell.
            found = values_at(json.loads(cell, parse_int=str, parse_float=str), [answer[1]])
        elif _NAMES.fullmatch(cell.strip()):
            quoted = re.findall(_QUOTED, cell)
            found = (json.loads(x) if x[0] == '"' else ast.literal_eval(x) for x in quoted)
        else:
            return [cell]
        return [*dict.fromkeys(well_formed(x) for x in map(as_string, found) if x)]
    return [cell]
