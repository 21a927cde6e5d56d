"""The cases of `regression` that are timed inside a process. Each prints its seconds.

It runs by its path, on whichever checkout of the package comes first on `PYTHONPATH`.
"""

import json
import statistics
import sys
import time
import warnings
from unittest import mock

import numpy as np

from metaprompter_jax import FewShotClassifier, Notice, Workbench
from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.storage.locations import enable_compilation_cache

_PREDICTED = 30_000


def step_seconds(preset: str, dataset: str, raw_dir: str, model: str, tasks: int) -> float:
    """Gives the mean over the last tasks of a default run, which are past any warm-up."""
    train = load_dataset(dataset, raw_dir)["train"]
    bench = Workbench((train.texts, train.labels), model, preset=preset)
    steps = range(bench.schedule.steps - tasks + 1, bench.schedule.steps + 1)
    return statistics.mean(bench.stepper(step, bench.tasks(step)).seconds for step in steps)


def host_seconds(classes: int, raw_dir: str) -> float:
    """Gives the time for one new headline, with the encoder's pass replaced by a look-up."""
    splits = list(load_dataset("huffpost", raw_dir).values())
    news, rng = sum(splits[1:], splits[0]), np.random.default_rng(0)
    rows = [(text, name) for name in news.classes[:classes] for text in news.only([name]).texts[:8]]
    classifier = FewShotClassifier(model="none", second_sentence_model="none")
    features = rng.standard_normal((2048, 1536), np.float32) / 28
    texts = [news.texts[row] for row in rng.permutation(len(news.texts))[:_PREDICTED]]
    where = "metaprompter_jax.auto.sources.sentences._read"
    with mock.patch(where, lambda network, packed: features[: len(packed.grid)]):
        classifier.fit(*zip(*rows, strict=True)).predict(texts[:1])
        started = time.perf_counter()
        classifier.predict(texts)
        return (time.perf_counter() - started) / len(texts)


if __name__ == "__main__":
    warnings.simplefilter("ignore", Notice)
    enable_compilation_cache()
    (kind, first, second), options = sys.argv[1].split("_"), json.loads(sys.argv[2])
    is_step = kind == "step"
    print(
        step_seconds(first, second, **options)
        if is_step
        else host_seconds(int(first), options["raw_dir"])
    )
