"""The one set-up for tasks, which training, testing, the workbench and the figures share."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from metaprompter_jax.data.episodes import Episode, Sampler
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.errors import InputError
from metaprompter_jax.features.cache import FeatureCache
from metaprompter_jax.features.devices import Devices
from metaprompter_jax.features.presets.base import Corpus
from metaprompter_jax.features.sizes import TextSize, choose_sizes
from metaprompter_jax.features.tasks import TaskBuilder, tokenize
from metaprompter_jax.features.verbalizer_factory import ignore_coded_names
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.models.backbone import load_backbone, reload_backbone
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.models.inference import FlatNetwork
from metaprompter_jax.models.platforms import current_plan
from metaprompter_jax.runtime.tokenizer import report_cuts
from metaprompter_jax.settings.declaration import Settings, refuse_unknown
from metaprompter_jax.settings.files import FileFormat
from metaprompter_jax.settings.meta_training import (
    Arithmetic,
    Caching,
    Recipe,
    Sampling,
    Schedule,
)
from metaprompter_jax.storage.folders import PathLike, check_path
from metaprompter_jax.tables.columns import Columns
from metaprompter_jax.text import labels
from metaprompter_jax.training.pools import (
    SavedPool,
    build_preset,
    layout_for,
    limit_depth,
    name_parts,
    resolve_recipe,
)
from metaprompter_jax.training.scoring import Scorer
from metaprompter_jax.training.step import Stepper

SHARED = (Recipe, Sampling, Arithmetic, Caching, FileFormat)
"""The settings of both meta-training and meta-testing."""

# Sizes are chosen from at most this many tasks of a split, with room to spare if it has more.
_MOST_SURVEYED = 5000
_SPARE_TOKENS = 1.05


def given_settings(options: dict[str, Any], *groups: type[Settings]) -> dict[str, Any]:
    """Names the options' parts and drops each None. Refuses any not in `SHARED` or `groups`."""
    known = {field.name for group in (*SHARED, *groups) for field in dataclasses.fields(group)}
    refuse_unknown({name: options[name] for name in options if name not in known})
    return {name: value for name, value in name_parts(options).items() if value is not None}


class Setup:
    """A model and a preset, with a sampler and a task builder for each of the `used` splits.

    It takes what is left of `options`, and checks all that it can before it loads the model.
    Given a `schedule`, it trains on the first of those splits.
    """

    def __init__(
        self,
        splits: Mapping[str, Examples],
        used: Sequence[str],
        sampling: Sampling,
        options: dict[str, Any],
        model: PathLike | None,
        label_words: labels.WordsByLabel | None = None,
        *,
        schedule: Schedule | None = None,
        saved: SavedPool | None = None,
    ) -> None:
        main, trained = splits[used[0]], used[0] if schedule else None
        second_order = schedule is not None and schedule.second_order
        check_path("model", "" if model is None else model)
        arithmetic, caching = Arithmetic.take(options), Caching.take(options)
        if not saved:
            options = layout_for(main.texts, options) | options
        asked = resolve_recipe(options, main.texts[0], saved)
        Columns.take(options), FileFormat.take(options)  # They are for `read_data`.
        refuse_unknown(options)
        self.arithmetic = arithmetic.resolved(asked, current_plan().dtype)
        if label_words is not None and not asked.has_template:
            raise InputError(f"preset={asked.preset!r} takes no label_words.")
        classes = [label for split in splits.values() for label in split.classes]
        labels.check_label_words(label_words, classes)
        self.samplers = samplers = {name: Sampler(splits[name], sampling, name) for name in used}
        # The tasks that were sampled to choose sizes are the ones that the run then asks for.
        self._episode = functools.lru_cache(3 * _MOST_SURVEYED)(lambda split, i: samplers[split][i])
        recipe = ignore_coded_names(asked, [*dict.fromkeys(main.classes)], label_words)

        backbone = reload_backbone(saved.model, model) if saved else load_backbone(model)
        self.backbone = backbone.in_dtype(self.arithmetic.dtype, second_order)
        self.recipe = limit_depth(recipe, self.backbone)
        self.asked_recipe = dataclasses.replace(asked, depth=self.recipe.depth)
        """Later classes may have names where these have codes."""
        steps = (schedule and schedule.valid_inner_steps) or asked.inner_steps
        self.saved_recipe = dataclasses.replace(self.asked_recipe, inner_steps=steps)
        """What a pool records. It is scored with this many inner steps, now and later."""
        cache, tokenizer = FeatureCache.within(caching), backbone.tokenizer
        self.preset = build_preset(self.backbone, self.recipe, cache, second_order)
        self.preset.memory = Devices().activation_memory()
        self.builders = {
            name: TaskBuilder(tokenizer, self.preset, splits[name], label_words, name == trained)
            for name in used
        }
        if self.recipe.has_template:
            labels.report_shared_words(main.classes, self.builders[used[0]].label_pieces)
        train = splits.get("train", main)
        tokens = functools.cache(lambda row: tokenize(tokenizer, recipe, [train.texts[row]])[0])
        self.preset.corpus = Corpus(train.class_ids, tokens, sampling)
        pieces = labels.label_pieces(tokenizer, train.classes, label_words)
        self.start = saved.pool if saved else self.preset.start(pieces, sampling.seed)
        for part in ("attention", "inner_update"):
            if getattr(asked, part) != getattr(Recipe, part) and not isinstance(
                self.start, PromptPool
            ):
                raise InputError(f"preset={asked.preset!r} has no pool, so it takes no {part}.")

    def stepper(self, schedule: Schedule, frozen: Encoder | None = None) -> Stepper:
        seed = self.samplers["train"].settings.seed
        return Stepper(self.preset, schedule, self.start, seed, frozen)

    def episodes(self, split: str, count: int, batch: int = 0) -> list[Episode]:
        """Returns the split's first `count` tasks, or a later batch of that size."""
        return [self._episode(split, batch * count + i) for i in range(count)]

    def scorer(self, split: str, count: int, frozen: FlatNetwork) -> Scorer:
        episodes, steps = self.episodes(split, count), self.saved_recipe.inner_steps
        return Scorer(self.preset, self.builders[split], episodes, frozen, steps)

    def training_sizes(self, schedule: Schedule) -> list[TextSize]:
        """Chooses the sizes of the whole run from its first step on, so a resumed one has them."""
        needs = self._needs("train", schedule.steps, schedule.tasks_per_step)
        if "valid" in self.builders:
            needs += self._needs("valid", schedule.valid_tasks)
        return choose_sizes(needs, functools.partial(self.flops, schedule.tasks_per_step))

    def plan_training(self, schedule: Schedule, others: Sequence["Setup"] = ()) -> None:
        """Plans a run. With `others`, which draw other tasks, all get one size and one cache."""
        setups = [self, *others]
        sizes = [size for setup in setups for size in setup.training_sizes(schedule)]
        for setup in setups:
            setup.preset.cache = self.preset.cache
            setup._plan([TextSize.holding(sizes)] if others else sizes, share=1 / len(setups))

    def plan_testing(
        self, split: str, count: int, trained_sizes: Sequence[Sequence[float]]
    ) -> None:
        """Chooses the sizes of a test. Those of the pool's validation may need no compiling."""
        compiled = [TextSize(*size) for size in trained_sizes]
        cost = functools.partial(self.flops, 1)
        self._plan(choose_sizes(self._needs(split, count), cost, compiled))

    def share_tasks(self, planned: "Setup") -> None:
        """Takes its tasks from a set-up that draws the same ones, so that they are built once."""
        self.builders, self.preset.sizes = planned.builders, planned.preset.sizes

    def flops(self, tasks: int, size: TextSize) -> Any:
        """Estimates the work of a step on that many tasks."""
        sampling = self.preset.corpus.sampling
        # Forward and backward, for each inner step and for the outer one.
        passes = 2 * ((self.recipe.inner_steps + 1) * sampling.shots + sampling.queries)
        return tasks * sampling.ways * passes * self.preset.flops(size)

    def _needs(self, split: str, batches: int, tasks: int = 1) -> list[TextSize]:
        surveyed = min(batches, math.ceil(_MOST_SURVEYED / tasks))
        build, episodes = self.builders[split], self.episodes(split, surveyed * tasks)
        build.draw(episodes)
        starts = range(0, len(episodes), tasks)
        needs = [build.need(episodes[start : start + tasks]) for start in starts]
        if surveyed < batches:
            needs.append(max(needs)._replace(tokens=_SPARE_TOKENS * max(needs).tokens))
        return needs

    def _plan(self, sizes: list[TextSize], share: float = 1.0) -> None:
        self.preset.sizes = sizes
        if current_plan().is_accelerator:
            texts = [text for build in self.builders.values() for text in build.texts]
            self.preset.hold(texts, share)

    def report_cuts(self) -> None:
        report_cuts(text for build in self.builders.values() for text in build.drawn.values())
