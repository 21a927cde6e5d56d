"""What PET, P-tuning and AutoPrompt leave behind: models that answer with a word at the mask."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.special
from jaxtyping import Array, Float, PRNGKeyArray

from metaprompter_jax.comparisons.patterns import Pattern
from metaprompter_jax.data.examples import Label
from metaprompter_jax.features.forward import collect, mask_features
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.ops import in_blocks
from metaprompter_jax.models.platforms import TunedJit
from metaprompter_jax.models.references import ModelRef, Models
from metaprompter_jax.models.tuned import TunedModel
from metaprompter_jax.runtime.tokenizer import Tokenizer, Tokens
from metaprompter_jax.storage.folders import Arrays, Fields, group, grouped
from metaprompter_jax.text.labels import (
    LabelPieces,
    WordsByLabel,
    label_pieces,
    report_shared_words,
)
from metaprompter_jax.text.packing import PackedTexts

Prompt = Float[Any, "length hidden"]
Scores = Float[np.ndarray, "inputs classes"]


def prompted_states(
    encoder: Encoder, prompt: Prompt | None, packed: PackedTexts, key: PRNGKeyArray | None = None
) -> Float[Array, "texts hidden"]:
    """Returns the last layer's vector at each mask, with the same prompt in every text."""
    prompts = None if prompt is None else jnp.tile(prompt[None], (len(packed.grid), 1, 1))
    return encoder.mask_states(packed, prompts, key)


@functools.partial(jax.jit, static_argnames="summed")
def class_scores(
    encoder: Encoder, states: Float[Any, "texts hidden"], pieces: LabelPieces, summed: bool = False
) -> Float[Array, "texts classes"]:
    """Scores a class by the mean of its words' logits z or, if `summed`, by log Σ exp z."""
    logits = encoder.word_logits(states, pieces.ids)
    if summed:
        return jax.nn.logsumexp(logits, axis=-1, where=pieces.weights[None] > 0)
    return (logits * pieces.weights[None]).sum(axis=-1)


def cloze_losses(
    encoder: Encoder, prompt: Prompt | None, packed: PackedTexts, targets: Any
) -> Float[Array, " texts"]:
    """Returns the cross-entropy of the classes' scores, which needs no other word's logit."""
    class_ids, pieces, key = targets
    scores = class_scores(encoder, prompted_states(encoder, prompt, packed, key), pieces)
    return optax.softmax_cross_entropy_with_integer_labels(scores, class_ids)


def distinct_pieces(
    tokenizer: Tokenizer, classes: list[Label], words: WordsByLabel | None
) -> LabelPieces:
    """Tokenizes the label words. Labels with the same words, as -1 and 1, are spelled out."""
    pieces = label_pieces(tokenizer, classes, words)
    if len(np.unique(pieces.ids, axis=0)) < len(classes):
        spelled = {label: [str(label)] for label in classes}
        pieces = label_pieces(tokenizer, classes, {**spelled, **(words or {})})
        report_shared_words(classes, pieces)
    return pieces


_prompted_states = TunedJit(prompted_states)


def cloze_states(
    encoder: Encoder, prompt: Prompt | None, tokens: Sequence[Tokens]
) -> Float[np.ndarray, "texts hidden"]:
    if prompt is None:
        return mask_features(encoder, tokens)

    def run(network: Encoder, _: np.ndarray, packed: PackedTexts) -> Array:
        return _prompted_states(network, prompt, packed)

    return collect(run, encoder, tokens, encoder.config.hidden, len(prompt))


class Cloze(NamedTuple):
    """One model, with its pattern and its label words."""

    model: TunedModel
    pattern: Pattern
    pieces: LabelPieces
    prompt: Prompt | None = None
    summed: bool = False

    def tokens(self, inputs: Sequence[Any]) -> list[Tokens]:
        spare = 0 if self.prompt is None else len(self.prompt)
        return self.pattern.encode_all(self.model.backbone.tokenizer, inputs, spare)

    def scores(self, tokens: Sequence[Tokens]) -> Scores:
        encoder = self.model.encoder
        states = cloze_states(encoder, self.prompt, tokens)
        return in_blocks(lambda h: class_scores(encoder, h, self.pieces, self.summed), states)


def pooled(scores: Sequence[Scores], weights: Sequence[float]) -> Scores:
    """Returns an ensemble's logits, Σ wᵢ sᵢ / Σ wᵢ, or their plain mean if every weight is 0."""
    return np.average(np.array(scores, float), axis=0, weights=weights if any(weights) else None)


@dataclasses.dataclass(frozen=True, eq=False)
class FittedCloze:
    members: list[Cloze]
    weights: list[float]
    classes: list[Label]
    report: Fields

    @property
    def models(self) -> Models:
        return {"model": ModelRef(self.members[0].model.backbone.id)}

    @property
    def takes_pairs(self) -> bool:
        return self.members[0].pattern.takes_pairs

    def probabilities(self, inputs: Sequence[Any]) -> Scores:
        scores = [member.scores(member.tokens(inputs)) for member in self.members]
        return scipy.special.softmax(pooled(scores, self.weights), axis=1)

    def stored(self) -> tuple[Fields, Arrays]:
        members, arrays = [], Arrays()
        for index, member in enumerate(self.members):
            members.append({"pattern": member.pattern._asdict(), "summed": member.summed})
            parts = grouped(layers=member.model.layers, pieces=member.pieces._asdict())
            parts |= {} if member.prompt is None else {"prompt": member.prompt}
            arrays |= grouped(**{str(index): parts})
        return {"members": members, "weights": self.weights, "report": self.report}, arrays

    @classmethod
    def restore(cls, models: Models, classes: list[Label], fields: Fields, arrays: Arrays) -> Self:
        members = []
        for index, member in enumerate(fields["members"]):
            parts = group(arrays, str(index))
            model = TunedModel(models["model"].model, group(parts, "layers"))
            pattern, pieces = Pattern(**member["pattern"]), LabelPieces(**group(parts, "pieces"))
            prompt, summed = parts.get("prompt"), bool(member["summed"])
            members.append(Cloze(model, pattern, pieces, prompt, summed))
        if not 0 < len(members) == len(fields["weights"]):
            raise ValueError("members")
        return cls(members, fields["weights"], classes, fields["report"])
