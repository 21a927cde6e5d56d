"""A text classifier from a handful of examples, as a scikit-learn estimator."""

import copy
import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags as EstimatorTags

from metaprompter_jax.auto.classifier import FittedAuto, as_training_set
from metaprompter_jax.auto.repeats import wording
from metaprompter_jax.auto.sources.sentences import SentenceSource
from metaprompter_jax.auto.thresholds import for_student, held_out_threshold, threshold_for
from metaprompter_jax.auto.unlabelled.suggestions import suggest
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
)
from metaprompter_jax.data.tags import TagForm, as_tags, or_other
from metaprompter_jax.errors import InputError, Notice, check_choice, listed, notify
from metaprompter_jax.estimators.model_copies import copies_named
from metaprompter_jax.estimators.other_label import (
    check_alike,
    check_none_stands_alone,
    find_other,
    with_other,
)
from metaprompter_jax.estimators.predictor import Predictor
from metaprompter_jax.estimators.registry import Scopes, fit_method, method_name
from metaprompter_jax.estimators.saving import Promise
from metaprompter_jax.features.cache import empty_disk_cache
from metaprompter_jax.features.forward import every_shape
from metaprompter_jax.interrupts import interruptible
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.settings.classifier import STUDENTS, Arguments, TextArguments, as_label_words
from metaprompter_jax.settings.declaration import with_documented_arguments
from metaprompter_jax.storage.folders import PathLike
from metaprompter_jax.text.labels import (
    WordsByLabel,
    check_label_words,
    names_have_meaning,
    words_by_label,
    words_for,
)
from metaprompter_jax.text.language import needs_multilingual, with_language


@with_documented_arguments
class FewShotClassifier(TextArguments, Predictor, ClassifierMixin, BaseEstimator):
    """Classifies texts, or pairs of texts, from a few examples. By default, no model is tuned.

    Attributes:
        classes_: The sorted labels, or the columns of a data frame of tags in their order.
        method_: The method that was used.
        report_: What `auto` chose, its estimated accuracy, and the examples that it gets wrong.
        takes_pairs_: Whether it was fitted on pairs of texts.
        columns_: The file's columns, if the command line fitted it, and otherwise None.
        min_confidence_: The threshold for `precision`, or None. One that you set lasts until the
            next `fit`, or another `precision`.

    Example:
        >>> classifier = FewShotClassifier(model=model, sentence_model=sentence_model)
        >>> classifier.fit(texts, labels).predict(["cat dog horse"]).tolist()
        ['animal']
    """

    task = "text"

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
        examples, classes, form = self._examples(texts, labels, sample_weight)
        check_not_continuous([label for tags in examples.tags for label in tags])
        classes = with_other(classes, self.other_label)
        return self._fit(examples, classes, form, self._pile(unlabelled, examples))

    def partial_fit(
        self,
        texts: Any,
        labels: Any,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        relabel: bool = False,
        unlabelled: Any = None,
        keep_unlabelled: bool = False,
        forget: Any = None,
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
            keep_unlabelled: They join the earlier ones instead.
            forget: Texts to remove in the same step, as the method of that name does.

        Returns:
            The classifier itself.

        Example:
            >>> classifier.partial_fit(["red green blue"], ["paint"]).classes_.tolist()[-2:]
            ['paint', 'sport']
        """
        is_first = not hasattr(self, "_fitted")
        forgotten = [] if forget is None else self._texts_to_forget(forget)
        if is_first and classes is None:
            return self.fit(texts, labels, sample_weight, unlabelled)
        earlier_form = None if is_first else self.tag_form_
        added, added_classes, form = self._examples(texts, labels, sample_weight, earlier_form)
        pile = self._pile(unlabelled, added)
        named = [] if classes is None else with_other(as_classes(classes), self.other_label)
        if named and form and form.kind == "frame":
            named = list(dict.fromkeys([*added_classes, *named]))
        if stray := [label for label in added.classes if named and label not in named]:
            raise InputError(f"The labels {listed(stray)} are not among classes, {listed(named)}.")
        if is_first:
            if named != added.classes and not self._is_auto:
                raise InputError("A class with no example needs method='auto'.")
            return self._fit(added, named, form, pile)
        fitted, added_classes = self.fitted_with(FittedAuto, "partial_fit"), named or added_classes
        if form and not earlier_form and fitted.examples.texts:
            raise InputError("These labels are tags, but each earlier text has one. Use fit.")
        check_alike(added_classes, fitted.classes, "the earlier")
        form = earlier_form if earlier_form and fitted.examples.texts else form
        if pile is not None:
            fitted = fitted.with_pile(pile, keep=keep_unlabelled)
        relabelled = added.texts if relabel else []
        return self._update(fitted, form, added, added_classes, forgotten, relabelled)

    def forget(self, texts: Any) -> Self:
        """Removes examples and unlabelled texts, and all features from the cache on disk.

        Args:
            texts: Those to remove. Case and spacing do not matter.

        Returns:
            The classifier itself.

        Example:
            >>> classifier.forget(texts[:4]).classes_.tolist()
            ['animal', 'fruit']
        """
        fitted = self.fitted_with(FittedAuto, "forget")
        if not (fitted.is_student and (fitted.examples.texts or fitted.pile)):
            return self._update(fitted, self.tag_form_, forgotten=self._texts_to_forget(texts))
        # An earlier release's student holds texts, none of which it needs to predict.
        self._inputs(texts)
        self._fitted = fitted.without(examples=fitted.examples.texts, unlabelled=fitted.pile)
        empty_disk_cache()
        notify(
            "This student now holds no text, but its weights still come from single ones. "
            "To be rid of those too, make its teacher forget them, and distill again."
        )
        return self

    def suggest(self, texts: Any, count: int) -> Int[np.ndarray, " chosen"]:
        """Chooses the texts to label next. It works before the first fit too.

        They are typical of the pile, unlike one another and the examples, and in doubt. None
        repeats an example or another choice. The texts' features stay in memory for later rounds.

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
        arguments = self._arguments
        lesson, source = None, None
        if hasattr(self, "_fitted"):
            fitted = self.fitted_with(FittedAuto, "suggest")
            fitted.check_learns("suggest")
            fitted.check_kind(pile)
            words = words_by_label(self.label_words, fitted.classes)
            lesson = as_training_set(fitted.examples, fitted.classes, words, fitted.other)
            source = fitted.sources["sentence"]
        rows = []
        with interruptible():
            if pile and count:
                source = source or SentenceSource.create(
                    with_language(arguments, pile), pile[0], []
                )
                assert source is not None
                rows = suggest(source, pile, lesson, count)
        if len(rows) < count:
            notify(
                f"Texts left to suggest: {len(rows):,}. The rest are labelled, empty or repeats."
            )
        return np.array(rows, int)

    @classmethod
    def from_labels(cls, labels: Any, *, tags: bool = False, **arguments: Any) -> Self:
        """Makes a zero-shot classifier, from class names alone.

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
            given = dict(arguments.get("label_words") or {})
            arguments["label_words"] = as_label_words(labels) | given
            labels = list(labels)
        classifier, names = cls(**arguments), as_classes(labels)
        check_trainable(classes := with_other(names, classifier.other_label), tags=tags)
        if not classifier._is_auto or classifier.pool is not None:
            raise InputError("Zero-shot prediction needs method='auto', and no pool.")
        check_label_words(classifier.label_words, classes)
        if not names_have_meaning(names, classifier.label_words):
            raise InputError(f"The labels {listed(names)} are codes. Describe them in label_words.")
        return classifier._fit(Examples([], [], tagged=tags), classes, TagForm() if tags else None)

    def predict_proba(self, texts: Any) -> Float[np.ndarray, "texts classes"]:
        """Gives each class's probability. A row does not depend on the other texts.

        Args:
            texts: Strings, or pairs of strings if it was fitted on pairs.

        Returns:
            A row for each text, with columns in the order of `classes_`. With tags, each
            is that tag's own probability, and a row need not sum to 1.

        Example:
            >>> classifier.predict_proba(["golf polo"]).shape
            (1, 3)
        """
        return self._ready().probabilities(self._inputs(texts))

    def predict(self, texts: Any, min_confidence: float | None = None, unknown: Any = None) -> Any:
        """Gives the likeliest class of each text, or its tags.

        Args:
            texts: As for `predict_proba`.
            min_confidence: The least probability at which to answer, or to give a tag. The default
                is `min_confidence_`.
            unknown: The answer below that probability.

        Returns:
            An array of labels, or tags in the form that `fit` was given.

        Example:
            >>> classifier.predict(["golf polo"], min_confidence=1, unknown="?").tolist()
            ['?']
        """
        labels = self.rule(min_confidence, unknown)(self.classes_, self.predict_proba(texts)).labels
        return self.tag_form_(labels, self.classes_.tolist(), texts) if self.tag_form_ else labels

    def in_scope(self, texts: Any) -> Float[np.ndarray, " texts"]:
        """Says how likely each text is to belong to any real class. It needs no off-topic example.

        Args:
            texts: Strings.

        Returns:
            A score from 0 to 1. Unlike confidence, it is high between two close classes.

        Example:
            >>> classifier.in_scope(["golf polo", "red green blue"]).shape
            (2,)
        """
        _, rows = self.fitted_with(Scopes, "in_scope").scoped(self._inputs(texts), False)
        return np.array([row["in_scope"] for row in rows], float)

    def threshold_for(self, precision: float, texts: Any = None, labels: Any = None) -> float:
        """Finds the `min_confidence` from which that share of answers, or tags, should be right.

        Args:
            precision: Between 0 and 1.
            texts: Held-out texts, drawn at random from the traffic. With these, any method can
                give a threshold. Without them, the left-out examples serve.
            labels: Those texts' labels, as for `fit`.

        Returns:
            The lowest threshold that they support, with a margin for how few they are.

        Raises:
            InputError: If they support none. It names the highest precision that they do.

        Example:
            >>> 0 <= classifier.threshold_for(0.5) <= 1
            True
        """
        if texts is None and labels is None:
            return threshold_for(self.fitted_with(Scopes, "threshold_for").left_out, precision)
        if texts is None or labels is None:
            raise InputError(
                "threshold_for needs both held-out texts and their labels, or neither."
            )
        probabilities = self.predict_proba(texts)
        truth = self._truth(labels, len(probabilities))
        rows, classes = self.unseen_rows(texts), self.classes_.tolist()
        return held_out_threshold(
            [truth[row] for row in rows], classes, probabilities[rows], self.rule(), precision
        )

    def set_precision(self, precision: float | None) -> Self:
        """Changes the `precision` of a fitted classifier, and finds its threshold.

        Args:
            precision: Between 0 and 1, or None for no threshold.

        Returns:
            The classifier itself.
        """
        self.fitted_with(Scopes, "precision")
        self.min_confidence_ = None if precision is None else self.threshold_for(precision)
        self.precision, self._promise = precision, Promise(precision, self.min_confidence_)
        return self

    @property
    def keeps_promise(self) -> bool:
        """Says whether `min_confidence_` follows from `precision`, and was not set by hand."""
        return self._promise == (self.precision, self.min_confidence_)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Gives the accuracy. With tags, a text counts only if all of them are right.

        Args:
            X: Texts.
            y: Their labels, as for `fit`.
            sample_weight: How much each text counts.

        Returns:
            The share that is right. A text that `precision` leaves unanswered counts as wrong.
        """
        if not self.rule().has_tags and self.min_confidence_ is None:
            return super().score(X, y, sample_weight)
        answers = [row["prediction"] for row in self.answer(X)]
        predicted = [set(answer) if self.tag_form_ else {answer} for answer in answers]
        both = zip(predicted, self._truth(y, len(answers)), strict=True)
        right = [answer == set(given) for answer, given in both]
        return float(np.average(right, weights=sample_weight))

    def explain(self, texts: Any) -> list[dict[str, Any]]:
        """Says why each text gets its label.

        Args:
            texts: As for `predict_proba`.

        Returns:
            For each text: `prediction`, `confidence`, `nearest` examples and `words` at the mask.
            The words are empty unless the masked model did much to decide that answer.
            With an entailment model, `hypotheses` has its verdicts.

        Example:
            >>> classifier.explain(["golf polo"])[0]["nearest"][0]["label"]
            'sport'
        """
        return self.answer(texts, explain=True)

    def distill(
        self, texts: Any, size: str = "small", student_model: PathLike | None = None
    ) -> Self:
        """Teaches a faster classifier to answer as this one does.

        Args:
            texts: Unlabelled texts like those that it will meet, best a few thousand.
            size: `small` is a MiniLM-sized encoder, fine-tuned where a head alone falls short.
                `tiny` runs no transformer.
            student_model: The sentence encoder to start from. The default is this classifier's
                own if that is small, and otherwise a MiniLM for its language.

        Returns:
            A fitted classifier, with this one's classes, tags, scope and promise. Its `report_`
            has its `agreement` on texts that it did not train on, and its `texts_per_second`.

        Example:
            >>> pile = [f"{text} {word}" for text in texts for word in ("is", "about")]
            >>> classifier.distill(pile, "tiny").predict(["golf polo"]).tolist()
            ['sport']
        """
        from metaprompter_jax.auto.students.distill import distill, student_arguments

        check_choice("size", size, STUDENTS)
        teacher = self.fitted_with(Scopes, "distill")
        arguments = student_arguments(teacher, self._arguments, student_model)
        with interruptible():
            student: Any = distill(teacher, self._inputs(texts), size, arguments)
        precision, promised = self._promise
        min_confidence, promised = (
            threshold and for_student(student.left_out, threshold)
            for threshold in (self.min_confidence_, promised)
        )
        return type(self)(**vars(arguments))._adopt(
            student,
            self.method_,
            columns=self.columns_,
            tag_form=self.tag_form_,
            min_confidence=min_confidence,
            promise=Promise(precision, promised),
        )

    def warm_up(self) -> Self:
        """Compiles for batches of every size and length, so that no request waits for the compiler.

        Returns:
            The classifier itself.
        """
        self._ready()
        text = "a " * 8192  # As much as any model reads. Each cuts it to its own limit.
        with warnings.catch_warnings(action="ignore", category=Notice), every_shape():
            self.predict_proba([(text, text) if self.takes_pairs_ else text])
        return self

    def __sklearn_tags__(self) -> EstimatorTags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    @property
    def _arguments(self) -> Arguments:
        return Arguments(**self.get_params(deep=False))

    @property
    def _is_auto(self) -> bool:
        return method_name(self._arguments.method, self.task) == "auto"

    def _fit(
        self,
        examples: Examples,
        classes: list[Label],
        form: TagForm | None,
        pile: Sequence[Text] | None = None,
    ) -> Self:
        fitted = self._new_fit(examples, classes, pile or (), self.label_words)
        method, promise = method_name(self.method, self.task), self._promise_for(fitted)
        return self._adopt(
            fitted, method, tag_form=form, min_confidence=promise.threshold, promise=promise
        )

    def _new_fit(
        self,
        examples: Examples,
        classes: list[Label],
        pile: Sequence[Text],
        words: WordsByLabel | None,
    ) -> Any:
        """Returns what the method learns from scratch. The classifier itself does not change."""
        check_trainable(classes, len(examples.texts), examples.tagged)
        other = find_other(classes, self.other_label, self.label_words)
        arguments = dataclasses.replace(self._arguments, other_label=other, label_words=words)
        texts = examples.texts or pile or list(map(" ".join, words_for(classes, words)))
        return fit_method(self.task, with_language(arguments, texts), examples, classes, pile)

    def _update(
        self,
        fitted: FittedAuto,
        form: TagForm | None,
        added: Examples | None = None,
        added_classes: Sequence[Label] = (),
        forgotten: Sequence[Text] = (),
        relabelled: Sequence[Text] = (),
    ) -> Self:
        """Changes the examples in one step, so that a failure changes nothing."""
        added = dataclasses.replace(Examples([], []) if added is None else added, tagged=bool(form))
        kept = fitted.without(examples=[*forgotten, *relabelled], unlabelled=forgotten)
        # A class goes with its last example, unless it has a column of a matrix to fill.
        emptied = {*fitted.examples.classes} - {
            *kept.examples.classes,
            *added_classes,
            fitted.other,
        }
        if form and form.kind in ("matrix", "sparse"):
            emptied = set()
        every_class = dict.fromkeys([*fitted.classes, *added_classes])
        classes = [label for label in every_class if label not in emptied]
        classes = classes if form and form.kind == "frame" else as_classes(classes)
        check_trainable(classes, len(kept.examples.texts) + len(added.texts), bool(form))
        words, copies = self.label_words, self.model_copies_
        if emptied and words:
            words = {label: words[label] for label in words if label not in emptied}
        # A source that has no example to learn from would keep its last ones as landmarks.
        is_cleared = forgotten and not kept.examples.texts
        if is_cleared if fitted.examples.texts else self._needs_other_models(added, kept):
            fitted.check_learns("add examples")
            fitted.check_kind(added.texts)
            if kept.summary:
                notify("Fitting anew, without the earlier unlabelled texts. Give them again.")
            updated = self._new_fit(added, classes, kept.pile, words)
            copies = copies_named(self, updated.models)
        else:
            with interruptible():
                updated = kept.extended(added, classes, words_by_label(words, classes))
        promise, min_confidence = self._promise, self.min_confidence_
        if self.keeps_promise or self.precision != promise.precision:
            promise = self._promise_for(updated)
            min_confidence = promise.threshold
        if forgotten:
            empty_disk_cache()
        before, left = (fit.summary.size if fit.summary else 0 for fit in (fitted, kept))
        if left < 0.9 * before:
            notify(
                f"Of {before:,} unlabelled texts, {left:,} still count: the rest were "
                "saved in groups with forgotten ones. To learn from more, give the pile again."
            )
        self.label_words = words
        return self._adopt(
            updated,
            self.method_,
            columns=self.columns_,
            copies=copies,
            tag_form=form,
            min_confidence=min_confidence,
            promise=promise,
        )

    def _for_export(self) -> Self:
        """Gives itself, or a copy that has learned again if an earlier release fitted it."""
        fitted = self._ready()
        if not isinstance(fitted, FittedAuto) or fitted.is_student or not fitted.holds_single_texts:
            return self
        with warnings.catch_warnings(action="ignore", category=Notice):
            refitted = copy.copy(self)._update(fitted, self.tag_form_)
        notify(
            "An earlier release fitted this classifier, with weights that give its texts away. "
            "The export has learned from its examples again, so its answers may differ a little."
        )
        return refitted

    def _needs_other_models(self, first: Examples, zero_shot: FittedAuto) -> bool:
        """Says whether its first examples may call for models that class names alone did not."""
        arguments = self._arguments
        if first.texts and arguments.entailment_model_for(False) and not zero_shot.summary:
            return True
        is_open = self.language == "auto" and arguments.uses_a_default_model
        return is_open and needs_multilingual(first.texts)

    def _promise_for(self, fitted: FittedAuto) -> Promise:
        if self.precision is None:
            return Promise()
        return Promise(self.precision, threshold_for(fitted.left_out, self.precision))

    def _texts_to_forget(self, given: Any) -> list[Text]:
        """Returns the texts, after checking that the fit can forget them."""
        fitted, texts = self.fitted_with(FittedAuto, "forget"), self._inputs(given)
        fitted.check_learns("forget texts")
        known = set(map(wording, [*fitted.examples.texts, *fitted.pile]))
        if absent := [text for text in texts if wording(text) not in known]:
            if not fitted.summary:
                raise InputError(f"No example has the text {absent[0]!r:.80}.")
            notify(
                f"Texts to forget that are not among the examples: {len(absent):,}. The first is "
                f"{absent[0]!r:.80}. If one was an unlabelled text, it goes with the group of like "
                "texts that it was saved in."
            )
        return texts

    def _truth(self, labels: Any, count: int) -> list[tuple[Label, ...]]:
        """Reads the labels of held-out texts, as a tuple for each."""
        if not (tags := as_tags(labels, count, self.tag_form_ or TagForm())):
            raise InputError("The texts' labels are missing.")
        truth = tags.rows
        if tags.form.kind in ("matrix", "sparse") and len(tags.classes) == len(self.classes_):
            truth = [tuple(self.classes_[list(map(int, row))]) for row in truth]
        return or_other(truth, self.other_label)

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
        """Gives checked examples, their classes, and the form of their labels if those are tags."""
        given = as_training_texts(texts)
        if (tags := as_tags(labels, len(given), earlier)) is None:
            examples = Examples(self._inputs(given), as_examples(texts, labels).labels)
            return (examples := examples.weighted(weights)), examples.classes, None
        check_none_stands_alone(given, tags, self.other_label)
        examples = Examples(self._inputs(given), or_other(tags.rows, self.other_label), tagged=True)
        examples = examples.weighted(weights)
        named = [*tags.classes, *examples.classes] if tags.form.is_table else examples.classes
        return examples, list(dict.fromkeys(named)), tags.form
