"""Fitting, predicting and evaluating on users' files."""

import collections
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn import metrics

from metaprompter_jax.data.examples import MAX_FIT_ROWS, Label, as_string, fold, is_empty
from metaprompter_jax.data.word_pairs import UnplacedWordError
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.estimators.base import Classifier
from metaprompter_jax.estimators.decision import DecisionRule
from metaprompter_jax.estimators.registry import Explains
from metaprompter_jax.progress import bar, no_bars
from metaprompter_jax.settings import FileFormat
from metaprompter_jax.storage import PathLike
from metaprompter_jax.tables.columns import Columns, column_key, known_names
from metaprompter_jax.tables.formats import Row
from metaprompter_jax.tables.labelled import SENTENCE_COLUMNS, Read, read_labelled, read_word_pair
from metaprompter_jax.tables.reader import Table, open_table
from metaprompter_jax.tables.spellings import label_key
from metaprompter_jax.tables.writers import write_table
from metaprompter_jax.text.template import Text

_ROWS_AT_ONCE = 512
_ADDED = ("prediction", "confidence")


def _read_text(table: Table, row: Row, columns: Columns) -> Text | None:
    return None if is_empty(text := table.text(row, columns)) else text


# For each task: what makes an input of a row, or None of an empty one, and the columns to expect.
_READERS: dict[str, Read] = {"text": _read_text, "wic": read_word_pair}
_USUAL_COLUMNS = {"text": None, "wic": SENTENCE_COLUMNS}


def fit_file(
    classifier: Any,
    path: PathLike,
    columns: Columns,
    form: FileFormat,
    adding: bool = False,
    relabel: bool = False,
    weight_column: str | None = None,
) -> dict[Label, int]:
    """Fits in place, or adds to a fit, remembering the columns. Returns each class's size."""
    usual = _expected(classifier) if adding else _USUAL_COLUMNS[classifier.task]
    read = _READERS[classifier.task]
    labels: list[Any]
    inputs, labels, found = file = read_labelled(
        path, columns, form, usual, MAX_FIT_ROWS, read=read, weight_column=weight_column
    )
    weighing = {} if file.weights is None else {"sample_weight": file.weights}
    if adding:
        _check_pairs(classifier, found)
        known = {as_string(label): label for label in classifier.classes_.tolist()}
        labels = [
            known.get(x, _typed(x, classifier.classes_)) for x in _respelled(labels, [*known])
        ]
        if words := classifier.label_words:  # JSON's keys are text too.
            classifier.label_words = {_typed(x, classifier.classes_): words[x] for x in words}
        if new := sorted(set(labels) - set(known.values())):
            notify(f"New classes: {listed(new, 20)}.")
        classifier.partial_fit(inputs, labels, relabel=relabel, **weighing).columns_ = (
            classifier.columns_ or found
        )
    else:
        classifier.fit(inputs, labels, **weighing).columns_ = found
    places, labels = (
        list(itertools.compress(own, file.weights or itertools.repeat(1)))
        for own in (file.places, labels)
    )
    earlier = sum(row["texts"] for row in classifier.report_.get("classes", ())) - len(places)
    for suspect in classifier.report_.get("mislabelled", ()):
        row = suspect["index"] - earlier
        suspect["place"] = places[row] if row >= 0 else None
    return dict(sorted(collections.Counter(labels).items()))


def predict_file(
    classifier: Classifier,
    path: PathLike,
    output: PathLike | None,
    columns: Columns,
    form: FileFormat,
    min_confidence: float | None = None,
    explain: bool = False,
) -> None:
    """Streams the file's rows to `output`, each with a prediction and its confidence."""
    rule, reasons = DecisionRule(min_confidence), ()
    if explain:
        reasons = classifier.able_to(Explains, "--explain").explains
    earlier, read = _expected(classifier), _READERS[classifier.task]
    added = (*_ADDED, *reasons)
    with open_table(path, form, columns, earlier, lines_allowed=True) as table:
        found = table.header.resolve(columns, labelled=False, earlier=earlier)
        _check_pairs(classifier, found)
        total = _count_and_check(table, found, read)
        inputs = ((row[1], read(table, row, found)) for row in table)
        rows = _predicted(classifier, inputs, total, rule, added)
        write_table(output, _output_names(table.header.names, added), rows)


def evaluate_file(
    classifier: Classifier,
    path: PathLike,
    columns: Columns,
    form: FileFormat,
    plot: PathLike | None = None,
) -> dict[str, Any]:
    """Accuracy, macro-F1 and a row for each class that is in the file or is predicted.

    `plot` is a file for a picture of the confusion matrix.
    """
    earlier, read = _expected(classifier), _READERS[classifier.task]
    inputs, written, found = read_labelled(path, columns, form, earlier, read=read)
    _check_pairs(classifier, found)
    names = [as_string(label) for label in classifier.classes_.tolist()]
    truth = _respelled(written, names)
    is_guess = column_key(found.label) not in known_names(columns, earlier)
    if is_guess and set(truth).isdisjoint(names):
        raise InputError(
            f"No value in the column {found.label!r} is one of the classes {listed(names)}. "
            "Add a column of labels, or choose it with --label_column."
        )
    if unseen := sorted(set(truth) - set(names)):
        notify(f"Training never saw the labels {listed(unseen)}. Their rows count as wrong.")
    rows = _predicted(classifier, (((), x) for x in inputs), len(inputs), DecisionRule(), _ADDED)
    predicted = [as_string(prediction) for prediction, _ in rows]
    present = {*truth, *predicted}
    labels = [name for name in names if name in present] + unseen
    scores = metrics.precision_recall_fscore_support(
        truth, predicted, labels=labels, zero_division=0
    )
    if plot:
        # Matplotlib is slow to import.
        from metaprompter_jax.plots.confusion import plot_confusion

        counts = metrics.confusion_matrix(truth, predicted, labels=labels)
        plot_confusion(counts, labels).savefig(plot)
    return {
        "accuracy": float(metrics.accuracy_score(truth, predicted)),
        "macro_f1": float(scores[2].mean()),
        "texts": len(truth),
        "classes": [
            {"label": label, "precision": p, "recall": r, "f1": f1, "texts": int(count)}
            for label, p, r, f1, count in zip(labels, *(s.tolist() for s in scores), strict=True)
        ],
        "unseen_labels": unseen,
    }


def _respelled(labels: Sequence[str], names: Sequence[str]) -> list[str]:
    """Each label as the class that it means, where there is one."""
    exact = set(names)
    folded, keyed = ({key(name): name for name in names} for key in (fold, label_key))
    return [
        label if label in exact else folded.get(fold(label)) or keyed.get(label_key(label), label)
        for label in labels
    ]


def _typed(label: Any, classes: np.ndarray) -> Label:
    """A file's label as a number, where the classes are numbers."""
    if isinstance(label, str) and not isinstance(classes[0], str):
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                return kind(label)
    return label


def _expected(classifier: Classifier) -> Columns | None:
    return classifier.columns_ or _USUAL_COLUMNS[classifier.task]


def _check_pairs(classifier: Classifier, found: Columns) -> None:
    if classifier.takes_pairs_ and found.text_pair is None:
        raise InputError("The classifier takes pairs of texts. Give --text_pair_column.")
    if not classifier.takes_pairs_ and found.text_pair is not None:
        raise InputError(
            f"The classifier takes single texts, not the pairs in {found.text_pair!r}."
        )


def _count_and_check(table: Table, found: Columns, read: Read) -> int:
    """Finds broken rows before any work is done. Many may lack a span, so all are named at once."""
    total, first = 0, None
    others: list[str] = []
    for row in table:
        total += 1
        try:
            read(table, row, found)
        except UnplacedWordError as error:
            others += [row[0]] if first else []
            first = first or error
    if first and others:
        raise InputError(f"{first} The word's place is also unclear in {listed(others, 20)}.")
    if first:
        raise first
    return total


def _predicted(
    classifier: Classifier,
    rows: Iterator[tuple[Sequence[Any], Any]],
    total: int,
    rule: DecisionRule,
    added: Sequence[str],
) -> Iterator[list[Any]]:
    """Takes each row's cells and input. Yields the cells, and then those named in `added`."""
    empty = 0
    with bar("Predicting", total) as advance:
        while block := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            inputs = [given for _, given in block if given is not None]
            with no_bars():  # Each model's pass would count to the end once more.
                results = iter(classifier.answer(inputs, rule, explain=added != _ADDED))
            for cells, given in block:
                if given is None:
                    empty += 1
                    yield [*cells, *[None] * len(added)]
                    continue
                result = next(results)
                yield [*cells, result["prediction"], *(_cell(result[name]) for name in added[1:])]
            advance(len(block))
    if empty:
        notify(f"Rows with an empty text, which get no prediction: {empty:,}.")


def _cell(value: float | list[Any]) -> float | str:
    if not isinstance(value, list):
        return round(float(value), 6)
    if value and isinstance(value[0], dict):
        return " | ".join(f"{example['label']}: {example['text']!s:.200}" for example in value)
    return ", ".join(value)


def _output_names(names: Sequence[str], added: Sequence[str]) -> list[str]:
    """An input column that has one of our names is kept, with `input_` before it."""
    kept = []
    for name in names:
        if name in added:
            while name in (*added, *names):
                name = f"input_{name}"
        kept.append(name)
    return [*kept, *added]
