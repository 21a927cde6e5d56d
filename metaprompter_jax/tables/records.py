"""Finds the records in JSON and JSON Lines, whichever way a program has laid them out."""

import collections
import functools
import itertools
import json
import re
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.tables import limits
from metaprompter_jax.tables.annotations import is_task, with_label
from metaprompter_jax.tables.columns import KnownNames, column_key, is_usual
from metaprompter_jax.tables.fields import Keys, leaves
from metaprompter_jax.tables.formats import FIRST_ROWS, File, RawRow, RowSource

_PlacedValues = Iterable[tuple[str, Any]]
"""JSON values, each after its place in the file."""

LAYOUTS = ("json_columns", "json_classes")
"""The formats that say what the keys of an object of lists are."""

_SPACE = re.compile(r"[\s\ufeff]*")  # Each of several joined files may have a byte-order mark.
_TOO_LARGE = "Save it as JSON Lines, with one object on each line."


def json_records(
    file: File, known: KnownNames, key: str, kind: str
) -> tuple[RowSource, Iterable[Keys]]:
    """Gives the rows and the fields. JSON Lines are streamed; other layouts are read whole."""
    parser, is_stated = _Parser(file.source), kind in LAYOUTS
    items: Callable[[], _PlacedValues] = functools.partial(parser.lines, file)
    if not parser.is_one_value_a_line(file):
        values = list(parser.document(file))
        if len(values) == 1:
            place, value = values[0]
            is_settled = kind == "jsonl" or key or is_stated
            value = value if is_settled else _find_records(value, known, file.source)
            values = [("" if key or is_stated or isinstance(value, list) else place, value)]
        items = values.copy

    def records() -> Iterator[tuple[str, dict[str, Any]]]:
        for place, value in items():
            value = _under(value, key, file.source) if key else value
            if is_stated:
                value = _as_stated(value, kind, file.source)
            elif key:
                value = _find_records(value, known, file.source)
            for inner, item in _items(value, place):
                yield inner, _record(item, inner, file.source)

    names: dict[str, None] = {}
    fields: dict[Keys, None] = {}
    for place, record in records():
        names |= dict.fromkeys(record)
        if len(names) > limits.MAX_COLUMNS:
            raise limits.past_limit(file.source, limits.MAX_COLUMNS, "columns")
        paths = dict.fromkeys(leaves(record, f"{file.source}, {place}"))
        if len(fields) < limits.MAX_COLUMNS:  # Objects that are keyed by id have no end of them.
            fields |= paths

    def rows() -> Iterator[RawRow]:
        yield "the header", list(names)
        for place, record in records():
            yield place, [record.get(name) for name in names]

    return rows, fields


class _Parser:
    def __init__(self, source: str) -> None:
        self._source = source
        self._decoder = json.JSONDecoder(object_pairs_hook=self._object)
        self._has_repeats = False

    def is_one_value_a_line(self, file: File) -> bool:
        filled = filter(str.strip, file.lines(limits.MAX_JSON_CHARACTERS, _TOO_LARGE))
        lines = list(itertools.islice(filled, 2))
        try:
            return len(lines) == 2 and bool(list(self._values(lines[0], 1)))
        except InputError:
            return False

    def lines(self, file: File) -> _PlacedValues:
        for number, line in enumerate(file.lines(), 1):
            yield from self._values(line.rstrip(), number)

    def document(self, file: File) -> _PlacedValues:
        with file.open_text() as opened:
            text = opened.read(limits.MAX_JSON_CHARACTERS + 1)
        if len(text) > limits.MAX_JSON_CHARACTERS:
            unit = "characters in one JSON value"
            raise limits.past_limit(self._source, limits.MAX_JSON_CHARACTERS, unit, _TOO_LARGE)
        return self._values(text.rstrip(), 1)

    def _values(self, text: str, first_line: int) -> _PlacedValues:
        """Yields the values, which may follow one another, as jq prints them."""
        line, start, end = first_line, 0, 0
        while (space := _SPACE.match(text, end)) and space.end() < len(text):
            line += text.count("\n", start, space.end())
            start = space.end()
            try:
                value, end = self._decoder.raw_decode(text, start)
            except RecursionError:
                place = f"{self._source}, line {line}"
                raise limits.past_limit(place, limits.MAX_NESTING, "levels of nesting") from None
            except json.JSONDecodeError as error:
                raise InputError(
                    f"{self._source}, line {first_line + error.lineno - 1} is not valid JSON "
                    f"({error.msg}, column {error.colno}: {text[error.pos : error.pos + 20]!r}). "
                    "If the file is not meant as JSON, give --format."
                ) from error
            except ValueError as error:
                raise InputError(f"{self._source}, line {line} has too long a number.") from error
            yield f"line {line}", value

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs) and not self._has_repeats:
            self._has_repeats = True
            [(key, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
            notify(f"{self._source} has the key {key!r:.60} twice in an object. The last is read.")
        return members


class _TextsByClass(dict[str, list[str]]):
    """An object that has a list of texts under each label."""


def _items(value: Any, place: str) -> _PlacedValues:
    if isinstance(value, _TextsByClass):
        for label, texts in value.items():
            for number, text in enumerate(texts, 1):
                yield f"item {number} of {label!r}", {"text": text, "label": label}
    elif isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield f"{place}, item {number}".removeprefix(", "), item
    else:
        yield place or "line 1", value


def _find_records(value: Any, known: KnownNames, source: str) -> Any:
    """Finds a list of records, or the value itself if it is one."""
    if not isinstance(value, dict) or not value or is_task(value):
        return value
    if any(isinstance(item, str) and known.get(column_key(key)) for key, item in value.items()):
        return value
    groups = list(value.values())
    if _is_list_of(value.get("columns"), str | int) and _is_list_of(value.get("data"), list):
        return [dict(zip(map(str, value["columns"]), row, strict=False)) for row in value["data"]]
    if len(groups) > 1 and all(_is_list_of(group, str) for group in groups):
        return _columns_or_classes(value, known, source)
    if _has_plain_columns(value, known) and (table := _from_columns(value)) is not None:
        return table
    is_wrapper = len(groups) == 1 and isinstance(groups[0], dict)
    if is_wrapper and all(_is_list_of(group, str) for group in groups[0].values()):
        return _find_records(groups[0], known, source)

    lists = dict(_lists(value, source))
    likely = [key for key, items in lists.items() if _has_texts(items, known, source)]
    if all(isinstance(group, dict) for group in groups) and _share_a_text(groups):
        return groups  # Records, keyed by their ids.
    if len(likely) == 1 or (len(lists) == 1 and not _share_a_text([value])):
        [key] = likely or lists
        if len(lists) > 1:
            notify(f"Taking the records under {key!r} in {source}. --records chooses others.")
        return lists[key]
    if likely or (lists and not _share_a_text([value])):
        raise InputError(f"{source} has lists under {listed(lists)}. Choose with --records.")
    return value


def _columns_or_classes(value: dict[str, list[str]], known: KnownNames, source: str) -> Any:
    """Reads lists of strings as columns or as classes, by their names and lengths."""
    table, keys = _from_columns(value), listed((key[:40] for key in value), 4)
    sure = [known.get(column_key(key)) for key in value]
    is_plain = all(sure) or _has_text_and_label(value)
    has_name = any(sure) or any(is_usual(key, role) for key in value for role in ("text", "label"))
    if table is None:
        if is_plain:
            raise InputError(
                f"{source} has lists of different lengths under {keys}, which look like "
                "columns. Mend them, or give --format=json_classes if they are classes."
            )
        if has_name:
            notify(
                f"The keys {keys} of {source} are read as classes, since their lists differ in "
                "length. --format=json_classes confirms this. If they are columns, mend the "
                "lists and give --format=json_columns."
            )
        return _TextsByClass(value)
    if is_plain:
        return table
    if any(sure):
        notify(
            f"The keys {keys} of {source} are read as columns. If they are classes, each with "
            "its texts, give --format=json_classes. --format=json_columns confirms this reading."
        )
        return table
    if has_name:
        raise InputError(
            f"Cannot tell whether the keys {keys} of {source} are columns or classes. Give "
            "--format=json_columns, or --format=json_classes if each has a class's texts."
        )
    notify(
        f"The keys {keys} of {source} are read as classes, each with its texts. If they are "
        "columns, give --format=json_columns. --format=json_classes confirms this reading."
    )
    return _TextsByClass(value)


def _as_stated(value: Any, layout: str, source: str) -> Any:
    while isinstance(value, dict) and len(value) == 1:
        [inner] = value.values()
        if not isinstance(inner, dict) or not _is_list_of([*inner.values()], list | dict):
            break
        value = inner
    if isinstance(value, dict) and value:
        if layout == "json_classes" and _is_list_of([*value.values()], list):
            return _TextsByClass(value)
        if layout == "json_columns" and (table := _from_columns(value)) is not None:
            return table
    lists = "a list of texts" if layout == "json_classes" else "a list of the same length"
    raise InputError(
        f"--format={layout} needs an object with {lists} under every key, and {source} is not "
        "one. If that object lies under a key, give --records."
    )


def _has_text_and_label(names: Iterable[str]) -> bool:
    return all(any(is_usual(name, role) for name in names) for role in ("text", "label"))


def _has_plain_columns(value: dict[str, Any], known: KnownNames) -> bool:
    """Says whether the values can only be columns, and not lists of records or of texts."""
    cells = [[*group.values()] if isinstance(group, dict) else group for group in value.values()]
    if not _is_list_of(cells, list) or dict in map(type, itertools.chain(*cells)):
        return False
    if any(known.get(column_key(name)) for name in value) or _has_text_and_label(value):
        return True
    return _is_list_of([*value.values()], list) and not all(
        _is_list_of(part, str) for part in cells
    )


def _from_columns(value: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Makes records of an object with a list for each column, as data frames are written."""
    if not _is_list_of([*value.values()], list | dict):
        return None
    columns = [part if isinstance(part, dict) else dict(enumerate(part)) for part in value.values()]
    if any(column.keys() != columns[0].keys() for column in columns):
        return None
    return [dict(zip(value, (column[i] for column in columns), strict=True)) for i in columns[0]]


def _lists(value: dict[str, Any], source: str, keys: Keys = ()) -> Iterator[tuple[str, list[Any]]]:
    if len(keys) >= limits.MAX_NESTING:
        raise limits.past_limit(source, limits.MAX_NESTING, "levels of nesting")
    for key, item in value.items():
        if isinstance(item, dict):
            yield from _lists(item, source, (*keys, key))
        elif item and _is_list_of(item, dict | str):
            yield ".".join((*keys, key)), item


def _has_texts(items: list[Any], known: KnownNames, source: str) -> bool:
    names = {".".join(keys) for keys in leaves(items[:FIRST_ROWS], source)}
    return any(known.get(column_key(name)) or is_usual(name, "text") for name in names)


def _share_a_text(objects: list[dict[str, Any]]) -> bool:
    """Says whether every object has a string under one usual name for a text."""
    names = (key for key in objects[0] if is_usual(key, "text"))
    return any(all(isinstance(record.get(name), str) for record in objects) for name in names)


def _is_list_of(value: Any, kind: type | types.UnionType) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _under(value: Any, key: str, source: str) -> Any:
    for part in [key] if isinstance(value, dict) and key in value else key.split("."):
        if not isinstance(value, dict) or part not in value:
            has = f" It has {listed(value, 20)} there." if isinstance(value, dict) else ""
            raise InputError(f"--records: {source} has no key {part!r}.{has}")
        value = value[part]
    return value


def _record(item: Any, place: str, source: str) -> dict[str, Any]:
    if isinstance(item, str):
        return {"text": item}
    if not isinstance(item, dict):
        list(leaves(item, source))  # Too deep a nesting is the better explanation.
        raise InputError(f"{source}, {place} is neither an object nor a string.")
    return with_label(item, f"{source}, {place}") if is_task(item) else item
