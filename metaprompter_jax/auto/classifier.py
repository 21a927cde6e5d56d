"""How `auto` learns from its examples, what it keeps of them, and how it scores new texts."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from metaprompter_jax.auto.ensemble import Ensemble, Novelty
from metaprompter_jax.auto.hyperparameters import Hyperparameters
from metaprompter_jax.auto.left_out import LeftOut
from metaprompter_jax.auto.repeats import repeat_groups, report_repeats, wording
from metaprompter_jax.auto.report import build_report
from metaprompter_jax.auto.scope import Scope, with_other
from metaprompter_jax.auto.selection import FittedViews, read_best_subset
from metaprompter_jax.auto.sources import SOURCES
from metaprompter_jax.auto.sources.base import (
    Query,
    Reader,
    Sources,
    TrainingSet,
    cuts_of,
    features_of,
)
from metaprompter_jax.auto.tagging import tag_rule
from metaprompter_jax.auto.traffic import Traffic
from metaprompter_jax.auto.unlabelled.pile import Summary, sample, summarise, with_cache, without
from metaprompter_jax.auto.unlabelled.self_training import better, pile_views
from metaprompter_jax.auto.views import EncodedLabels
from metaprompter_jax.data.examples import Examples, Label, as_texts
from metaprompter_jax.data.tags import indicators
from metaprompter_jax.errors import InputError, check_choice
from metaprompter_jax.features.cache import FeatureCache
from metaprompter_jax.features.forward import in_parts
from metaprompter_jax.models.references import Models
from metaprompter_jax.runtime.decision import DecisionRule
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.runtime.texts import check_kind, no_scope
from metaprompter_jax.runtime.tokenizer import report_limits
from metaprompter_jax.settings.classifier import MODEL_ROLES, PRESETS, Arguments
from metaprompter_jax.storage.folders import Arrays, Fields, group, grouped
from metaprompter_jax.text.labels import WordsByLabel, names_have_meaning

# The part of an answer's lead from which a source counts as having decided it.
_DECIDING = 1 / 3


def create_sources(
    arguments: Arguments, example: Text, classes: list[Label], cache: FeatureCache | None = None
) -> Sources:
    """Creates each source that has a part in a fit on texts like `example`."""
    sources = {name: kind.create(arguments, example, classes) for name, kind in SOURCES.items()}
    return {name: dataclasses.replace(x, cache=cache) for name, x in sources.items() if x}


def fit_auto(
    arguments: Arguments, examples: Examples, classes: list[Label], pile: Sequence[Text] = ()
) -> "FittedAuto":
    example, other = examples.texts[0] if examples.texts else "", arguments.other_label
    if arguments.pool is not None and (examples.tagged or other is not None):
        raise InputError("A pool cannot go with tags, or with other_label.")
    if other is not None and not isinstance(example, str):
        raise InputError("other_label needs single texts. For pairs, make it an ordinary class.")
    sources = create_sources(arguments, example, [x for x in classes if x != other])
    words, preset = arguments.label_words, arguments.preset
    return FittedAuto.fit(sources, classes, examples, words, preset, other=other, pile=pile)


@dataclasses.dataclass(frozen=True, eq=False)
class FittedAuto:
    sources: Sources
    classes: list[Label]
    """They may include some that have a name but no example."""
    examples: Examples
    features: Arrays
    """The examples', for each source that was not dropped."""
    ensemble: Ensemble
    left_out: LeftOut
    report: dict[str, Any]
    preset: str = "accurate"
    """Whose hyperparameters it uses when it is extended."""
    rule: DecisionRule = dataclasses.field(default_factory=DecisionRule)
    scope: Scope | None = None
    pile: Sequence[Text] = ()
    """The sample of unlabelled texts that it learns from, again whenever it is extended."""
    summary: Summary | None = None
    """Stands in for the unlabelled texts that it had when it was saved."""

    @classmethod
    def fit(
        cls,
        sources: Sources,
        classes: list[Label],
        examples: Examples,
        words: WordsByLabel | None,
        preset: str = "accurate",
        hparams: Hyperparameters | None = None,
        other: Label | None = None,
        pile: Sequence[Text] = (),
        summary: Summary | None = None,
        features: Arrays | None = None,
        traffic: Traffic | None = None,
    ) -> Self:
        """Chooses sources, fits their views to the examples, and weighs the views.

        A study may bring `hparams` in place of the preset's. Given the examples' `features`, the
        sources count as adapted and chosen already. An earlier fit's `traffic` serves until a
        pile gives texts to score again.
        """
        hparams = hparams or Hyperparameters.shipped(preset)
        training_set = as_training_set(examples, classes, words, other)
        if features is None:
            sources = {name: source.adapted(examples, words) for name, source in sources.items()}
            pile = sample(pile)
            # Examples that came from the pile have been read as part of it.
            readers = with_cache(sources) if len(pile) > len(examples.texts) else sources
            if summary:  # It has the features of only these.
                readers = {
                    name: x for name, x in readers.items() if name in summary.means or not x.blocks
                }
            features, consulted = read_best_subset(readers, training_set, hparams)
            sources = {name: x for name, x in sources.items() if not x.is_consultant} | {
                name: dataclasses.replace(x, cache=sources[name].cache)
                for name, x in consulted.items()
            }
        labels, pile = training_set.labels, without(pile, examples.texts)
        other_column = classes.index(other) if other is not None and other in classes else None
        offered = FittedViews.of(sources, features, training_set, hparams)
        sources, from_pile = offered.sources, pile_views(offered, training_set, pile, summary)
        best = without_pile = offered.combine(flattens=other_column is None)
        # The pile's classes are guessed without a consultant, which on pairs knows far better.
        is_outclassed = any(x.is_consultant and x.takes_pairs for x in sources.values())
        if from_pile.views and not is_outclassed:
            with_pile = offered.combine(other_column is None, from_pile.views, from_pile.discount)
            best = better(without_pile, with_pile, labels)
        views, weights, ensemble, held_out = best
        rule = DecisionRule(other=other_column)
        if examples.tagged:
            rule = tag_rule(held_out, labels, other_column)
        scope, in_scope = offered.scope(ensemble.weights, from_pile.evidence)
        if other_column is not None and in_scope is not None:
            held_out = with_other(held_out, in_scope, other_column, examples.tagged)
        report: dict[str, Any] = {"method": "auto"}
        for role in MODEL_ROLES:
            report |= {role: None, f"{role}_is_used": False}
        for name, source in sources.items():
            report |= source.describe(name in ensemble.weights)
        faults = (sources[name].fault(examples.texts, x) for name, x in features.items() if len(x))
        report_repeats(examples, labels.groups)
        fault = next(filter(None, faults), None)

        def scored(texts: Sequence[Text]) -> Float[np.ndarray, "texts classes"]:
            inputs = {x: with_cache(sources)[x].read(texts).features for x in ensemble.weights}
            return _probabilities(inputs, ensemble, scope, rule)

        if from_pile.spared and not examples.tagged:
            traffic = Traffic.of(len(pile), scored(pile[: from_pile.spared]), other_column)
        if traffic:
            alone = examples.at(labels.alone)
            true = indicators(alone.tags, classes).toarray() > 0
            traffic = traffic.with_strangers(scored(alone.texts), true)
        left_out = LeftOut.of(examples, classes, labels, held_out, in_scope, rule, fault, traffic)
        report |= build_report(left_out, examples, labels, views, weights, fault)
        if size := len(pile) + (summary.size if summary else 0):
            report |= {"unlabelled": size, "pile_is_used": best is not without_pile}
        return cls(
            sources=sources,
            classes=classes,
            examples=examples,
            features=features,
            ensemble=ensemble,
            left_out=left_out,
            report=report,
            preset=preset,
            rule=rule,
            scope=scope,
            pile=pile,
            summary=summary,
        )

    def extended(self, more: Examples, classes: list[Label], words: WordsByLabel | None) -> Self:
        """Adds examples, reading only those. A dropped source stays so, and a pool as adapted."""
        self.check_learns("add examples")
        self.check_kind(more.texts or self.pile)
        features = None
        if self.examples.texts:
            new = features_of({x: self.sources[x].read_examples(more.texts) for x in self.features})
            features = {name: np.vstack([self._complete_features(name), new[name]]) for name in new}
        return self.fit(
            sources=self.sources,
            classes=classes,
            examples=self.examples + more if self.examples.texts else more,
            words=words,
            preset=self.preset,
            other=self.other,
            pile=self.pile,
            summary=self.summary,
            features=features,
            traffic=self.left_out.traffic if self.summary and not more.tagged else None,
        )

    def _complete_features(self, name: str) -> Float[np.ndarray, "examples size"]:
        """Returns the examples' features, read again if any is missing, which NaN marks."""
        if np.isnan(features := self.features[name]).any():
            return self.sources[name].read_examples(self.examples.texts).features
        return features

    def with_pile(self, pile: Sequence[Text], keep: bool) -> Self:
        """Replaces its unlabelled texts, or adds to them. It has yet to be `extended`."""
        if keep:
            return dataclasses.replace(self, pile=sample([*self.pile, *pile]))
        return dataclasses.replace(self, pile=sample(pile), summary=None)

    def without(self, examples: Sequence[Text], unlabelled: Sequence[Text]) -> Self:
        """Drops those texts. What it learned from them stays until it is `extended`."""
        gone = set(map(wording, examples))
        rows = [row for row, text in enumerate(self.examples.texts) if wording(text) not in gone]
        return dataclasses.replace(
            self,
            examples=self.examples.at(rows),
            features={name: x[rows] for name, x in self.features.items()},
            pile=without(self.pile, unlabelled),
            summary=self.summary and self.summary.without(unlabelled),
        )

    @property
    def other(self) -> Label | None:
        return None if self.rule.other is None else self.classes[self.rule.other]

    @property
    def takes_pairs(self) -> bool:
        return any(source.takes_pairs for source in self.sources.values())

    @property
    def is_student(self) -> bool:
        return not all(source.learns for source in self.sources.values())

    @property
    def holds_single_texts(self) -> bool:
        """Whether it scores by any one text's n-grams or embedding, which gives that text away."""
        return any(self.sources[name].holds_single_texts for name in self._used)

    @property
    def models(self) -> Models:
        return {role: ref for x in self.sources.values() for role, ref in x.models.items()}

    @property
    def explains(self) -> tuple[str, ...]:
        return tuple({key: None for source in self.sources.values() for key in source.explains})

    def probabilities(self, texts: Sequence[Text]) -> Float[np.ndarray, "texts classes"]:
        def score(part: Sequence[Text]) -> tuple[np.ndarray, list[int | None]]:
            batches = {name: read(part) for name, read in readers.items()}
            inputs = {name: batch.features for name, batch in batches.items()}
            return _probabilities(inputs, ensemble, self.scope, self.rule), cuts_of(batches)

        self.check_kind(texts)
        readers, ensemble = self._folded
        parts, places = in_parts(score, texts)
        if cuts := [cut for _, part in parts for cut in part]:
            report_limits(cuts[place] for place in places.tolist())
        return np.concatenate([probabilities for probabilities, _ in parts])[places]

    def scoped(self, texts: Sequence[Text], explain: bool) -> tuple[np.ndarray, list[dict]]:
        """Returns the probabilities, and each text's `in_scope` with its reasons if asked."""
        if self.scope is None:
            raise no_scope(self.takes_pairs)
        inputs = self.inputs(texts)
        reasons = self._reasons(texts, inputs) if explain else [{}] * len(texts)
        scopes = self.scope(inputs).tolist()
        rows = [{"in_scope": x} | why for x, why in zip(scopes, reasons, strict=True)]
        return _probabilities(inputs, self.ensemble, self.scope, self.rule), rows

    def explain(self, texts: Sequence[Text]) -> tuple[np.ndarray, list[dict[str, Any]]]:
        inputs = self.inputs(texts)
        probabilities = _probabilities(inputs, self.ensemble, self.scope, self.rule)
        return probabilities, self._reasons(texts, inputs)

    def _reasons(self, texts: Sequence[Text], inputs: Arrays) -> list[dict[str, Any]]:
        reasons = [dict[str, Any]() for _ in texts]
        typical = {name: self.sources[name].typical(self.features[name]) for name in inputs}
        shares = self.ensemble.shares(inputs, typical)
        for name, source in self.sources.items():
            decided = (shares.get(name, np.zeros(len(texts))) >= _DECIDING).tolist()
            query = Query(texts, decided, inputs.get(name), self.examples, self.features.get(name))
            reasons = [new | old for old, new in zip(reasons, source.explain(query), strict=True)]
        return reasons

    def stored(self) -> tuple[Fields, Arrays]:
        """Gives what is saved: the summed linear map too, so that predictions never move."""
        summary = self._summarised()
        parts = {name: source.stored() for name, source in self.sources.items()}
        weights, bias, novelty, _ = self.ensemble
        scope, probes = self.scope.stored() if self.scope else (None, {})
        fields = {
            "sources": [[name, settings] for name, (settings, _) in parts.items()],
            "texts": self.examples.texts,
            "labels": self.examples.labels,
            "weights": self.examples.weights,
            "report": self.report,
            "preset": self.preset,
            "rule": self.rule.stored(),
            "scope": scope,
        }
        return fields, {"bias": bias} | grouped(
            sources=grouped(**{name: arrays for name, (_, arrays) in parts.items()}),
            features=self.features,
            weights=weights,
            scope=probes,
            summary=summary.stored() if summary else {},
            novelty=novelty._asdict() if novelty else {},
        )

    def _summarised(self) -> Summary | None:
        """Sums up all of its unlabelled texts. A student, which learns no more, needs none."""
        if self.is_student:
            return None
        return summarise(self.sources, self.features, self.pile, self.summary)

    @classmethod
    def restore(cls, models: Models, classes: list[Label], fields: Fields, arrays: Arrays) -> Self:
        sources, weights, novelty = {}, group(arrays, "weights"), group(arrays, "novelty")
        for name, settings in fields["sources"]:
            check_choice("A saved source", name, SOURCES)
            sources[name] = SOURCES[name].restore(
                models, settings, group(arrays, f"sources.{name}")
            )
        for ref in (ref for name in weights for ref in sources[name].models.values()):
            ref.model  # noqa: B018  A wrong or missing model fails now, not at a prediction.
        rule = DecisionRule(**fields["rule"])
        labels = list(map(tuple, fields["labels"])) if rule.has_tags else fields["labels"]
        examples = Examples(as_texts(fields["texts"]), labels, tagged=rule.has_tags)
        examples, features = examples.weighted(fields["weights"]), group(arrays, "features")
        flattening = Novelty(**novelty) if novelty else None
        ensemble = Ensemble(weights, arrays["bias"], flattening, rule.has_tags)
        scope = Scope.restore(fields["scope"], group(arrays, "scope")) if fields["scope"] else None
        if (
            len({len(examples.texts), len(labels), *map(len, features.values())}) > 1
            or len(classes) != len(ensemble.bias) + (rule.other in range(len(classes)))
            or set(examples.classes) - set(classes)
            or set(weights) - set(sources)
            or set(dict(scope.probes if scope else ())) - set(weights)
        ):
            raise ValueError("examples, classes or sources")
        check_choice("A saved preset", fields["preset"], PRESETS)
        return cls(
            sources=sources,
            classes=classes,
            examples=examples,
            features=features,
            ensemble=ensemble,
            left_out=LeftOut.restore(fields["report"], classes, rule),
            report=fields["report"],
            preset=fields["preset"],
            rule=rule,
            scope=scope,
            pile=as_texts(fields["pile"]),
            summary=Summary.restore(group(arrays, "summary")),
        )

    def inputs(self, texts: Sequence[Text]) -> Arrays:
        """Reads the texts with each source that is in use."""
        self.check_kind(texts)
        return features_of({name: self.sources[name].read(texts) for name in self._used})

    @property
    def _used(self) -> list[str]:
        return [name for name in self.sources if name in self.ensemble.weights]

    @functools.cached_property
    def _folded(self) -> tuple[dict[str, Reader], Ensemble]:
        """Readers and an ensemble that give the probabilities alone, but sooner."""
        readers, weights = {}, {}
        for name in self._used:
            readers[name], weights[name] = self.sources[name].folded(self.ensemble.weights[name])
        return readers, self.ensemble._replace(weights=weights)

    def __getstate__(self) -> dict[str, Any]:
        """Replaces the pile by its summary, since a pickle is a saved classifier too."""
        state = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return state | {"pile": (), "summary": self._summarised()}

    def check_learns(self, action: str) -> None:
        if self.is_student:
            raise InputError(
                f"A student takes no examples. Use its teacher to {action}, and distill again."
            )

    def check_kind(self, texts: Sequence[Text]) -> None:
        check_kind(texts, self.takes_pairs)


def _probabilities(
    inputs: Arrays, ensemble: Ensemble, scope: Scope | None, rule: DecisionRule
) -> Float[np.ndarray, "texts classes"]:
    real = ensemble.probabilities(inputs)
    if scope is None or rule.other is None:
        return real
    return with_other(real, scope(inputs), rule.other, rule.has_tags)


def as_training_set(
    examples: Examples, classes: list[Label], words: WordsByLabel | None, other: Label | None = None
) -> TrainingSet:
    """Encodes the examples' labels. Those of `other` get no class: it has no mean and no name."""
    real = [label for label in classes if label != other]
    members, groups = indicators(examples.tags, real), repeat_groups(examples)
    labels = EncodedLabels.of_members(members, examples.tagged, groups, examples.counts)
    are_named = names_have_meaning(real, words)
    return TrainingSet(examples.texts, labels, classes=real, words=words, are_named=are_named)
