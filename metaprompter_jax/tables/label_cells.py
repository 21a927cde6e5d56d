"""Reads each text's labels: from one cell, from a column for each tag, or from several rows."""

import ast
import collections
import contextlib
import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from metaprompter_jax.data.examples import as_string, well_formed
from metaprompter_jax.errors import InputError
from metaprompter_jax.tables.annotations import Unsettled, majority
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.tables.fields import values_at
from metaprompter_jax.tables.formats import Row
from metaprompter_jax.tables.reader import Table
from metaprompter_jax.tables.spellings import label_key

_QUOTED = r"""(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')"""
# Names or numbers in a list or a set, as JSON, pandas or NumPy puts them in a cell.
_NAMES = re.compile(rf"[\[{{(]\s*+(?:{_QUOTED}\s*+,?\s*+)++[\]}})]|\[\s*\]|set\(\)")
_NUMBERS = re.compile(r"(?i)\[\s*+(?:(?:-?\d++\.?+\d*+|true|false)\s*+,?\s*+)++\]")
_POSTGRES_ARRAY = re.compile(r'\{(?:(?:"(?:[^"\\\n\r]|\\.)*+"|[^"{},\\\n\r]++)(?:,|(?=\})))*+\}')
# Label Studio's CSV has JSON in the cell for a taxonomy, or for several choices.
_ANSWER = re.compile(r'\[?\s*\{\s*"(choices|taxonomy)"\s*:')
_FLAGS = dict.fromkeys(("1", "true", "yes", "x"), True) | dict.fromkeys(("0", "false", "no"), False)


class LabelledRow(NamedTuple):
    row: Row
    labels: list[str] | None
    """Empty where the file says "no tag", and None where it says nothing."""
    why_left_out: str = ""
    """The reason, if an annotation tool says that the text has no label yet."""


def read_answers(table: Table, rows: Iterable[Row], columns: Columns) -> Iterator[LabelledRow]:
    """Yields each text's labels. Where a tool writes a row for each annotation, they are merged."""
    tool = table.header.tool
    if tool in ("Label Studio", "Prodigy"):
        tasks = collections.defaultdict(list)
        for row in rows:
            number = table.value(row, "id") if tool == "Label Studio" else ""
            tasks[number, table.text(row, columns)].append(row)
        merge = _merge_prodigy if tool == "Prodigy" else _merge_label_studio
        yield from (merge(table, task, columns) for task in tasks.values())
        return
    for row in rows:
        labels = _labels(table, row, columns)
        if tool == "Label Studio JSON" and labels is None:
            yield LabelledRow(row, None, "nobody has answered for them")
        else:  # doccano writes [] for a text that nobody has seen, too.
            yield LabelledRow(row, labels or None if tool == "doccano" else labels)


def read_tags(table: Table, row: Row, name: str, separator: str | None) -> list[str]:
    return list(dict.fromkeys(_written_labels(table, row, name, separator)))


def _written_labels(table: Table, row: Row, name: str, separator: str | None) -> list[str]:
    """Reads the labels in a field with their repeats, which show up a row of 0s and 1s."""
    tags: list[str] = []
    for cell in table.strings(_settled(table, row, table.cells(row, name)), row, name):
        if (names := _list_in_cell(cell.strip())) is None:
            names = [part.strip() for part in cell.split(separator)] if separator else [cell]
        tags += map(well_formed, names)
    return [tag for tag in tags if label_key(tag)]


def _labels(table: Table, row: Row, columns: Columns) -> list[str] | None:
    if (name := columns.label) is None:
        return _ticked_tags(table, row, {tag: tag for tag in columns.tag_columns})
    if any(isinstance(cell, dict) for cell in table.cells(row, name)):
        inner = [field for field in table.header.fields if field.startswith(f"{name}.")]
        return _ticked_tags(table, row, {field[len(name) + 1 :]: field for field in inner})
    if tags := _written_labels(table, row, name, columns.label_separator):
        return tags
    is_list = all(_list_in_cell(as_string(cell).strip()) == [] for cell in table.cells(row, name))
    return [] if is_list and table.is_filled(row, name) else None


def _ticked_tags(table: Table, row: Row, fields: Mapping[str, str]) -> list[str] | None:
    """Gives the tags whose fields say yes. A text has no tag only if every field says no."""
    cells = {tag: label_key(table.value(row, field)) for tag, field in fields.items()}
    for tag, cell in cells.items():
        if cell and cell not in _FLAGS:
            raise InputError(
                f"{table.locate(row)} has {cell!r:.40} under {fields[tag]!r}, where a tag "
                "needs 1 or 0. For labels by name, give --label_column one field that has them."
            )
    tags = [tag for tag, cell in cells.items() if _FLAGS.get(cell)]
    return tags if tags or (cells and all(cells.values())) else None


def _merge_label_studio(table: Table, rows: list[Row], columns: Columns) -> LabelledRow:
    """Merges a task's rows in CSV or JSON-MIN. One with no annotation has no `annotation_id`."""
    answers = [_labels(table, row, columns) for row in rows]
    if any(answer is not None for answer in answers):
        task = f"task {table.value(rows[0], 'id')}"
        labels = majority([answer or [] for answer in answers], task)
        return LabelledRow(rows[0], _settled(table, rows[0], [labels])[0])
    is_seen = any(table.is_filled(row, "annotation_id") for row in rows)
    return LabelledRow(rows[0], None, "" if is_seen else "nobody has answered for them")


def _merge_prodigy(table: Table, rows: list[Row], columns: Columns) -> LabelledRow:
    """Merges a text's rows. Each has the options chosen, or else says yes or no to one label."""
    ballots = collections.defaultdict(list)
    for row in rows:
        labels, verdict = _labels(table, row, columns), table.value(row, "answer")
        if labels is not None and verdict == "accept":
            ballots[() if columns.label == "accept" else tuple(labels)].append(labels)
        elif labels and verdict == "reject" and columns.label != "accept":
            ballots[tuple(labels)].append([])
    results = _settled(table, rows[0], [majority(votes, "the text") for votes in ballots.values()])
    if any(results) or () in ballots:
        return LabelledRow(rows[0], [label for labels in results for label in labels])
    return LabelledRow(rows[0], None, "their labels were rejected or ignored")


def _settled(table: Table, row: Row, values: list[Any]) -> list[Any]:
    for value in values:
        if isinstance(value, Unsettled):
            raise InputError(f"{table.locate(row)}: {value}")
    return values


def _list_in_cell(cell: str) -> list[str] | None:
    """Gives the items of a list that is written in a cell, or None if the cell is no list."""
    with contextlib.suppress(ValueError, SyntaxError, RecursionError):
        if answer := _ANSWER.match(cell):
            # Numbers stay as they are written, as in any other cell.
            items = values_at(json.loads(cell, parse_int=str, parse_float=str), [answer[1]])
            return list(map(as_string, items))
        if _NAMES.fullmatch(cell):
            names = re.findall(_QUOTED, cell)
            return [(json.loads if name[0] == '"' else ast.literal_eval)(name) for name in names]
        if _NUMBERS.fullmatch(cell):
            return [item.rstrip(".") for item in re.findall(r"[-\w.]+", cell)]
        if _POSTGRES_ARRAY.fullmatch(cell) and not re.match(rf"{{\s*{_QUOTED}\s*:", cell):
            return [name.strip() for name in next(csv.reader([cell[1:-1]], escapechar="\\"))]
    return None
