"""Tells whether a word means the same in two sentences, as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from jaxtyping import Float
from sklearn.utils.validation import check_is_fitted

from metaprompter_jax.data.examples import as_labels
from metaprompter_jax.data.word_pairs import as_word_pairs
from metaprompter_jax.errors import InputError, check_choice, listed
from metaprompter_jax.estimators.base import Classifier, check_trainable
from metaprompter_jax.estimators.fitted_word_pairs import FittedWordPairs
from metaprompter_jax.methods.similarity import MEASURES
from metaprompter_jax.models.backbone import load_backbone
from metaprompter_jax.settings import Sampling
from metaprompter_jax.storage import PathLike

DEFAULT_MODEL = "FacebookAI/roberta-base"


class WordInContextClassifier(Classifier):
    """Compares what a frozen model would put beside a word in each of two sentences.

    A row maps `sentence1`, `sentence2`, and either the word's spans in characters (`start1`,
    `end1`, `start2`, `end2`) or `word`. Spans win, and other keys are ignored.

    Args:
        model: A Hugging Face name or a local folder. By default, roberta-base.
        similarity: `cosine`, `pruned_cosine` and `spearman` are the paper's. `auto` is our most
            accurate recipe, which asks with several templates.
        seed: Changes nothing, since no recipe draws random numbers.

    Attributes:
        classes_: The two labels, sorted.
        columns_: The file's columns, if the command line fitted it, and otherwise None.
    """

    task = "wic"

    def __init__(
        self, *, model: PathLike | None = None, similarity: str = "auto", seed: int = 0
    ) -> None:
        self.model = model
        self.similarity = similarity
        self.seed = seed

    def fit(self, rows: Any, labels: Any) -> Self:
        """Any two labels will do: which one means "the same" is learned."""
        check_choice("similarity", self.similarity, ("auto", *MEASURES))
        Sampling(seed=self.seed)
        pairs = as_word_pairs(rows)
        labels = as_labels(labels, len(pairs))
        if len(classes := sorted(set(labels))) > 2:
            raise InputError(
                f"Word-in-Context has two labels, for same and different, not {listed(classes)}."
            )
        check_trainable(labels)
        backbone = load_backbone(DEFAULT_MODEL if self.model is None else self.model)
        fitted = FittedWordPairs.fit(backbone, self.similarity, pairs, labels)
        return self._adopt(fitted, "word_in_context", None)

    def predict_proba(self, rows: Any) -> Float[np.ndarray, "rows 2"]:
        """Columns are in the order of `classes_`. A result does not depend on the other rows."""
        check_is_fitted(self)
        return self._fitted.probabilities(as_word_pairs(rows))

    def predict(
        self, rows: Any, min_confidence: float | None = None, unknown: Any = None
    ) -> np.ndarray:
        """Labels as given, or `unknown` where the top probability is below the minimum."""
        return self._predict(rows, min_confidence, unknown)

    def explain(self, rows: Any) -> list[dict[str, Any]]:
        """For each row: `prediction`, `confidence`, `similarity`, `substitutes1`, `substitutes2`.

        The last two are the model's five likeliest substitutes for the word in each sentence.
        """
        check_is_fitted(self)
        return self._fitted.explain(as_word_pairs(rows))

    @classmethod
    def load(cls, folder: PathLike, model: PathLike | None = None) -> Self:
        """`model` says where the same weights are now, if they have moved."""
        return cls._load(folder, model)
