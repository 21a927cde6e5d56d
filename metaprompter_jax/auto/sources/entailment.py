"""An entailment model's verdicts, which are best at pairs, and at tone with a neutral class."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from metaprompter_jax.auto import views
from metaprompter_jax.auto.sources.base import (
    Coefficients,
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
from metaprompter_jax.errors import notify
from metaprompter_jax.export.parts import ExportPart
from metaprompter_jax.features.cache import cached
from metaprompter_jax.features.forward import collect
from metaprompter_jax.models.cross_encoder import VERDICTS, CrossEncoder
from metaprompter_jax.models.entailment_model import (
    EntailmentModel,
    load_entailment_model,
    reload_entailment_model,
)
from metaprompter_jax.models.inference import frozen_jit
from metaprompter_jax.models.references import ModelRef, Models
from metaprompter_jax.runtime.questions import Questions
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.runtime.texts import well_formed
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.settings.declaration import checked
from metaprompter_jax.settings.meta_training import Recipe
from metaprompter_jax.storage.folders import Arrays, Fields, PathLike
from metaprompter_jax.text.labels import words_for

WORDINGS = ("This is {}.", "This text is about {}.")
_MAX_LENGTH = 80  # Of a text with its hypothesis. The sentence encoders read further.
_MAX_PAIR_LENGTH = 160
# Each costs a pass. Three take the default model about as long as two sentence encoders do.
_MOST_HYPOTHESES = 3
_MOST_CLASSES = 5  # With more, three hypotheses say too little.
_MOST_CLASSES_IF_NAMED = 20  # The trial still asks about every class.
# The log loss for each example, about that at 90% accuracy, below which it is not tried.
_LEAST_LOSS = 0.25
_BASE_FLOPS = 1.7e8  # Of a token in a base-sized model.
# From a hypothesis's logits to that of entailment, less that of contradiction.
_MARGIN = np.array([[1.0], [0.0], [-1.0]])

_judge = frozen_jit(CrossEncoder.judge)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class EntailmentSource(Source):
    """It reads a text's logits under each hypothesis, or a pair's logits and the state below."""

    place: PathLike
    """The model's name or folder. It is loaded for a trial, and not before."""
    questions: Questions
    dtype: str = "float32"
    is_named: bool = False
    """Whether the user chose the model, which is then tried in every fit that it could serve."""
    ref: ModelRef | None = None
    subjects: Sequence[Label] = ()
    """The class that each hypothesis names."""
    is_consultant = True
    discount = 0.8
    explains = ("hypotheses",)
    title = "entailment: "

    @classmethod
    def create(cls, arguments: Arguments, example: Text, classes: list[Label]) -> Self | None:
        takes_pairs = not isinstance(example, str)
        if (place := arguments.entailment_model_for(takes_pairs)) is None:
            return None
        length = arguments.max_length or (_MAX_PAIR_LENGTH if takes_pairs else _MAX_LENGTH)
        return cls(
            place=place,
            questions=Questions(max_length=length),
            dtype=arguments.dtype,
            is_named=arguments.entailment_model is not None,
            takes_pairs=takes_pairs,
        )

    @property
    def model(self) -> EntailmentModel:
        assert self.ref is not None
        return self.ref.model

    def variants(self, trial: TrainingSet, whole: TrainingSet, loss: float) -> Iterator[Self]:
        """Yields itself for each order of a pair's halves, or for each wording of the names."""
        most = _MOST_CLASSES_IF_NAMED if self.is_named else _MOST_CLASSES
        can_ask = self.takes_pairs or (whole.are_named and len(whole.classes) <= most)
        if self.is_named and not can_ask:
            notify(
                f"Fitting without {os.fspath(self.place)}. It needs pairs, or up to {most} classes "
                "with names or label_words."
            )
        if not (can_ask and (self.is_named or loss > _LEAST_LOSS)):
            return
        model = self.ref.model if self.ref else load_entailment_model(self.place)
        model = model.in_dtype(self.dtype)
        ref = ModelRef(model.id, reload_entailment_model, dtype=model.dtype).holding(model)
        loaded = dataclasses.replace(self, ref=ref)
        if self.takes_pairs:
            yield from (loaded._asking((), is_reversed=order) for order in (False, True))
            return
        names = list(map(" ".join, words_for(whole.classes, whole.words)))
        for hypotheses in dict.fromkeys(_hypotheses(names, wording) for wording in WORDINGS):
            every = loaded._asking(whole.classes, hypotheses=hypotheses)
            if len(hypotheses) > _MOST_HYPOTHESES and len(trial.labels.checked):
                kept = _most_telling(_margins(every.read(trial.texts).features), trial.labels)
                subjects = [whole.classes[place] for place in kept]
                every = loaded._asking(subjects, hypotheses=[hypotheses[place] for place in kept])
            yield every

    def _asking(self, subjects: Sequence[Label], **questions: Any) -> Self:
        asked = self.questions._replace(separators=self.model.network.separators, **questions)
        return dataclasses.replace(self, subjects=subjects, questions=asked)

    def cost(self, texts: Sequence[Text]) -> float:
        config = self.model.network.config
        return token_cost(self._tokens(texts)) * config.layers * config.dense_flops / _BASE_FLOPS

    def read(self, texts: Sequence[Text]) -> FeatureBatch:
        model, tokens, passes = self.model, self._tokens(texts), self.questions.passes
        width = len(VERDICTS) + model.network.config.hidden

        def encode(unread: Sequence[Tokens]) -> Inputs:
            return collect(lambda copy, _, batch: _judge(copy, batch), model.network, unread, width)

        identity = f"entailment source {model.id.weights_sha256} {model.dtype}"
        vectors = cached(self.cache, identity, encode, tokens)
        columns = [
            *model.verdict_columns,
            *(range(len(VERDICTS), width) if self.takes_pairs else ()),
        ]
        features = vectors[:, columns].reshape(len(texts), passes * len(columns))
        return FeatureBatch(features, [text.cut_to for text in tokens[::passes]])

    def learn(self, features: Inputs, training_set: TrainingSet) -> tuple[Self, list[View]]:
        labels, penalty, offered = training_set.labels, training_set.penalty, []

        def add(key: str, title: str, prior: Prior, fit: LinearFit) -> None:
            offered.append(View(key, self.title + title, prior, fit.placed(0, features.shape[1])))

        if self.takes_pairs:
            logits, states = np.split(features, [len(VERDICTS)], axis=1)
            fit = views.standardised_ridge(logits, labels, penalty("verdicts", 1.0))
            add("verdicts", "verdicts", Prior(3, 2), fit)
            fit = views.standardised_ridge(states, labels, penalty("states", 0.5))
            add("states", "states", Prior(3, 2), fit.placed(len(VERDICTS), features.shape[1]))
            return self, offered
        to_margins = np.kron(np.eye(len(self.subjects)), _MARGIN)
        named = np.array([[x == label for x in self.subjects] for label in training_set.classes])
        fit = views.calibrated(features, labels, named @ to_margins.T)
        add("names", "class names", Prior(0.15, 0.2), fit)
        if len(features):
            # It learns what a class that nothing entails, such as "neutral", looks like.
            fit = views.standardised_ridge(_margins(features), labels, penalty("ridge", 1.0))
            add("ridge", "ridge", Prior(2, 1.5), fit._replace(weights=to_margins @ fit.weights))
        return self, offered

    def exported(self, weights: Coefficients, is_read: IsRead, int8: bool) -> ExportPart:
        from metaprompter_jax.export.cross_encoders import verdict_graph

        return ExportPart(
            reader="entailment",
            weights=weights,
            settings={"questions": self.questions._asdict()},
            tokenizer=self.model.tokenizer,
            graph=verdict_graph(self.model, with_states=self.takes_pairs, int8=int8),
        )

    def describe(self, is_used: bool) -> dict[str, Any]:
        assert self.ref is not None
        return {
            "entailment_model": self.ref.id.name,
            "entailment_model_is_used": is_used,
            "hypotheses": list(self.questions.hypotheses),
        }

    def explain(self, query: Query) -> Reasons:
        if query.inputs is None:
            return [{"hypotheses": []} for _ in query.texts]
        passes = self.questions.passes
        logits = query.inputs[:, : passes * len(VERDICTS)].reshape(-1, passes, len(VERDICTS))
        return [
            {
                "hypotheses": [
                    {"hypothesis": hypothesis, **dict(zip(VERDICTS, chances, strict=True))}
                    for (_, hypothesis), chances in zip(
                        self.questions.about(text), row, strict=True
                    )
                ]
            }
            for text, row in zip(query.texts, softmax(logits, axis=2).tolist(), strict=True)
        ]

    @property
    def models(self) -> Models:
        return {"entailment_model": self.ref} if self.ref else {}

    def stored(self) -> tuple[Fields, Arrays]:
        return {"questions": self.questions._asdict(), "subjects": list(self.subjects)}, {}

    @classmethod
    def restore(cls, models: Models, fields: Fields, arrays: Arrays) -> Self:
        ref, questions = models["entailment_model"], Questions(**fields["questions"])
        checked(Recipe, "max_length", questions.max_length)
        hypotheses, subjects = list(map(well_formed, questions.hypotheses)), fields["subjects"]
        if len(hypotheses) != len(subjects) or questions.separators not in (1, 2):
            raise ValueError("questions")
        return cls(
            place=ref.id.name,
            questions=questions._replace(hypotheses=hypotheses),
            dtype=ref.dtype,
            ref=ref,
            subjects=subjects,
            takes_pairs=not hypotheses,
        )

    def _tokens(self, texts: Sequence[Text]) -> list[Tokens]:
        return self.questions.tokens(self.model.tokenizer, texts)


def _hypotheses(names: Sequence[str], wording: str) -> tuple[str, ...]:
    """Puts each name in a sentence. A description that is a sentence already stays as it is."""
    return tuple(name if name.endswith((".", "!", "?")) else wording.format(name) for name in names)


def _margins(logits: Inputs) -> Float[np.ndarray, "examples hypotheses"]:
    return (logits.reshape(len(logits), -1, len(VERDICTS)) @ _MARGIN)[:, :, 0]


def _most_telling(
    margins: Float[np.ndarray, "examples hypotheses"], labels: EncodedLabels
) -> list[int]:
    """Picks the hypotheses whose margins have most of their variance between the classes."""
    standard = (margins - margins.mean(axis=0)) / (margins.std(axis=0) + 1e-9)
    between = (np.square(labels.sums(standard)) / np.maximum(labels.masses, 1e-9)[:, None]).sum(0)
    return sorted(np.argsort(-between, kind="stable")[:_MOST_HYPOTHESES].tolist())
