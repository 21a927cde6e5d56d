"""A text classifier from a handful of examples, as a scikit-learn estimator."""

import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from sklearn.utils.validation import check_is_fitted

from metaprompter_jax.data.examples import Examples, as_examples, as_texts
from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.estimators.base import Classifier, check_trainable
from metaprompter_jax.estimators.fitted import fit_examples
from metaprompter_jax.estimators.fitted_similarity import FittedSimilarity
from metaprompter_jax.features.prompting import fresh_pool
from metaprompter_jax.methods.choice import name_texts, suit_labels
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.methods.similarity import MEASURES
from metaprompter_jax.methods.verbalizers import Verbalizer
from metaprompter_jax.models.backbone import load_backbone, reload_backbone
from metaprompter_jax.settings import Episodes, Recipe
from metaprompter_jax.storage import PathLike
from metaprompter_jax.text.labels import (
    WordsByLabel,
    check_label_words,
    label_pieces,
    report_shared_words,
)
from metaprompter_jax.training.pools import SavedPool, load_pool, resolve_recipe

METHODS = ("auto", "metaprompter", "repverb", "similarity", "warp", "protoverb")
_USE_WORDS = ("metaprompter", "warp", "verbalizer")
_MODELS = {"english": None, "multilingual": "FacebookAI/xlm-roberta-base"}


class FewShotClassifier(Classifier):
    """Classifies texts, or pairs of texts, on a frozen masked language model.

    Args:
        method: `repverb` compares a text's feature at the mask with each class's mean.
            `metaprompter` also adapts a prompt pool to the examples, and mixes in label words.
            `similarity` fits a logistic regression to a text's similarities to those means.
            `warp` and `protoverb` learn each class's vector. A `Verbalizer`, or its
            `module:Name`, takes their place.
            `auto` is `repverb`, unless an argument is given that only another method uses.
        model: A Hugging Face name or a local folder. By default, the pool's or the language's.
        sentence_model: Refused: no method uses a sentence encoder.
        language: `english` or `multilingual`. Chooses the default model.
        pool: A folder written by `meta_train`. Without one, `metaprompter` starts a fresh pool.
        template: Has `{text}`, `{mask}` and, optionally, `{text_pair}` and `{prompt}`.
        label_words: Maps a label to a list of words. The default is the words of its name.
        similarity: `cosine`, `pruned_cosine` or `spearman`, for the method of that name.
        max_length: Tokens kept of each text.
        seed: Fixes a fresh pool's starting values.

    Attributes:
        classes_: The sorted labels.
        method_: The method that was used.
        takes_pairs_: Whether it was fitted on pairs of texts.
        columns_: The file's columns, if the command line fitted it, and otherwise None.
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
        check_trainable(examples.labels)
        if method == "similarity":
            return self._adopt(self._fit_similarity(examples), method, None)
        check_label_words(self.label_words, examples.classes)
        saved = None if self.pool is None else load_pool(self.pool)
        if saved and saved.recipe.tunes_model:
            raise InputError(f"{self.pool} holds a whole tuned model, which only meta-test takes.")
        recipe = self._recipe(method, saved, examples)
        verbalizer = self.method if isinstance(self.method, Verbalizer) else None

        model = self._model
        backbone = reload_backbone(saved.model, model) if saved else load_backbone(model)
        pieces = label_pieces(backbone.tokenizer, examples.classes, self.label_words)
        if recipe.mix < 1:
            report_shared_words(examples.classes, pieces)
        pool = saved.pool if saved and isinstance(saved.pool, PromptPool) else None
        if pool is None and method == "metaprompter":
            pool = fresh_pool(backbone.encoder, pieces, recipe, seed)
        if names := name_texts(recipe, examples.classes, self.label_words):
            examples = Examples([*examples.texts, *names], [*examples.labels, *examples.classes])
        fitted = fit_examples(backbone, recipe, pool, examples, pieces)
        return self._adopt(dataclasses.replace(fitted, verbalizer=verbalizer), method, None)

    def predict_proba(self, texts: Any) -> Float[np.ndarray, "texts classes"]:
        """Columns are in the order of `classes_`. A row does not depend on the other texts."""
        check_is_fitted(self)
        return self._fitted.probabilities(as_texts(texts))

    def predict(
        self, texts: Any, min_confidence: float | None = None, unknown: Any = None
    ) -> np.ndarray:
        """Labels as given, or `unknown` where the top probability is below the minimum."""
        return self._predict(texts, min_confidence, unknown)

    @classmethod
    def load(
        cls, folder: PathLike, model: PathLike | None = None, sentence_model: PathLike | None = None
    ) -> Self:
        """`model` says where the same weights are now, if they have moved."""
        if sentence_model is not None:
            raise InputError("This classifier has no sentence_model to relocate.")
        return cls._load(folder, model)

    @property
    def _model(self) -> PathLike | None:
        return _MODELS[self.language] if self.model is None else self.model

    def _fit_similarity(self, examples: Examples) -> FittedSimilarity:
        recipe = self._recipe("repverb", None, examples)
        return FittedSimilarity.fit(
            load_backbone(self._model),
            recipe.template,
            recipe.max_length,
            self.similarity,
            examples,
        )

    def _checked_method(self) -> str:
        self._check_choices(language=tuple(_MODELS), similarity=MEASURES)
        if isinstance(self.method, Verbalizer) or ":" in str(self.method):
            method = "verbalizer"
        else:
            self._check_choices(method=METHODS)
            method = self.method
        if method == "auto" and (self.pool is not None or self.label_words is not None):
            method = "metaprompter"
        elif method == "auto":
            method = "repverb" if self.similarity == "cosine" else "similarity"
        unusable = {
            "sentence_model": self.sentence_model is not None,
            "similarity": method != "similarity" and self.similarity != "cosine",
            "pool": method != "metaprompter" and self.pool is not None,
            "label_words": method not in _USE_WORDS and self.label_words is not None,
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
        if method != "metaprompter":
            name = (
                self.method if method == "verbalizer" and isinstance(self.method, str) else method
            )
            recipe = dataclasses.replace(recipe, verbalizer=name, mix=1.0, inner_steps=0)
            if isinstance(self.method, Verbalizer):
                return recipe
        if recipe.center == "task":
            notify("Centring on the examples alone, so that no prediction depends on other texts.")
            recipe = dataclasses.replace(recipe, center="support")
        return suit_labels(recipe, examples.classes, self.label_words)
