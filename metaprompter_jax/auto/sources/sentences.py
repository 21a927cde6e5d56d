"""A sentence encoder's embedding, which is best at topics and intents."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import softmax

from metaprompter_jax.arguments import Arguments
from metaprompter_jax.auto import views
from metaprompter_jax.auto.repeats import wording
from metaprompter_jax.auto.report import shown
from metaprompter_jax.auto.scope import Evidence
from metaprompter_jax.auto.sources.base import (
    TOKEN_COST,
    Block,
    Classes,
    Lesson,
    Reading,
    Reasons,
    Source,
)
from metaprompter_jax.auto.views import Inputs, Labels, LinearFit, Prior, View, unit_rows
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.errors import InputError
from metaprompter_jax.features.cache import through
from metaprompter_jax.features.forward import collect
from metaprompter_jax.methods.similarity import unit
from metaprompter_jax.models import sentence_model
from metaprompter_jax.models.backbone import ModelId
from metaprompter_jax.models.inference import frozen_jit
from metaprompter_jax.models.references import ModelRef, Models
from metaprompter_jax.runtime.template import Text, halves
from metaprompter_jax.runtime.tokenizer import WINDOW, Tokens
from metaprompter_jax.settings import Recipe, checked
from metaprompter_jax.storage import Arrays, Fields, PathLike
from metaprompter_jax.text.labels import words_for
from metaprompter_jax.text.packing import PackedTexts

_NEAREST = 3
_SAMPLE = 200
_MOST_WINDOWS = 128
_STORED = ("prompt", "max_length", "more_windows", "whole", "takes_pairs", "spread")
# In a sentence, a name lies nearer to its class's texts than it does alone.
_FRAMES = ("This is about {}.", "It was {}.", "{}")
# How sharply a long text's windows are told apart by their cosines with the nearest class.
FOCUS = 20


@frozen_jit
def _read(
    network: sentence_model.SentenceEncoder, packed: PackedTexts
) -> Float[Array, "texts size"]:
    states = network.transformer.all_states(packed)
    middle = network.transformer.middle(states, packed)
    return jnp.concatenate([unit(network.pool(states[-1], packed)), middle], axis=1)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SentenceSource(Source):
    """It reads a text's embedding, the middle layers, and the embedding of a long text's rest.

    A pair is read as the absolute difference of its halves' embeddings, and two cosines.
    """

    ref: ModelRef
    prompt: str
    max_length: int
    more_windows: int = 0
    """Of a text that is longer than `max_length`."""
    whole: bool = True
    """Format 1 has only the embedding, or the difference."""
    landmarks: Float[np.ndarray, "landmarks size"] | None = None
    """The embeddings that the kernel view compares a text with."""
    spread: float = 1.0
    focus: Float[np.ndarray, "size classes"] | None = None
    """The classes' means, if the examples are short. A long text is read where it is like one."""
    leads = True
    explains = ("nearest",)
    role: ClassVar[str] = "sentence_model"
    # On long texts, 256 tokens gain about a point over 128.
    lengths: ClassVar[tuple[int, int]] = (256, 4)

    @classmethod
    def create(cls, arguments: Arguments, example: Text, classes: list[Label]) -> Self | None:
        return cls._of(arguments.sentence_model or arguments.defaults.sentence, arguments, example)

    @classmethod
    def _of(cls, name: PathLike, arguments: Arguments, example: Text) -> Self:
        model = sentence_model.load_sentence_model(name).in_dtype(arguments.dtype)
        length, more = (arguments.max_length, 0) if arguments.max_length else cls.lengths
        if length > (most := model.tokenizer.max_tokens):
            more += math.ceil((length - most) / WINDOW)
        return cls(
            ref=_reference(ModelRef(model.id, dtype=model.dtype), model.prompt).holding(model),
            prompt=model.prompt,
            max_length=length,
            more_windows=min(more, _MOST_WINDOWS),
            takes_pairs=not isinstance(example, str),
        )

    @property
    def model(self) -> sentence_model.SentenceModel:
        return self.ref.model

    def cost(self, texts: Sequence[Text]) -> float:
        return TOKEN_COST * sum(len(own[0].ids) for own in self.windows(texts))

    def read_examples(self, texts: Sequence[Text]) -> Reading:
        blocks, cuts = self._read(texts, None)
        return Reading(np.hstack(blocks), cuts)

    def read(self, texts: Sequence[Text]) -> Reading:
        blocks, cuts = self._read(texts, self.focus)
        return Reading(np.hstack([*blocks, self.kernel(blocks[0])]), cuts)

    def as_inputs(self, features: Inputs) -> Float[np.ndarray, "examples inputs"]:
        return np.hstack([features, self.kernel(features)])

    @property
    def blocks(self) -> list[Block]:
        size = self.model.network.size
        middle = Block(slice(size, size + self._extra_size), 0.3)
        return [Block(slice(size), is_standardised=False), *[middle] * self.whole]

    def typical(self, features: Inputs) -> Float[np.ndarray, " inputs"]:
        return super().typical(self.as_inputs(features[:: len(features) // _SAMPLE + 1]))

    def learn(self, features: Inputs, lesson: Lesson) -> tuple[Self, list[View]]:
        size, labels = self.model.network.size, lesson.labels
        x, extra, rest = np.split(features, [size, size + self._extra_size], axis=1)
        if self.takes_pairs:
            return self, self._pair_views(x, extra, lesson)
        names, spread = (
            self._names(lesson.classes),
            views.spread_of(x[labels.distinct]) if self.whole else 1.0,
        )
        means, landmarks = views.class_means(x, labels, names), views.landmark_rows(labels)
        is_long = (rest != x).any(axis=1) if self.whole else np.zeros(0)
        # What long examples have in common may be no more than boilerplate.
        focus = means.weights / spread if is_long.sum() <= len(x) / 5 else None
        learned = dataclasses.replace(self, landmarks=x[landmarks], spread=spread, focus=focus)
        columns, found = features.shape[1] + len(landmarks), []

        def add(key: str, title: str, prior: Prior, fit: LinearFit, start: int = 0) -> None:
            placed = fit.placed(start, columns)
            found.append(View(key, self.title + title, prior, placed, key == "means"))

        add("means", "sentence means", Prior(8 / spread, 2.5 / spread), means)
        if lesson.classes.are_named:
            fit = views.calibrated(x, labels, names)
            add("names", "class names", Prior(7 / spread, 3 / spread), fit)
        if np.ptp(labels.masses):
            add("sizes", "class sizes", Prior(0.3, 0.5), views.class_sizes(x, labels))
        if len(x):
            fit = views.ridge(x, labels, lesson.penalty("ridge", spread))
            add("ridge", "sentence ridge", Prior(4, 2), fit)
            kernel, penalty = learned.kernel(x), lesson.penalty("kernel", 0.1)
            fit = views.kernel_ridge(kernel, kernel[landmarks], labels, penalty)
            add("kernel", "sentence kernel", Prior(3, 2), fit, features.shape[1])
        if len(x) and self.whole:
            fit = views.standardised_ridge(extra, labels, lesson.penalty("middle", 1.0))
            add("middle", "middle layers", Prior(2, 1.5), fit, size)
        if is_long.sum() >= 4:
            fit = views.ridge(rest, labels, lesson.penalty("rest", spread))
            add("rest", "rest of a long text", Prior(1, 3), fit, size + extra.shape[1])
        return learned, found

    def scope(self, features: Inputs, labels: Labels, found: Mapping[str, View]) -> list[Evidence]:
        if self.takes_pairs:
            return []
        evidence = [Evidence.of(8 / self.spread, found["means"].fit, less=1)]
        if "kernel" in found:
            evidence.append(Evidence.of(3, found["kernel"].fit))
        # Texts of no class are many small things, so only the nearest one counts.
        if len(others := [row for row in views.landmark_rows(labels) if not labels.in_scope[row]]):
            fit = views.nearest(features[:, : self.model.network.size], labels, np.array(others))
            evidence.append(Evidence.of(-4 / self.spread, fit, less=1))
        return evidence

    def _pair_views(
        self, difference: Inputs, cosines: Float[np.ndarray, "examples cosines"], lesson: Lesson
    ) -> list[View]:
        size, labels = difference.shape[1] + cosines.shape[1], lesson.labels
        spread = (
            max(np.mean(np.sum(difference**2, axis=1)), views.LEAST_SPREAD) if self.whole else 1.0
        )
        fit = views.ridge(difference, labels, lesson.penalty("difference", spread / 2))
        found = [
            View("difference", f"{self.title}pair difference", Prior(8, 2), fit.placed(0, size))
        ]
        if self.whole:
            fit = views.standardised_ridge(cosines, labels, lesson.penalty("cosines", 1.0))
            fit = fit.placed(difference.shape[1], size)
            found.append(View("cosines", f"{self.title}pair cosines", Prior(1, 1), fit))
        return found

    def _names(self, classes: Classes) -> Float[np.ndarray, "classes size"]:
        size, frames = self.model.network.size, _FRAMES if self.whole else _FRAMES[:1]
        if not classes.are_named:
            return np.zeros((len(classes.labels), size))
        names = (" ".join(own) for own in words_for(classes.labels, classes.words))
        x, _ = self.read_examples([frame.format(name) for name in names for frame in frames])
        return unit_rows(x[:, :size].reshape(-1, len(frames), size).sum(axis=1))

    @property
    def _extra_size(self) -> int:
        return self.whole * (2 if self.takes_pairs else self.model.network.config.hidden)

    def windows(self, texts: Sequence[Text]) -> list[list[Tokens]]:
        """For each half of each text."""
        model, parts = self.model, (half for text in texts for half in halves(text))
        cased = [part.lower() if model.lower_case else part for part in parts]
        return model.tokenizer.windows(cased, self.max_length, self.more_windows)

    def _read(
        self, texts: Sequence[Text], focus: np.ndarray | None
    ) -> tuple[list[Inputs], list[int | None]]:
        """Gives the features as blocks of columns, and the tokens that each text was cut to."""
        windows, network = self.windows(texts), self.model.network
        size, width = network.size, network.size + network.config.hidden

        def encode(own: Sequence[Tokens]) -> Inputs:
            return collect(lambda copy, _, packed: _read(copy, packed), network, own, width)

        model = self.model
        identity = f"sentence source {model.id.weights_sha256} {network.unpooled} {model.dtype}"
        rows = through(self.cache, identity, encode, [x for own in windows for x in own])
        ends, cuts = np.cumsum([0, *map(len, windows)]), [own[0].cut_to for own in windows]
        starts = rows if len(rows) == len(windows) else rows[ends[:-1]]
        rest = starts[:, :size] if starts is rows else starts[:, :size].copy()
        for row in np.flatnonzero(np.diff(ends) > 1):
            own = rows[ends[row] : ends[row + 1]]
            rest[row] = unit_rows(own[1:, :size].sum(axis=0, keepdims=True))[0]
            if focus is not None:
                starts[row] = softmax(FOCUS * (own[:, :size] @ focus).max(axis=1)) @ own
                starts[row, :size] /= np.linalg.norm(starts[row, :size])
        x, middle = np.split(starts, [size], axis=1)
        if not self.takes_pairs:
            return [x, middle, rest] if self.whole else [x], cuts
        either = [first or second for first, second in zip(cuts[::2], cuts[1::2], strict=True)]
        cosines = [np.sum(own[::2] * own[1::2], axis=1) for own in (x, unit_rows(middle))]
        return [np.column_stack([np.abs(x[::2] - x[1::2]), *cosines * self.whole])], either

    def kernel(self, features: Inputs) -> Float[np.ndarray, "examples landmarks"]:
        if self.landmarks is None:
            return features[:, :0]
        # In float64, since a ridge with so small a penalty magnifies rounding.
        cosines = features[:, : self.landmarks.shape[1]] @ self.landmarks.astype(float).T
        return np.exp(2 * (cosines - 1) / self.spread)

    def fault(self, texts: Sequence[Text], features: Inputs) -> str | None:
        rows = np.unique(np.linspace(0, len(texts) - 1, min(len(texts), _SAMPLE)).astype(int))
        parts = [half for row in rows for half in halves(texts[row])]
        ids = [np.concatenate([x.ids[1:-1] for x in own]) for own in self.windows(parts)]
        unknown = sum(
            np.mean(own == self.model.tokenizer.unknown_id) > 0.5 for own in ids if len(own)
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
        return {self.role: self.ref.id.name, f"{self.role}_is_used": is_used}

    def explain(
        self,
        texts: Sequence[Text],
        inputs: Any,
        examples: Examples,
        known: Any,
        decided: list[bool],
    ) -> Reasons:
        if inputs is None:
            return [{} for _ in texts]

        def nearest(cosines: np.ndarray) -> list[dict[str, Any]]:
            return [
                {
                    "text": shown(examples.texts[row]),
                    "label": shown(examples.labels[row]),
                    "similarity": float(cosines[row]),
                }
                for row in np.argsort(-cosines, kind="stable")[:_NEAREST]
            ]

        new, known = (unit_rows(own[:, : self.model.network.size]) for own in (inputs, known))
        return [{"nearest": nearest(known @ vector)} for vector in new]

    @property
    def models(self) -> Models:
        return {self.role: self.ref}

    def stored(self) -> tuple[Fields, Arrays]:
        arrays = {"landmarks": self.landmarks, "focus": self.focus}
        fields = {name: getattr(self, name) for name in _STORED}
        return fields, {name: own for name, own in arrays.items() if own is not None}

    @classmethod
    def restore(cls, models: Models, fields: Fields, arrays: Arrays) -> Self:
        checked(Recipe, "max_length", fields["max_length"])
        if fields["more_windows"] not in range(_MOST_WINDOWS + 1):
            raise ValueError("more_windows")
        ref, own = models[cls.role], {name: fields[name] for name in _STORED}
        learned: dict[str, Any] = {name: arrays.get(name) for name in ("landmarks", "focus")}
        return cls(ref=_reference(ref, own["prompt"]), **own, **learned)


class SecondSentenceSource(SentenceSource):
    """No encoder wins everywhere. The default one here is better at tone and form."""

    role = "second_sentence_model"
    title = "second encoder: "
    lengths = (128, 2)

    @classmethod
    def create(cls, arguments: Arguments, example: Text, classes: list[Label]) -> Self | None:
        # Pairs gain more from the masked model than from the default one.
        is_wanted = isinstance(example, str) or arguments.second_sentence_model is not None
        name = arguments.second_encoder if is_wanted else None
        return None if name is None else cls._of(name, arguments, example)


def _reference(ref: ModelRef, prompt: str) -> ModelRef:
    return dataclasses.replace(ref, reload=functools.partial(_reload, prompt=prompt))


def _reload(recorded: ModelId, place: PathLike | None, prompt: str) -> sentence_model.SentenceModel:
    model = sentence_model.reload_sentence_model(recorded, place, prompts=bool(prompt))
    if model.prompt != prompt:
        raise InputError(f"{recorded} declares the prompt {model.prompt!r}, but had {prompt!r}.")
    return model
