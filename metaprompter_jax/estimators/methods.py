"""Checks a `FewShotClassifier`'s arguments, and fits the method that they name."""

import dataclasses
from typing import Any

from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.errors import InputError, check_choice, notify
from metaprompter_jax.estimators.fitted import Fitted, fit_examples
from metaprompter_jax.estimators.fitted_auto import FittedAuto, Sources
from metaprompter_jax.estimators.fitted_similarity import FittedSimilarity
from metaprompter_jax.estimators.pool_view import PoolView
from metaprompter_jax.features.presets.base import fresh_pool
from metaprompter_jax.features.readers import MaskReader, SentenceReader
from metaprompter_jax.features.recipes import ignore_coded_names, name_texts
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.methods.similarity import MEASURES
from metaprompter_jax.methods.verbalizers import Verbalizer
from metaprompter_jax.models.backbone import Backbone, load_backbone, reload_backbone
from metaprompter_jax.models.sentence_model import load_sentence_model
from metaprompter_jax.settings import Recipe, Sampling
from metaprompter_jax.storage import PathLike
from metaprompter_jax.text.labels import (
    WordsByLabel,
    check_label_words,
    label_pieces,
    report_shared_words,
)
from metaprompter_jax.text.template import Text
from metaprompter_jax.training.pools import SavedPool, load_pool, resolve_recipe

METHODS = ("auto", "metaprompter", "repverb", "similarity", "warp", "protoverb")
# For each language: the papers' model, `auto`'s model, and its sentence encoder.
MODELS = {
    "english": (
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        "sentence-transformers/all-mpnet-base-v2",
    ),
    "multilingual": (
        "FacebookAI/xlm-roberta-base",
        "FacebookAI/xlm-roberta-base",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ),
}
# The topic is the sentence encoder's job. The mask is asked for a verdict.
AUTO_TEMPLATE = "{text} It was {mask}."
AUTO_LENGTH = 128
# Whatever the masked model reads: on long texts, this gains about a point over 128.
SENTENCE_LENGTH = 256
_USED_BY = {
    "sentence_model": ("auto",),
    "pool": ("auto", "metaprompter"),
    "label_words": ("auto", "metaprompter", "warp", "verbalizer"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    method: str | Verbalizer
    model: PathLike | None
    sentence_model: PathLike | None
    language: str
    pool: PathLike | None
    template: str | None
    label_words: WordsByLabel | None
    similarity: str
    max_length: int | None
    seed: int

    def __post_init__(self) -> None:
        Sampling(seed=self.seed)
        check_choice("language", self.language, MODELS)
        check_choice("similarity", self.similarity, MEASURES)
        if not (isinstance(self.method, Verbalizer) or ":" in str(self.method)):
            check_choice("method", self.method, METHODS)
        unusable = [n for n, kinds in _USED_BY.items() if self.kind not in kinds]
        given = [name for name in unusable if getattr(self, name) is not None]
        if self.similarity != "cosine" and self.kind != "similarity":
            given.append("similarity")
        if given:
            value = getattr(self, given[0])
            raise InputError(f"method={self.method!r} cannot use {given[0]}={value!r}.")

    @property
    def kind(self) -> str:
        """The method's name, or `verbalizer` for a user's own."""
        return (
            self.method if isinstance(self.method, str) and ":" not in self.method else "verbalizer"
        )

    def fit(self, examples: Examples, classes: list[Label]) -> Any:
        check_label_words(self.label_words, classes)
        saved = None if self.pool is None else load_pool(self.pool)
        if saved and saved.recipe.tunes_model:
            raise InputError(f"{self.pool} holds a whole tuned model, which only meta-test takes.")
        if self.kind == "auto":
            sources = self.sources(saved, examples.texts[0] if examples.texts else "", classes)
            return FittedAuto.fit(sources, classes, examples, self.label_words)
        recipe = self._recipe(saved, examples.texts[0], classes)
        if self.kind == "similarity":
            where = (recipe.template, recipe.max_length)
            return FittedSimilarity.fit(self._backbone(None), *where, self.similarity, examples)
        return self._fit_verbalizer(saved, recipe, examples)

    def sources(self, saved: SavedPool | None, example: Text, classes: list[Label]) -> Sources:
        recipe, backbone = self._recipe(saved, example, classes), self._backbone(saved)
        backbone.encoder  # noqa: B018  Refuses GPT-2 before any work is done.
        report_shared_words(classes, label_pieces(backbone.tokenizer, classes, self.label_words))
        sentence_model = load_sentence_model(self.sentence_model or MODELS[self.language][2])
        pool = saved.pool if saved else None
        return Sources(
            sentences=SentenceReader(sentence_model, self.max_length or SENTENCE_LENGTH),
            masks=MaskReader(backbone.id, None, recipe.template, recipe.max_length),
            pool=PoolView(backbone, recipe, pool, pool) if isinstance(pool, PromptPool) else None,
        )

    def _fit_verbalizer(
        self, saved: SavedPool | None, recipe: Recipe, examples: Examples
    ) -> Fitted:
        backbone, classes = self._backbone(saved), examples.classes
        pieces = label_pieces(backbone.tokenizer, classes, self.label_words)
        if recipe.mix < 1:
            report_shared_words(classes, pieces)
        pool = saved.pool if saved and isinstance(saved.pool, PromptPool) else None
        if pool is None and self.kind == "metaprompter":
            pool = fresh_pool(backbone.encoder, pieces, recipe, self.seed)
        if names := name_texts(recipe, classes, self.label_words):
            examples = Examples([*examples.texts, *names], [*examples.labels, *classes])
        verbalizer = self.method if isinstance(self.method, Verbalizer) else None
        fitted = fit_examples(backbone, recipe, pool, examples, pieces)
        return dataclasses.replace(fitted, verbalizer=verbalizer)

    def _backbone(self, saved: SavedPool | None) -> Backbone:
        if saved:
            return reload_backbone(saved.model, self.model)
        default = MODELS[self.language][self.kind == "auto"]
        return load_backbone(default if self.model is None else self.model)

    def _recipe(self, saved: SavedPool | None, example: Text, classes: list[Label]) -> Recipe:
        options: dict[str, Any] = {"template": self.template, "max_length": self.max_length}
        if saved is None:
            options["preset"] = "paper"
            if self.kind == "auto":
                own = {"template": AUTO_TEMPLATE} if isinstance(example, str) else {}
                given = {name: value for name, value in options.items() if value is not None}
                options = own | {"max_length": AUTO_LENGTH} | given
        recipe = resolve_recipe(options, example, saved)
        if self.kind not in ("auto", "metaprompter"):
            recipe = dataclasses.replace(recipe, mix=1.0, inner_steps=0)
            if isinstance(self.method, Verbalizer) or self.kind == "similarity":
                return recipe
            recipe = dataclasses.replace(recipe, verbalizer=self.method)
        if recipe.center == "task":
            notify("Centring on the examples alone, so that no prediction depends on other texts.")
            recipe = dataclasses.replace(recipe, center="support")
        return ignore_coded_names(recipe, classes, self.label_words)
