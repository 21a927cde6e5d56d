"""The steps that the benchmark times. Each has a process, and so a peak memory, of its own."""

import dataclasses
import functools
import itertools
import statistics
import time
from typing import Any

import jax
import numpy as np

from experiments.benchmarks import random_model
from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.methods.maml import meta_loss
from metaprompter_jax.models.platforms import TunedJit
from metaprompter_jax.settings.meta_training import Recipe, Sampling, Schedule
from metaprompter_jax.text.labels import LabelPieces
from metaprompter_jax.training.workbench import Workbench


@dataclasses.dataclass(frozen=True)
class StepSettings:
    """What every contender's step has in common."""

    dataset: str
    raw_dir: str | None
    model: str | None
    dropout: bool
    random_length: int
    """The mean length of random texts, or 0 for the dataset's."""
    dtype: str
    tasks_per_step: int
    sampling: Sampling = dataclasses.field(default_factory=Sampling)


def describe_device() -> dict[str, Any]:
    first = jax.local_devices()[0]
    peak = (first.memory_stats() or {}).get("peak_bytes_in_use")
    kind = {"platform": first.platform, "kind": first.device_kind, "count": jax.device_count()}
    return kind | {"peak_gb": peak and peak / 1e9}


class Ours:
    """The step that `meta-train` takes, through the same objects."""

    def __init__(self, setup: StepSettings, preset: str) -> None:
        if setup.random_length:
            examples = random_model.corpus(setup.random_length)
        else:
            train = load_dataset(setup.dataset, setup.raw_dir)["train"]
            examples = train.texts, train.labels
        self._bench = Workbench(
            examples,
            setup.model,
            preset=preset,
            class_texts=0,
            # Every side takes the paper's inner steps, on texts of the paper's length.
            inner_steps=Recipe.inner_steps,
            max_length=Recipe.max_length,
            outer_rate=Schedule.outer_rate,
            decay=False,
            dropout=setup.dropout,
            dtype=setup.dtype,
            tasks_per_step=setup.tasks_per_step,
            **dataclasses.asdict(setup.sampling),
        )

    def device(self) -> dict[str, Any]:
        return describe_device()

    def describe(self, index: int) -> tuple:
        """Returns a task's support texts, queries and label pieces, for a PyTorch step."""
        episode = self._bench.sampler[index]
        pieces = LabelPieces(*(part[episode.classes] for part in self._bench.build.label_pieces))
        return *self._bench.build.sides(episode), pieces

    def start(self) -> tuple:
        """Returns the model's folder, and the pool's keys and values."""
        pool = self._bench.stepper.trainable
        return str(self._bench.backbone.folder), np.asarray(pool.keys), np.asarray(pool.values)

    def step(self, index: int) -> dict[str, float]:
        """Takes a step, and returns its loss, its seconds and the GFLOP that it needs."""
        report = self._bench.stepper(index + 1, self._bench.tasks(index + 1))._asdict()
        size = self._bench.schedule.tasks_per_step
        sides = [self.describe(index * size + i)[:2] for i in range(size)]
        config, recipe = self._bench.backbone.encoder.config, self._bench.recipe
        support, query = (
            sum(
                recipe.prompt_length + (1 if recipe.depth else len(text.ids))
                for texts in side
                for text in texts
            )
            for side in zip(*sides, strict=True)
        )
        # Only what the method needs: dense layers on real tokens, forward and backward.
        passes = 2 * ((self._bench.recipe.inner_steps + 1) * support + query)
        return report | {
            "gflop": passes * ((recipe.depth or config.layers) - 1) * config.dense_flops / 1e9
        }

    def queued_seconds(self, steps: int) -> float:
        """Times one of that many steps on the first task, queued as `meta-train` queues them."""
        tasks = itertools.repeat(self._bench.tasks())
        return self._bench.stepper.take(range(1, steps + 1), tasks)[0].seconds

    def first_loss(self) -> float:
        """Computes the first step's loss without its gradient, which compiles sooner."""
        (learner, _), (pool, _, *arrays) = self._bench.step_arguments()
        return float(TunedJit(meta_loss)(learner, pool, *arrays))

    def matmul(self) -> float:
        """Measures the GFLOP/s of a bare product with the shape of the model's largest."""
        config, rng = self._bench.backbone.encoder.config, np.random.default_rng(0)
        x = jax.device_put(rng.standard_normal((1024, config.hidden), np.float32))
        w = jax.device_put(rng.standard_normal((config.hidden, config.intermediate), np.float32))
        product, seconds = TunedJit(functools.partial(jax.numpy.matmul, precision="highest")), []
        for _ in range(15):
            started = time.perf_counter()
            product(x, w).block_until_ready()
            seconds.append(time.perf_counter() - started)
        return 2 * x.size * config.intermediate / statistics.median(seconds) / 1e9


class Theirs:
    """The paper's step in PyTorch, from the pool that `Ours.start` returns."""

    def __init__(self, start: tuple, careful: bool, dropout: bool, device: str) -> None:
        import torch

        from experiments.benchmarks.pytorch_step import PyTorchStep

        torch.set_default_device(device)
        # Our float32 is true float32, so PyTorch may not use TF32 either.
        torch.set_float32_matmul_precision("highest")
        self._wait = torch.cuda.synchronize if device == "cuda" else lambda: None
        self._peak = lambda: torch.cuda.max_memory_allocated() / 1e9 if device == "cuda" else None
        self._step = PyTorchStep(*start, careful=careful, dropout=dropout)

    def device(self) -> dict[str, Any]:
        return {"peak_gb": self._peak()}

    def step(self, task: tuple) -> dict[str, float]:
        self._step.prepare(*task)
        self._wait()
        started = time.perf_counter()
        return {"loss": self._step(), "seconds": time.perf_counter() - started}
