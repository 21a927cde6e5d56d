"""A meta-trained prompt pool, adapted to the examples. It takes the plain mask's place."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from metaprompter_jax.auto.sources.base import FeatureBatch, Query, Reasons, Source, TrainingSet
from metaprompter_jax.auto.sources.mask import MaskSource, masked_start
from metaprompter_jax.auto.views import Inputs, LinearFit, Prior, View
from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.features.presets.base import Preset
from metaprompter_jax.features.tasks import tokenize
from metaprompter_jax.features.verbalizer_factory import name_texts
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.methods.verbalizers import Support, Verbalizer
from metaprompter_jax.models.backbone import Backbone
from metaprompter_jax.models.platforms import TunedJit
from metaprompter_jax.models.references import ModelRef, Models
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.settings.meta_training import Recipe
from metaprompter_jax.storage.folders import Arrays, Fields, group, grouped
from metaprompter_jax.text.labels import WordsByLabel, label_pieces
from metaprompter_jax.training.adaptation import VerbalizerHead, adapted_pool, with_names
from metaprompter_jax.training.pools import build_preset, restore_pool, stored_pool


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PoolSource(Source):
    """The adapted pool has seen every example, so leave-one-out uses the pool as it was."""

    backbone: Backbone
    recipe: Recipe
    start: PromptPool
    pool: PromptPool
    head: Any = None
    """A `VerbalizerHead`, once it has learned."""
    discount = 0.5
    explains = MaskSource.explains

    @classmethod
    def create(cls, arguments: Arguments, example: Text, classes: list[Label]) -> Self | None:
        if arguments.pool is None:
            return None
        backbone, recipe, pool = masked_start(arguments, example, classes)
        return pool and cls(backbone=backbone, recipe=recipe, start=pool, pool=pool)

    def adapted(self, examples: Examples, words: WordsByLabel | None) -> Self:
        support = with_names(examples, self.recipe, words)
        pieces = label_pieces(self.backbone.tokenizer, examples.classes, words)
        tokens = self._tokens(support.texts)
        pool = adapted_pool(self._preset(), self.start, tokens, support.class_ids, pieces)
        return dataclasses.replace(self, pool=pool)

    def read_examples(self, texts: Sequence[Text]) -> FeatureBatch:
        """Returns the features at the mask under the starting pool, then under the adapted one."""
        tokens, preset = self._tokens(texts), self._preset()
        both = [preset.encode(pool, tokens) for pool in (self.start, self.pool)]
        return FeatureBatch(np.concatenate(both, axis=1), [text.cut_to for text in tokens])

    def read(self, texts: Sequence[Text]) -> FeatureBatch:
        """Returns the verbalizer's log-probabilities."""
        tokens = self._tokens(texts)
        chances = self.head.probabilities(self._preset().encode(self.pool, tokens))
        return FeatureBatch(np.log(np.maximum(chances, 1e-30)), [text.cut_to for text in tokens])

    def learn(self, features: Inputs, training_set: TrainingSet) -> tuple[Self, list[View]]:
        labels = training_set.labels
        # A verbalizer needs an example of each class. The others get the mean score.
        present, ids = np.unique(labels.ids, return_inverse=True)
        known = [training_set.classes[i] for i in present]
        if names := name_texts(self.recipe, known, training_set.words):
            features = np.concatenate([features, self.read_examples(names).features])
        before, after = np.split(features, 2, axis=1)
        ids = np.append(ids, np.arange(len(names))).astype(np.int32)
        pieces = label_pieces(self.backbone.tokenizer, known, training_set.words)
        head = VerbalizerHead(self.backbone, self.recipe, pieces, after, ids)
        held_out = np.zeros((len(labels.checked), len(known)))
        if len(labels.checked):
            groups = np.append(labels.groups, np.full(len(names), -1))
            held_out[:] = _held_out(head.verbalizer, head.support(before), groups, labels.checked)
        weights = np.eye(labels.classes)[present] + (labels.sizes == 0) / len(known)
        fit = LinearFit(weights, np.zeros(labels.classes), held_out @ weights)
        view = View("verbalizer", "prompt pool", Prior(0.35, 0.1), fit)
        return dataclasses.replace(self, head=head), [view]

    def typical(self, features: Inputs) -> Float[np.ndarray, " inputs"]:
        return np.zeros(len(self.head.label_pieces.ids))

    def describe(self, is_used: bool) -> dict[str, Any]:
        return self._unprompted().describe(is_used)

    def explain(self, query: Query) -> Reasons:
        return self._unprompted().explain(query)

    @property
    def models(self) -> Models:
        return {"model": ModelRef(self.backbone.id, dtype=self.backbone.dtype)}

    def stored(self) -> tuple[Fields, Arrays]:
        recipe, arrays = self.head.stored()
        start, pool = (stored_pool(pool, self.recipe) for pool in (self.start, self.pool))
        return recipe, grouped(head=arrays, start=start, pool=pool)

    @classmethod
    def restore(cls, models: Models, fields: Fields, arrays: Arrays) -> Self:
        head = VerbalizerHead.restore(models["model"].model, fields, group(arrays, "head"))
        start, pool = (restore_pool(group(arrays, name), head.recipe) for name in ("start", "pool"))
        return cls(backbone=head.backbone, recipe=head.recipe, start=start, pool=pool, head=head)

    def _preset(self) -> Preset:
        return build_preset(self.backbone, self.recipe, self.cache)

    def _tokens(self, texts: Sequence[Text]) -> list[Tokens]:
        return tokenize(self.backbone.tokenizer, self.recipe, texts)

    def _unprompted(self) -> MaskSource:
        template, length = self.recipe.template, self.recipe.max_length
        return MaskSource(ref=self.models["model"], template=template, max_length=length)


@functools.partial(TunedJit, static_argnums=0)
def _held_out(
    verbalizer: Verbalizer,
    support: Support,
    groups: Int[Array, " texts"],
    rows: Int[Array, " checked"],
) -> Float[Array, "checked classes"]:
    """Scores each of those rows by a verbalizer that was fitted without its group."""

    def without(row: Array) -> Array:
        stays = (groups != groups[row])[:, None]
        state = verbalizer.fit(support._replace(targets=stays * support.targets))
        return verbalizer.log_probs(state, support.features[row][None])[0]

    return jax.lax.map(without, rows, batch_size=32)
