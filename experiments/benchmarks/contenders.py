"""The steps that the benchmark times. Each has a process, and so a peak memory, of its own."""

import dataclasses
import statistics
import time

import jax
import numpy as np

from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.data.episodes import Sampler
from metaprompter_jax.features.prompting import (
    build_learner,
    build_prompting,
    fresh_pool,
    suit_model,
)
from metaprompter_jax.features.tasks import TaskBuilder
from metaprompter_jax.models.backbone import load_backbone
from metaprompter_jax.settings import Caching, Episodes, Recipe, Schedule, preset_defaults
from metaprompter_jax.text.labels import LabelPieces
from metaprompter_jax.training.step import Stepper


@dataclasses.dataclass(frozen=True)
class Setup:
    dataset: str
    raw_dir: str | None
    model: str | None
    dropout: bool


class Ours:
    """The step that `meta-train` takes, through the same objects."""

    def __init__(self, setup: Setup, preset: str) -> None:
        self.backbone = load_backbone(setup.model)
        # Every side takes the paper's inner steps, on texts of the paper's length.
        paper = {"inner_steps": Recipe.inner_steps, "max_length": Recipe.max_length}
        recipe = Recipe.take(paper, **preset_defaults({"preset": preset}))
        self.recipe = suit_model(recipe, self.backbone)
        examples = load_dataset(setup.dataset, setup.raw_dir)["train"]
        self.sampler = Sampler(examples, Episodes())
        prompting = build_prompting(self.backbone, self.recipe, Caching(cache_disk_gb=0))
        self.build = TaskBuilder(self.backbone.tokenizer, prompting, self.recipe, examples)
        encoder = self.backbone.encoder
        self.pool = fresh_pool(encoder, self.build.label_pieces, self.recipe, seed=0)
        schedule = Schedule(dropout=setup.dropout)
        self.stepper = Stepper(build_learner(self.recipe), schedule, self.pool, encoder, seed=0)

    def describe(self, index: int) -> tuple:
        """What a PyTorch step needs for the same task."""
        episode = self.sampler[index]
        pieces = LabelPieces(*(part[episode.classes] for part in self.build.label_pieces))
        return *self.build.sides(episode), pieces

    def start(self) -> tuple:
        return str(self.backbone.folder), *map(np.asarray, self.pool)

    def step(self, index: int) -> dict[str, float]:
        task = self.build([self.sampler[index]])
        report = self.stepper(index + 1, task)._asdict()
        config, recipe = self.backbone.encoder.config, self.recipe
        support, query = (
            sum(recipe.prompt_length + (1 if recipe.depth else len(text.ids)) for text in texts)
            for texts in self.describe(index)[:2]
        )
        # Only what the method needs: dense layers on real tokens, forward and backward.
        layer = 2 * config.hidden * (4 * config.hidden + 2 * config.intermediate)
        passes = 2 * ((self.recipe.inner_steps + 1) * support + query)
        return report | {"gflop": passes * ((recipe.depth or config.layers) - 1) * layer / 1e9}

    def matmul(self) -> float:
        """GFLOP/s of a bare product, of the shape of the model's largest."""
        config, rng = self.backbone.encoder.config, np.random.default_rng(0)
        x = jax.device_put(rng.standard_normal((1024, config.hidden), np.float32))
        w = jax.device_put(rng.standard_normal((config.hidden, config.intermediate), np.float32))
        product, seconds = jax.jit(jax.numpy.matmul), []
        for _ in range(15):
            started = time.perf_counter()
            product(x, w).block_until_ready()
            seconds.append(time.perf_counter() - started)
        return 2 * x.size * config.intermediate / statistics.median(seconds) / 1e9


class Theirs:
    def __init__(self, start: tuple, careful: bool, dropout: bool) -> None:
        from experiments.benchmarks.pytorch_step import PyTorchStep

        self._step = PyTorchStep(*start, careful=careful, dropout=dropout)

    def step(self, task: tuple) -> dict[str, float]:
        self._step.prepare(*task)
        started = time.perf_counter()
        return {"loss": self._step(), "seconds": time.perf_counter() - started}
