"""Tells whether a word means the same in two sentences, as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from metaprompter_jax.data.examples import Examples, as_labels, check_trainable
from metaprompter_jax.data.word_pairs import as_word_pairs
from metaprompter_jax.errors import InputError
from metaprompter_jax.estimators.outline import check_two_labels
from metaprompter_jax.estimators.predictor import Predictor
from metaprompter_jax.estimators.registry import fit_method, method_name
from metaprompter_jax.settings.classifier import Arguments, WordInContextArguments
from metaprompter_jax.settings.declaration import with_documented_arguments


@with_documented_arguments
class WordInContextClassifier(WordInContextArguments, Predictor, ClassifierMixin, BaseEstimator):
    """Compares what a frozen model would put beside a word in each of two sentences.

    A row maps `sentence1`, `sentence2`, and either the word's spans in characters (`start1`,
    `end1`, `start2`, `end2`) or `word`. Spans win, and other keys are ignored.

    Attributes:
        classes_: The two labels, sorted.
        columns_: The file's columns, if the command line fitted it, and otherwise None.

    Example:
        >>> same = {"word": "cat", "sentence1": "cat dog", "sentence2": "cat horse"}
        >>> other = {"word": "cat", "sentence1": "cat dog", "sentence2": "iron tin cat"}
        >>> classifier = WordInContextClassifier(model=model, similarity="cosine")
        >>> classifier.fit([same, other], [True, False]).predict([same]).tolist()
        [True]
    """

    task = "wic"

    def fit(self, rows: Any, labels: Any, unlabelled: Any = None) -> Self:
        """Learns how alike two uses of a word are when they mean the same.

        Args:
            rows: A list of mappings, or a data frame.
            labels: Any two will do: which one means "the same" is learned. A method that
                asks in words does best if that one is `same`, `yes`, true or 1.
            unlabelled: More rows, for `pet` to learn from too.

        Returns:
            The classifier itself.
        """
        given = self.get_params(deep=False)
        # This class's default measure is not that of `Arguments`, which would refuse it.
        if self.method != "similarity" and given.pop("similarity") != "auto":
            raise InputError(f"method={self.method!r} cannot use similarity={self.similarity!r}.")
        arguments = Arguments(**given, language="english")
        pairs: list[Any] = as_word_pairs(rows)
        labels = as_labels(labels, len(pairs))
        check_two_labels(classes := sorted(set(labels)))
        check_trainable(labels)
        pile = [] if unlabelled is None else as_word_pairs(unlabelled, "unlabelled")
        fitted = fit_method(self.task, arguments, Examples(pairs, labels), classes, pile)
        return self._adopt(fitted, method_name(self.method, self.task))

    def predict_proba(self, rows: Any) -> Float[np.ndarray, "rows 2"]:
        """Gives each label's probability. A result does not depend on the other rows.

        Args:
            rows: As for `fit`.

        Returns:
            Two columns, in the order of `classes_`.
        """
        return self._ready().probabilities(self._inputs(rows))

    def predict(
        self, rows: Any, min_confidence: float | None = None, unknown: Any = None
    ) -> np.ndarray:
        """Gives the likelier label of each row.

        Args:
            rows: As for `fit`.
            min_confidence: The least probability at which to answer.
            unknown: The answer below that probability.

        Returns:
            The labels, as they were given to `fit`.
        """
        return self.rule(min_confidence, unknown)(self.classes_, self.predict_proba(rows)).labels

    def explain(self, rows: Any) -> list[dict[str, Any]]:
        """Says why each row gets its label, for `method="similarity"`.

        Args:
            rows: As for `fit`.

        Returns:
            For each row: `prediction`, `confidence`, `similarity`, and the model's five likeliest
            substitutes for the word in each sentence, as `substitutes1` and `substitutes2`.
        """
        return self.answer(rows, explain=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags
