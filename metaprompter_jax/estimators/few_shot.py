"""A text classifier from a handful of examples, as a scikit-learn estimator."""

import warnings
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from sklearn.utils.validation import check_is_fitted

from metaprompter_jax.arguments import STUDENTS, Arguments
from metaprompter_jax.auto.thresholds import threshold_for
from metaprompter_jax.data.examples import Label
from metaprompter_jax.data.tags import TagForm, as_tags, or_other
from metaprompter_jax.errors import InputError, Notice, check_choice
from metaprompter_jax.estimators.learning import TextLearner
from metaprompter_jax.estimators.model_copies import copies_named
from metaprompter_jax.estimators.registry import Scopes
from metaprompter_jax.estimators.saving import load_classifier
from metaprompter_jax.features.forward import every_shape
from metaprompter_jax.interrupts import interruptible
from metaprompter_jax.methods.verbalizers import Verbalizer
from metaprompter_jax.storage import PathLike
from metaprompter_jax.text.labels import WordsByLabel


class FewShotClassifier(TextLearner):
    """Classifies texts, or pairs of texts, from a few examples. By default, no model is tuned.

    Args:
        method: `auto` weighs several views of a text by how well they predict the examples.
            `repverb` compares a text's feature at the mask with each class's mean.
            `metaprompter` also adapts a prompt pool to the examples, and mixes in label words.
            `similarity` fits a logistic regression to a text's similarities to those means.
            `warp` and `protoverb` learn each class's vector. A `Verbalizer`, or its
            `module:Name`, takes their place. `pet`, `p_tuning`, `autoprompt`, `in_context` and
            `finetune` are the systems that Similarity Prompting was compared with.
        model: The masked language model: a Hugging Face name or a local folder. With `none`,
            `auto` does without one.
        sentence_model: The same for `auto`'s sentence encoder.
        language: `english` or `multilingual`. Chooses the default models.
        pool: A folder written by `meta_train`. Without one, `metaprompter` starts a fresh pool.
        template: Has `{text}`, `{mask}` and, optionally, `{text_pair}` and `{prompt}`. `pet` also
            takes a list of them.
        label_words: Maps a label to a list of words. The default is the words of its name.
        similarity: `cosine`, `pruned_cosine` or `spearman`, for the method of that name.
        max_length: Tokens kept of each text.
        seed: Fixes all that is random, such as a fresh pool's starting values or the batches.
        preset: `accurate`, or `fast` for smaller default models.
        clean: Strip HTML markup and quoted replies from every text, in fitting and predicting.
        second_sentence_model: Another sentence encoder, which `auto` may use beside the first or
            in its place. `none` turns off the default one, as naming a `sentence_model` does.
        other_label: The label that means "none of these". Its examples need not be alike.
        precision: The share of answers that should be right. Each fit then finds the
            `min_confidence` for it, which `predict` applies, or fails if there is none.
        steps: Of fine-tuning, for `pet`, `p_tuning` and `finetune`, or rounds of `autoprompt`'s
            search. The default follows from the number of examples.
        learning_rate: Adam's highest, in fine-tuning. The default follows from the model's width.
        batch_size: The texts in each of those steps or rounds.
        ensemble_size: How many models `pet` tunes. The default is one for each template.
        distill_steps: Those of the classifier that `pet` teaches, if it has unlabelled texts.
        candidates: The words that `autoprompt` tries in each round.
        dtype: `float32`, or `bfloat16` for the frozen models' layers, which a GPU or a TPU runs
            several times as fast.

    Attributes:
        classes_: The sorted labels, or the columns of a data frame of tags in their order.
        method_: The method that was used.
        report_: What `auto` chose, its estimated accuracy, and the examples that it gets wrong.
        takes_pairs_: Whether it was fitted on pairs of texts.
        columns_: The file's columns, if the command line fitted it, and otherwise None.
        min_confidence_: The threshold for `precision`, or None.

    Example:
        >>> classifier = FewShotClassifier(model=model, sentence_model=sentence_model)
        >>> classifier.fit(texts, labels).predict(["cat dog horse"]).tolist()
        ['animal']
    """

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
        clean: bool = True,
        second_sentence_model: PathLike | None = None,
        other_label: Label | None = None,
        precision: float | None = None,
        steps: int | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        ensemble_size: int | None = None,
        distill_steps: int | None = None,
        candidates: int | None = None,
        dtype: str = "float32",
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
        self.other_label = other_label
        self.precision = precision
        self.steps = steps
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.ensemble_size = ensemble_size
        self.distill_steps = distill_steps
        self.candidates = candidates
        self.dtype = dtype

    def predict_proba(self, texts: Any) -> Float[np.ndarray, "texts classes"]:
        """Each class's probability. A row does not depend on the other texts.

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
        """The likeliest class of each text, or its tags.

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
        return self._decide(texts, min_confidence, unknown)

    def in_scope(self, texts: Any) -> Float[np.ndarray, " texts"]:
        """How likely each text is to belong to any real class. It needs no off-topic example.

        Args:
            texts: Strings.

        Returns:
            A score from 0 to 1. Unlike confidence, it is high between two close classes.

        Example:
            >>> classifier.in_scope(["golf polo", "red green blue"]).shape
            (2,)
        """
        _, rows = self.able_to(Scopes, "in_scope").scoped(self._inputs(texts), False)
        return np.array([row["in_scope"] for row in rows], float)

    def threshold_for(self, precision: float) -> float:
        """The `min_confidence` from which that share of the answers, or tags, should be right.

        Args:
            precision: Between 0 and 1.

        Returns:
            The lowest threshold that the left-out examples support, with a margin for how few
            they are.

        Raises:
            InputError: If they support none. It names the highest precision that they do.

        Example:
            >>> 0 <= classifier.threshold_for(0.5) <= 1
            True
        """
        self.able_to(Scopes, "threshold_for")
        return threshold_for(self.report_, precision)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. With tags, a text counts only if all of them are right.

        Args:
            X: Texts.
            y: Their labels, as for `fit`.
            sample_weight: How much each text counts.

        Returns:
            The share that is right. A text that `precision` leaves unanswered counts as wrong.
        """
        if not self.rule().has_tags and self.min_confidence_ is None:
            return super().score(X, y, sample_weight)
        found = [row["prediction"] for row in self.answer(X)]
        if not (tags := as_tags(y, len(found), self.tag_form_ or TagForm())):
            raise InputError("score needs the texts' labels.")
        truth = tags.rows
        if tags.form.kind in ("matrix", "sparse") and len(tags.classes) == len(self.classes_):
            truth = [tuple(self.classes_[list(map(int, own))]) for own in truth]
        found = [set(own) if self.tag_form_ else {own} for own in found]
        both = zip(found, or_other(truth, self.other_label), strict=True)
        right = [own == set(given) for own, given in both]
        return float(np.average(right, weights=sample_weight))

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
            A fitted classifier, with this one's classes, tags, scope and thresholds. Its `report_`
            has its `agreement` on texts that it did not train on, and its `texts_per_second`.

        Example:
            >>> pile = [f"{text} {word}" for text in texts for word in ("is", "about")]
            >>> classifier.distill(pile, "tiny").predict(["golf polo"]).tolist()
            ['sport']
        """
        from metaprompter_jax.auto.distill import distill, student_arguments

        check_choice("size", size, STUDENTS)
        teacher, own = self.able_to(Scopes, "distill"), Arguments(**self.get_params(deep=False))
        arguments = student_arguments(teacher, own, student_model)
        with interruptible():
            taught: Any = distill(teacher, self._inputs(texts), size, arguments)
        copies = copies_named(arguments, taught.models)
        kept = (self.columns_, copies, self.tag_form_, self.min_confidence_)
        return type(self)(**vars(arguments))._adopt(taught, self.method_, *kept)

    def warm_up(self) -> Self:
        """Compiles for batches of every size and length, so that no request waits for the compiler.

        Returns:
            The classifier itself.
        """
        check_is_fitted(self)
        text = "a " * 8192  # As much as any model reads. Each cuts it to its own limit.
        with warnings.catch_warnings(action="ignore", category=Notice), every_shape():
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
