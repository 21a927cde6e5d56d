"""A sentence encoder's embedding, which is best at topics and intents."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from metaprompter_jax.arguments import Arguments
from metaprompter_jax.auto import views
from metaprompter_jax.auto.repeats import wording
from metaprompter_jax.auto.report import shown
from metaprompter_jax.auto.sources.base import Classes, Reading, Reasons, Source
from metaprompter_jax.auto.views import Inputs, Labels, Prior, View, unit_rows
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.errors import InputError
from metaprompter_jax.features.cache import through
from metaprompter_jax.features.forward import collect
from metaprompter_jax.methods.similarity import unit
from metaprompter_jax.models import sentence_model
from metaprompter_jax.models.ops import tuned_jit
from metaprompter_jax.models.references import ModelRef, Models
from metaprompter_jax.settings import Recipe, checked
from metaprompter_jax.storage import Arrays, Fields
from metaprompter_jax.text.labels import words_for
from metaprompter_jax.text.template import Text, halves
from metaprompter_jax.text.tokenizer import Tokens

# On long texts, this gains about a point over 128.
MAX_LENGTH = 256
_NEAREST = 3
_SAMPLE = 200

_embed = tuned_jit(lambda network, packed: unit(network.embed(packed)))


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SentenceSource(Source):
    """A pair is read as the absolute difference of its halves' embeddings."""

    model: sentence_model.SentenceModel
    max_length: int
    explains = ("nearest",)

    @classmethod
    def create(cls, arguments: Arguments, example: Text, classes: list[Label]) -> Self:
        model = sentence_model.load_sentence_model(
            arguments.sentence_model or arguments.defaults.sentence
        )
        length = arguments.max_length or MAX_LENGTH
        return cls(model=model, max_length=length, takes_pairs=not isinstance(example, str))

    def embed(self, texts: Sequence[str]) -> Reading:
        """Of unit length."""
        model, network = self.model, self.model.network
        cased = (text.lower() if model.lower_case else text for text in texts)
        tokens = [model.tokenizer.plain(text, self.max_length) for text in cased]

        def encode(own: Sequence[Tokens]) -> Float[np.ndarray, "texts size"]:
            return collect(lambda copy, _, packed: _embed(copy, packed), network, own, network.size)

        embedded = through(
            self.cache, f"sentence {model.id.weights_sha256} {network.unpooled}", encode, tokens
        )
        return Reading(embedded, [text.cut_to for text in tokens])

    def read(self, texts: Sequence[Text]) -> Reading:
        x, cuts = self.embed([half for text in texts for half in halves(text)])
        if not self.takes_pairs:
            return Reading(x, cuts)
        either = [first or second for first, second in zip(cuts[::2], cuts[1::2], strict=True)]
        return Reading(np.abs(x[::2] - x[1::2]), either)

    def learn(self, features: Inputs, labels: Labels, classes: Classes) -> tuple[Self, list[View]]:
        x = features
        if self.takes_pairs:
            return self, [View("pair difference", Prior(8, 2), views.ridge(x, labels, 0.5))]
        names = np.zeros((labels.classes, x.shape[1]))
        if classes.are_named:
            # In a sentence, a name lies nearer to its class's texts than it does alone.
            words = words_for(classes.labels, classes.words)
            names = self.embed([f"This is about {' '.join(own)}." for own in words]).features
        means = views.class_means(x, labels, names)
        found = [View("sentence means", Prior(8, 2.5), means, tells_novelty=True)]
        if len(x):
            found.append(View("sentence ridge", Prior(4, 2), views.ridge(x, labels, 1.0)))
        if classes.are_named:
            found.append(View("class names", Prior(7, 3), views.calibrated(x, labels, names)))
        if np.ptp(labels.sizes):
            found.append(View("class sizes", Prior(0.3, 0.5), views.class_sizes(x, labels)))
        return self, found

    def fault(self, texts: Sequence[Text], features: Inputs) -> str | None:
        rows = np.unique(np.linspace(0, len(texts) - 1, min(len(texts), _SAMPLE)).astype(int))
        parts = [half for row in rows for half in halves(texts[row])]
        ids = [self.model.tokenizer.plain(part, self.max_length).ids for part in parts]
        unknown = sum(
            np.mean(own[1:-1] == self.model.tokenizer.unknown_id) > 0.5
            for own in ids
            if len(own) > 2
        )
        name = f"The sentence encoder, {self.model.id.name},"
        if unknown > len(parts) / 2:
            return (
                f"{name} has no tokens for most of these texts' characters. Use "
                'language="multilingual" (--language=multilingual), or another sentence_model.'
            )
        if len({own.tobytes() for own in ids}) <= len(set(map(wording, parts))) / 2:
            return (
                f"{name} reads most of these texts alike: they differ only in what it ignores, or "
                "past the tokens that it reads. Remove what they all start with."
            )
        return None

    def describe(self, is_used: bool) -> dict[str, Any]:
        return {"sentence_model": self.model.id.name}

    def explain(
        self,
        texts: Sequence[Text],
        inputs: Any,
        examples: Examples,
        known: Any,
        decided: list[bool],
    ) -> Reasons:
        def nearest(cosines: np.ndarray) -> list[dict[str, Any]]:
            return [
                {
                    "text": shown(examples.texts[row]),
                    "label": examples.labels[row],
                    "similarity": float(cosines[row]),
                }
                for row in np.argsort(-cosines, kind="stable")[:_NEAREST]
            ]

        known = unit_rows(known)
        return [{"nearest": nearest(known @ vector)} for vector in unit_rows(inputs)]

    @property
    def models(self) -> Models:
        reload = functools.partial(
            sentence_model.reload_sentence_model, prompts=bool(self.model.prompt)
        )
        return {"sentence_model": ModelRef(self.model.id, reload)}

    def stored(self) -> tuple[Fields, Arrays]:
        fields = {"max_length": self.max_length, "takes_pairs": self.takes_pairs}
        return fields | {"prompt": self.model.prompt}, {}

    @classmethod
    def restore(cls, models: Models, fields: Fields, arrays: Arrays) -> Self:
        length, pairs = checked(Recipe, "max_length", fields["max_length"]), fields["takes_pairs"]
        ref, prompt = models["sentence_model"], fields["prompt"]
        model = sentence_model.reload_sentence_model(ref.id, ref.place, prompts=bool(prompt))
        if model.prompt != prompt:
            raise InputError(f"{ref.id} declares the prompt {model.prompt!r}, but had {prompt!r}.")
        return cls(model=model, max_length=length, takes_pairs=pairs)
