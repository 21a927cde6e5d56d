"""One task of a user's own: where it starts, the inner loop, and the verbalizer that ends it."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from metaprompter_jax.data.examples import Examples, Label
from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.features import verbalizer_factory
from metaprompter_jax.features.presets.base import Preset
from metaprompter_jax.methods.maml import LabelledBatch, Task, inner_step, is_finite
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.methods.verbalizers import Features, Support, Verbalizer
from metaprompter_jax.models.backbone import Backbone, load_backbone, reload_backbone
from metaprompter_jax.models.ops import in_blocks
from metaprompter_jax.models.platforms import TunedJit
from metaprompter_jax.progress import bar
from metaprompter_jax.runtime.template import Text
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.settings.classifier import Arguments
from metaprompter_jax.settings.meta_training import Recipe
from metaprompter_jax.settings.parts import PARTS, check_imported
from metaprompter_jax.storage.folders import Arrays, Fields
from metaprompter_jax.text.labels import LabelPieces, WordsByLabel
from metaprompter_jax.training.pools import load_pool, resolve_recipe

_inner_step = TunedJit(inner_step)


class StartingPoint(NamedTuple):
    backbone: Backbone
    recipe: Recipe
    pool: PromptPool | None


def starting_point(
    arguments: Arguments, example: Text, classes: Sequence[Label], model: str, **defaults: Any
) -> StartingPoint:
    """Loads what the user's pool was trained with, or else `model` with the paper's recipe."""
    saved = None if arguments.pool is None else load_pool(arguments.pool)
    if saved and saved.recipe.tunes_model:
        raise InputError(f"{arguments.pool} holds a whole tuned model, which only meta-test takes.")
    if saved and not saved.recipe.has_template:
        raise InputError(
            f"{arguments.pool} holds the baseline {saved.recipe.preset!r}, which only meta-test "
            "takes. For a classifier, meta-train with the fast or the paper preset."
        )
    given = {"template": arguments.template, "max_length": arguments.max_length}
    options = {} if saved else {"preset": "paper"} | defaults
    options |= {name: value for name, value in given.items() if value is not None}
    recipe = resolve_recipe(options, example, saved)
    if recipe.center == "task":
        notify(verbalizer_factory.TEXT_BY_TEXT)
        recipe = dataclasses.replace(recipe, center="support")
    recipe = verbalizer_factory.ignore_coded_names(recipe, classes, arguments.label_words)
    if saved:
        backbone = reload_backbone(saved.model, arguments.model, arguments.dtype)
        return StartingPoint(backbone, recipe, saved.pool)
    backbone = load_backbone(model if arguments.model is None else arguments.model)
    return StartingPoint(backbone.in_dtype(arguments.dtype), recipe, None)


def with_names(examples: Examples, recipe: Recipe, words: WordsByLabel | None) -> Examples:
    """Appends each class's name as one more example, where the recipe asks for it."""
    names = verbalizer_factory.name_texts(recipe, examples.classes, words)
    return Examples([*examples.texts, *names], [*examples.labels, *examples.classes[: len(names)]])


def adapted_pool(
    preset: Preset,
    pool: PromptPool,
    tokens: list[Tokens],
    class_ids: Int[np.ndarray, " examples"],
    pieces: LabelPieces,
) -> PromptPool:
    """Runs MAML's inner loop, one jitted step at a time so that it can show progress."""
    if not (steps := preset.recipe.inner_steps):
        return pool
    task = _support_task(preset, tokens, class_ids, pieces)
    with bar("Adapting the pool", steps) as advance:
        for step in range(1, steps + 1):
            pool = _inner_step(preset.learner, pool, preset.encoder, task, None)
            if not is_finite(pool):
                raise InputError(f"The pool became NaN or infinite at inner step {step}.")
            advance(1)
    return pool


def _support_task(
    preset: Preset,
    tokens: list[Tokens],
    class_ids: Int[np.ndarray, " examples"],
    pieces: LabelPieces,
) -> Task:
    """Builds the task to adapt on. If not all examples fit, each class gives one in turn."""
    counters: dict[int, Iterator[int]] = collections.defaultdict(itertools.count)
    turns = [next(counters[class_id]) for class_id in class_ids]
    rows = np.sort(np.argsort(turns, kind="stable")[: max(2, preset.most_texts(tokens))])
    classes, targets = np.unique(class_ids[rows], return_inverse=True)
    [batch] = preset.batches([[tokens[row] for row in rows]], rows=[0])
    only = jax.tree.map(lambda x: jax.device_put(x[0]), batch)
    support = LabelledBatch(only, jax.nn.one_hot(targets, len(classes)))
    return Task(support, support, LabelPieces(*(part[classes] for part in pieces)))


@dataclasses.dataclass(eq=False)
class VerbalizerHead:
    """A verbalizer, fitted to the examples' features. It stores those, and not its own state."""

    backbone: Backbone
    recipe: Recipe
    label_pieces: LabelPieces
    features: Float[np.ndarray, "examples hidden"]
    class_ids: Int[np.ndarray, " examples"]
    custom: Verbalizer | None = None
    """Takes the place of the recipe's. It need be nameable only if it is saved."""

    def __post_init__(self) -> None:
        verbalizer = self.custom or verbalizer_factory.build_verbalizer(self.recipe)
        self.verbalizer = verbalizer_factory.text_by_text(verbalizer)
        self.state = self.verbalizer.fit(self.support(self.features))

    def support(self, features: Float[np.ndarray, "examples hidden"]) -> Support:
        targets = jax.nn.one_hot(self.class_ids, len(self.label_pieces.ids))
        return Support(jnp.asarray(features), targets, self.label_pieces, self.backbone.encoder)

    def probabilities(
        self, features: Float[np.ndarray, "texts hidden"]
    ) -> Float[np.ndarray, "texts classes"]:
        scores = in_blocks(lambda block: _softmax(self.verbalizer, self.state, block), features)
        result = scores.astype(np.float64)
        return result / result.sum(axis=1, keepdims=True)

    def stored(self) -> tuple[Fields, Arrays]:
        recipe = self.recipe
        if self.custom:
            recipe = verbalizer_factory.with_verbalizer(recipe, self.custom)
        examples = {"features": self.features, "class_ids": self.class_ids}
        pieces = {"piece_ids": self.label_pieces.ids, "piece_weights": self.label_pieces.weights}
        return dataclasses.asdict(recipe), examples | pieces

    @classmethod
    def restore(cls, backbone: Backbone, recipe: Fields, arrays: Arrays) -> Self:
        pieces = LabelPieces(arrays["piece_ids"], arrays["piece_weights"])
        check_imported(recipe, *PARTS)
        return cls(backbone, Recipe(**recipe), pieces, arrays["features"], arrays["class_ids"])

    def __reduce__(self) -> tuple[Any, ...]:
        # The state may refer to the backbone's weights, which a pickle leaves out.
        return type(self), tuple(getattr(self, field.name) for field in dataclasses.fields(self))


@functools.partial(TunedJit, static_argnums=0)
def _softmax(
    verbalizer: Verbalizer, state: Any, features: Features
) -> Float[Array, "texts classes"]:
    return jax.nn.softmax(verbalizer.log_probs(state, features))
