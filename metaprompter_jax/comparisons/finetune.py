"""Plain fine-tuning: a new linear layer on the first token, trained with the model's layers."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from metaprompter_jax.comparisons.patterns import (
    MAX_LENGTH,
    around_targets,
    chosen_backbone,
    kind_of,
)
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.errors import InputError, check_choice
from metaprompter_jax.features.forward import collect
from metaprompter_jax.methods.logistic import Logistic
from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.platforms import TunedJit
from metaprompter_jax.models.references import ModelRef, Models
from metaprompter_jax.models.tuned import TunedModel
from metaprompter_jax.runtime.tokenizer import Tokenizer, Tokens, report_cuts
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.storage.folders import Arrays, Fields, group, grouped
from metaprompter_jax.text.packing import PackedTexts
from metaprompter_jax.text.usages import WordPair
from metaprompter_jax.training.finetune import Budget, fine_tune_within

# A new head starts from nothing, so it needs more than label words do.
EPOCHS = 15


@dataclasses.dataclass(frozen=True, eq=False)
class FittedHead:
    model: TunedModel
    head: Logistic
    kind: str
    max_length: int
    classes: list[Label]
    report: Fields

    @classmethod
    def fit(cls, arguments: Arguments, examples: Examples, classes: list[Label]) -> Self:
        if arguments.template is not None:
            raise InputError(f"method='finetune' cannot use template={arguments.template!r}.")
        backbone = chosen_backbone(arguments)
        budget = Budget.of(arguments, len(examples.texts), backbone.encoder.config.hidden, EPOCHS)
        targets = examples.class_ids[:, None] == np.arange(len(classes))[None]
        report = {"method": "finetune", **budget._asdict()}
        return cls.taught(arguments, backbone, budget, examples.texts, targets, classes, report)

    @classmethod
    def taught(
        cls,
        arguments: Arguments,
        backbone: Backbone,
        budget: Budget,
        inputs: Sequence[Any],
        targets: np.ndarray,
        classes: list[Label],
        report: Fields,
        temperature: float = 1.0,
    ) -> Self:
        """Fine-tunes a new head and the model towards `targets`: probabilities at `temperature`."""
        kind, length = kind_of(inputs[0]), arguments.max_length or MAX_LENGTH
        tokens, columns = _encode(backbone.tokenizer, kind, inputs, length)
        rng, encoder = np.random.default_rng(arguments.seed), backbone.encoder
        weights = rng.normal(0, 0.02, (len(classes), columns.shape[1] * encoder.config.hidden))
        head = Logistic(weights.astype(np.float32), np.zeros(len(classes), np.float32))
        wanted = (targets.astype(np.float32), columns)
        layers, head = fine_tune_within(
            budget, encoder, head, head_losses, tokens, wanted, rng, fixed=temperature
        )
        return cls(TunedModel(backbone, layers), head, kind, length, classes, report)

    @property
    def models(self) -> Models:
        return {"model": ModelRef(self.model.backbone.id)}

    @property
    def takes_pairs(self) -> bool:
        return self.kind != "text"

    def probabilities(self, inputs: Sequence[Any]) -> Float[np.ndarray, "inputs classes"]:
        tokens, columns = _encode(self.model.backbone.tokenizer, self.kind, inputs, self.max_length)

        def run(encoder: Encoder, rows: np.ndarray, packed: PackedTexts) -> Array:
            padded = np.pad(columns[rows], ((0, len(packed.grid) - len(rows)), (0, 0)))
            return _frozen_features(encoder, packed, padded)

        features = collect(run, self.model.encoder, tokens, self.head.weights.shape[1])
        return self.head.probabilities(features.astype(float))

    def stored(self) -> tuple[Fields, Arrays]:
        fields = {"kind": self.kind, "max_length": self.max_length, "report": self.report}
        return fields, grouped(layers=self.model.layers, head=self.head._asdict())

    @classmethod
    def restore(cls, models: Models, classes: list[Label], fields: Fields, arrays: Arrays) -> Self:
        check_choice("The saved kind of input", fields["kind"], ("text", "pair", "wic"))
        model = TunedModel(models["model"].model, group(arrays, "layers"))
        head, length = Logistic(**group(arrays, "head")), int(fields["max_length"])
        return cls(model, head, fields["kind"], length, classes, fields["report"])


def head_losses(
    encoder: Encoder, head: Logistic, packed: PackedTexts, targets: Any
) -> Float[Array, " texts"]:
    """Returns -T² Σ q log softmax(z / T), the loss of distillation (Hinton et al., 2015)."""
    (wanted, columns), temperature, key = targets
    logits = _features(encoder, packed, columns, key) @ head.weights.T + head.bias[None]
    return temperature**2 * optax.softmax_cross_entropy(logits / temperature, wanted)


def _features(
    encoder: Encoder,
    packed: PackedTexts,
    columns: Int[Array, "texts places"],
    key: PRNGKeyArray | None = None,
) -> Float[Array, "texts features"]:
    """Returns the last layer at those places of each text, side by side."""
    if columns.shape[1] == 1:  # The last layer then works on that token alone.
        return encoder.mask_states(packed, None, key)
    rows = jnp.take_along_axis(packed.grid, columns, axis=1)
    return jnp.take(encoder(packed, None, key), rows, axis=0, mode="clip").reshape(len(rows), -1)


_frozen_features = TunedJit(_features)


def _encode(
    tokenizer: Tokenizer, kind: str, inputs: Sequence[Any], max_length: int
) -> tuple[list[Tokens], Int[np.ndarray, "inputs places"]]:
    """Tokenizes inputs, with the places that the head reads: the start, and any target words."""
    if len(inputs) and kind_of(inputs[0]) != kind:
        wanted = "single texts" if kind == "text" else "pairs of texts"
        raise InputError(f"This classifier takes {wanted}.")
    if kind == "wic":
        encode = functools.partial(_encode_word_pair, tokenizer, max_length)
        tokens = [around_targets(pair, encode) for pair in inputs]
    else:
        plain: Any = tokenizer.plain if kind == "text" else tokenizer.plain_pair
        tokens = [plain(given, max_length) for given in inputs]
    report_cuts(tokens)
    places = np.array([(0, row.mask_at, row.prompt_at) for row in tokens], np.int32).reshape(-1, 3)
    return tokens, places if kind == "wic" else places[:, :1]


def _encode_word_pair(tokenizer: Tokenizer, max_length: int, pair: WordPair) -> Tokens:
    """Tokenizes both sentences. The places of the mask and the prompt mark the word in each."""
    ids, starts = [tokenizer.start_id], []
    for before, target, after in pair:
        ids += tokenizer.pieces(before.strip())
        starts.append(len(ids))
        space = " " if before[-1:].isspace() else ""
        ids += [*tokenizer.pieces(space + target + after.rstrip()), tokenizer.end_id]
    limit = min(max_length, tokenizer.max_tokens - 3)
    return Tokens(
        np.array(ids, np.int32), starts[0], starts[1], limit if len(ids) > limit + 3 else None
    )
