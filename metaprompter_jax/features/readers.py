"""The two models that `auto` reads a text with, each giving named blocks of features."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float

from metaprompter_jax.features.forward import collect, layer_features, top_words
from metaprompter_jax.methods.similarity import unit
from metaprompter_jax.models.backbone import Backbone, ModelId, reload_backbone
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.ops import in_blocks, tuned_jit
from metaprompter_jax.models.sentence_model import SentenceModel
from metaprompter_jax.storage import Arrays, PathLike
from metaprompter_jax.text.labels import LabelPieces
from metaprompter_jax.text.template import Template, Text, halves
from metaprompter_jax.text.tokenizer import Tokens

_MASK_LAYERS = 6

_embed = tuned_jit(lambda network, packed: unit(network.embed(packed)))
_head_states = jax.jit(Encoder.head_states)


@dataclasses.dataclass(frozen=True)
class SentenceReader:
    model: SentenceModel
    max_length: int

    def tokens(self, text: Text) -> list[Tokens]:
        parts = [half.lower() if self.model.lower_case else half for half in halves(text)]
        return [self.model.tokenizer.plain(part, self.max_length) for part in parts]

    def embed(self, texts: Sequence[Sequence[Tokens]]) -> Float[np.ndarray, "texts*halves size"]:
        """Of unit length."""
        network, flat = self.model.network, [half for text in texts for half in text]
        size = network.config.hidden * len(network.pooling)
        return collect(lambda own, _, packed: _embed(own, packed), network, flat, size)

    def read(self, texts: Sequence[Sequence[Tokens]], pairs: bool) -> Arrays:
        embedded = self.embed(texts)
        return {"pair": np.abs(embedded[::2] - embedded[1::2])} if pairs else {"sentence": embedded}

    def names(self, words: Sequence[Sequence[str]]) -> Float[np.ndarray, "classes size"]:
        # In a sentence, a name lies nearer to its class's texts than it does alone.
        return self.embed([self.tokens(f"This is about {' '.join(own)}.") for own in words])


@dataclasses.dataclass(frozen=True)
class MaskReader:
    """The model is loaded when it is first needed, which may be never."""

    model: ModelId
    place: PathLike | None
    """Where it is, if not where `model` says."""
    template: str
    max_length: int

    @functools.cached_property
    def backbone(self) -> Backbone:
        return reload_backbone(self.model, self.place)

    def tokens(self, text: Text) -> Tokens:
        return self.backbone.tokenizer.encode(text, Template(self.template), self.max_length)

    def read(self, texts: Sequence[Tokens]) -> Arrays:
        layers, encoder = self._layers(texts), self.backbone.encoder
        head = in_blocks(lambda block: _head_states(encoder, block), layers[:, -1])
        return {"mask": layers.mean(axis=1), "head": head}

    def names(self, pieces: LabelPieces) -> Float[np.ndarray, "classes hidden"]:
        vectors = np.asarray(self.backbone.encoder.word_vectors(pieces.ids))
        return np.einsum("cph,cp->ch", vectors, pieces.weights)

    def top_words(self, texts: Sequence[Text]) -> list[list[str]]:
        last = self._layers([self.tokens(text) for text in texts])[:, -1]
        return top_words(self.backbone, last, besides=[""] * len(texts))

    def _layers(self, texts: Sequence[Tokens]) -> Float[np.ndarray, "texts depth hidden"]:
        encoder = self.backbone.encoder
        return layer_features(encoder, texts, min(_MASK_LAYERS, encoder.config.layers))
