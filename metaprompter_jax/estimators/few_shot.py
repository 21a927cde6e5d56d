"""A text classifier from a handful of examples, as a scikit-learn estimator."""

import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from metaprompter_jax.data.columns import Columns
from metaprompter_jax.data.examples import MAX_FIT_ROWS, Examples, as_examples, as_texts
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.estimators.fitted import Fitted, fit_examples
from metaprompter_jax.estimators.saving import SavedClassifier, load_classifier, save_classifier
from metaprompter_jax.features.prompting import fresh_pool
from metaprompter_jax.methods.choice import name_texts, suit_labels
from metaprompter_jax.models.backbone import load_backbone, reload_backbone
from metaprompter_jax.settings import Episodes, Recipe
from metaprompter_jax.storage import PathLike
from metaprompter_jax.text.labels import (
    WordsByLabel,
    check_label_words,
    label_pieces,
    report_shared_words,
)
from metaprompter_jax.text.template import Template
from metaprompter_jax.training.pools import SavedPool, load_pool, resolve_recipe

METHODS = ("auto", "metaprompter", "repverb")
_MODELS = {"english": None, "multilingual": "FacebookAI/xlm-roberta-base"}


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """Classifies texts, or pairs of texts, on a frozen masked language model.

    Args:
        method: `repverb` compares a text's feature at the mask with each class's mean.
            `metaprompter` also adapts a prompt pool to the examples, and mixes in label words.
            `auto` is `metaprompter` if `pool` or `label_words` is given, and otherwise `repverb`.
        model: A Hugging Face name or a local folder. By default, the pool's or the language's.
        sentence_model: Refused: no method uses a sentence encoder.
        language: `english` or `multilingual`. Chooses the default model.
        pool: A folder written by `meta_train`. Without one, `metaprompter` starts a fresh pool.
        template: Has `{text}`, `{mask}` and, optionally, `{text_pair}` and `{prompt}`.
        label_words: Maps a label to a list of words. The default is the words of its name.
        similarity: Only `cosine`.
        max_length: Tokens kept of each text.
        seed: Fixes a fresh pool's starting values.

    Attributes:
        classes_: The sorted labels.
        method_: The method that was used.
        takes_pairs_: Whether it was fitted on pairs of texts.
        columns_: The file's columns, if the command line fitted it, and otherwise None.
    """

    def __init__(
        self,
        *,
        method: str = "auto",
        model: PathLike | None = None,
        sentence_model: PathLike | None = None,
        language: str = "english",
        pool: PathLike | None = None,
        template: str | None = None,
        label_words: WordsByLabel | None = None,
        similarity: str = "cosine",
        max_length: int | None = None,
        seed: int = 0,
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

    def fit(self, texts: Any, labels: Any) -> Self:
        """A text is a string or a pair of strings. Classes may have any sizes."""
        method, seed = self._checked_method(), Episodes(seed=self.seed).seed
        examples = as_examples(texts, labels)
        if len(examples.classes) < 2:
            raise InputError(
                f"fit needs two classes or more, but got [{listed(examples.classes)}]."
            )
        if len(examples.texts) > MAX_FIT_ROWS:
            raise InputError(f"{len(examples.texts):,} texts pass the limit of {MAX_FIT_ROWS:,}.")
        check_label_words(self.label_words, examples.classes)
        saved = None if self.pool is None else load_pool(self.pool)
        recipe = self._recipe(method, saved, examples)

        model = _MODELS[self.language] if self.model is None else self.model
        backbone = reload_backbone(saved.model, model) if saved else load_backbone(model)
        pieces = label_pieces(backbone.tokenizer, examples.classes, self.label_words)
        if recipe.mix < 1:
            report_shared_words(examples.classes, pieces)
        pool = saved.pool if saved else None
        if pool is None and method == "metaprompter":
            pool = fresh_pool(backbone.encoder, pieces, recipe, seed)
        if names := name_texts(recipe, examples.classes, self.label_words):
            examples = Examples([*examples.texts, *names], [*examples.labels, *examples.classes])
        return self._adopt(fit_examples(backbone, recipe, pool, examples, pieces), method, None)

    def predict_proba(self, texts: Any) -> Float[np.ndarray, "texts classes"]:
        """Columns are in the order of `classes_`. A row does not depend on the other texts."""
        check_is_fitted(self)
        return self._fitted.probabilities(as_texts(texts))

    def predict(
        self, texts: Any, min_confidence: float | None = None, unknown: Any = None
    ) -> np.ndarray:
        """Labels as given, or `unknown` where the top probability is below the minimum."""
        check_confidence(min_confidence)
        probabilities = self.predict_proba(texts)
        labels = self.classes_[probabilities.argmax(axis=1)]
        if min_confidence is not None:
            labels = labels.astype(object)
            labels[probabilities.max(axis=1) < min_confidence] = unknown
        return labels

    def save(self, folder: PathLike, include_models: bool = False) -> None:
        """With `include_models` the folder holds the model too, and works offline anywhere."""
        check_is_fitted(self)
        saved = SavedClassifier(self._fitted, self.method_, self.columns_, self.get_params())
        save_classifier(folder, saved, include_models)

    @classmethod
    def load(
        cls, folder: PathLike, model: PathLike | None = None, sentence_model: PathLike | None = None
    ) -> Self:
        """`model` says where the same weights are now, if they have moved."""
        if sentence_model is not None:
            raise InputError("This classifier has no sentence_model to relocate.")
        saved = load_classifier(folder, model)
        return cls(**saved.parameters)._adopt(saved.fitted, saved.method, saved.columns)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    def _adopt(self, fitted: Fitted, method: str, columns: Columns | None) -> Self:
        self._fitted = fitted
        # Objects, so that predictions are the very strings that were given.
        named = isinstance(fitted.classes[0], str)
        self.classes_ = np.array(fitted.classes, dtype=object if named else None)
        self.method_ = method
        self.takes_pairs_ = Template(fitted.recipe.template).takes_pairs
        self.columns_ = columns
        return self

    def _checked_method(self) -> str:
        for name, choices in (("method", METHODS), ("language", tuple(_MODELS))):
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"{name} must be one of {listed(choices)}, not {value!r}.")
        method = self.method
        if method == "auto":
            method = "repverb" if self.pool is None and self.label_words is None else "metaprompter"
        unusable = {
            "sentence_model": self.sentence_model is not None,
            "similarity": self.similarity != "cosine",
            "pool": method == "repverb" and self.pool is not None,
            "label_words": method == "repverb" and self.label_words is not None,
        }
        for name, given in unusable.items():
            if given:
                raise InputError(
                    f"method={self.method!r} cannot use {name}={getattr(self, name)!r}."
                )
        return method

    def _recipe(self, method: str, saved: SavedPool | None, examples: Examples) -> Recipe:
        options = {"template": self.template, "max_length": self.max_length}
        if saved is None:
            options["preset"] = "paper"
        recipe = resolve_recipe(options, examples.texts[0], saved)
        if method == "repverb":
            return dataclasses.replace(recipe, mix=1.0, inner_steps=0)
        if recipe.center == "task":
            notify("Centring on the examples alone, so that no prediction depends on other texts.")
            recipe = dataclasses.replace(recipe, center="support")
        return suit_labels(recipe, examples.classes, self.label_words)


def check_confidence(min_confidence: float | None) -> None:
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise InputError(f"min_confidence must be from 0 to 1, not {min_confidence}.")
