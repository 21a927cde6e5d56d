"""Searches each soft verbalizer's settings on frozen features of validation classes.

    python -m experiments.metaprompter.tune_verbalizers --raw_dir=DATA --tasks=40

From the original papers' settings it changes one at a time, and keeps a change that raises the mean
accuracy over all datasets and numbers of shots. It stops when no change does.
"""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from experiments import binary
from experiments.metaprompter import tasks
from experiments.metaprompter.datasets import SETTINGS
from metaprompter_jax.data.episodes import Sampler, thinned
from metaprompter_jax.features.cache import FeatureCache
from metaprompter_jax.features.tasks import TaskBuilder
from metaprompter_jax.methods.maml import Task, predict_tasks
from metaprompter_jax.methods.soft_verbalizers import ProtoVerb, Warp
from metaprompter_jax.methods.verbalizers import RepVerb, Verbalizer
from metaprompter_jax.models.backbone import load_backbone
from metaprompter_jax.settings.meta_training import Caching, Recipe, Sampling
from metaprompter_jax.text.labels import LabelPieces
from metaprompter_jax.training.pools import build_preset

CLASS_TEXTS = 40
_WARP = {
    "center": (False, True),
    "transform": (True, False),
    "rate": (1e-4, 3e-4, 1e-3, 3e-3, 1e-2),
    "steps": (10, 30, 100),
}
SEARCHES: dict[str, tuple[Verbalizer, dict[str, tuple]]] = {
    "WARP": (Warp(start="words", center=False, transform=True, steps=30, rate=1e-3), _WARP),
    "WARP without names": (
        Warp(start="zero", center=False, transform=True, steps=30, rate=1e-3),
        _WARP,
    ),
    "ProtoVerb": (
        ProtoVerb(size=64, center=False, steps=30, rate=1e-2, inner_scale=1.0),
        {
            "center": (False, True),
            "rate": (1e-3, 1e-2, 1e-1),
            "inner_scale": (0.3, 1.0, 3.0, 10.0),
            "steps": (10, 30, 100),
            "size": (64, 128),
        },
    ),
    "RepVerb": (RepVerb("none"), {"center": ("none", "support")}),
}

DATASETS, SHOTS = tasks.define_columns()


def frozen_recipe(dataset: str) -> Recipe:
    return tasks.recipe({"preset": "frozen", **SETTINGS.get(dataset, {})})


@functools.cache
def validation_tasks(dataset: str, shots: int) -> Task:
    backbone, recipe = load_backbone(tasks.MODEL.value), frozen_recipe(dataset)
    examples = thinned(tasks.splits(dataset)["valid"], CLASS_TEXTS, seed=0)
    sampler = Sampler(examples, Sampling(shots=shots), "valid")
    preset = build_preset(backbone, recipe, FeatureCache.within(Caching()))
    build = TaskBuilder(backbone.tokenizer, preset, examples)
    [batch] = build.stream([[sampler[i] for i in range(tasks.TASKS.value)]])
    # One shape for all datasets, so that each setting is compiled once.
    padding = ((0, 0), (0, 0), (0, -batch.label_pieces.ids.shape[-1] % 16))
    pieces = LabelPieces(*(np.pad(part, padding) for part in batch.label_pieces))
    return jax.device_put(batch._replace(label_pieces=pieces))


def measure(verbalizer: Verbalizer) -> dict[str, Any]:
    preset = build_preset(load_backbone(tasks.MODEL.value), frozen_recipe("hwu64"))
    encoder, learner = preset.encoder, dataclasses.replace(preset.learner, verbalizer=verbalizer)

    def accuracy(batch: Task) -> float:
        predicted = predict_tasks(learner, None, encoder, batch).argmax(-1)
        return round(float(np.mean(predicted == batch.query.targets.argmax(-1))), 5)

    return {
        "accuracies": [
            [accuracy(validation_tasks(dataset, int(shots))) for dataset in DATASETS.value]
            for shots in SHOTS.value
        ]
    }


def main() -> None:
    records = binary.Records("tune_verbalizers", "experiments.metaprompter.tune_verbalizers")
    shared = {"model": tasks.MODEL.value, "datasets": DATASETS.value, "shots": SHOTS.value}
    if digests := [
        *filter(None, (tasks.identity(name).get("rows_sha256") for name in DATASETS.value))
    ]:
        shared["rows_sha256"] = digests

    def score(verbalizer: Verbalizer) -> float:
        cell = {"verbalizer": repr(verbalizer), "tasks": tasks.TASKS.value, **shared}
        record = records.get(cell, lambda: measure(verbalizer))
        return 100 * float(np.mean(record["accuracies"])) if record else np.nan

    rows = []
    for name, (start, grid) in SEARCHES.items():
        best, previous = start, None
        while best != previous:
            previous = best
            for field, values in grid.items():
                others = (dataclasses.replace(best, **{field: value}) for value in values)
                best = max([best, *others], key=score)
        rows.append([name, f"{score(start):.2f}", f"{score(best):.2f}", f"`{best}`"])
    binary.print_markdown(["verbalizer", "at the start", "tuned", "settings"], rows)


if __name__ == "__main__":
    binary.run(main)
