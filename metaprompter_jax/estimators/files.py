"""Fits a classifier to users' files."""

import collections
import contextlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from metaprompter_jax.data.examples import Label, as_string
from metaprompter_jax.errors import listed, notify
from metaprompter_jax.estimators.predictions import check_pairs, speller
from metaprompter_jax.estimators.predictor import Predictor
from metaprompter_jax.estimators.registry import METHODS, method_name
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.tables.labelled import LabelledFile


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
        classifier.set_params(other_label=speller([*_labels_in(file)])(other))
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
    check_pairs(classifier, file.columns)
    classes, usual = classifier.classes_, classifier.columns_
    known = {as_string(label): label for label in classes.tolist()}
    respell = speller([*known])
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


def _typed(label: Any, classes: np.ndarray) -> Label:
    """Makes a number of a file's label, where the classes are numbers."""
    if isinstance(label, str) and not isinstance(classes[0], str):
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                return kind(label)
    return label
