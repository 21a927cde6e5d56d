"""How the text classifier takes in examples: all at once, a few more, or fewer."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from jaxtyping import Int

from metaprompter_jax.arguments import Arguments
from metaprompter_jax.auto.classifier import FittedAuto, as_lesson
from metaprompter_jax.auto.repeats import wording
from metaprompter_jax.auto.sources.sentences import SentenceSource
from metaprompter_jax.auto.suggestions import suggest
from metaprompter_jax.data.examples import (
    Examples,
    Label,
    as_classes,
    as_examples,
    as_pile,
    as_training_texts,
    check_count,
    check_not_continuous,
    check_trainable,
    fold,
)
from metaprompter_jax.data.tags import TagForm, as_tags, or_other
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.estimators.base import Classifier
from metaprompter_jax.estimators.predictor import checked_texts
from metaprompter_jax.estimators.registry import METHODS, Extends, Method, method_name
from metaprompter_jax.interrupts import interruptible
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.text.labels import (
    WordsByLabel,
    check_label_words,
    names_have_meaning,
    words_by_label,
)


class TextLearner(Classifier):
    task = "text"
    clean: bool
    label_words: WordsByLabel | None
    other_label: Label | None

    def fit(
        self, texts: Any, labels: Any, sample_weight: Any = None, unlabelled: Any = None
    ) -> Self:
        """Learns from the examples, and forgets any earlier ones.

        Args:
            texts: A list, array or column of strings, or of pairs of strings.
            labels: All strings or all numbers. Classes may have any sizes. For tags, a list or
                a set for each text, or a matrix or data frame of 0s and 1s.
            sample_weight: How many times each example counts. At 0 it is left out.
            unlabelled: More texts of the same kind, best a few thousand, to learn from too.

        Returns:
            The classifier itself.
        """
        arguments = Arguments(**self.get_params(deep=False))
        examples, named, form = self._examples(texts, labels, sample_weight)
        classes = self._with_other(named)
        check_trainable(classes, len(examples.texts), bool(form))
        check_not_continuous([label for own in examples.tags for label in own])
        return self._fit(arguments, examples, classes, form, self._pile(unlabelled, examples) or ())

    def partial_fit(
        self,
        texts: Any,
        labels: Any,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        relabel: bool = False,
        unlabelled: Any = None,
    ) -> Self:
        """Adds examples, without encoding the earlier ones again.

        Args:
            texts: As for `fit`.
            labels: Of old classes or new.
            classes: As in scikit-learn, all of the classes, including those with no example yet.
                It is optional, and a later call may bring more.
            sample_weight: As for `fit`.
            relabel: These examples replace any earlier ones that have the same texts.
            unlabelled: As for `fit`. They replace the earlier ones, which are otherwise kept.

        Returns:
            The classifier itself.

        Example:
            >>> classifier.partial_fit(["red green blue"], ["paint"]).classes_.tolist()[-2:]
            ['paint', 'sport']
        """
        is_first = not hasattr(self, "_fitted")
        if is_first and classes is None:
            return self.fit(texts, labels, sample_weight, unlabelled)
        earlier = None if is_first else self.tag_form_
        more, new, form = self._examples(texts, labels, sample_weight, earlier)
        pile = self._pile(unlabelled, more)
        named = [] if classes is None else self._with_other(as_classes(classes))
        if named and form and form.kind == "frame":
            named = list(dict.fromkeys([*new, *named]))
        if stray := [label for label in more.classes if named and label not in named]:
            raise InputError(f"The labels {listed(stray)} are not among classes, {listed(named)}.")
        if is_first:
            check_trainable(named, len(more.texts), bool(form))
            arguments = Arguments(**self.get_params(deep=False))
            if named != more.classes and not self._method(arguments).zero_shot:
                raise InputError("A class with no example needs method='auto'.")
            return self._fit(arguments, more, named, form, pile or ())
        fitted, new = self.able_to(Extends, "partial_fit"), named or new
        if form and self.takes_tags(adding=True) is False:
            raise InputError("These labels are tags, but each earlier text has one. Use fit.")
        _check_alike(new, fitted.classes, "the earlier")
        form = earlier if earlier and fitted.examples.texts else form
        return self._update(fitted, more, new, more.texts if relabel else [], form, pile)

    def forget(self, texts: Any) -> Self:
        """Removes examples, without encoding the others again.

        Args:
            texts: Those of the examples to remove. Case and spacing do not matter.

        Returns:
            The classifier itself.

        Example:
            >>> classifier.forget(texts[:4]).classes_.tolist()
            ['animal', 'fruit']
        """
        fitted, gone = self.able_to(Extends, "forget"), self._inputs(texts)
        known = set(map(wording, fitted.examples.texts))
        if absent := [text for text in gone if wording(text) not in known]:
            raise InputError(f"No example has the text {absent[0]!r:.80}.")
        return self._update(fitted, Examples([], []), [], gone, self.tag_form_)

    def suggest(self, texts: Any, count: int) -> Int[np.ndarray, " chosen"]:
        """Chooses the texts to label next. It works before the first fit too.

        They are typical of the pile, unlike one another and the examples, and in doubt. None
        repeats an example or another choice. The texts' features are cached for later rounds.

        Args:
            texts: The pile. It may still hold the texts that have been labelled.
            count: How many to choose, up to 5,000.

        Returns:
            Indices of `texts`, the most useful first. Fewer, if no more are new.

        Example:
            >>> classifier.suggest([texts[0], "golf polo", "Golf polo"], 1).tolist()
            [1]
        """
        check_count(count)
        pile = self._inputs(as_pile(texts, "texts"))
        arguments = Arguments(**self.get_params(deep=False))
        lesson, source = None, None
        if hasattr(self, "_fitted"):
            fitted = self.able_to(FittedAuto, "suggest")
            fitted.check_learns("suggest")
            fitted.check_kind(pile)
            words = words_by_label(self.label_words, fitted.classes)
            lesson = as_lesson(fitted.examples, fitted.classes, words, fitted.other)
            source = fitted.sources["sentence"]
        rows = []
        with interruptible():
            if pile and count:
                source = source or SentenceSource.create(arguments, pile[0], [])
                assert source is not None
                rows = suggest(source, pile, lesson, count)
        if len(rows) < count:
            notify(
                f"Texts left to suggest: {len(rows):,}. The rest are labelled, empty or repeats."
            )
        return np.array(rows, int)

    @classmethod
    def from_labels(cls, labels: Any, *, tags: bool = False, **arguments: Any) -> Self:
        """A zero-shot classifier, from class names alone.

        Args:
            labels: The classes, or a mapping from each to a description of its texts.
            tags: Whether a text may have several of them, or none.
            **arguments: The constructor's.

        Returns:
            A fitted classifier, to which `partial_fit` can add examples.

        Example:
            >>> models = {"model": model, "sentence_model": sentence_model}
            >>> FewShotClassifier.from_labels(["sport", "fruit"], **models).classes_.tolist()
            ['fruit', 'sport']
        """
        if isinstance(labels, Mapping):
            described = {x: [own] if isinstance(own, str) else own for x, own in labels.items()}
            arguments["label_words"] = described | dict(arguments.get("label_words") or {})
            labels = list(labels)
        classifier, names = cls(**arguments), as_classes(labels)
        checked = Arguments(**classifier.get_params(deep=False))
        check_trainable(classes := classifier._with_other(names), tags=tags)
        if not cls._method(checked).zero_shot or checked.pool is not None:
            raise InputError("Zero-shot prediction needs method='auto', and no pool.")
        check_label_words(checked.label_words, classes)
        if not names_have_meaning(names, checked.label_words):
            raise InputError(f"The labels {listed(names)} are codes. Describe them in label_words.")
        none = Examples([], [], tagged=tags)
        return classifier._fit(checked, none, classes, TagForm() if tags else None)

    def takes_tags(self, adding: bool) -> bool | None:
        if adding:
            is_zero_shot = not self.able_to(Extends, "Adding examples").examples.texts
            return True if self.tag_form_ else None if is_zero_shot else False
        arguments = Arguments(**self.get_params(deep=False))
        return None if self._method(arguments).tags and arguments.pool is None else False

    def _inputs(self, given: Any) -> list[Text]:
        return checked_texts(given, self.clean)

    def _pile(self, unlabelled: Any, examples: Examples) -> list[Text] | None:
        if unlabelled is None:
            return None
        texts = self._inputs(as_pile(unlabelled, "unlabelled"))
        if texts and examples.texts and type(texts[0]) is not type(examples.texts[0]):
            raise InputError(
                "texts and unlabelled differ: give single texts in both, or pairs. "
                "A table of two columns counts as pairs."
            )
        return texts

    def _examples(
        self, texts: Any, labels: Any, weights: Any, earlier: TagForm | None = None
    ) -> tuple[Examples, list[Label], TagForm | None]:
        """With their classes, and the form of their labels if those are tags."""
        given = as_training_texts(texts)
        if (tags := as_tags(labels, len(given), earlier)) is None:
            examples = Examples(self._inputs(given), as_examples(texts, labels).labels)
            return (examples := examples.weighted(weights)), examples.classes, None
        self._check_other(tags.classes)
        for row, own in enumerate(tags.rows):
            if self.other_label in own and len(own) > 1:
                raise InputError(
                    f"The text {given[row]!r:.60} has the tags {listed(own)}, but "
                    f"{self.other_label!r} means none of the others."
                )
        examples = Examples(self._inputs(given), or_other(tags.rows, self.other_label), tagged=True)
        examples = examples.weighted(weights)
        named = [*tags.classes, *examples.classes] if tags.form.is_table else examples.classes
        return examples, list(dict.fromkeys(named)), tags.form

    def _with_other(self, classes: list[Label]) -> list[Label]:
        if self.other_label is None or self.other_label in classes:
            return classes
        self._check_other(classes)
        notify(
            f"No example has the label {self.other_label!r}. It is given to texts that are far "
            "less like any class than the examples are."
        )
        every = [*classes, *as_classes([self.other_label])]
        return sorted(every) if classes == sorted(classes) else every

    def _check_other(self, classes: list[Label]) -> None:
        if self.other_label is None or self.other_label in classes:
            return
        _check_alike(as_classes([self.other_label]), classes, "the label")
        if twins := [label for label in classes if fold(label) == fold(self.other_label)]:
            raise InputError(
                f"other_label is {self.other_label!r}, but the labels have {twins[0]!r}."
            )

    def _update(
        self,
        fitted: Extends,
        more: Examples,
        new: list[Label],
        gone: list[Text],
        form: TagForm | None,
        pile: list[Text] | None = None,
    ) -> Self:
        """A class goes with its last example, unless it has a column of a matrix to fill."""
        old, wordings = fitted.examples, set(map(wording, gone))
        kept = fitted.only([i for i, text in enumerate(old.texts) if wording(text) not in wordings])
        emptied = set(old.classes) - {*kept.examples.classes, *new, self.other_label}
        if form and form.kind in ("matrix", "sparse"):
            emptied = set()
        every = list(dict.fromkeys(x for x in (*self._fitted.classes, *new) if x not in emptied))
        classes = as_classes(every)
        classes = every if form and form.kind == "frame" else classes
        check_trainable(classes, len(kept.examples.texts) + len(more.texts), bool(form))
        words = self.label_words
        if emptied and words:
            words = {label: own for label, own in words.items() if label not in emptied}
        with interruptible():
            more = dataclasses.replace(more, tagged=bool(form))
            grown = kept.extended(more, classes, words_by_label(words, classes), pile)
        least, self.label_words = self._promised(grown), words
        return self._adopt(grown, self.method_, self.columns_, self.model_copies_, form, least)

    @classmethod
    def _method(cls, arguments: Arguments) -> Method:
        return METHODS[method_name(arguments.method, cls.task)]


def _check_alike(new: list[Label], known: list[Label], name: str) -> None:
    if new and known and isinstance(new[0], str) != isinstance(known[0], str):
        raise InputError(
            f"The label {new[0]!r} and {name} {known[0]!r} differ: "
            "use only strings or only numbers."
        )
