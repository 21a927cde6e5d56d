"""Meta-testing: a pool's mean accuracy over sampled tasks."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import PyTree

from metaprompter_jax.data.catalog import SPLITS
from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.data.episodes import Sampler
from metaprompter_jax.errors import InputError, check_choice
from metaprompter_jax.features.devices import Devices
from metaprompter_jax.features.presets.base import (
    build_learner,
    build_prompting,
    fresh_trainable,
    limit_depth,
)
from metaprompter_jax.features.recipes import ignore_coded_names
from metaprompter_jax.features.tasks import TaskBuilder
from metaprompter_jax.models.backbone import load_backbone, reload_backbone
from metaprompter_jax.settings import Caching, Precision, Sampling, Trial, flattened, refuse_unknown
from metaprompter_jax.storage import PathLike
from metaprompter_jax.text.labels import (
    WordsByLabel,
    check_label_words,
    label_pieces,
    report_shared_words,
)
from metaprompter_jax.text.tokenizer import report_cuts
from metaprompter_jax.training.evaluation import task_accuracies
from metaprompter_jax.training.inputs import Data, DataReader, describe
from metaprompter_jax.training.intervals import half_width
from metaprompter_jax.training.pools import load_pool, resolve_recipe


@dataclasses.dataclass(frozen=True)
class MetaTestResult:
    accuracy: float
    """The mean over tasks, from 0 to 1."""
    interval: float | None
    """Half the width of its 95% interval."""
    task_accuracies: list[float]
    tasks_hash: str
    """Two results with one hash were scored on the same tasks, and can be compared in pairs."""
    settings: dict[str, Any]


def meta_test(
    *,
    pool: PathLike | None = None,
    dataset: str | None = None,
    input: Data | None = None,
    split: str | None = None,
    raw_dir: PathLike | None = None,
    model: PathLike | None = None,
    label_words: WordsByLabel | None = None,
    **settings: Any,
) -> MetaTestResult:
    """Scores a saved pool, or without one the untrained pool that `meta_train` would start from.

    Give a public `dataset` (its `split` is `test` by default), or `input` as a file or
    `(texts, labels)`. `settings` are the command's other flags, such as `tasks=40` or `shots=1`.
    """
    episodes, trial = Sampling.take(settings), Trial.take(settings)
    precision = Precision.take(settings)
    read, caching = DataReader.take(settings), Caching.take(settings)
    if split is not None:
        check_choice("split", split, SPLITS)
    if dataset is not None and input is None:
        splits = load_dataset(dataset, raw_dir)
    elif dataset is None and input is not None and raw_dir is None and split is None:
        splits = {"test": read(input)}
    else:
        raise InputError("Give either dataset (with split and raw_dir, if any) or input.")
    split = split or "test"
    examples = splits[split]
    saved = None if pool is None else load_pool(pool)
    recipe = resolve_recipe(settings, examples.texts[0], saved)
    refuse_unknown(settings)
    precision.check(recipe)
    check_label_words(label_words, [label for part in splits.values() for label in part.classes])
    recipe = ignore_coded_names(recipe, examples.classes, label_words)
    sampler, learner = Sampler(examples, episodes, split), build_learner(recipe)

    backbone = reload_backbone(saved.model, model) if saved else load_backbone(model)
    backbone = backbone.in_dtype(precision.dtype)
    recipe = limit_depth(recipe, backbone)
    prompting = build_prompting(backbone, recipe, caching)
    build = TaskBuilder(backbone.tokenizer, prompting, recipe, examples, label_words)
    report_shared_words(examples.classes, build.label_pieces)
    prompts: PyTree
    if saved:
        prompts = saved.pool
    else:
        pieces = label_pieces(
            backbone.tokenizer, splits.get("train", examples).classes, label_words
        )
        prompts = fresh_trainable(backbone.encoder, pieces, recipe, episodes.seed)
    tasks = [sampler[i] for i in range(trial.tasks)]
    prompts, encoder = Devices().replicate((prompts, backbone.encoder))
    scores = task_accuracies(learner, prompts, encoder, build, tasks)
    report_cuts(build.drawn.values())

    resolved = {
        "data": dataset or describe(input),
        "split": split if dataset else None,
        "model": dataclasses.asdict(backbone.id),
        "pool": saved.training if saved else None,
        "label_words": label_words,
        **flattened(recipe, episodes, trial, precision),
    }
    return MetaTestResult(
        float(np.mean(scores)), half_width(scores), scores, sampler.fingerprint(tasks), resolved
    )
