"""All that the labelling page asks of the classifier. Importing this loads JAX."""

import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import Any, cast

import numpy as np

from metaprompter_jax.auto.classifier import FittedAuto, as_training_set, create_sources
from metaprompter_jax.auto.sources.base import TrainingSet
from metaprompter_jax.auto.sources.sentences import SentenceSource
from metaprompter_jax.auto.unlabelled.pile import read_pile, sample, with_cache
from metaprompter_jax.auto.unlabelled.suggestions import Shortlist
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.data.tags import or_other
from metaprompter_jax.estimators.few_shot import FewShotClassifier
from metaprompter_jax.labelling.store import LabelsById, Store
from metaprompter_jax.runtime.cleaning import cleaned
from metaprompter_jax.runtime.decision import likeliest
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.storage.locations import enable_compilation_cache
from metaprompter_jax.text.labels import names_have_meaning

_LIKELIEST = 20  # The classes with a probability on the page. The rest have next to none.
_FEWEST_READ = 500  # Of the pile's texts, for a first estimate.


class ActiveLearner:
    """Fits to the labels so far, and picks texts to label, by their ids. It is for one thread."""

    def __init__(self, store: Store, arguments: Arguments) -> None:
        enable_compilation_cache()
        self._store, self._arguments = store, arguments
        self._prepare = functools.cache(cleaned) if arguments.clean else lambda text: text
        self._texts = {key: self._prepare(item.text) for key, item in store.items.items()}
        self._keys, texts = list(self._texts), list(self._texts.values())
        self._sources = with_cache(create_sources(arguments, texts[0], [store.other]))
        self._shortlist = Shortlist(cast(SentenceSource, self._sources["sentence"]), texts)
        self._pile = sample([self._prepare(item.text) for item in store.pile.items.values()])
        self._read = 0  # How much of that every model has read.
        self._training_set: TrainingSet | None = None
        self._fitted: FittedAuto | None = None

    @property
    def encoded(self) -> int:
        return self._shortlist.encoded + self._read

    @property
    def size(self) -> int:
        """Gives what `encoded` comes to. A text is read for the suggestions, then for the fit."""
        return self._shortlist.size + len(self._pile)

    def encode(self, count: int) -> None:
        """Reads that many more texts. Once there are enough for an estimate, suggestions lead."""
        shortlist = self._shortlist
        is_due = self._read < min(self._enough, shortlist.encoded)
        if shortlist.encoded < shortlist.size and not is_due:
            return shortlist.encode(count)
        texts = self._pile[self._read : self._read + count]
        # With every model, since a fit that came to prefer another would stop to read it all.
        read_pile({name: x for name, x in self._sources.items() if x.blocks}, texts)
        self._read += len(texts)

    @property
    def _enough(self) -> int:
        return min(max(_FEWEST_READ, 2 * len(self._store.labels)), len(self._pile))

    def fit(self, labels: LabelsById) -> dict[str, Any] | None:
        """Fits to the labels alone, which is quick. Gives the report, unless they are too few."""
        self._training_set = self._fitted = None
        store = self._store
        other, tagged = store.other_label(labels), store.has_tags(labels)
        rows = store.examples(labels)
        tags = or_other([row.labels for row in rows], other)
        texts = [self._prepare(row.text) for row in rows]
        examples = Examples(texts, tags if tagged else [name for (name,) in tags], tagged=tagged)
        real_classes = [name for name in store.counts(labels) if name != other]
        # A class with no example has only its name to go by, which says nothing of a pair.
        if store.pile.columns.text_pair or not names_have_meaning(real_classes, None):
            real_classes = [name for name in real_classes if name in examples.classes]
        classes: list[Any] = sorted([*real_classes, *filter(None, [other])])
        if real_classes and labels:
            self._training_set = as_training_set(examples, classes, None, other)
        if not real_classes or (len(classes) < 2 and not (tagged and labels)):
            return None
        self._fitted = self._fit(classes, examples, other, pile=[])
        return self._fitted.report

    def assess(self) -> dict[str, Any] | None:
        """Gives the report of the last fit as Save would make it, with the pile read so far.

        It gives none until enough is read: suggested texts alone would give too low a figure.
        """
        if (fit := self._fitted) is None or self._read < self._enough:
            return None
        return self._fit(fit.classes, fit.examples, fit.other, self._pile[: self._read]).report

    def _fit(
        self, classes: list[Label], examples: Examples, other: Label | None, pile: Sequence[Text]
    ) -> FittedAuto:
        preset = self._arguments.preset
        return FittedAuto.fit(
            self._sources, classes, examples, None, preset, other=other, pile=pile
        )

    def suggest(self, count: int, passed: Collection[str]) -> list[str]:
        """Returns the ids of the `count` texts that are best labelled next, outside `passed`."""
        rows = self._shortlist.suggest(
            self._training_set, count, [self._texts[key] for key in passed]
        )
        return [self._keys[row] for row in rows]

    def scores(self, keys: Sequence[str]) -> dict[str, list[list]]:
        """Gives the likeliest classes of each text, with their probabilities."""
        if self._fitted is None or not keys:
            return {key: [] for key in keys}
        probabilities = self._fitted.probabilities([self._texts[key] for key in keys])
        classes = np.array(self._fitted.classes, object)
        return dict(zip(keys, likeliest(classes, probabilities, _LIKELIEST), strict=True))


def final_classifier(store: Store, labels: LabelsById, arguments: Arguments) -> FewShotClassifier:
    """Fits as `fit` would to the labels, with the rest of the pile as unlabelled texts."""
    enable_compilation_cache()
    arguments = dataclasses.replace(arguments, other_label=store.other_label(labels))
    rows, tagged = store.examples(labels), store.has_tags(labels)
    tags = [list(row.labels or ()) for row in rows]
    classifier = FewShotClassifier(**vars(arguments)).fit(
        [row.text for row in rows],
        tags if tagged else [name for [name] in tags],
        unlabelled=[item.text for item in store.pile.items.values()],
    )
    # The input's, so that `predict` reads more files of its kind with no flags.
    columns = store.pile.columns
    label = None if columns.tag_columns else columns.label or store.pile.written.label
    return classifier.remember_columns(dataclasses.replace(columns, label=label))
