"""P-tuning (Liu et al., 2021): a continuous prompt from a BiLSTM, tuned along with the model."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from metaprompter_jax.comparisons.cloze import Cloze, FittedCloze, cloze_losses, distinct_pieces
from metaprompter_jax.comparisons.patterns import (
    Pattern,
    answer_words,
    chosen_backbone,
    kind_of,
)
from metaprompter_jax.comparisons.pet import EPOCHS
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.ops import lstm_cell
from metaprompter_jax.models.platforms import TunedJit
from metaprompter_jax.models.tuned import TunedModel
from metaprompter_jax.runtime.template import DEFAULT_PAIR_TEMPLATE, DEFAULT_TEMPLATE
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.text.packing import PackedTexts
from metaprompter_jax.training.finetune import Budget, fine_tune_within

_TEMPLATES = {
    "text": DEFAULT_TEMPLATE,
    "pair": DEFAULT_PAIR_TEMPLATE,
    "wic": "{text} {text_pair} {prompt} {word}? {mask}",
}
_LENGTHS = {"text": 3, "pair": 3, "wic": 1}


class Affine(NamedTuple):
    kernel: Float[Any, "inputs outputs"]
    bias: Float[Any, " outputs"]

    @classmethod
    def random(cls, inputs: int, outputs: int, rng: np.random.Generator) -> Self:
        values = rng.uniform(-1, 1, (inputs + 1, outputs)).astype(np.float32) * inputs**-0.5
        return cls(values[1:], values[0])

    def __call__(self, x: Float[Array, " inputs"]) -> Float[Array, " outputs"]:
        return x @ self.kernel + self.bias


def lstm(gates: Affine, inputs: Float[Array, "length size"]) -> Float[Array, "length units"]:
    """Runs an LSTM. `gates` maps [xₜ, hₜ₋₁] to the input, forget, cell and output gates."""
    output = cell = jnp.zeros(len(gates.bias) // 4)
    outputs = []
    for x in inputs:
        output, cell = lstm_cell(gates(jnp.concatenate([x, output])), cell)
        outputs.append(output)
    return jnp.stack(outputs)


class PromptEncoder(NamedTuple):
    """Ties the prompt's vectors to each other. Only its output is kept after training."""

    vectors: Float[Any, "length hidden"]
    layers: list[tuple[Affine, Affine]]
    """Each BiLSTM layer's gates, forwards and backwards."""
    mlp: tuple[Affine, Affine]

    @classmethod
    def random(cls, length: int, hidden: int, rng: np.random.Generator) -> Self:
        def two(inputs: int, outputs: int) -> tuple[Affine, Affine]:
            return Affine.random(inputs, outputs, rng), Affine.random(inputs, outputs, rng)

        units = hidden // 2
        layers = [two(hidden + units, 4 * units) for _ in range(2)]
        return cls(rng.standard_normal((length, hidden), np.float32), layers, two(hidden, hidden))

    def prompt(self) -> Float[Array, "length hidden"]:
        x = self.vectors
        for forwards, backwards in self.layers:
            x = jnp.concatenate([lstm(forwards, x), lstm(backwards, x[::-1])[::-1]], axis=1)
        return jax.vmap(lambda row: self.mlp[1](jax.nn.relu(self.mlp[0](row))))(x)


_prompt = TunedJit(PromptEncoder.prompt)


def fit_p_tuning(arguments: Arguments, examples: Examples, classes: list[Label]) -> FittedCloze:
    """Tunes the prompt's encoder and the model together, on the label words at the mask."""
    pattern, kind = Pattern.of(arguments, examples.texts[0], _TEMPLATES), kind_of(examples.texts[0])
    words = answer_words(classes, "No", "Yes") if kind == "wic" else arguments.label_words
    backbone, rng = chosen_backbone(arguments), np.random.default_rng(arguments.seed)
    encoder, length = backbone.encoder, _LENGTHS[kind]
    budget = Budget.of(arguments, len(examples.texts), encoder.config.hidden, EPOCHS)
    pieces = distinct_pieces(backbone.tokenizer, classes, words)
    tokens = pattern.encode_all(backbone.tokenizer, examples.texts, length)
    start = PromptEncoder.random(length, encoder.config.hidden, rng)
    layers, trained = fine_tune_within(
        budget, encoder, start, _losses, tokens, examples.class_ids, rng, length, pieces
    )
    member = Cloze(TunedModel(backbone, layers), pattern, pieces, np.asarray(_prompt(trained)))
    report = {"method": "p_tuning", **budget._asdict(), "templates": [pattern.template]}
    return FittedCloze([member], [1.0], classes, report)


def _losses(
    encoder: Encoder, head: PromptEncoder, packed: PackedTexts, targets: Any
) -> Float[Array, " texts"]:
    return cloze_losses(encoder, head.prompt(), packed, targets)
