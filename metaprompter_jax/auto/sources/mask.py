"""A masked model's states at the mask, which are best at tone and entailment."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np

from metaprompter_jax.arguments import Arguments
from metaprompter_jax.auto import views
from metaprompter_jax.auto.sources.base import Classes, Reading, Reasons, Source
from metaprompter_jax.auto.views import Inputs, Labels, Prior, View
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.features.cache import through
from metaprompter_jax.features.forward import layer_features, top_words
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.ops import in_blocks
from metaprompter_jax.models.references import ModelRef, Models
from metaprompter_jax.settings import Recipe, checked
from metaprompter_jax.storage import Arrays, Fields
from metaprompter_jax.text.labels import label_pieces, report_shared_words
from metaprompter_jax.text.template import Template, Text
from metaprompter_jax.text.tokenizer import Tokens
from metaprompter_jax.training.adaptation import StartingPoint, starting_point

# The topic is the sentence encoder's job. The mask is asked for a verdict.
TEMPLATE = "{text} It was {mask}."
MAX_LENGTH = 128
_LAYERS = 6

_head_states = jax.jit(Encoder.head_states)


def masked_start(arguments: Arguments, example: Text, classes: list[Label]) -> StartingPoint:
    own = {"template": TEMPLATE} if isinstance(example, str) else {}
    model = arguments.defaults.auto
    start = starting_point(arguments, example, classes, model, max_length=MAX_LENGTH, **own)
    start.backbone.encoder  # noqa: B018  Refuses GPT-2 before any work is done.
    report_shared_words(
        classes, label_pieces(start.backbone.tokenizer, classes, arguments.label_words)
    )
    return start


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class MaskSource(Source):
    """It reads the mean of the top layers, and beside that the masked-word head's transform."""

    ref: ModelRef
    template: str
    max_length: int
    explains = ("words",)

    @classmethod
    def create(cls, arguments: Arguments, example: Text, classes: list[Label]) -> Self | None:
        if arguments.pool is not None or arguments.masked_model_is_off:
            return None
        backbone, recipe, _ = masked_start(arguments, example, classes)
        return cls(
            ref=ModelRef(backbone.id), template=recipe.template, max_length=recipe.max_length
        )

    def cost(self, texts: Sequence[Text]) -> float:
        # A few examples prove little, so it starts with a credit.
        return 5e-4 * sum(len(text.ids) for text in self._tokens(texts)) - 1.5

    def read(self, texts: Sequence[Text]) -> Reading:
        backbone, tokens = self.ref.model, self._tokens(texts)
        encoder = backbone.encoder

        def encode(own: Sequence[Tokens]) -> Inputs:
            layers = layer_features(encoder, own, min(_LAYERS, encoder.config.layers))
            head = in_blocks(lambda block: _head_states(encoder, block), layers[:, -1])
            return np.concatenate([layers.mean(axis=1), head], axis=1)

        found = through(self.cache, f"mask {_LAYERS} {backbone.fingerprint}", encode, tokens)
        return Reading(found, [text.cut_to for text in tokens])

    def learn(self, features: Inputs, labels: Labels, classes: Classes) -> tuple[Self, list[View]]:
        states, head = np.split(features, 2, axis=1)
        backbone, size = self.ref.model, head.shape[1]
        ridge = views.standardised_ridge(states, labels, 1.0)
        found = [View("mask features", Prior(3.5, 1.2), ridge.padded(0, size))]
        if classes.are_named:
            ids, weights = label_pieces(backbone.tokenizer, classes.labels, classes.words)
            names = np.einsum("cph,cp->ch", np.asarray(backbone.encoder.word_vectors(ids)), weights)
            words = views.calibrated(head, labels, names)
            found.append(View("label words", Prior(0.4, 0.6), words.padded(size, 0)))
        return self, found

    def describe(self, is_used: bool) -> dict[str, Any]:
        return {"model": self.ref.id.name, "template": self.template, "model_is_used": is_used}

    def explain(
        self,
        texts: Sequence[Text],
        inputs: Any,
        examples: Examples,
        known: Any,
        decided: list[bool],
    ) -> Reasons:
        asked, words = list(itertools.compress(texts, decided)), iter(list[list[str]]())
        if asked:
            last = layer_features(self.ref.model.encoder, self._tokens(asked))[:, 0]
            words = iter(top_words(self.ref.model, last, [""] * len(asked)))
        return [{"words": next(words) if own else []} for own in decided]

    @property
    def models(self) -> Models:
        return {"model": self.ref}

    def stored(self) -> tuple[Fields, Arrays]:
        return {"template": self.template, "max_length": self.max_length}, {}

    @classmethod
    def restore(cls, models: Models, fields: Fields, arrays: Arrays) -> Self:
        length = checked(Recipe, "max_length", fields["max_length"])
        return cls(
            ref=models["model"], template=Template(fields["template"]).source, max_length=length
        )

    def _tokens(self, texts: Sequence[Text]) -> list[Tokens]:
        encode, template = self.ref.model.tokenizer.encode, Template(self.template)
        return [encode(text, template, self.max_length) for text in texts]
