"""Checks the texts that a user gives, and normalises them."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from .errors import InputError
from .template import Text, halves

# Composing sorts a run of accents in quadratic time, and no writing has so many in a row.
_MANY_MARKS = re.compile(r"([^\w\s\x00-\x7f]{100})[^\w\s\x00-\x7f]+")


def as_texts(texts: Any, name: str = "texts") -> list[Text]:
    """Gives normalised texts or pairs, from a list, a NumPy array or a pandas column."""
    rows = as_list(texts, name)
    if column_count(texts) > 2:
        rows = list(map(_joined, rows))
    if all(type(text) is str for text in rows):
        return list(map(normalised, rows))
    checked: list[Text] = []
    for row, text in enumerate(rows):
        has_parts = isinstance(text, list | tuple | np.ndarray) and len(text) in (1, 2)
        parts = tuple(text) if has_parts else (text,)
        if not all(isinstance(half, str) for half in parts):
            raise InputError(f"{name}[{row}] is {text!r:.60}, not a string or a pair of strings.")
        checked.append(from_halves([normalised(half) for half in parts]))
        if type(checked[-1]) is not type(checked[0]):
            raise InputError(f"{name}[{row}] and {name}[0] differ: give single texts or pairs.")
    return checked


def from_halves(parts: Sequence[str]) -> Text:
    return parts[0] if len(parts) == 1 else (parts[0], parts[1])


def normalised(text: str) -> str:
    """Gives the one form in which every interface hands a text to a classifier.

    A no-break space, or an accent stored apart from its letter, would give other tokens.
    """
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not text.isascii():
        text = well_formed(text).replace("\xa0", " ").replace("\ufeff", "")
        if not unicodedata.is_normalized("NFC", text):
            text = unicodedata.normalize("NFC", _MANY_MARKS.sub(r"\1", text))
    return text.strip()


def well_formed(text: str) -> str:
    """Replaces half a surrogate pair, which a cut emoji leaves and no tokenizer takes."""
    return text.encode(errors="replace").decode()


def is_empty(text: Text) -> bool:
    return not all(half.strip() for half in halves(text))


def check_kind(texts: Sequence[Text], takes_pairs: bool) -> None:
    if texts and isinstance(texts[0], str) == takes_pairs:
        wanted = "pairs of texts" if takes_pairs else "single texts: give one column"
        raise InputError(f"The classifier takes {wanted}.")


def no_scope(takes_pairs: bool) -> InputError:
    need = "single texts" if takes_pairs else "a classifier that is fitted again"
    return InputError(f"in_scope needs {need}.")


def as_list(values: Any, name: str) -> list[Any]:
    if isinstance(values, str | bytes):
        raise InputError(f"{name} must be a list, not one string: write [{values!r:.40}].")
    if isinstance(values, Mapping | Set) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a list, an array or a column, not {type(values)}.")
    # Iterating over a data frame would give its column names.
    return list(values.to_numpy() if hasattr(values, "columns") else values)  # type: ignore[attr-defined]


def as_string(cell: object) -> str:
    """Gives a cell as a CSV file would have it, so that every format gives the same result."""
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, bool | list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return str(cell)


def column_count(values: Any) -> int:
    """Counts the columns of a data frame or a matrix. Anything else has 0."""
    return values.shape[1] if getattr(values, "ndim", 1) == 2 else 0


def _joined(cells: Iterable[object]) -> str:
    """Makes one text of three columns or more, as repeats of `--text_column` do."""
    parts = []
    for column, cell in enumerate(cells):
        if isinstance(cell, str):
            parts.append(cell.strip())
        elif repr(cell) != "<NA>" and as_string(cell):
            raise InputError(f"Column {column} of texts holds {cell!s:.40}, which is not text.")
    return "\n".join(filter(None, parts))
