"""A masked model's states at the mask, which are best at tone and entailment."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from metaprompter_jax.auto import views
from metaprompter_jax.auto.sources.base import (
    Coefficients,
    ColumnGroup,
    FeatureBatch,
    IsRead,
    Query,
    Reasons,
    Source,
    TrainingSet,
    token_cost,
)
from metaprompter_jax.auto.views import Inputs, LinearFit, Prior, View
from metaprompter_jax.data.examples import Label
from metaprompter_jax.export.parts import ExportPart
from metaprompter_jax.features.cache import cached
from metaprompter_jax.features.forward import collect, layer_features, top_words
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.inference import frozen_jit
from metaprompter_jax.models.references import ModelRef, Models
from metaprompter_jax.runtime.template import Template, Text
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.settings.declaration import checked
from metaprompter_jax.settings.meta_training import Recipe
from metaprompter_jax.storage.folders import Arrays, Fields
from metaprompter_jax.text.labels import label_pieces, report_shared_words
from metaprompter_jax.text.packing import PackedTexts
from metaprompter_jax.training.adaptation import StartingPoint, starting_point

# The topic is the sentence encoder's job. The mask is asked for a verdict.
TEMPLATE = "{text} It was {mask}."
MAX_LENGTH = 128  # The sentence encoder reads further.
LAYERS = 6  # The top layers whose states at the mask are averaged.


@frozen_jit
def _read(encoder: Encoder, packed: PackedTexts) -> Float[Array, "texts size"]:
    layers, middle = encoder.mask_and_middle(packed, min(LAYERS, encoder.config.layers))
    return jnp.concatenate([layers.mean(axis=1), encoder.head_states(layers[:, -1]), middle], 1)


def masked_start(arguments: Arguments, example: Text, classes: list[Label]) -> StartingPoint:
    """Loads the masked model and its pool, if any, with `auto`'s template and length."""
    settings = {"template": TEMPLATE} if isinstance(example, str) else {}
    model = arguments.defaults.auto
    start = starting_point(arguments, example, classes, model, max_length=MAX_LENGTH, **settings)
    start.backbone.encoder  # noqa: B018  Refuses GPT-2 before any work is done.
    report_shared_words(
        classes, label_pieces(start.backbone.tokenizer, classes, arguments.label_words)
    )
    return start


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class MaskSource(Source):
    """It reads the mean of the top layers, the masked-word head's transform, and the middle."""

    ref: ModelRef
    template: str
    max_length: int
    explains = ("words",)
    title = "masked model: "

    @classmethod
    def create(cls, arguments: Arguments, example: Text, classes: list[Label]) -> Self | None:
        if arguments.pool is not None or arguments.masked_model_is_off:
            return None
        backbone, recipe, _ = masked_start(arguments, example, classes)
        ref = ModelRef(backbone.id, dtype=backbone.dtype).holding(backbone)
        return cls(ref=ref, template=recipe.template, max_length=recipe.max_length)

    def cost(self, texts: Sequence[Text]) -> float:
        return token_cost(self._tokens(texts))

    def read(self, texts: Sequence[Text]) -> FeatureBatch:
        backbone, tokens = self.ref.model, self._tokens(texts)
        encoder, hidden = backbone.encoder, backbone.encoder.config.hidden

        def encode(unread: Sequence[Tokens]) -> Inputs:
            return collect(lambda copy, _, packed: _read(copy, packed), encoder, unread, 3 * hidden)

        features = cached(self.cache, f"mask source {backbone.fingerprint}", encode, tokens)
        return FeatureBatch(features, [text.cut_to for text in tokens])

    @property
    def blocks(self) -> list[ColumnGroup]:
        hidden = self.ref.model.encoder.config.hidden
        return [ColumnGroup(slice(hidden)), ColumnGroup(slice(2 * hidden, None), 0.3)]

    def learn(self, features: Inputs, training_set: TrainingSet) -> tuple[Self, list[View]]:
        states, head, middle = np.split(features, 3, axis=1)
        backbone, labels = self.ref.model, training_set.labels
        place = functools.partial(LinearFit.placed, size=features.shape[1])
        fit = views.standardised_ridge(states, labels, training_set.penalty("ridge", 1.0))
        offered = [View("ridge", "mask features", Prior(3.5, 1.2), place(fit, 0))]
        if training_set.are_named:
            classes, words = training_set.classes, training_set.words
            ids, weights = label_pieces(backbone.tokenizer, classes, words)
            names = np.einsum("cph,cp->ch", np.asarray(backbone.encoder.word_vectors(ids)), weights)
            fit = views.calibrated(head, labels, names)
            offered.append(View("words", "label words", Prior(0.4, 0.6), place(fit, head.shape[1])))
        fit = views.standardised_ridge(middle, labels, training_set.penalty("middle", 1.0))
        fit = place(fit, 2 * head.shape[1])
        return self, [*offered, View("middle", "masked model's middle layers", Prior(2, 1.5), fit)]

    def exported(self, weights: Coefficients, is_read: IsRead, int8: bool) -> ExportPart:
        from metaprompter_jax.export.networks import mask_graph

        encoder, tokenizer = self.ref.model.encoder, self.ref.model.tokenizer
        hidden, depth = encoder.config.hidden, min(LAYERS, encoder.config.layers)
        has_middle = bool(is_read[2 * hidden :].any())
        columns = slice(None if has_middle else 2 * hidden)
        return ExportPart(
            reader="mask",
            weights=weights[columns],
            columns=columns,
            settings={"template": self.template, "max_length": self.max_length},
            tokenizer=tokenizer,
            graph=mask_graph(encoder, tokenizer, depth, middle=has_middle, int8=int8),
        )

    def describe(self, is_used: bool) -> dict[str, Any]:
        return {"model": self.ref.id.name, "template": self.template, "model_is_used": is_used}

    def explain(self, query: Query) -> Reasons:
        asked, words = list(itertools.compress(query.texts, query.decided)), iter(list[list[str]]())
        if asked:
            last = layer_features(self.ref.model.encoder, self._tokens(asked))[:, 0]
            words = iter(top_words(self.ref.model, last, [""] * len(asked)))
        return [{"words": next(words) if has_decided else []} for has_decided in query.decided]

    @property
    def models(self) -> Models:
        return {"model": self.ref}

    def stored(self) -> tuple[Fields, Arrays]:
        return {"template": self.template, "max_length": self.max_length}, {}

    @classmethod
    def restore(cls, models: Models, fields: Fields, arrays: Arrays) -> Self:
        length = checked(Recipe, "max_length", fields["max_length"])
        template = Template(fields["template"]).source
        return cls(ref=models["model"], template=template, max_length=length)

    def _tokens(self, texts: Sequence[Text]) -> list[Tokens]:
        return self.ref.model.tokenizer.encode_all(texts, Template(self.template), self.max_length)
