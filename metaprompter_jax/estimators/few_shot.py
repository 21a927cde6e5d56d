"""A text classifier from a handful of examples, as a scikit-learn estimator."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from sklearn.utils.validation import check_is_fitted

from metaprompter_jax.arguments import Arguments
from metaprompter_jax.auto.repeats import wording
from metaprompter_jax.data.examples import (
    Examples,
    Label,
    as_classes,
    as_examples,
    as_texts,
    check_not_continuous,
)
from metaprompter_jax.errors import InputError, Notice, listed, notify
from metaprompter_jax.estimators.base import Classifier, check_trainable
from metaprompter_jax.estimators.decision import DecisionRule
from metaprompter_jax.estimators.registry import METHODS, Extends, Method, method_name
from metaprompter_jax.estimators.saving import load_classifier
from metaprompter_jax.interrupts import interruptible
from metaprompter_jax.methods.verbalizers import Verbalizer
from metaprompter_jax.storage import PathLike
from metaprompter_jax.text.cleaning import cleaned
from metaprompter_jax.text.labels import (
    WordsByLabel,
    check_label_words,
    names_have_meaning,
    words_by_label,
)
from metaprompter_jax.text.template import Text


class FewShotClassifier(Classifier):
    """Classifies texts, or pairs of texts, from a few examples, on frozen models.

    Args:
        method: `auto` weighs several views of a text by how well they predict the examples.
            `repverb` compares a text's feature at the mask with each class's mean.
            `metaprompter` also adapts a prompt pool to the examples, and mixes in label words.
            `similarity` fits a logistic regression to a text's similarities to those means.
            `warp` and `protoverb` learn each class's vector. A `Verbalizer`, or its
            `module:Name`, takes their place.
        model: The masked language model: a Hugging Face name or a local folder. With `none`,
            `auto` does without one.
        sentence_model: The same for `auto`'s sentence encoder.
        language: `english` or `multilingual`. Chooses the default models.
        pool: A folder written by `meta_train`. Without one, `metaprompter` starts a fresh pool.
        template: Has `{text}`, `{mask}` and, optionally, `{text_pair}` and `{prompt}`.
        label_words: Maps a label to a list of words. The default is the words of its name.
        similarity: `cosine`, `pruned_cosine` or `spearman`, for the method of that name.
        max_length: Tokens kept of each text.
        seed: Fixes a fresh pool's starting values.
        preset: `accurate`, or `fast` for smaller default models.
        clean: Strip HTML markup and quoted replies from every text, in fitting and predicting.
        second_sentence_model: Another sentence encoder, which `auto` may use beside the first or
            in its place. `none` turns off the default one, as naming a `sentence_model` does.

    Attributes:
        classes_: The sorted labels.
        method_: The method that was used.
        report_: What `auto` chose, its estimated accuracy, and the examples that it gets wrong.
        takes_pairs_: Whether it was fitted on pairs of texts.
        columns_: The file's columns, if the command line fitted it, and otherwise None.

    Example:
        >>> classifier = FewShotClassifier(model=model, sentence_model=sentence_model)
        >>> classifier.fit(texts, labels).predict(["cat dog horse"]).tolist()
        ['animal']
    """

    task = "text"

    def __init__(
        self,
        *,
        method: str | Verbalizer = "auto",
        model: PathLike | None = None,
        sentence_model: PathLike | None = None,
        language: str = "english",
        pool: PathLike | None = None,
        template: str | None = None,
        label_words: WordsByLabel | None = None,
        similarity: str = "cosine",
        max_length: int | None = None,
        seed: int = 0,
        preset: str = "accurate",
        clean: bool = False,
        second_sentence_model: PathLike | None = None,
    ) -> None:
        self.method = method
        self.model = model
        self.sentence_model = sentence_model
        self.language = language
        self.pool = pool
        self.template = template
        self.label_words = label_words
        self.similarity = similarity
        self.max_length = max_length
        self.seed = seed
        self.preset = preset
        self.clean = clean
        self.second_sentence_model = second_sentence_model

    def fit(self, texts: Any, labels: Any, sample_weight: Any = None) -> Self:
        """Learns from the examples, and forgets any earlier ones.

        Args:
            texts: A list, array or column of strings, or of pairs of strings.
            labels: All strings or all numbers. Classes may have any sizes.
            sample_weight: How many times each example counts. At 0 it is left out.

        Returns:
            The classifier itself.
        """
        arguments = Arguments(**self.get_params(deep=False))
        examples = self._examples(texts, labels, sample_weight)
        check_trainable(examples.labels)
        check_not_continuous(examples.labels)
        return self._fit(arguments, examples, examples.classes)

    def partial_fit(
        self,
        texts: Any,
        labels: Any,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        relabel: bool = False,
    ) -> Self:
        """Adds examples, without encoding the earlier ones again.

        Args:
            texts: As for `fit`.
            labels: Of old classes or new.
            classes: As in scikit-learn, all of the classes, including those with no example yet.
                It is optional, and a later call may bring more.
            sample_weight: As for `fit`.
            relabel: These examples replace any earlier ones that have the same texts.

        Returns:
            The classifier itself.

        Example:
            >>> classifier.partial_fit(["red green blue"], ["paint"]).classes_.tolist()[-2:]
            ['paint', 'sport']
        """
        is_first = not hasattr(self, "_fitted")
        if is_first and classes is None:
            return self.fit(texts, labels, sample_weight)
        more = self._examples(texts, labels, sample_weight)
        named = [] if classes is None else as_classes(classes)
        if stray := [label for label in more.classes if named and label not in named]:
            raise InputError(f"The labels {listed(stray)} are not among classes, {listed(named)}.")
        if is_first:
            check_trainable(named, len(more.texts))
            arguments = Arguments(**self.get_params(deep=False))
            if named != more.classes and not self._method(arguments).zero_shot:
                raise InputError("A class with no example needs method='auto'.")
            return self._fit(arguments, more, named)
        fitted, new = self.able_to(Extends, "partial_fit"), named or more.classes
        if new and isinstance(new[0], str) != isinstance(fitted.classes[0], str):
            raise InputError(
                f"The label {new[0]!r} and the earlier {fitted.classes[0]!r} differ: "
                "use only strings or only numbers."
            )
        return self._update(fitted, more, new, more.texts if relabel else [])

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
        return self._update(fitted, Examples([], []), [], gone)

    @classmethod
    def from_labels(cls, labels: Any, **arguments: Any) -> Self:
        """A zero-shot classifier, from class names alone.

        Args:
            labels: The classes, or a mapping from each to a description of its texts.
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
        classifier, classes = cls(**arguments), as_classes(labels)
        check_trainable(classes)
        checked = Arguments(**classifier.get_params(deep=False))
        if not cls._method(checked).zero_shot or checked.pool is not None:
            raise InputError("Zero-shot prediction needs method='auto', and no pool.")
        check_label_words(checked.label_words, classes)
        if not names_have_meaning(classes, checked.label_words):
            raise InputError(
                f"The labels {listed(classes)} are codes. Describe them in label_words."
            )
        return classifier._fit(checked, Examples([], []), classes)

    def predict_proba(self, texts: Any) -> Float[np.ndarray, "texts classes"]:
        """Each class's probability. A row does not depend on the other texts.

        Args:
            texts: Strings, or pairs of strings if it was fitted on pairs.

        Returns:
            A row for each text, with columns in the order of `classes_`.

        Example:
            >>> classifier.predict_proba(["golf polo"]).shape
            (1, 3)
        """
        return self._ready().probabilities(self._inputs(texts))

    def predict(
        self, texts: Any, min_confidence: float | None = None, unknown: Any = None
    ) -> np.ndarray:
        """The likeliest class of each text.

        Args:
            texts: As for `predict_proba`.
            min_confidence: The least probability at which to answer.
            unknown: The answer below that probability.

        Returns:
            The labels, as they were given to `fit`.

        Example:
            >>> classifier.predict(["golf polo"], min_confidence=1, unknown="?").tolist()
            ['?']
        """
        return self._decide(texts, DecisionRule(min_confidence, unknown)).labels

    def explain(self, texts: Any) -> list[dict[str, Any]]:
        """Why each text gets its label.

        Args:
            texts: As for `predict_proba`.

        Returns:
            For each text: `prediction`, `confidence`, `nearest` examples and `words` at the mask.
            The words are empty unless the masked model did much to decide that answer.

        Example:
            >>> classifier.explain(["golf polo"])[0]["nearest"][0]["label"]
            'sport'
        """
        return self.answer(texts, DecisionRule(), explain=True)

    def warm_up(self) -> Self:
        """Compiles for single texts of every length, so that no request waits for the compiler.

        Returns:
            The classifier itself.
        """
        check_is_fitted(self)
        with warnings.catch_warnings(action="ignore", category=Notice):
            # Padded lengths are at least a third apart, and no model takes over 512 tokens.
            for words in (1, *np.geomspace(8, 512, 20).astype(int)):
                text = "a " * words
                self.predict_proba([(text, text) if self.takes_pairs_ else text])
        return self

    @classmethod
    def load(
        cls,
        folder: PathLike,
        model: PathLike | None = None,
        sentence_model: PathLike | None = None,
        second_sentence_model: PathLike | None = None,
    ) -> Self:
        """Reads a folder from `save` or from the command's `fit`.

        Args:
            folder: The saved classifier.
            model: Where its masked model is now, if that has moved. The weights must be the same.
            sentence_model: The same for its sentence encoder.
            second_sentence_model: The same for its second one.

        Returns:
            The fitted classifier.
        """
        return load_classifier(
            folder,
            {cls.task: cls},
            model=model,
            sentence_model=sentence_model,
            second_sentence_model=second_sentence_model,
        )

    def _inputs(self, given: Any) -> list[Text]:
        texts = as_texts(given)
        if self.clean:
            return list(map(cleaned, texts))
        if any(cleaned(text) != text for text in texts):
            notify(
                "Some texts have HTML markup or a quoted reply, which can decide their class. "
                "To strip those, fit with clean=True (--clean)."
            )
        return texts

    def _examples(self, texts: Any, labels: Any, weights: Any) -> Examples:
        given = as_examples(texts, labels)
        return Examples(self._inputs(given.texts), given.labels).weighted(weights)

    def _update(self, fitted: Extends, more: Examples, new: list[Label], gone: list[Text]) -> Self:
        """A class goes with its last example."""
        old, wordings = fitted.examples, set(map(wording, gone))
        kept = fitted.only([i for i, text in enumerate(old.texts) if wording(text) not in wordings])
        emptied = set(old.labels) - {*kept.examples.labels, *new}
        classes = as_classes([x for x in (*self._fitted.classes, *new) if x not in emptied])
        check_trainable(classes, len(kept.examples.texts) + len(more.texts))
        words = self.label_words
        if emptied and words:
            words = {label: own for label, own in words.items() if label not in emptied}
        with interruptible():
            grown = kept.extended(more, classes, words_by_label(words, classes))
        self.label_words = words
        return self._adopt(grown, self.method_, self.columns_, self.model_copies_)

    @classmethod
    def _method(cls, arguments: Arguments) -> Method:
        return METHODS[method_name(arguments.method, cls.task)]
