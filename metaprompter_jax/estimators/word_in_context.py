"""Tells whether a word means the same in two sentences, as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassifierMixin

from metaprompter_jax.data.examples import Examples, as_labels, check_trainable
from metaprompter_jax.data.word_pairs import as_word_pairs
from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.estimators.model_copies import copies_named
from metaprompter_jax.estimators.predictor import Predictor
from metaprompter_jax.estimators.registry import fit_method, method_name
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.storage.folders import PathLike


class WordInContextClassifier(Predictor, ClassifierMixin, BaseEstimator):
    """Compares what a frozen model would put beside a word in each of two sentences.

    A row maps `sentence1`, `sentence2`, and either the word's spans in characters (`start1`,
    `end1`, `start2`, `end2`) or `word`. Spans win, and other keys are ignored.

    Args:
        model: A Hugging Face name or a local folder. By default, roberta-base, or GPT-2 for
            `in_context`.
        similarity: `cosine`, `pruned_cosine` and `spearman` are the paper's. `auto` is our most
            accurate recipe, which asks with several templates.
        seed: Fixes all that is random in the other methods. `similarity` draws nothing.
        method: `similarity`, or a system that it was compared with: `pet`, `p_tuning`,
            `autoprompt`, `in_context` or `finetune`. These read both sentences at once.
        steps: As for `FewShotClassifier`, and so are the rest.
        learning_rate: For `pet`, `p_tuning` and `finetune`.
        batch_size: For those and `autoprompt`.
        ensemble_size: For `pet`.
        distill_steps: For `pet`.
        candidates: For `autoprompt`.
        dtype: For `similarity`.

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

    def __init__(
        self,
        *,
        model: PathLike | None = None,
        similarity: str = "auto",
        seed: int = 0,
        method: str = "similarity",
        steps: int | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        ensemble_size: int | None = None,
        distill_steps: int | None = None,
        candidates: int | None = None,
        dtype: str = "float32",
    ) -> None:
        self.model = model
        self.similarity = similarity
        self.seed = seed
        self.method = method
        self.steps = steps
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.ensemble_size = ensemble_size
        self.distill_steps = distill_steps
        self.candidates = candidates
        self.dtype = dtype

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
        if len(classes := sorted(set(labels))) > 2:
            raise InputError(
                f"Word-in-Context has two labels, for same and different, not {listed(classes)}."
            )
        check_trainable(labels)
        pile = [] if unlabelled is None else as_word_pairs(unlabelled, "unlabelled")
        fitted = fit_method(self.task, arguments, Examples(pairs, labels), classes, pile)
        copies = copies_named(arguments, fitted.models)
        return self._adopt(fitted, method_name(self.method, self.task), columns=None, copies=copies)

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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags
