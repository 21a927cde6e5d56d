"""A sentence encoder's embedding, which is best at topics and intents."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from metaprompter_jax.auto import views
from metaprompter_jax.auto.repeats import wording
from metaprompter_jax.auto.report import as_json
from metaprompter_jax.auto.scope import Evidence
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
from metaprompter_jax.auto.views import EncodedLabels, Inputs, LinearFit, Prior, View
from metaprompter_jax.data.examples import Label
from metaprompter_jax.errors import InputError
from metaprompter_jax.export.parts import ExportPart
from metaprompter_jax.features.cache import FeatureCache, cached
from metaprompter_jax.features.forward import collect
from metaprompter_jax.methods.similarity import unit
from metaprompter_jax.models import sentence_model
from metaprompter_jax.models.backbone import ModelId
from metaprompter_jax.models.inference import frozen_jit
from metaprompter_jax.models.references import ModelRef, Models
from metaprompter_jax.runtime.embeddings import (
    gaussian_kernel,
    pair_features,
    text_features,
    unit_rows,
)
from metaprompter_jax.runtime.template import Text, halves
from metaprompter_jax.runtime.tokenizer import WINDOW, Tokens
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.settings.declaration import checked
from metaprompter_jax.settings.meta_training import Recipe
from metaprompter_jax.storage.folders import Arrays, Fields, PathLike
from metaprompter_jax.text.labels import words_for
from metaprompter_jax.text.packing import PackedTexts

_NEAREST = 3  # The examples that an explanation shows.
_SAMPLE = 200  # Examples enough for a mean, or to see a fault.
_MOST_WINDOWS = 128  # Bounds the work that one text can cause.
_STORED = ("prompt", "max_length", "more_windows", "takes_pairs", "spread", "holds_single_texts")
# In a sentence, a name lies nearer to its class's texts than it does alone.
_FRAMES = ("This is about {}.", "It was {}.", "This text expresses {}.", "{}")
# Where there are no examples, these show how far apart an encoder puts its texts.
_UNRELATED = (
    "Where is my order?",
    "Shares rose after the company reported higher profits.",
    "The team won its third match of the season.",
    "Boil the pasta for ten minutes.",
)
# How sharply a long text's windows are told apart by their cosines with the nearest class.
FOCUS = 20
# A fit reads the classes' names for its trial, then for all examples, and again for any more.
_NAMES = FeatureCache(most_bytes=5e7)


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
    embedding_only: bool = False
    """Whether it reads only the embedding, or a pair's difference, as a student does."""
    landmarks: Float[np.ndarray, "landmarks size"] | None = None
    """What the kernel view compares a text's embedding with."""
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
        return token_cost(text[0] for text in self.windows(texts))

    def read_examples(self, texts: Sequence[Text]) -> FeatureBatch:
        blocks, cuts = self._read(texts, None)
        return FeatureBatch(np.hstack(blocks), cuts)

    def read(self, texts: Sequence[Text]) -> FeatureBatch:
        blocks, cuts = self._read(texts, self.focus)
        return FeatureBatch(np.hstack([*blocks, self.kernel(blocks[0])]), cuts)

    def as_inputs(self, features: Inputs) -> Float[np.ndarray, "examples inputs"]:
        return np.hstack([features, self.kernel(features)])

    @property
    def blocks(self) -> list[ColumnGroup]:
        size, hidden = self.model.network.size, self.model.network.config.hidden
        middle = ColumnGroup(slice(size, size + (2 if self.takes_pairs else hidden)), 0.3)
        return [ColumnGroup(slice(size), is_standardised=False), middle]

    def typical(self, features: Inputs) -> Float[np.ndarray, " inputs"]:
        return super().typical(self.as_inputs(features[:: len(features) // _SAMPLE + 1]))

    def learn(self, features: Inputs, training_set: TrainingSet) -> tuple[Self, list[View]]:
        size, labels = self.model.network.size, training_set.labels
        if self.takes_pairs:
            return self, self._pair_views(features, training_set)
        x, middle, rest = np.split(features, [size, features.shape[1] - size], axis=1)
        names, spread = self._names(training_set), self._spread(x[labels.distinct])
        means, is_long = views.class_means(x, labels, names), (rest != x).any(axis=1)
        # What long examples have in common may be no more than boilerplate.
        focus = means.weights / spread if is_long.sum() <= len(x) / 5 else None
        landmarks = views.neighbour_means(x[views.landmark_rows(labels, views.NEIGHBOURS)])
        learned = dataclasses.replace(
            self, spread=spread, focus=focus, landmarks=landmarks, holds_single_texts=False
        )
        kernel, offered = learned.kernel(x), []

        def add(key: str, title: str, prior: Prior, fit: LinearFit, start: int = 0) -> None:
            placed = fit.placed(start, features.shape[1] + kernel.shape[1])
            is_means = key == "means"
            offered.append(View(key, self.title + title, prior, placed, tells_novelty=is_means))

        add("means", "sentence means", Prior(8 / spread, 2.5 / spread), means)
        if training_set.are_named:
            fit = views.calibrated(x, labels, names)
            add("names", "class names", Prior(7 / spread, 3 / spread), fit)
        if np.ptp(labels.masses):
            add("sizes", "class sizes", Prior(0.3, 0.5), views.class_sizes(x, labels))
        if not len(x):
            return learned, offered
        fit = views.ridge(x, labels, training_set.penalty("ridge", spread))
        add("ridge", "sentence ridge", Prior(4, 2), fit)
        if kernel.size:
            among = learned.kernel(np.asarray(learned.landmarks))
            fit = views.kernel_ridge(kernel, among, labels, training_set.penalty("kernel", 0.1))
            add("kernel", "sentence kernel", Prior(3, 2), fit, start=features.shape[1])
        fit = views.standardised_ridge(middle, labels, training_set.penalty("middle", 1.0))
        add("middle", "middle layers", Prior(2, 1.5), fit, start=size)
        if is_long.sum() >= 4:
            fit = views.ridge(rest, labels, training_set.penalty("rest", spread))
            add("rest", "rest of a long text", Prior(1, 3), fit, start=size + middle.shape[1])
        return learned, offered

    def scope(
        self, features: Inputs, labels: EncodedLabels, offered: Mapping[str, View]
    ) -> list[Evidence]:
        if self.takes_pairs:
            return []
        evidence = [Evidence.of(8 / self.spread, offered["means"].fit, offset=1)]
        if "kernel" in offered:
            evidence.append(Evidence.of(3, offered["kernel"].fit))
        # Texts of no class are many small things, so only the nearest few count.
        rows = views.landmark_rows(labels, views.NEIGHBOURS)
        if len(others := rows[~labels.in_scope[rows]]) >= views.NEIGHBOURS:
            fit = views.nearest(features[:, : self.model.network.size], labels, others)
            evidence.append(Evidence.of(-4 / self.spread, fit, offset=1))
        return evidence

    def _pair_views(self, features: Inputs, training_set: TrainingSet) -> list[View]:
        difference, cosines = np.split(features, [self.model.network.size], axis=1)
        size, labels, penalty = features.shape[1], training_set.labels, training_set.penalty
        spread = max(np.mean(np.sum(difference**2, axis=1)), views.LEAST_SPREAD)
        by_difference = views.ridge(difference, labels, penalty("difference", spread / 2))
        by_cosines = views.standardised_ridge(cosines, labels, penalty("cosines", 1.0))
        by_cosines, title = by_cosines.placed(difference.shape[1], size), f"{self.title}pair"
        return [
            View("difference", f"{title} difference", Prior(8, 2), by_difference.placed(0, size)),
            View("cosines", f"{title} cosines", Prior(1, 1), by_cosines),
        ]

    def _spread(self, embeddings: Inputs) -> float:
        if len(embeddings) >= 2:
            return views.spread_of(embeddings)
        unrelated = self.read_examples(_UNRELATED).features[:, : self.model.network.size]
        return min(views.spread_of(unrelated), 1.0)

    def _names(self, training_set: TrainingSet) -> Float[np.ndarray, "classes size"]:
        """Embeds each class's name, as the mean over a few sentences. A code gets zeros."""
        size = self.model.network.size
        if not training_set.are_named:
            return np.zeros((len(training_set.classes), size))
        names = map(" ".join, words_for(training_set.classes, training_set.words))
        reader = dataclasses.replace(self, cache=self.cache or _NAMES)
        x, _ = reader.read_examples([frame.format(name) for name in names for frame in _FRAMES])
        return unit_rows(x[:, :size].reshape(-1, len(_FRAMES), size).sum(axis=1))

    def windows(self, texts: Sequence[Text]) -> list[list[Tokens]]:
        """Cuts each half of each text into windows."""
        model, parts = self.model, [half for text in texts for half in halves(text)]
        return model.tokenizer.windows(parts, self.max_length, self.more_windows, model.lower_case)

    def _read(
        self, texts: Sequence[Text], focus: np.ndarray | None
    ) -> tuple[list[Inputs], list[int | None]]:
        """Gives the features as blocks of columns, and the tokens that each text was cut to."""
        windows, model, network = self.windows(texts), self.model, self.model.network
        size, width = network.size, network.size + network.config.hidden

        def encode(unread: Sequence[Tokens]) -> Inputs:
            return collect(lambda copy, _, packed: _read(copy, packed), network, unread, width)

        identity = f"sentence source {model.id.weights_sha256} {network.unpooled} {model.dtype}"
        vectors = cached(self.cache, identity, encode, [x for text in windows for x in text])
        x, middle, rest = text_features(
            vectors[:, :size] if self.embedding_only else vectors,
            window_counts=list(map(len, windows)),
            size=size,
            focus=None if focus is None else FOCUS * focus,
        )
        cuts = [text[0].cut_to for text in windows]
        if not self.takes_pairs:
            return [x] if self.embedding_only else [x, middle, rest], cuts
        either = [first or second for first, second in zip(cuts[::2], cuts[1::2], strict=True)]
        return [pair_features(x, middle)], either

    def kernel(self, features: Inputs) -> Float[np.ndarray, "examples landmarks"]:
        """Returns the Gaussian kernel of each text's embedding with each landmark."""
        if self.landmarks is None:
            return features[:, :0]
        # In float64, since a ridge with so small a penalty magnifies rounding.
        landmarks = self.landmarks.astype(float)
        return gaussian_kernel(features[:, : landmarks.shape[1]], landmarks, self.spread)

    def exported(self, weights: Coefficients, is_read: IsRead, int8: bool) -> ExportPart:
        from metaprompter_jax.export.networks import sentence_graph

        network, tokenizer = self.model.network, self.model.tokenizer
        columns, arrays = np.arange(len(weights)), {}
        has_middle, has_rest = not self.embedding_only, False
        if not self.takes_pairs:
            sizes = [0, 0] if self.embedding_only else [network.config.hidden, network.size]
            first, *later = np.split(columns, np.cumsum([network.size, *sizes]))
            has_middle, has_rest, has_kernel = kept = [bool(is_read[x].any()) for x in later]
            columns = np.concatenate([first, *itertools.compress(later, kept)])
            if has_kernel and self.landmarks is not None:
                arrays["landmarks"] = self.landmarks
        if self.focus is not None:
            arrays["focus"] = FOCUS * self.focus
        settings = {
            "size": network.size,
            "lower_case": self.model.lower_case,
            "max_length": self.max_length,
            "more_windows": self.more_windows if has_rest or "focus" in arrays else 0,
            "rest": has_rest,
            "spread": self.spread,
        }
        return ExportPart(
            reader="sentence",
            weights=weights[columns],
            columns=columns,
            settings=settings,
            arrays=arrays,
            tokenizer=tokenizer,
            graph=sentence_graph(network, tokenizer, middle=has_middle, int8=int8),
        )

    def fault(self, texts: Sequence[Text], features: Inputs) -> str | None:
        rows = np.unique(np.linspace(0, len(texts) - 1, min(len(texts), _SAMPLE)).astype(int))
        parts = [half for row in rows for half in halves(texts[row])]
        ids = [np.concatenate([x.ids[1:-1] for x in part]) for part in self.windows(parts)]
        unknown = sum(np.mean(x == self.model.tokenizer.unknown_id) > 0.5 for x in ids if len(x))
        name = f"The sentence encoder, {self.model.id.name},"
        if unknown > len(parts) / 2:
            return (
                f"{name} has no tokens for most of these texts' characters. Use "
                'language="multilingual" (--language=multilingual), or another sentence_model.'
            )
        if len({x.tobytes() for x in ids}) <= len(set(map(wording, parts))) / 2:
            return (
                f"{name} reads most of these texts alike: they differ only in what it ignores, or "
                "past the tokens that it reads. Remove what they all start with."
            )
        return None

    def describe(self, is_used: bool) -> dict[str, Any]:
        return {self.role: self.ref.id.name, f"{self.role}_is_used": is_used}

    def explain(self, query: Query) -> Reasons:
        if query.inputs is None or query.example_features is None:
            return super().explain(query)

        def nearest(cosines: np.ndarray) -> list[dict[str, Any]]:
            return [
                {
                    "text": as_json(query.examples.texts[row]),
                    "label": as_json(query.examples.labels[row]),
                    "similarity": float(cosines[row]),
                }
                for row in np.argsort(-cosines, kind="stable")[:_NEAREST]
            ]

        size = self.model.network.size
        new, known = (unit_rows(x[:, :size]) for x in (query.inputs, query.example_features))
        return [{"nearest": nearest(known @ vector)} for vector in new]

    @property
    def models(self) -> Models:
        return {self.role: self.ref}

    def stored(self) -> tuple[Fields, Arrays]:
        arrays = {"landmarks": self.landmarks, "focus": self.focus}
        fields = {name: getattr(self, name) for name in _STORED}
        return fields, {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def restore(cls, models: Models, fields: Fields, arrays: Arrays) -> Self:
        checked(Recipe, "max_length", fields["max_length"])
        if fields["more_windows"] not in range(_MOST_WINDOWS + 1):
            raise ValueError("more_windows")
        ref, settings = models[cls.role], {name: fields[name] for name in _STORED}
        learned: dict[str, Any] = {name: arrays.get(name) for name in ("landmarks", "focus")}
        return cls(ref=_reference(ref, settings["prompt"]), **settings, **learned)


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
