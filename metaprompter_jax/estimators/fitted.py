"""What a fit with a verbalizer leaves behind, and how it scores new texts."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.errors import InputError
from metaprompter_jax.features.forward import mask_features
from metaprompter_jax.features.presets.base import (
    Prompting,
    build_learner,
    build_prompting,
)
from metaprompter_jax.features.recipes import build_verbalizer, with_verbalizer
from metaprompter_jax.features.tasks import tokenize
from metaprompter_jax.methods.maml import Labelled, Task, inner_step, is_finite
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.methods.verbalizers import Features, Support, Verbalizer
from metaprompter_jax.models.backbone import Backbone, check_not_forked
from metaprompter_jax.models.ops import in_blocks, tuned_jit
from metaprompter_jax.progress import bar
from metaprompter_jax.settings import Caching, Recipe
from metaprompter_jax.storage import Arrays
from metaprompter_jax.text.labels import LabelPieces
from metaprompter_jax.text.template import Template, Text
from metaprompter_jax.text.tokenizer import Tokens, report_cuts
from metaprompter_jax.training.pools import pool_from

# A classifier sees each text once, and leaves no trace of it on disk.
NO_DISK = Caching(cache_disk_gb=0)

_inner_step = tuned_jit(inner_step, static_argnums=0)


@dataclasses.dataclass(frozen=True, eq=False)
class Fitted:
    """The verbalizer's state is not kept: it follows from the support set's features."""

    backbone: Backbone
    recipe: Recipe
    pool: PromptPool | None
    classes: list[Label]
    label_pieces: LabelPieces
    features: Float[np.ndarray, "examples hidden"]
    class_ids: Int[np.ndarray, " examples"]
    verbalizer: Verbalizer | None = None
    """Takes the place of the recipe's. It need be nameable only if it is saved."""

    def probabilities(self, texts: Sequence[Text]) -> Float[np.ndarray, "texts classes"]:
        check_not_forked()
        tokens = _tokenize(self.backbone, self.recipe, texts, self.pool is not None)
        if self.pool is None:
            features = mask_features(self.backbone.encoder, tokens)
        else:
            features = build_prompting(self.backbone, self.recipe, NO_DISK).encode(
                self.pool, tokens
            )
        return self.score(features)

    def score(
        self, features: Float[np.ndarray, "texts hidden"]
    ) -> Float[np.ndarray, "texts classes"]:
        verbalizer, state = self._scorer
        scores = in_blocks(lambda block: _probabilities(verbalizer, state, block), features)
        result = scores.astype(np.float64)
        return result / result.sum(axis=1, keepdims=True)

    @property
    def takes_pairs(self) -> bool:
        return Template(self.recipe.template).takes_pairs

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        recipe = with_verbalizer(self.recipe, self.verbalizer) if self.verbalizer else self.recipe
        return dataclasses.asdict(recipe), {
            "features": self.features,
            "class_ids": self.class_ids,
            "piece_ids": self.label_pieces.ids,
            "piece_weights": self.label_pieces.weights,
            **(self.pool._asdict() if self.pool else {}),
        }

    @classmethod
    def restore(
        cls, backbone: Backbone, classes: list[Label], recipe: dict[str, Any], arrays: Arrays
    ) -> Self:
        return cls(
            backbone=backbone,
            recipe=Recipe(**recipe),
            pool=pool_from(arrays) if "keys" in arrays else None,
            classes=classes,
            label_pieces=LabelPieces(arrays["piece_ids"], arrays["piece_weights"]),
            features=arrays["features"],
            class_ids=arrays["class_ids"],
        )

    @functools.cached_property
    def _scorer(self) -> tuple[Verbalizer, Any]:
        verbalizer, head = self.verbalizer or build_verbalizer(self.recipe), self.backbone.encoder
        targets = jax.nn.one_hot(self.class_ids, len(self.classes))
        support = Support(jax.numpy.asarray(self.features), targets, self.label_pieces, head)
        return verbalizer, verbalizer.fit(support)

    def __getstate__(self) -> dict[str, Any]:
        # The scorer refers to the backbone's weights, which a pickle leaves out.
        return {name: value for name, value in vars(self).items() if name != "_scorer"}


def fit_examples(
    backbone: Backbone,
    recipe: Recipe,
    pool: PromptPool | None,
    examples: Examples,
    pieces: LabelPieces,
) -> Fitted:
    """Adapts the pool, if there is one, and encodes the examples with it."""
    tokens = _tokenize(backbone, recipe, examples.texts, pool is not None)
    if pool is None:
        features = mask_features(backbone.encoder, tokens)
    else:
        prompting = build_prompting(backbone, recipe, NO_DISK)
        pool = adapted_pool(backbone, recipe, pool, tokens, examples.class_ids, pieces, prompting)
        features = prompting.encode(pool, tokens)
    return Fitted(backbone, recipe, pool, examples.classes, pieces, features, examples.class_ids)


def _support_task(
    prompting: Prompting,
    tokens: list[Tokens],
    class_ids: Int[np.ndarray, " examples"],
    pieces: LabelPieces,
) -> Task:
    """The examples to adapt on. If not all fit in memory, each class gives one in turn."""
    counters: dict[int, Iterator[int]] = collections.defaultdict(itertools.count)
    turns = [next(counters[class_id]) for class_id in class_ids]
    rows = np.sort(np.argsort(turns, kind="stable")[: max(2, prompting.most_texts(tokens))])
    classes, targets = np.unique(class_ids[rows], return_inverse=True)
    [batch] = prompting.batches([[tokens[row] for row in rows]], rows=[0])
    only = jax.tree.map(lambda x: jax.device_put(x[0]), batch)
    support = Labelled(only, jax.nn.one_hot(targets, len(classes)))
    return Task(support, support, LabelPieces(*(part[classes] for part in pieces)))


def adapted_pool(
    backbone: Backbone,
    recipe: Recipe,
    pool: PromptPool,
    tokens: list[Tokens],
    class_ids: Int[np.ndarray, " examples"],
    pieces: LabelPieces,
    prompting: Prompting,
) -> PromptPool:
    """MAML's inner loop, one jitted step at a time so that it can show progress."""
    if not recipe.inner_steps:
        return pool
    task = _support_task(prompting, tokens, class_ids, pieces)
    learner = build_learner(recipe)
    with bar("Adapting the pool", recipe.inner_steps) as advance:
        for step in range(1, recipe.inner_steps + 1):
            pool = _inner_step(learner, pool, backbone.encoder, task, None)
            if not is_finite(pool):
                raise InputError(f"The pool became NaN or infinite at inner step {step}.")
            advance(1)
    return pool


def _tokenize(
    backbone: Backbone, recipe: Recipe, texts: Sequence[Text], prompted: bool
) -> list[Tokens]:
    tokens = [tokenize(backbone.tokenizer, recipe, text, prompted) for text in texts]
    report_cuts(tokens)
    return tokens


@functools.partial(jax.jit, static_argnums=0)
def _probabilities(
    verbalizer: Verbalizer, state: Any, features: Features
) -> Float[Array, "texts classes"]:
    return jax.nn.softmax(verbalizer.log_probs(state, features))
