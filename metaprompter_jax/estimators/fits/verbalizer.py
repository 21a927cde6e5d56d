"""A verbalizer on the feature at the mask, with or without an adapted prompt pool."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Float

from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.features.forward import mask_features
from metaprompter_jax.features.tasks import tokenize
from metaprompter_jax.features.verbalizer_factory import without_names
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.methods.verbalizers import Verbalizer
from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.models.references import ModelRef, Models
from metaprompter_jax.runtime.template import Template, Text
from metaprompter_jax.runtime.tokenizer import Tokens, report_cuts
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.settings.meta_training import Recipe
from metaprompter_jax.storage.folders import Arrays, Fields
from metaprompter_jax.text.labels import label_pieces, names_have_meaning, report_shared_words
from metaprompter_jax.training import adaptation
from metaprompter_jax.training.adaptation import VerbalizerHead, starting_point
from metaprompter_jax.training.pools import build_preset, restore_pool, stored_pool


@dataclasses.dataclass(frozen=True, eq=False)
class FittedVerbalizer:
    head: VerbalizerHead
    pool: PromptPool | None
    classes: list[Label]

    @classmethod
    def fit(cls, arguments: Arguments, examples: Examples, classes: list[Label]) -> Self:
        """Fits the verbalizer that `arguments.method` is or names, with no pool."""
        custom = arguments.method if isinstance(arguments.method, Verbalizer) else None
        if custom and not names_have_meaning(classes, arguments.label_words):
            custom = without_names(custom)
        alone = {"mix": 1.0, "inner_steps": 0, "verbalizer": None if custom else arguments.method}
        model = arguments.defaults.papers
        backbone, recipe, _ = starting_point(arguments, examples.texts[0], classes, model, **alone)
        pieces = label_pieces(backbone.tokenizer, classes, arguments.label_words)
        tokens = _tokenize(backbone, recipe, examples.texts, prompted=False)
        features = mask_features(backbone.encoder, tokens)
        head = VerbalizerHead(backbone, recipe, pieces, features, examples.class_ids, custom)
        return cls(head, None, classes)

    @classmethod
    def adapt(cls, arguments: Arguments, examples: Examples, classes: list[Label]) -> Self:
        """Adapts a prompt pool to the examples, and fits the verbalizer to what it gives."""
        model, words = arguments.defaults.papers, arguments.label_words
        backbone, recipe, pool = starting_point(arguments, examples.texts[0], classes, model)
        pieces = label_pieces(backbone.tokenizer, classes, words)
        preset = build_preset(backbone, recipe)
        if recipe.mix < 1:
            report_shared_words(classes, pieces)
        support = adaptation.with_names(examples, recipe, words)
        tokens = _tokenize(backbone, recipe, support.texts, prompted=True)
        start = pool or preset.start(pieces, arguments.seed)
        pool = adaptation.adapted_pool(preset, start, tokens, support.class_ids, pieces)
        features = preset.encode(pool, tokens)
        head = VerbalizerHead(backbone, recipe, pieces, features, support.class_ids)
        return cls(head, pool, classes)

    @property
    def takes_pairs(self) -> bool:
        return Template(self.head.recipe.template).takes_pairs

    @property
    def models(self) -> Models:
        return {"model": ModelRef(self.head.backbone.id)}

    def probabilities(self, texts: Sequence[Text]) -> Float[np.ndarray, "texts classes"]:
        backbone, recipe = self.head.backbone, self.head.recipe
        tokens = _tokenize(backbone, recipe, texts, self.pool is not None)
        if self.pool is None:
            return self.head.probabilities(mask_features(backbone.encoder, tokens))
        return self.head.probabilities(build_preset(backbone, recipe).encode(self.pool, tokens))

    def stored(self) -> tuple[Fields, Arrays]:
        recipe, arrays = self.head.stored()
        return recipe, arrays | (stored_pool(self.pool, self.head.recipe) if self.pool else {})

    @classmethod
    def restore(cls, models: Models, classes: list[Label], fields: Fields, arrays: Arrays) -> Self:
        head = VerbalizerHead.restore(models["model"].model, fields, arrays)
        of_pool = {name: arrays[name] for name in arrays.keys() - head.stored()[1].keys()}
        return cls(head, restore_pool(of_pool, head.recipe) if of_pool else None, classes)


def _tokenize(
    backbone: Backbone, recipe: Recipe, texts: Sequence[Text], prompted: bool
) -> list[Tokens]:
    tokens = tokenize(backbone.tokenizer, recipe, texts, prompted)
    report_cuts(tokens)
    return tokens
