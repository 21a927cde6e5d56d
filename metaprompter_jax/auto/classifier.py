"""How `auto` learns from its examples, what it keeps of them, and how it scores new texts."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from metaprompter_jax.auto.ensemble import Ensemble, Novelty
from metaprompter_jax.auto.left_out import LeftOut
from metaprompter_jax.auto.lineup import (
    Sources,
    choose,
    combine,
    learn_scope,
    learn_views,
    lineups,
    trial_rows,
)
from metaprompter_jax.auto.recipe import AutoRecipe
from metaprompter_jax.auto.repeats import repeat_groups, report_repeats, wording
from metaprompter_jax.auto.report import build_report
from metaprompter_jax.auto.scope import Scope, with_other
from metaprompter_jax.auto.sources import SOURCES
from metaprompter_jax.auto.sources.base import Classes, Lesson, Reader, Reading
from metaprompter_jax.auto.tagging import tag_rule
from metaprompter_jax.auto.unlabelled.pile import (
    GROUP,
    Summary,
    pile_readers,
    sample,
    with_cache,
    without,
)
from metaprompter_jax.auto.unlabelled.self_training import better, pile_views
from metaprompter_jax.auto.views import Labels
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
from metaprompter_jax.threads import map_in_threads

# The part of an answer's lead from which a source counts as having decided it.
_DECIDING = 1 / 3


def create_sources(
    arguments: Arguments, example: Text, classes: list[Label], cache: FeatureCache | None = None
) -> Sources:
    made = {name: kind.create(arguments, example, classes) for name, kind in SOURCES.items()}
    return {name: dataclasses.replace(x, cache=cache) for name, x in made.items() if x}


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
    """Whose recipe it follows when it is extended."""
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
        recipe: AutoRecipe | None = None,
        other: Label | None = None,
        pile: Sequence[Text] = (),
        summary: Summary | None = None,
    ) -> Self:
        """Learns from the examples. A study may bring a `recipe` in place of the preset's."""
        recipe = recipe or AutoRecipe.shipped(preset)
        lesson = as_lesson(examples, classes, words, other)
        sources = {name: source.adapted(examples, words) for name, source in sources.items()}
        pile = sample(pile)
        # Examples that came from the pile have been read as part of it.
        readers = with_cache(sources) if len(pile) > len(examples.texts) else sources
        if summary:  # It has the features of only these.
            readers = {
                x: readers[x] for x in readers if x in summary.means or not readers[x].blocks
            }
        features = _read_what_pays(readers, lesson, recipe)
        return cls._learn(
            sources, classes, examples, features, lesson, preset, recipe, pile, summary
        )

    def extended(self, more: Examples, classes: list[Label], words: WordsByLabel | None) -> Self:
        """Adds examples, reading only those. A dropped source stays so, and a pool as adapted."""
        self.check_learns("add examples")
        self.check_kind(more.texts or self.pile)
        piles: dict[str, Any] = {"pile": self.pile, "summary": self.summary}
        if not self.examples.texts:
            return self.fit(
                self.sources, classes, more, words, self.preset, other=self.other, **piles
            )
        new = _features({x: self.sources[x].read_examples(more.texts) for x in self.features})
        features = {name: np.concatenate([self._known(name), x]) for name, x in new.items()}
        examples, recipe = self.examples + more, AutoRecipe.shipped(self.preset)
        lesson = as_lesson(examples, classes, words, self.other)
        return self._learn(
            self.sources, classes, examples, features, lesson, self.preset, recipe, **piles
        )

    def _known(self, name: str) -> np.ndarray:
        """Gives the examples' features, read again if the release that saved them left some out."""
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

    @classmethod
    def _learn(
        cls,
        sources: Sources,
        classes: list[Label],
        examples: Examples,
        features: Arrays,
        lesson: Lesson,
        preset: str,
        recipe: AutoRecipe,
        pile: Sequence[Text],
        summary: Summary | None,
    ) -> Self:
        labels, pile = lesson.labels, without(pile, examples.texts)
        other = next(map(classes.index, set(classes) - set(lesson.classes.labels)), None)
        sources, learned = learn_views(sources, features, lesson, recipe)
        guessed = pile_views(sources, features, learned, lesson, pile, summary, recipe)
        weigh = functools.partial(
            combine, features, sources, learned, labels, recipe, other is None
        )
        alone = weigh()
        helped = weigh(more=guessed.views, discount=guessed.discount) if guessed.views else alone
        views, weights, ensemble, held_out = best = better(alone, helped, labels)
        rule = tag_rule(held_out, labels, other) if examples.tagged else DecisionRule(other=other)
        used = {name: sources[name] for name in ensemble.weights}
        scope, in_scope = learn_scope(used, features, learned, labels, guessed.evidence)
        if other is not None:
            held_out = with_other(held_out, in_scope, other, examples.tagged)
        report: dict[str, Any] = {"method": "auto"}
        for role in MODEL_ROLES:
            report |= {role: None, f"{role}_is_used": False}
        for name, source in sources.items():
            report |= source.describe(name in ensemble.weights)
        faults = (sources[name].fault(examples.texts, x) for name, x in features.items() if len(x))
        report_repeats(examples, labels.groups)
        fault = next(filter(None, faults), None)
        left_out = LeftOut.of(examples, classes, labels, held_out, in_scope, rule, fault)
        report |= build_report(left_out, examples, labels, views, weights, fault)
        if size := len(pile) + (summary.size if summary else 0):
            report |= {"unlabelled": size, "pile_is_used": best is not alone}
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
        """Whether it scores by any one text's n-grams or embedding, as earlier releases did."""
        return any(self.sources[name].holds_single_texts for name in self._used)

    @property
    def models(self) -> Models:
        return {role: ref for x in self.sources.values() for role, ref in x.models.items()}

    @property
    def explains(self) -> tuple[str, ...]:
        return tuple({key: None for source in self.sources.values() for key in source.explains})

    def probabilities(self, texts: Sequence[Text]) -> Float[np.ndarray, "texts classes"]:
        def score(part: Sequence[Text]) -> tuple[np.ndarray, list[int | None]]:
            readings = {name: read(part) for name, read in readers.items()}
            inputs = {name: reading.features for name, reading in readings.items()}
            return self._probabilities(inputs, ensemble), _cuts(readings)

        self.check_kind(texts)
        readers, ensemble = self._folded
        parts, places = in_parts(score, texts)
        if cuts := [cut for _, part in parts for cut in part]:
            report_limits(cuts[place] for place in places.tolist())
        return np.concatenate([probabilities for probabilities, _ in parts])[places]

    def scoped(self, texts: Sequence[Text], explain: bool) -> tuple[np.ndarray, list[dict]]:
        if self.scope is None:
            raise no_scope(self.takes_pairs)
        inputs = self.inputs(texts)
        reasons = self._reasons(texts, inputs) if explain else [{}] * len(texts)
        scopes = self.scope(inputs).tolist()
        rows = [{"in_scope": x} | why for x, why in zip(scopes, reasons, strict=True)]
        return self._probabilities(inputs, self.ensemble), rows

    def explain(self, texts: Sequence[Text]) -> tuple[np.ndarray, list[dict[str, Any]]]:
        inputs = self.inputs(texts)
        return self._probabilities(inputs, self.ensemble), self._reasons(texts, inputs)

    def _probabilities(
        self, inputs: Arrays, ensemble: Ensemble
    ) -> Float[np.ndarray, "texts classes"]:
        real = ensemble.probabilities(inputs)
        if self.scope is None or self.rule.other is None:
            return real
        return with_other(real, self.scope(inputs), self.rule.other, self.rule.has_tags)

    def _reasons(self, texts: Sequence[Text], inputs: Arrays) -> list[dict[str, Any]]:
        reasons = [dict[str, Any]() for _ in texts]
        typical = {name: self.sources[name].typical(self.features[name]) for name in inputs}
        shares = self.ensemble.shares(inputs, typical)
        for name, source in self.sources.items():
            decided = (shares.get(name, np.zeros(len(texts))) >= _DECIDING).tolist()
            more = source.explain(
                texts, inputs.get(name), self.examples, self.features.get(name), decided
            )
            reasons = [new | known for known, new in zip(reasons, more, strict=True)]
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
        if len(self.pile) < GROUP:
            return self.summary
        new = Summary.of(pile_readers(self.sources, self.features, self.summary), self.pile)
        return self.summary.joined(new) if self.summary else new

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
        check_choice("A saved preset", preset := fields["preset"], PRESETS)
        left_out = LeftOut.restore(fields["report"], classes, rule)
        report, pile = fields["report"], as_texts(fields["pile"])
        summary = Summary.restore(group(arrays, "summary"))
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

    def inputs(self, texts: Sequence[Text]) -> Arrays:
        self.check_kind(texts)
        return _features({name: self.sources[name].read(texts) for name in self._used})

    @property
    def _used(self) -> list[str]:
        return [name for name in self.sources if name in self.ensemble.weights]

    @functools.cached_property
    def _folded(self) -> tuple[dict[str, Reader], Ensemble]:
        """The quickest way to the probabilities alone."""
        readers, weights = {}, {}
        for name in self._used:
            readers[name], weights[name] = self.sources[name].folded(self.ensemble.weights[name])
        return readers, self.ensemble._replace(weights=weights)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle is a saved classifier too, and so has no text of the pile."""
        state = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return state | {"pile": (), "summary": self._summarised()}

    def check_learns(self, action: str) -> None:
        if self.is_student:
            raise InputError(
                f"A student takes no examples. Use its teacher to {action}, and distill again."
            )

    def check_kind(self, texts: Sequence[Text]) -> None:
        check_kind(texts, self.takes_pairs)


def _features(readings: Mapping[str, Reading]) -> Arrays:
    """One notice counts the texts that no model read whole."""
    report_limits(_cuts(readings))
    return {name: reading.features for name, reading in readings.items()}


def _cuts(readings: Mapping[str, Reading]) -> list[int | None]:
    """Gives the most tokens that a model read of each text, or None if one read it all."""
    by_text: Iterable[Any] = zip(*(x.cuts for x in readings.values() if x.cuts), strict=True)
    return [max(cuts) if all(cuts) else None for cuts in by_text]


def _read_what_pays(sources: Sources, lesson: Lesson, recipe: AutoRecipe) -> Arrays:
    """The examples' features, for the chosen sources. The others read only the trial's."""
    texts = lesson.texts
    rows = trial_rows(lesson.labels) if lesson.labels.in_scope.any() else np.zeros(0, int)
    costs = {name: source.cost([texts[row] for row in rows]) for name, source in sources.items()}
    possible = lineups(sources, costs)
    if len(possible) == 1 or not len(rows):
        # With no example to judge by, the first source stands alone among those that cost.
        lineup = min((x for x in possible if x[0] == next(iter(sources))), key=len)
        return _features({name: sources[name].read_examples(texts) for name in lineup})
    trial, rest = lesson.at(rows), np.setdiff1d(np.arange(len(texts)), rows)
    # Side by side, since much of a first fit is compiling.
    read = map_in_threads(lambda x: x.read_examples(trial.texts), sources.values(), len(sources))
    tried = dict(zip(sources, read, strict=True))
    known = {name: reading.features for name, reading in tried.items()}
    readings, order = {}, np.argsort([*rows, *rest])
    for name in choose(sources, costs, known, trial, recipe):
        others = sources[name].read_examples([texts[row] for row in rest])
        features = np.concatenate([known[name], others.features])[order]
        readings[name] = Reading(features, [*tried[name].cuts, *others.cuts])
    return _features(readings)


def as_lesson(
    examples: Examples, classes: list[Label], words: WordsByLabel | None, other: Label | None = None
) -> Lesson:
    """The examples of `other` are left with no class: they have no mean, and no name."""
    real = [label for label in classes if label != other]
    members, groups = indicators(examples.tags, real), repeat_groups(examples)
    labels = Labels.of_members(members, examples.tagged, groups, examples.counts)
    return Lesson(examples.texts, labels, Classes(real, words, names_have_meaning(real, words)))
