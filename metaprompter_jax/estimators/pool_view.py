"""A meta-trained pool as one of `auto`'s views."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from metaprompter_jax.data.examples import Examples
from metaprompter_jax.estimators.fitted import NO_DISK, Fitted, adapted_pool
from metaprompter_jax.features.presets.base import Prompting, build_prompting
from metaprompter_jax.features.recipes import build_verbalizer, name_texts
from metaprompter_jax.features.tasks import tokenize
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.methods.verbalizers import Support, Verbalizer
from metaprompter_jax.methods.views import Labels
from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.settings import Recipe
from metaprompter_jax.storage import Arrays
from metaprompter_jax.text.labels import WordsByLabel, label_pieces
from metaprompter_jax.text.template import Text
from metaprompter_jax.text.tokenizer import Tokens


@dataclasses.dataclass(frozen=True, eq=False)
class PoolView:
    """The adapted pool has seen every example, so leave-one-out uses the pool as it was."""

    backbone: Backbone
    recipe: Recipe
    start: PromptPool
    adapted: PromptPool

    def prompting(self) -> Prompting:
        return build_prompting(self.backbone, self.recipe, NO_DISK)

    def adapted_to(self, examples: Examples, words: WordsByLabel | None) -> Self:
        names = name_texts(self.recipe, examples.classes, words)
        tokens = [self.tokens(text) for text in (*examples.texts, *names)]
        class_ids = np.append(examples.class_ids, np.arange(len(names)))
        pieces = label_pieces(self.backbone.tokenizer, examples.classes, words)
        pool = adapted_pool(
            self.backbone, self.recipe, self.start, tokens, class_ids, pieces, self.prompting()
        )
        return dataclasses.replace(self, adapted=pool)

    def tokens(self, text: Text) -> Tokens:
        return tokenize(self.backbone.tokenizer, self.recipe, text)

    def encode(
        self, pool: PromptPool, texts: Sequence[Tokens]
    ) -> Float[np.ndarray, "texts hidden"]:
        return self.prompting().encode(pool, texts)

    def read_examples(self, texts: Sequence[Tokens]) -> Arrays:
        return {
            "start": self.encode(self.start, texts),
            "adapted": self.encode(self.adapted, texts),
        }

    def fit(
        self, features: Arrays, labels: Labels, classes: Sequence[Any], words: WordsByLabel | None
    ) -> tuple[Fitted, Float[np.ndarray, "examples classes"]]:
        """What scores new texts, and the checked examples' log-probabilities when held out."""
        names = self.read_examples(
            [self.tokens(x) for x in name_texts(self.recipe, classes, words)]
        )
        start, adapted = (np.concatenate([features[part], names[part]]) for part in names)
        ids = np.append(labels.ids, np.arange(len(names["start"]))).astype(np.int32)
        pieces = label_pieces(self.backbone.tokenizer, classes, words)
        support = Support(
            jnp.asarray(start), jax.nn.one_hot(ids, len(classes)), pieces, self.backbone.encoder
        )
        held_out = np.zeros((len(labels.ids), len(classes)))
        if len(labels.checked):
            verbalizer = build_verbalizer(self.recipe)
            held_out[labels.checked] = _held_out(verbalizer, support, labels.checked)
        scorer = Fitted(self.backbone, self.recipe, self.adapted, [*classes], pieces, adapted, ids)
        return scorer, held_out


@functools.partial(jax.jit, static_argnums=0)
def _held_out(
    verbalizer: Verbalizer, support: Support, rows: Int[Array, " checked"]
) -> Float[Array, "checked classes"]:
    def without(row: Array) -> Array:
        state = verbalizer.fit(support._replace(targets=support.targets.at[row].set(0)))
        return verbalizer.log_probs(state, support.features[row][None])[0]

    return jax.lax.map(without, rows, batch_size=32)
