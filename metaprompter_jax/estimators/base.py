"""What the two classifiers have in common."""

import abc
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from metaprompter_jax.data.examples import MAX_FIT_ROWS, Label
from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.estimators.saving import SavedClassifier, load_classifier, save_classifier
from metaprompter_jax.storage import PathLike
from metaprompter_jax.tables.columns import Columns


class Classifier(ClassifierMixin, BaseEstimator, abc.ABC):
    task: str
    """`text` or `wic`, as `fit --task` has it."""

    @abc.abstractmethod
    def predict_proba(self, texts: Any, /) -> Float[np.ndarray, "texts classes"]: ...

    def save(self, folder: PathLike, include_models: bool = False) -> None:
        """With `include_models` the folder holds the models too, and works offline anywhere."""
        check_is_fitted(self)
        saved = SavedClassifier(
            self._fitted, self.method_, self.columns_, self.get_params(deep=False)
        )
        save_classifier(folder, saved, include_models)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    @classmethod
    def _load(
        cls, folder: PathLike, model: PathLike | None, sentence_model: PathLike | None = None
    ) -> Self:
        saved = load_classifier(folder, model, sentence_model, cls.task)
        return cls(**saved.parameters)._adopt(saved.fitted, saved.method, saved.columns)

    def _adopt(self, fitted: Any, method: str, columns: Columns | None) -> Self:
        self._fitted = fitted
        # Objects, so that predictions are the very strings that were given.
        named = isinstance(fitted.classes[0], str)
        self.classes_ = np.array(fitted.classes, dtype=object if named else None)
        self.method_ = method
        self.report_: dict[str, Any] = getattr(fitted, "report", {"method": method})
        self.takes_pairs_: bool = fitted.takes_pairs
        self.columns_ = columns
        return self

    def _predict(self, inputs: Any, min_confidence: float | None, unknown: Any) -> np.ndarray:
        check_confidence(min_confidence)
        probabilities = self.predict_proba(inputs)
        labels = self.classes_[probabilities.argmax(axis=1)]
        if min_confidence is not None:
            labels = labels.astype(object)
            labels[probabilities.max(axis=1) < min_confidence] = unknown
        return labels


def check_trainable(labels: list[Label], texts: int | None = None) -> None:
    texts = len(labels) if texts is None else texts
    if len(set(labels)) < 2:
        raise InputError(f"fit needs two classes or more, but got [{listed(set(labels))}].")
    if texts > MAX_FIT_ROWS:
        raise InputError(f"{texts:,} texts pass the limit of {MAX_FIT_ROWS:,}.")


def check_confidence(min_confidence: float | None) -> None:
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise InputError(f"min_confidence must be from 0 to 1, not {min_confidence}.")
