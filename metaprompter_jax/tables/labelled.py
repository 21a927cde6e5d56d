"""Reads a user's labelled file."""

import collections
import contextlib
import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from metaprompter_jax.data.examples import (
    Examples,
    as_examples,
    check_training_text,
    fold,
    is_empty,
)
from metaprompter_jax.data.word_pairs import SPAN_ADVICE, UnplacedWordError, word_pair
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.storage.outputs import PathLike
from metaprompter_jax.tables.columns import Columns, KnownNames, column_key, known_names
from metaprompter_jax.tables.formats import Row
from metaprompter_jax.tables.label_cells import LabelledRow, read_answers
from metaprompter_jax.tables.reader import Table, open_table
from metaprompter_jax.tables.spellings import class_names, label_key
from metaprompter_jax.text.usages import WordPair

_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC)!)")
_FLAG = re.compile(r"[01]|0\.\d+|true|false")
# A comma before three digits may set off thousands.
_DECIMAL_COMMA = re.compile(r"(?![1-9]\d{0,2},\d{3}$)\d+,\d+")
_EMPTY_ADVICE = (
    "If it is yet to be labelled, give --skip_unlabelled. If the labels are tags, and this text "
    "has none, give --empty_is_no_tag."
)
_SPAN_COLUMNS = ("word", "start1", "end1", "start2", "end2")
SENTENCE_COLUMNS = Columns(text=("sentence1",), text_pair="sentence2")

RowReader = Callable[[Table, Row, Columns], Any]
"""Makes a classifier's input from a row."""
RowFilter = Callable[[Iterable[tuple[Any, str]]], Iterable[tuple[Any, str]]]
"""Keeps some of the (example, label) pairs that stream past."""


@dataclasses.dataclass(frozen=True)
class LabelledFile:
    """A file's examples. `places` has each one's place in it, such as "line 12" or "item 3"."""

    inputs: list[Any]
    labels: list[Any]
    """Strings, or lists of them."""
    columns: Columns
    places: list[str]
    weights: list[float] | None = None
    pile: list[Any] = dataclasses.field(default_factory=list)
    """The inputs of the rows that were skipped for having no label."""

    @property
    def tagged(self) -> bool:
        return isinstance(self.labels[0], list)

    def __iter__(self) -> Iterator[Any]:
        """Unpacks as `inputs, labels, columns`."""
        return iter((self.inputs, self.labels, self.columns))


def read_examples(
    path: PathLike, columns: Columns = Columns(), form: FileFormat = FileFormat(), **options: Any
) -> tuple[Examples, Columns]:
    """Reads a labelled file of texts, as `read_labelled` does."""
    file = read_labelled(path, columns, form, **options)
    return as_examples(file.inputs, file.labels), file.columns


def read_labelled(
    path: PathLike,
    columns: Columns,
    form: FileFormat,
    earlier: Columns | None = None,
    most_rows: int | None = None,
    choose: RowFilter = iter,
    read: RowReader = Table.text,
    weight_column: str | None = None,
    tags: bool | None = False,
    skip_unlabelled: bool = False,
) -> LabelledFile:
    """Reads the inputs, their labels as strings, and the columns and places they came from.

    `choose` may thin the rows as they stream past, so that the file is never held whole. It sees
    one spelling of each label, and the checks and notices cover the rows that it drops.
    `tags` says whether a row has a list of labels. If None, they do where any row has several.
    """
    if skip_unlabelled and columns.empty_is_no_tag:
        raise InputError("--skip_unlabelled and --empty_is_no_tag contradict each other.")
    label_counts: collections.Counter[str] = collections.Counter()
    row_count = rows_with_tags = 0
    known = known_names(columns, earlier)
    pile: list[Any] = []
    left_out: list[tuple[str, str]] = []

    def checked(answers: Iterable[LabelledRow]) -> Iterator[tuple[Any, Any]]:
        nonlocal row_count, rows_with_tags
        for row, labels, why_left_out in answers:
            text = table.text(row, chosen)
            if labels is None and columns.empty_is_no_tag and not why_left_out:
                labels = []
            if labels is None or not (labels or tags):
                if why_left_out:
                    left_out.append((row.place, why_left_out))
                elif not skip_unlabelled:
                    check_training_text(text, table.locate(row))
                    raise InputError(f"{table.locate(row)} has an empty label. {_EMPTY_ADVICE}")
                if skip_unlabelled and not is_empty(text):
                    pile.append(read(table, row, chosen))
                continue
            row_count += 1
            rows_with_tags += len(labels) > 1
            if most_rows is not None and row_count > most_rows:
                raise InputError(f"{table.source} passes the limit of {most_rows:,} rows.")
            _check_example(text, labels, table.locate(row))
            _check_is_header(table, chosen.text[0], [text], known)
            _check_is_header(table, chosen.label, labels, known)
            label_counts.update(dict.fromkeys(labels, 1))
            keys = {label_key(label): label for label in labels}
            if not tags:
                table.single(keys.values(), row, label_column)
            example = read(table, row, chosen), row.place, _weight(table, row, weight_column)
            yield example, set(keys) if tags else next(iter(keys))

    with open_table(path, form, columns, earlier) as table:
        header = table.header
        if weight_column is not None:
            header, weight_column = header.set_aside(weight_column, "weight", columns)
        chosen = header.resolve(columns, labelled=True, earlier=earlier)
        label_column = chosen.label or ", ".join(chosen.tag_columns)
        answers = read_answers(table, _without_headers(table), chosen)
        if chosen.label_separator or columns.empty_is_no_tag:
            if tags is False:
                raise InputError(
                    f"--{'label_separator' if chosen.label_separator else 'empty_is_no_tag'} is "
                    "for tags, and this classifier gives each text one label. Tags need a new "
                    "fit, with --method=auto and no pool."
                )
            tags = True
        if tags is None:
            tags, answers = _has_tags(answers, most_rows)
        examples = list(choose(checked(answers)))
    if left_out:
        notify(
            f"Texts of {table.source} that are no examples, since {left_out[0][1]}: "
            f"{len(left_out):,}, first at {left_out[0][0]}."
        )
    if (pile or left_out) and not examples:
        raise InputError(f"No row of {table.source} has a label under {label_column!r} yet.")
    if not examples:
        raise InputError(f"{table.source} has a header but no rows.")
    if rows_with_tags > row_count / 2 and all(map(_FLAG.fullmatch, map(label_key, label_counts))):
        raise InputError(
            f"{table.source} seems to have a row of 0s and 1s under {label_column!r}. Give each "
            "text the list of its tags' names."
        )
    if earlier is None and not tags and 2 < len(label_counts) == label_counts.total():
        notify(f"Every text has a class of its own. Is {label_column!r} the right label column?")
    names = class_names(label_counts)
    inputs, places, weights = map(list, zip(*(example for example, _ in examples), strict=True))
    if not any(weights):
        raise InputError(f"Every weight under {weight_column!r} in {table.source} is zero.")
    return LabelledFile(
        inputs=inputs,
        labels=[sorted(names[tag] for tag in key) if tags else names[key] for _, key in examples],
        columns=chosen,
        places=places,
        weights=None if weight_column is None else weights,
        pile=pile,
    )


def read_inputs(table: Table, columns: Columns, read: RowReader) -> Iterator[Any]:
    """Yields each row's input. Many rows may lack a word's span, so one error names them all."""
    first_error, places = None, []
    for row in table:
        try:
            yield read(table, row, columns)
        except UnplacedWordError as error:
            first_error = first_error or error
            places.append(row.place)
    if others := listed(places[1:], 20):
        raise InputError(f"{first_error} The word's place is also unclear in {others}.")
    if first_error:
        raise first_error


def _has_tags(
    answers: Iterator[LabelledRow], most_rows: int | None
) -> tuple[bool, Iterator[LabelledRow]]:
    """Looks ahead for a row with several labels, and gives all the answers back."""
    ahead, answers = itertools.tee(answers)
    labelled = itertools.islice((answer.labels for answer in ahead if answer.labels), most_rows)
    return any(len(set(map(label_key, labels))) > 1 for labels in labelled), answers


def _without_headers(table: Table) -> Iterator[Row]:
    """Skips the header that joining two files leaves among the rows."""
    header = list(map(fold, table.header.names))
    for row in table:
        if fold(row.cells[0]) not in header or sorted(map(fold, row.cells)) != sorted(header):
            yield row
        elif list(map(fold, row.cells)) == header:
            notify(f"Skipped {table.locate(row)}, which repeats the header.")
        else:
            raise InputError(
                f"{table.locate(row)} repeats the header in another order. Give the joined "
                "files the same order of columns."
            )


def _check_example(text: Text, labels: list[str], place: str) -> None:
    check_training_text(text, place)
    if error := next(filter(_SPREADSHEET_ERROR.fullmatch, map(str.strip, labels)), None):
        raise InputError(f"{place} has no label, but a spreadsheet's error: {error}.")
    if isinstance(text, str) and _SPREADSHEET_ERROR.fullmatch(text):
        notify(f"The text of {place} is a spreadsheet's error: {text}.")


def _check_is_header(
    table: Table, name: str | None, values: Sequence[Text], known: KnownNames
) -> None:
    if name in values and not known.get(column_key(name)):
        raise InputError(
            f"{table.source} seems to have no header: {name!r} in its first row is also a value "
            "further down. Add a header row or give --noheader. If it has one, give --text_column "
            "and --label_column."
        )


def _weight(table: Table, row: Row, name: str | None) -> float:
    if name is None:
        return 1.0
    cell = ", ".join(table.strings(table.cells(row, name), row, name)).strip()
    with contextlib.suppress(ValueError):
        weight = float(cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell)
        if 0 <= weight < math.inf:
            return weight
    shown = f"{cell!r:.40}" if cell else "nothing"
    raise InputError(
        f"{table.locate(row)} has {shown} under {name!r}. A weight is a number that is "
        "not negative, such as 0, 0.5 or 2."
    )


def read_word_pair(table: Table, row: Row, columns: Columns) -> WordPair | None:
    """Reads a row of Word-in-Context, or gives None if a sentence is empty."""
    if is_empty(table.text(row, columns)):
        return None
    if len(columns.text) != 1 or columns.text_pair is None:
        raise InputError(
            f"{table.source} needs the columns sentence1 and sentence2. If they have other names, "
            "give one --text_column and --text_pair_column."
        )
    names = {key: name for key in _SPAN_COLUMNS if (name := table.header.optional(key))}
    if not names:
        raise InputError(
            f"{table.source} needs a column named word, or the columns {SPAN_ADVICE}. "
            f"It has {listed(table.header.fields, 20)}."
        )
    names |= {"sentence1": columns.text[0], "sentence2": columns.text_pair}
    cells = {key: table.value(row, name) for key, name in names.items()}
    return word_pair(cells, table.locate(row))
