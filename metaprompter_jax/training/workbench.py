"""The parts of a meta-training run, assembled for a notebook or a benchmark."""

from typing import Any

from metaprompter_jax.data.episodes import Sampler
from metaprompter_jax.features.presets.base import (
    build_learner,
    build_prompting,
    fresh_trainable,
    limit_depth,
)
from metaprompter_jax.features.tasks import TaskBuilder
from metaprompter_jax.methods.maml import Task
from metaprompter_jax.models.backbone import load_backbone
from metaprompter_jax.settings import Caching, Precision, refuse_unknown, take_plan
from metaprompter_jax.storage import PathLike
from metaprompter_jax.training.inputs import Data, DataReader
from metaprompter_jax.training.pools import resolve_recipe
from metaprompter_jax.training.step import Stepper


class Workbench:
    """Takes `meta_train`'s settings, and writes nothing. `stepper(n, tasks(n))` takes step n."""

    def __init__(self, train: Data, model: PathLike | None = None, **settings: Any) -> None:
        episodes, self.schedule = take_plan(settings)
        dtype, examples = Precision.take(settings).dtype, DataReader.take(settings)(train)
        recipe = resolve_recipe(settings, examples.texts[0], None)
        refuse_unknown(settings)
        self.backbone = load_backbone(model).in_dtype(dtype)
        self.recipe, second_order = limit_depth(recipe, self.backbone), self.schedule.second_order
        self.sampler = Sampler(examples, episodes)
        self.learner = build_learner(self.recipe, second_order)
        prompting = build_prompting(
            self.backbone, self.recipe, Caching(cache_disk_gb=0), second_order
        )
        self.build = TaskBuilder(self.backbone.tokenizer, prompting, self.recipe, examples)
        encoder = self.backbone.encoder
        start = fresh_trainable(encoder, self.build.label_pieces, self.recipe, episodes.seed)
        self.stepper = Stepper(self.learner, self.schedule, start, encoder, episodes.seed)

    def tasks(self, step: int = 1) -> Task:
        """That step's meta-batch, with a leading axis of tasks."""
        size = self.schedule.tasks_per_step
        episodes = [self.sampler[(step - 1) * size + i] for i in range(size)]
        return self.build(episodes, self.stepper.devices.own_rows(size))

    def step_arguments(self, step: int = 1) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """`outer_step`'s static arguments and its arrays."""
        return self.stepper.arguments(step, self.tasks(step))
