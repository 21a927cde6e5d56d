"""`meta_train`: from a user's arguments to a run."""

import contextlib
import hashlib
import json
import threading
from typing import Any

import jax
from jaxtyping import PyTree

from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.data.episodes import Sampler, hold_out, thinned
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.features.presets.base import (
    build_learner,
    build_prompting,
    fresh_trainable,
    limit_depth,
)
from metaprompter_jax.features.recipes import ignore_coded_names
from metaprompter_jax.features.tasks import TaskBuilder
from metaprompter_jax.models.backbone import load_backbone
from metaprompter_jax.progress import say
from metaprompter_jax.settings import (
    Caching,
    Precision,
    Recipe,
    Running,
    Sampling,
    Schedule,
    flattened,
    refuse_unknown,
    take_plan,
)
from metaprompter_jax.storage import PathLike, is_remote
from metaprompter_jax.text.labels import (
    WordsByLabel,
    check_label_words,
    report_shared_words,
    words_for,
)
from metaprompter_jax.text.tokenizer import report_cuts
from metaprompter_jax.training.inputs import Data, DataReader, describe
from metaprompter_jax.training.loop import TrainingResult
from metaprompter_jax.training.pools import SavedPool, resolve_recipe, save_pool
from metaprompter_jax.training.run import Run
from metaprompter_jax.training.run_folder import claimed, record_or_compare
from metaprompter_jax.training.step import Stepper


def meta_train(
    *,
    output: PathLike,
    dataset: str | None = None,
    train: Data | None = None,
    valid: Data | None = None,
    raw_dir: PathLike | None = None,
    model: PathLike | None = None,
    label_words: WordsByLabel | None = None,
    stop: threading.Event | None = None,
    **settings: Any,
) -> TrainingResult:
    """Meta-learns a prompt pool, and writes it, with its learning curve, to the folder `output`.

    Give a public `dataset`, or `train` (and, optionally, `valid`) as a file or `(texts, labels)`.
    `settings` are the command's other flags, such as `steps=200` or `inner_steps=3`.
    Once `stop` is set, the run saves after its current step and returns. The same call resumes it.
    """
    episodes, schedule = take_plan(settings)
    running, precision = Running.take(settings), Precision.take(settings)
    caching, reader = Caching.take(settings), DataReader.take(settings)
    most = schedule.class_texts and max(schedule.class_texts, episodes.shots + episodes.queries)
    splits = _splits(dataset, train, valid, raw_dir, reader, most, episodes.seed)
    recipe = resolve_recipe(settings, splits["train"].texts[0], None)
    refuse_unknown(settings)
    precision.check(recipe)
    if recipe.preset == "frozen":
        raise InputError("preset='frozen' has nothing to train. It is for meta-test.")
    check_label_words(label_words, [label for part in splits.values() for label in part.classes])
    if schedule.validate_every and "valid" not in splits:
        splits["train"], splits["valid"] = hold_out(splits["train"], episodes)
        say(f"Held out for validation: {listed(splits['valid'].classes)}.")
    used = ("train", "valid") if schedule.validate_every else ("train",)
    samplers = {split: Sampler(splits[split], episodes, split) for split in used}
    suited = ignore_coded_names(recipe, splits["train"].classes, label_words)
    learner = build_learner(suited, schedule.second_order)

    is_first = jax.process_index() == 0
    with claimed(output) if is_first else contextlib.nullcontext():
        backbone = load_backbone(model).in_dtype(precision.dtype)
        recipe = limit_depth(recipe, backbone)
        prompting = build_prompting(backbone, recipe, caching, schedule.second_order)
        builders = {
            split: TaskBuilder(backbone.tokenizer, prompting, suited, splits[split], label_words)
            for split in used
        }
        pieces = builders["train"].label_pieces
        report_shared_words(splits["train"].classes, pieces)
        plan = flattened(episodes, schedule, precision)
        if is_first:
            inputs = {
                "data": _digest([(splits[split].texts, splits[split].labels) for split in used]),
                "label_words": _digest(
                    [words_for(splits[split].classes, label_words) for split in used]
                ),
                "model": backbone.id.weights_sha256,
            }
            defaults = flattened(Recipe(), Sampling(), Schedule(), Precision())
            record_or_compare(output, flattened(recipe) | plan, inputs, defaults)

        def keep(pool: PyTree, step: int, accuracy: float | None) -> None:
            record = {"data": dataset or describe(train), "step": step, "valid_accuracy": accuracy}
            if is_first:
                save_pool(output, SavedPool(pool, backbone.id, recipe, record | plan))

        start = fresh_trainable(backbone.encoder, pieces, recipe, episodes.seed)
        result = Run(
            output=output,
            schedule=schedule,
            running=running,
            learner=learner,
            stepper=Stepper(learner, schedule, start, backbone.encoder, episodes.seed),
            samplers=samplers,
            builders=builders,
            keep=keep,
            # A whole model, or a bucket, is too slow to write after every step.
            keep_every=50 if recipe.tunes_model or is_remote(output) else 1,
            stop=stop or threading.Event(),
        )()
    report_cuts(text for builder in builders.values() for text in builder.drawn.values())
    return result


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def _splits(
    dataset: str | None,
    train: Data | None,
    valid: Data | None,
    raw_dir: PathLike | None,
    read: DataReader,
    most: int,
    seed: int,
) -> dict[str, Examples]:
    """Each split, with at most `most` texts a class."""
    if dataset is not None and train is None and valid is None:
        whole = load_dataset(dataset, raw_dir)
        return {split: thinned(examples, most, seed) for split, examples in whole.items()}
    if dataset is not None or train is None or raw_dir is not None:
        raise InputError(
            "Give either dataset (with raw_dir, if any) or train (with valid, if any)."
        )
    splits = {"train": read(train, most, seed)}
    if valid is not None:
        splits["valid"] = read(valid, most, seed)
        if shared := [
            label for label in splits["valid"].classes if label in splits["train"].classes
        ]:
            notify(f"Validation will flatter the pool: it shares the classes {listed(shared)}.")
    return splits
