"""Meta-training: the outer loop, with validation and early stopping."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import PyTree

from metaprompter_jax.data.datasets import load_dataset
from metaprompter_jax.data.episodes import Sampler, hold_out, thinned
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.errors import InputError, listed, notify
from metaprompter_jax.features.prompting import (
    build_learner,
    build_prompting,
    fresh_trainable,
    suit_model,
)
from metaprompter_jax.features.tasks import TaskBuilder
from metaprompter_jax.methods.choice import suit_labels
from metaprompter_jax.methods.maml import is_finite
from metaprompter_jax.models.backbone import load_backbone
from metaprompter_jax.progress import bar, say
from metaprompter_jax.settings import Caching, Schedule, refuse_unknown, take_plan
from metaprompter_jax.storage import PathLike
from metaprompter_jax.text.labels import WordsByLabel, check_label_words, report_shared_words
from metaprompter_jax.text.tokenizer import report_cuts
from metaprompter_jax.training.evaluation import task_accuracies
from metaprompter_jax.training.inputs import Source, SourceReader, describe
from metaprompter_jax.training.pools import SavedPool, resolve_recipe, save_pool
from metaprompter_jax.training.run_folder import claimed
from metaprompter_jax.training.step import Stepper


@dataclasses.dataclass(frozen=True)
class TrainingResult:
    steps: int
    """Outer steps taken."""
    best_step: int
    """The step of the pool that was kept."""
    valid_accuracy: float | None
    """That pool's accuracy on the validation tasks, if there were any."""


def meta_train(
    *,
    output: PathLike,
    dataset: str | None = None,
    train: Source | None = None,
    valid: Source | None = None,
    raw_dir: PathLike | None = None,
    model: PathLike | None = None,
    label_words: WordsByLabel | None = None,
    **settings: Any,
) -> TrainingResult:
    """Meta-learns a prompt pool, and writes it, with its learning curve, to the folder `output`.

    Give a public `dataset`, or `train` (and, optionally, `valid`) as a file or `(texts, labels)`.
    `settings` are the command's other flags, such as `steps=200` or `inner_steps=3`.
    """
    episodes, schedule = take_plan(settings)
    caching, reader = Caching.take(settings), SourceReader.take(settings)
    most = schedule.class_texts and max(schedule.class_texts, episodes.shots + episodes.queries)
    splits = _splits(dataset, train, valid, raw_dir, reader, most, episodes.seed)
    recipe = resolve_recipe(settings, splits["train"].texts[0], None)
    refuse_unknown(settings)
    if recipe.preset == "frozen":
        raise InputError("preset='frozen' has nothing to train. It is for meta-test.")
    check_label_words(label_words, [label for part in splits.values() for label in part.classes])
    if schedule.validate_every and "valid" not in splits:
        splits["train"], splits["valid"] = hold_out(splits["train"], episodes)
    used = ("train", "valid") if schedule.validate_every else ("train",)
    samplers = {split: Sampler(splits[split], episodes, split) for split in used}
    suited = suit_labels(recipe, splits["train"].classes, label_words)
    learner = build_learner(suited, schedule.second_order)

    with claimed(Path(output)) as log:
        backbone = load_backbone(model)
        recipe = suit_model(recipe, backbone)
        prompting = build_prompting(backbone, recipe, caching, schedule.second_order)
        build = {
            split: TaskBuilder(backbone.tokenizer, prompting, suited, splits[split], label_words)
            for split in used
        }
        report_shared_words(splits["train"].classes, build["train"].label_pieces)
        pieces = build["train"].label_pieces
        start = fresh_trainable(backbone.encoder, pieces, recipe, episodes.seed)
        stepper = Stepper(learner, schedule, start, backbone.encoder, episodes.seed)
        size = schedule.tasks_per_step
        meta_batches = build["train"].stream(
            [samplers["train"][first + i] for i in range(size)]
            for first in range(0, schedule.steps * size, size)
        )

        def take_step(step: int) -> tuple[PyTree, dict[str, float]]:
            report = stepper(step, next(meta_batches))
            return stepper.trainable, {"loss": report.loss, "seconds": report.seconds}

        def validate(pool: PyTree) -> float:
            tasks = [samplers["valid"][i] for i in range(schedule.valid_tasks)]
            scores = task_accuracies(learner, pool, backbone.encoder, build["valid"], tasks)
            return float(np.mean(scores))

        def keep(pool: PyTree, step: int, accuracy: float | None) -> None:
            record = {"data": dataset or describe(train), "step": step, "valid_accuracy": accuracy}
            record |= dataclasses.asdict(episodes) | dataclasses.asdict(schedule)
            save_pool(output, SavedPool(pool, backbone.id, recipe, record))

        result = run_loop(schedule, take_step, validate, keep, log, 50 if recipe.tunes_model else 1)
    report_cuts(text for builder in build.values() for text in builder.drawn.values())
    return result


def run_loop(
    schedule: Schedule,
    take_step: Callable[[int], tuple[PyTree, dict[str, float]]],
    validate: Callable[[PyTree], float],
    keep: Callable[[PyTree, int, float | None], None],
    log: Callable[[dict[str, Any]], None],
    keep_every: int = 1,
) -> TrainingResult:
    """Keeps the best validated pool. Until there is one, keeps a recent one, in case of a kill.

    A whole model takes too long to write after every step, hence `keep_every`.
    """
    best_step, best_accuracy, checks_without_gain = 0, None, 0
    with bar("Meta-training", schedule.steps) as advance:
        for step in range(1, schedule.steps + 1):
            pool, metrics = take_step(step)
            if not (math.isfinite(metrics["loss"]) and is_finite(pool)):
                kept = f"The pool of step {best_step} is kept." if best_step else "Nothing is kept."
                raise InputError(
                    f"The loss or the pool became NaN or infinite at step {step}. {kept} "
                    "Try a lower outer_rate or inner_rate."
                )
            every = schedule.validate_every
            if every and (step % every == 0 or step == schedule.steps):
                accuracy = metrics["valid_accuracy"] = validate(pool)
                say(f"Step {step}: validation accuracy {accuracy:.2%}")
                checks_without_gain += 1
                if best_accuracy is None or accuracy > best_accuracy:
                    best_step, best_accuracy, checks_without_gain = step, accuracy, 0
            elif best_accuracy is None and (step % keep_every == 0 or step == schedule.steps):
                best_step = step
            if best_step == step:
                keep(pool, step, best_accuracy)
            log({"step": step, **metrics})
            advance(1)
            if checks_without_gain >= schedule.patience:
                break
    return TrainingResult(step, best_step, best_accuracy)


def _splits(
    dataset: str | None,
    train: Source | None,
    valid: Source | None,
    raw_dir: PathLike | None,
    read: SourceReader,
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
