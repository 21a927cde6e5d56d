"""Fitting, predicting and evaluating on users' files."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from sklearn import metrics

from metaprompter_jax.data.columns import Columns, fold
from metaprompter_jax.data.examples import MAX_FIT_ROWS, Label, is_empty
from metaprompter_jax.data.labelled import read_examples
from metaprompter_jax.data.tables import Table, as_string, open_table
from metaprompter_jax.data.writers import write_table
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.estimators.few_shot import FewShotClassifier, check_confidence
from metaprompter_jax.progress import bar
from metaprompter_jax.settings import FileFormat
from metaprompter_jax.storage import PathLike

_ROWS_AT_ONCE = 1024
_ADDED = ("prediction", "confidence")


def fit_file(
    classifier: FewShotClassifier, path: PathLike, columns: Columns, form: FileFormat
) -> dict[Label, int]:
    """Fits in place, remembering the columns. Returns each class's size."""
    examples, found = read_examples(path, columns, form, most_rows=MAX_FIT_ROWS)
    classifier.fit(examples.texts, examples.labels).columns_ = found
    return dict(sorted(collections.Counter(examples.labels).items()))


def predict_file(
    classifier: FewShotClassifier,
    path: PathLike,
    output: PathLike | None,
    columns: Columns,
    form: FileFormat,
    min_confidence: float | None = None,
) -> None:
    """Streams the file's rows to `output`, each with a prediction and its confidence."""
    check_confidence(min_confidence)
    with open_table(path, form, columns, classifier.columns_, lines_allowed=True) as table:
        found = table.header.resolve(columns, labelled=False, earlier=classifier.columns_)
        _check_pairs(classifier, found)
        # Counting also finds a broken row before any work is done.
        total = sum(table.text(row, found) is not None for row in table)
        rows = _predicted(classifier, table, found, total, min_confidence or 0)
        write_table(output, _output_names(table.header.names), rows)


def evaluate_file(
    classifier: FewShotClassifier, path: PathLike, columns: Columns, form: FileFormat
) -> dict[str, Any]:
    """Accuracy, macro-F1 and a row for each class that is in the file or is predicted."""
    examples, found = read_examples(path, columns, form, earlier=classifier.columns_)
    _check_pairs(classifier, found)
    names = [as_string(label) for label in classifier.classes_.tolist()]
    truth = _respelled([str(label) for label in examples.labels], names)
    if unseen := sorted(set(truth) - set(names)):
        notify(f"Training never saw the labels {listed(unseen)}. Their rows count as wrong.")
    predicted = [names[i] for i in classifier.predict_proba(examples.texts).argmax(axis=1)]
    present = {*truth, *predicted}
    labels = [name for name in names if name in present] + unseen
    scores = metrics.precision_recall_fscore_support(
        truth, predicted, labels=labels, zero_division=0
    )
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

    def loose(label: str) -> str:
        # pandas writes 1 as 1.0, and our own CSV has an apostrophe before a formula.
        return re.sub(r"^'(?=[=+@-])|(?<=\d)\.0$", "", fold(label))

    exact = set(names)
    folded, loosened = ({key(name): name for name in names} for key in (fold, loose))
    return [
        label if label in exact else folded.get(fold(label)) or loosened.get(loose(label), label)
        for label in labels
    ]


def _check_pairs(classifier: FewShotClassifier, found: Columns) -> None:
    if classifier.takes_pairs_ and found.text_pair is None:
        raise InputError("The classifier takes pairs of texts. Give --text_pair_column.")
    if not classifier.takes_pairs_ and found.text_pair is not None:
        raise InputError(
            f"The classifier takes single texts, not the pairs in {found.text_pair!r}."
        )


def _predicted(
    classifier: FewShotClassifier, table: Table, columns: Columns, total: int, minimum: float
) -> Iterator[list[Any]]:
    rows, labels, empty = iter(table), classifier.classes_.tolist(), 0
    with bar("Predicting", total) as advance:
        while block := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            texts = [table.text(row, columns) for row in block]
            scored = iter(classifier.predict_proba([t for t in texts if not is_empty(t)]))
            for (_, cells), text in zip(block, texts, strict=True):
                if is_empty(text):
                    empty += 1
                    yield [*cells, None, None]
                    continue
                probabilities = next(scored)
                confidence = float(probabilities.max())
                label = labels[probabilities.argmax()] if confidence >= minimum else None
                yield [*cells, label, round(confidence, 6)]
            advance(len(block))
    if empty:
        notify(f"Rows with an empty text, which get no prediction: {empty:,}.")


def _output_names(names: Sequence[str]) -> list[str]:
    """An input column that has one of our names is kept, with `input_` before it."""
    kept = []
    for name in names:
        if name in _ADDED:
            while name in (*_ADDED, *names):
                name = f"input_{name}"
        kept.append(name)
    return [*kept, *_ADDED]
