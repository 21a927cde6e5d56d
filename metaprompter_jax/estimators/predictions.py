"""Predicts and evaluates on users' files, with a classifier or an export. It imports no JAX."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from metaprompter_jax.data.examples import as_string, fold
from metaprompter_jax.data.tags import or_other
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.estimators.evaluation import Scored
from metaprompter_jax.estimators.outline import Outline
from metaprompter_jax.progress import bar, no_bars
from metaprompter_jax.runtime.decision import Answerer
from metaprompter_jax.storage.folders import PathLike
from metaprompter_jax.tables.columns import Columns, column_key, known_names
from metaprompter_jax.tables.labelled import LabelledFile
from metaprompter_jax.tables.reader import Table
from metaprompter_jax.tables.spellings import label_key
from metaprompter_jax.tables.writers import holds_lists, write_table

# Enough to fill the models' batches, and few enough that any file streams.
_ROWS_AT_ONCE = 512


def predict_file(
    classifier: Answerer,
    table: Table,
    columns: Columns,
    rows: Iterator[tuple[Sequence[Any], Any]],
    total: int,
    output: PathLike | None,
    *,
    min_confidence: float | None = None,
    separator: str | None = None,
    reasons: Sequence[str] = (),
    top_k: int = 0,
    scope: bool = False,
) -> None:
    """Streams a table's `total` rows, each given as its cells and its input, to `output`.

    `separator` joins tags in a cell, and `reasons` are the keys of the classifier's `explain`.
    """
    rule = classifier.rule(min_confidence)  # Refuses a bad value before any work.
    check_pairs(classifier, columns)
    if holds_lists(output) or any(str(separator) in str(label) for label in classifier.classes_):
        separator = None  # The tags are then a JSON list.
    # Each added column has a cell to show its type, which must not depend on the answers.
    a_class = classifier.classes_.tolist()[0]
    added = {"prediction": [a_class] if rule.has_tags else a_class, "confidence": 0.0}
    for rank in range(1, min(top_k, len(classifier.classes_)) + 1):
        added |= {f"top_{rank}": a_class, f"top_{rank}_confidence": 0.0}
    added |= {"in_scope": 0.0} if scope else {}
    added |= {name: 0.0 if name == "similarity" else "" for name in reasons}
    options: dict[str, Any] = {"explain": True} if reasons else {}
    options |= {"min_confidence": min_confidence, "top_k": top_k, "scope": scope}

    def answer(inputs: list[Any]) -> Iterator[list[Any]]:
        for row in classifier.answer(inputs, **options):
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


def score_file(
    classifier: Any,
    file: LabelledFile,
    asked: Columns,
    outline: Outline,
    min_confidence: float | None = None,
) -> Scored:
    """Gives a file's labels beside the probabilities. `asked` are the columns that flags named."""
    rule = classifier.rule(min_confidence)
    inputs, written, chosen = file.inputs, file.labels, file.columns
    check_pairs(classifier, chosen)
    names = [as_string(label) for label in classifier.classes_.tolist()]
    respell = speller(names)
    truth = [sorted(set(map(respell, given if rule.has_tags else [given]))) for given in written]
    truth = or_other(truth, None if rule.other is None else names[rule.other])
    true_labels = set(itertools.chain(*truth))
    known = known_names(asked, outline.expected)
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
    return Scored(truth, names, np.array([scores for _, scores in rows]), rule)


def speller(names: Sequence[str]) -> Callable[[str], str]:
    """Returns a function that turns a label into the class that it means, if there is one."""
    exact = set(names)
    folded, keyed = ({key(name): name for name in names} for key in (fold, label_key))
    return lambda label: (
        label if label in exact else folded.get(fold(label)) or keyed.get(label_key(label), label)
    )


def check_pairs(classifier: Answerer, columns: Columns) -> None:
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
        return " | ".join(map(_reason, value))
    return ", ".join(value)


def _reason(row: dict[str, Any]) -> str:
    """Words a hypothesis with the chance that it is entailed, or a near example with its label."""
    if "hypothesis" in row:
        return f"{row['entailment']:.0%} entailed: {row['hypothesis']!s:.200}"
    return f"{as_string(row['label'])}: {row['text']!s:.200}"


def _output_names(names: Sequence[str], added: Sequence[str]) -> list[str]:
    """Names the output's columns. An input column with one of our names gets `input_` first."""
    kept = []
    for name in names:
        if name in added:
            while name in (*added, *names):
                name = f"input_{name}"
        kept.append(name)
    return [*kept, *added]
