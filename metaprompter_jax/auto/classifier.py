"""How `auto` learns from its examples, what it keeps of them, and how it scores new texts."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from metaprompter_jax.arguments import Arguments
from metaprompter_jax.auto.ensemble import Ensemble, Novelty, Views, weigh_views
from metaprompter_jax.auto.repeats import repeat_groups, report_repeats
from metaprompter_jax.auto.report import build_report
from metaprompter_jax.auto.sources import SOURCES
from metaprompter_jax.auto.sources.base import Classes, Reading, Source
from metaprompter_jax.auto.views import Labels
from metaprompter_jax.data.examples import Examples, Label, as_texts
from metaprompter_jax.errors import InputError, check_choice
from metaprompter_jax.features.cache import FeatureCache
from metaprompter_jax.models.references import Models
from metaprompter_jax.storage import Arrays, Fields, group, grouped
from metaprompter_jax.text.labels import WordsByLabel, names_have_meaning
from metaprompter_jax.text.template import Text
from metaprompter_jax.text.tokenizer import report_limits

Sources = Mapping[str, Source]

# A source with a cost reads this many examples on trial, before it may read the rest.
_TRIAL = 96
# The part of an answer's lead from which a source counts as having decided it.
_DECIDING = 1 / 3


def create_sources(
    arguments: Arguments, example: Text, classes: list[Label], cache: FeatureCache | None = None
) -> Sources:
    made = {name: kind.create(arguments, example, classes) for name, kind in SOURCES.items()}
    return {name: dataclasses.replace(own, cache=cache) for name, own in made.items() if own}


def fit_auto(arguments: Arguments, examples: Examples, classes: list[Label]) -> "FittedAuto":
    sources = create_sources(arguments, examples.texts[0] if examples.texts else "", classes)
    return FittedAuto.fit(sources, classes, examples, arguments.label_words)


@dataclasses.dataclass(frozen=True, eq=False)
class FittedAuto:
    sources: Sources
    classes: list[Label]
    """They may include some that have a name but no example."""
    examples: Examples
    features: Arrays
    """The examples', for each source that was not dropped."""
    ensemble: Ensemble
    report: dict[str, Any]

    @classmethod
    def fit(
        cls, sources: Sources, classes: list[Label], examples: Examples, words: WordsByLabel | None
    ) -> Self:
        named = Classes(classes, words, names_have_meaning(classes, words))
        sources = {name: source.adapted(examples, words) for name, source in sources.items()}
        class_ids, groups = _class_ids(examples, classes), repeat_groups(examples)
        rows = _trial_rows(class_ids) if examples.texts else class_ids
        sample = examples.at(rows).texts
        costs = {name: source.cost(sample) for name, source in sources.items()}
        kept = [name for name, cost in costs.items() if cost is None]
        features = _features({name: sources[name].read_examples(examples.texts) for name in kept})
        rest = np.setdiff1d(np.arange(len(class_ids)), rows)
        for name, cost in costs.items():
            if cost is not None and sample:
                tried = sources[name].read_examples(sample).features
                known = {other: x[rows] for other, x in features.items()}
                if (
                    _gain(sources, known, {name: tried}, class_ids[rows], groups[rows], named)
                    > cost
                ):
                    others = sources[name].read_examples(examples.at(rest).texts).features
                    features[name] = np.concatenate([tried, others])[np.argsort([*rows, *rest])]
        return cls._learn(sources, named, examples, features, groups)

    def extended(self, more: Examples, classes: list[Label], words: WordsByLabel | None) -> Self:
        """Reads only the new texts. A source that was dropped stays so, and a pool as adapted."""
        self._check_kind(more.texts)
        if not self.examples.texts:
            return self.fit(self.sources, classes, more, words)
        new = _features({x: self.sources[x].read_examples(more.texts) for x in self.features})
        features = {name: np.concatenate([old, new[name]]) for name, old in self.features.items()}
        examples = Examples(self.examples.texts + more.texts, self.examples.labels + more.labels)
        named = Classes(classes, words, names_have_meaning(classes, words))
        return self._learn(self.sources, named, examples, features, repeat_groups(examples))

    def only(self, rows: list[int]) -> Self:
        """With just those examples to build on. It predicts as before until it is `extended`."""
        features = {name: x[rows] for name, x in self.features.items()}
        return dataclasses.replace(self, examples=self.examples.at(rows), features=features)

    @classmethod
    def _learn(
        cls,
        sources: Sources,
        classes: Classes,
        examples: Examples,
        features: Arrays,
        groups: np.ndarray,
    ) -> Self:
        labels = Labels.of(_class_ids(examples, classes.labels), len(classes.labels), groups)
        sources, views = _views(sources, features, labels, classes)
        weighing = weigh_views(views, labels)
        ensemble = Ensemble.of(views, weighing, labels)
        report: dict[str, Any] = {"method": "auto", "model": None, "model_is_used": False}
        for name, source in sources.items():
            report |= source.describe(name in ensemble.weights)
        faults = (sources[name].fault(examples.texts, x) for name, x in features.items() if len(x))
        report_repeats(examples, groups)
        fault = next(filter(None, faults), None)
        report |= build_report(examples, classes.labels, labels, views, weighing, fault)
        return cls(sources, classes.labels, examples, features, ensemble, report)

    @property
    def takes_pairs(self) -> bool:
        return any(source.takes_pairs for source in self.sources.values())

    @property
    def models(self) -> Models:
        return {role: ref for own in self.sources.values() for role, ref in own.models.items()}

    @property
    def explains(self) -> tuple[str, ...]:
        return tuple(key for source in self.sources.values() for key in source.explains)

    def probabilities(self, texts: Sequence[Text]) -> Float[np.ndarray, "texts classes"]:
        return self.ensemble.probabilities(self._inputs(texts))

    def explain(self, texts: Sequence[Text]) -> tuple[np.ndarray, list[dict[str, Any]]]:
        inputs, reasons = self._inputs(texts), [dict[str, Any]() for _ in texts]
        typical = {name: self.sources[name].typical(self.features[name]) for name in inputs}
        shares = self.ensemble.shares(inputs, typical)
        for name, source in self.sources.items():
            decided = (shares.get(name, np.zeros(len(texts))) >= _DECIDING).tolist()
            own = (inputs.get(name), self.examples, self.features.get(name), decided)
            found = source.explain(texts, *own)
            reasons = [known | new for known, new in zip(reasons, found, strict=True)]
        return self.ensemble.probabilities(inputs), reasons

    def stored(self) -> tuple[Fields, Arrays]:
        """The summed linear map is stored, not only its makings, so that predictions never move."""
        parts = {name: source.stored() for name, source in self.sources.items()}
        weights, bias, novelty = self.ensemble
        fields = {
            "sources": [[name, own] for name, (own, _) in parts.items()],
            "texts": self.examples.texts,
            "labels": self.examples.labels,
            "report": self.report,
        }
        return fields, {"bias": bias} | grouped(
            sources=grouped(**{name: arrays for name, (_, arrays) in parts.items()}),
            features=self.features,
            weights=weights,
            novelty=novelty._asdict() if novelty else {},
        )

    @classmethod
    def restore(cls, models: Models, classes: list[Label], fields: Fields, arrays: Arrays) -> Self:
        sources, weights, novelty = {}, group(arrays, "weights"), group(arrays, "novelty")
        for name, own in fields["sources"]:
            check_choice("A saved source", name, SOURCES)
            sources[name] = SOURCES[name].restore(models, own, group(arrays, f"sources.{name}"))
        for ref in (ref for name in weights for ref in sources[name].models.values()):
            ref.model  # noqa: B018  A wrong or missing model fails now, not at a prediction.
        examples = Examples(as_texts(fields["texts"]), fields["labels"])
        ensemble = Ensemble(weights, arrays["bias"], Novelty(**novelty) if novelty else None)
        features = group(arrays, "features")
        sizes = {
            len(examples.texts),
            len(_class_ids(examples, classes)),
            *map(len, features.values()),
        }
        if len(sizes) > 1 or len(classes) != len(ensemble.bias) or set(weights) - set(sources):
            raise ValueError("examples, classes or sources")
        return cls(sources, classes, examples, features, ensemble, fields["report"])

    def _inputs(self, texts: Sequence[Text]) -> Arrays:
        self._check_kind(texts)
        used = (name for name in self.sources if name in self.ensemble.weights)
        return _features({name: self.sources[name].read(texts) for name in used})

    def _check_kind(self, texts: Sequence[Text]) -> None:
        if texts and isinstance(texts[0], str) == self.takes_pairs:
            wanted = "pairs of texts" if self.takes_pairs else "single texts: give one column"
            raise InputError(f"The classifier takes {wanted}.")


def _features(readings: Mapping[str, Reading]) -> Arrays:
    """One notice counts the texts that any source cut."""
    each: Iterable[Any] = itertools.zip_longest(*(reading.cuts for reading in readings.values()))
    report_limits(max(filter(None, cuts), default=None) for cuts in each)
    return {name: reading.features for name, reading in readings.items()}


def _views(
    sources: Sources, features: Arrays, labels: Labels, classes: Classes
) -> tuple[Sources, Views]:
    """The sources as they are after learning, and the views of those that have features."""
    learned, views = dict(sources), []
    for name in (name for name in sources if name in features):
        learned[name], own = sources[name].learn(features[name], labels, classes)
        share = np.prod([sources[other].discount for other in features if other != name])
        views += [
            (name, v._replace(prior=v.prior._replace(mean=share * v.prior.mean))) for v in own
        ]
    return learned, views


def _gain(
    sources: Sources,
    known: Arrays,
    new: Arrays,
    class_ids: Int[np.ndarray, " rows"],
    groups: Int[np.ndarray, " rows"],
    classes: Classes,
) -> float:
    """The log loss that the `new` features save on these examples."""
    present, ids = np.unique(class_ids, return_inverse=True)
    labels = Labels.of(ids, len(present), groups)
    classes = classes._replace(labels=[classes.labels[i] for i in present])
    _, views = _views(sources, known | new, labels, classes)
    others = [(name, view) for name, view in views if name in known]
    return weigh_views(others, labels).cost - weigh_views(views, labels).cost


def _class_ids(examples: Examples, classes: Sequence[Label]) -> Int[np.ndarray, " examples"]:
    index = {label: i for i, label in enumerate(classes)}
    return np.array([index[label] for label in examples.labels], int)


def _trial_rows(class_ids: Int[np.ndarray, " examples"]) -> Int[np.ndarray, " rows"]:
    """Several examples of each of the largest classes: leave-one-out needs classmates."""
    classes, sizes = np.unique(class_ids, return_counts=True)
    rng, quota = np.random.default_rng(0), max(8, _TRIAL // len(classes))
    largest = classes[np.lexsort((rng.random(len(classes)), -sizes))][:_TRIAL]
    each = [rng.permutation(np.flatnonzero(class_ids == own))[:quota] for own in largest]
    return np.sort(np.concatenate(each)[:_TRIAL])
