"""Fitting, predicting and evaluating on users' files."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from metaprompter_jax.data.examples import Label, as_string, fold
from metaprompter_jax.data.tags import or_other
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.estimators.evaluation import evaluate
from metaprompter_jax.estimators.outline import Outline
from metaprompter_jax.estimators.predictor import Predictor
from metaprompter_jax.estimators.registry import METHODS, Explains, Scopes, method_name
from metaprompter_jax.progress import bar, no_bars
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.storage.folders import PathLike
from metaprompter_jax.tables.columns import Columns, column_key, known_names
from metaprompter_jax.tables.labelled import LabelledFile
from metaprompter_jax.tables.reader import Table
from metaprompter_jax.tables.spellings import label_key
from metaprompter_jax.tables.writers import holds_lists, write_table

# Enough to fill the models' batches, and few enough that any file streams.
_ROWS_AT_ONCE = 512


class ExampleCounts(NamedTuple):
    texts: int
    by_label: dict[Label, int]


def fit_file(classifier: Any, file: LabelledFile, pile: Sequence[Any] = ()) -> ExampleCounts:
    """Fits in place to a file's examples, remembering its columns."""
    options: dict[str, Any] = {} if file.weights is None else {"sample_weight": file.weights}
    method = METHODS[method_name(classifier.method, classifier.task)]
    if pile or (file.pile and method.learns_from_pile):
        options["unlabelled"] = [*file.pile, *pile]
    elif file.pile:
        notify(f"Skipped the rows with no label, which this method cannot use: {len(file.pile):,}.")
    if other := getattr(classifier, "other_label", None):
        classifier.set_params(other_label=_speller([*_labels_in(file)])(other))
    classifier.fit(file.inputs, file.labels, **options).remember_columns(file.columns)
    return _counted(classifier, file, file.labels)


def add_file(
    classifier: Any,
    file: LabelledFile,
    pile: Sequence[Text],
    relabel: bool,
    forget: Sequence[Text],
) -> ExampleCounts:
    """Adds a file's examples to a fit. Its rows with no label join the fit's pile."""
    _check_pairs(classifier, file.columns)
    classes, usual = classifier.classes_, classifier.columns_
    known = {as_string(label): label for label in classes.tolist()}
    respell = _speller([*known])
    typed = {name: known.get(respell(name), _typed(name, classes)) for name in _labels_in(file)}
    labels: list[Any] = [
        [*map(typed.get, row)] if file.tagged else typed[row] for row in file.labels
    ]
    if file.tagged and classifier.tag_form_ and classifier.tag_form_.is_table:
        labels = list(map(set, labels))  # Lists of 0 and 1 would pass for the rows of a matrix.
    if words := classifier.label_words:  # JSON's keys are text too.
        classifier.set_params(label_words={_typed(name, classes): words[name] for name in words})
    if new := sorted(set(typed.values()) - set(known.values()), key=str):
        notify(f"New classes: {listed(new, 20)}.")
    classifier.partial_fit(
        file.inputs,
        labels,
        sample_weight=file.weights,
        relabel=relabel,
        unlabelled=[*file.pile, *pile] or None,
        keep_unlabelled=not pile,
        forget=forget or None,
    ).remember_columns(usual if usual and usual.text else file.columns)
    return _counted(classifier, file, labels)


def _labels_in(file: LabelledFile) -> set[str]:
    return set(itertools.chain(*file.labels) if file.tagged else file.labels)


def _counted(classifier: Predictor, file: LabelledFile, labels: list[Any]) -> ExampleCounts:
    """Counts the file's examples, and tells the report where its doubtful ones are."""
    places, labels = (
        list(itertools.compress(given, file.weights or itertools.repeat(1)))
        for given in (file.places, labels)
    )
    earlier = classifier.report_.get("texts", 0) - len(places)
    for suspect in classifier.report_.get("mislabelled", ()):
        row = suspect["index"] - earlier
        suspect["place"] = places[row] if row >= 0 else None
    sizes = collections.Counter(itertools.chain(*labels) if file.tagged else labels)
    return ExampleCounts(len(places), dict(sorted(sizes.items())))


def predict_file(
    classifier: Predictor,
    table: Table,
    columns: Columns,
    rows: Iterator[tuple[Sequence[Any], Any]],
    total: int,
    output: PathLike | None,
    *,
    min_confidence: float | None = None,
    explain: bool = False,
    top_k: int = 0,
    scope: bool = False,
) -> None:
    """Streams a table's `total` rows, each given as its cells and its input, to `output`."""
    rule = classifier.rule(min_confidence)  # Refuses a bad value before any work.
    _check_pairs(classifier, columns)
    separator = None if holds_lists(output) else _separator(classifier)
    # Each added column has a cell to show its type, which must not depend on the answers.
    a_class = classifier.classes_.tolist()[0]
    added = {"prediction": [a_class] if rule.has_tags else a_class, "confidence": 0.0}
    for rank in range(1, min(top_k, len(classifier.classes_)) + 1):
        added |= {f"top_{rank}": a_class, f"top_{rank}_confidence": 0.0}
    if scope:
        classifier.fitted_with(Scopes, "--scope")
        added["in_scope"] = 0.0
    if explain:
        reasons = classifier.fitted_with(Explains, "--explain").explains
        added |= {name: 0.0 if name == "similarity" else "" for name in reasons}

    def answer(inputs: list[Any]) -> Iterator[list[Any]]:
        for row in classifier.answer(inputs, min_confidence, top_k, scope, explain):
            label, top = row.pop("prediction"), row.pop("top", [])
            label = separator.join(map(as_string, label)) if separator else label
            rest = [_cell(row[name]) for name in [*added][2 + 2 * len(top) :]]
            ranked = [cell for name, value in top for cell in (name, _cell(value))]
            yield [label, _cell(row["confidence"]), *ranked, *rest]

    answers = _in_blocks(answer, rows, total)
    answered = ([*cells, *(ours or [None] * len(added))] for cells, ours in answers)
    names = _output_names(table.header.names, [*added])
    parquet = table.file if table.kind == "parquet" else None
    write_table(output, names, answered, like=[*added.values()], parquet=parquet)


def evaluate_file(
    classifier: Any,
    file: LabelledFile,
    asked: Columns,
    plot: PathLike | None = None,
    min_confidence: float | None = None,
) -> dict[str, Any]:
    """Gives overall figures, a row for each class that is in the file or predicted, and a curve.

    `asked` are the columns that flags named, and `plot` is a file for a picture of the figures.
    """
    rule = classifier.rule(min_confidence)
    inputs, written, chosen = file.inputs, file.labels, file.columns
    _check_pairs(classifier, chosen)
    names = [as_string(label) for label in classifier.classes_.tolist()]
    respell = _speller(names)
    truth = [sorted(set(map(respell, given if rule.has_tags else [given]))) for given in written]
    truth = or_other(truth, None if rule.other is None else names[rule.other])
    true_labels = set(itertools.chain(*truth))
    known = known_names(asked, Outline(classifier.task, classifier.columns_).expected)
    is_guess = chosen.label and column_key(chosen.label) not in known
    if is_guess and true_labels.isdisjoint(names):
        raise InputError(
            f"No value in the column {chosen.label!r} is one of the classes {listed(names)}. "
            "Add a column of labels, or choose it with --label_column."
        )
    if unseen := sorted(true_labels - set(names)):
        counted = "They count as missed." if rule.has_tags else "Their rows count as wrong."
        notify(f"Training never saw the labels {listed(unseen)}. {counted}")
    rows = _in_blocks(classifier.predict_proba, (((), text) for text in inputs), len(inputs))
    return evaluate(truth, names, np.array([scores for _, scores in rows]), rule, plot)


def _speller(names: Sequence[str]) -> Callable[[str], str]:
    """Returns a function that turns a label into the class that it means, if there is one."""
    exact = set(names)
    folded, keyed = ({key(name): name for name in names} for key in (fold, label_key))
    return lambda label: (
        label if label in exact else folded.get(fold(label)) or keyed.get(label_key(label), label)
    )


def _separator(classifier: Predictor) -> str | None:
    """Gives what joins predicted tags in a cell. With none, they are a JSON list."""
    mark = classifier.columns_ and classifier.columns_.label_separator
    return mark if mark and not any(mark in str(label) for label in classifier.classes_) else None


def _typed(label: Any, classes: np.ndarray) -> Label:
    """Makes a number of a file's label, where the classes are numbers."""
    if isinstance(label, str) and not isinstance(classes[0], str):
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                return kind(label)
    return label


def _check_pairs(classifier: Predictor, columns: Columns) -> None:
    if classifier.takes_pairs_ and columns.text_pair is None:
        raise InputError("The classifier takes pairs of texts. Give --text_pair_column.")
    if not classifier.takes_pairs_ and columns.text_pair is not None:
        raise InputError(
            f"The classifier takes single texts, not the pairs in {columns.text_pair!r}."
        )


def _in_blocks(
    answer: Callable[[list[Any]], Iterable[Any]], rows: Iterator[tuple[Any, Any]], total: int
) -> Iterator[tuple[Any, Any]]:
    """Yields each row's cells with the answer to its input, or with None if it has no input."""
    empty = 0
    with bar("Predicting", total) as advance:
        while block := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            inputs = [given for _, given in block if given is not None]
            with no_bars():  # Each model's pass would count to the end once more.
                results = iter(list(answer(inputs)))
            for cells, given in block:
                yield cells, None if given is None else next(results)
            empty += len(block) - len(inputs)
            advance(len(block))
    if empty:
        notify(f"Rows with an empty text, which get no prediction: {empty:,}.")


def _cell(value: float | list[Any]) -> float | str:
    if not isinstance(value, list):
        return round(float(value), 6)
    if value and isinstance(value[0], dict):
        return " | ".join(f"{as_string(row['label'])}: {row['text']!s:.200}" for row in value)
    return ", ".join(value)


def _output_names(names: Sequence[str], added: Sequence[str]) -> list[str]:
    """Names the output's columns. An input column with one of our names gets `input_` first."""
    kept = []
    for name in names:
        if name in added:
            while name in (*added, *names):
                name = f"input_{name}"
        kept.append(name)
    return [*kept, *added]
