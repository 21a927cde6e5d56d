"""Meta-testing: a pool's mean accuracy over sampled tasks."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metaprompter_jax.data.episodes import thinned
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.features.devices import Devices
from metaprompter_jax.models.inference import flat
from metaprompter_jax.settings.declaration import flattened
from metaprompter_jax.settings.meta_training import PROMPTING, Sampling, Trial, takes
from metaprompter_jax.settings.presets import preset_settings
from metaprompter_jax.storage.folders import PathLike
from metaprompter_jax.text.labels import WordsByLabel
from metaprompter_jax.training.intervals import half_width
from metaprompter_jax.training.pools import SavedPool, load_pool
from metaprompter_jax.training.setup import SHARED, Setup, given_settings
from metaprompter_jax.training.splits import Data, describe, read_test_data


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


@takes(*SHARED, Trial)
def meta_test(
    *,
    pool: PathLike | None = None,
    dataset: Data | None = None,
    input: Data | None = None,
    split: str | None = None,
    raw_dir: PathLike | None = None,
    model: PathLike | None = None,
    label_words: WordsByLabel | None = None,
    text_column: str | Sequence[str] | None = None,
    text_pair_column: str | None = None,
    label_column: str | None = None,
    **options: Any,
) -> MetaTestResult:
    """Scores a saved pool, or without one the untrained pool that `meta_train` would start from.

    A setting that is left as None takes the pool's value, or else the preset's default.

    Args:
        pool: A folder from `meta_train`.
        dataset: A public dataset, your own, or several, in place of `input`.
        input: A labelled file, `(texts, labels)`, a TFDS builder or data source, or a list of them.
        split: The dataset's classes: `train`, `valid` or, by default, `test`.
        raw_dir: Where the dataset's raw files are. By default they are downloaded.
        model: A Hugging Face name or a local folder. With a pool, where its model is now.
        label_words: Maps a label to a list of words. The default is the words of its name.
        text_column: A file's column of texts, or several to join. Default: found by its name.
        text_pair_column: Its column with the second text of each pair.
        label_column: Its column of labels.

    Returns:
        The mean accuracy with its interval, each task's accuracy, and the settings that were used.

    Example:
        >>> task = {"ways": 3, "shots": 2, "queries": 2, "model": model}
        >>> result = meta_test(input=(texts, labels), preset="frozen", tasks=4, **task)
        >>> len(result.task_accuracies)
        4
    """
    columns = {"text_column": text_column, "text_pair_column": text_pair_column}
    options = given_settings(options, Trial) | columns | {"label_column": label_column}
    sampling, trial = Sampling.take(options), Trial.take(options)
    splits = read_test_data(options, dataset, input, split, raw_dir)
    split = split or "test"
    saved = None if pool is None else load_pool(pool)
    result = score_pool(saved, splits, split, sampling, trial, options, model, label_words)
    source = {"data": describe(dataset or input), "split": split if dataset else None}
    return dataclasses.replace(result, settings=source | result.settings)


def score_pool(
    saved: SavedPool | None,
    splits: Mapping[str, Examples],
    split: str,
    sampling: Sampling,
    trial: Trial,
    options: dict[str, Any],
    model: PathLike | None,
    label_words: WordsByLabel | None,
) -> MetaTestResult:
    """Does `meta_test`'s work on a pool and data that have been read."""
    if 0 < trial.test_texts < (needed := sampling.shots + sampling.queries):
        raise InputError(f"test_texts must be at least shots + queries, which is {needed}.")
    splits = {**splits, split: thinned(splits[split], trial.test_texts, sampling.seed)}
    if saved and preset_settings(saved.recipe.preset).fixes_shots:
        _check_shots(saved, sampling.shots)
    setup = Setup(splits, [split], sampling, options, model, label_words, saved=saved)
    unused = [] if setup.recipe.has_template else PROMPTING
    if unused and not saved:
        notify(f"With no pool from meta-train, preset={setup.recipe.preset!r} is scored untrained.")
    start, encoder = Devices().replicate((setup.start, setup.backbone.encoder))
    setup.plan_testing(split, trial.tasks, saved.training.get("sizes", []) if saved else [])
    scores = setup.scorer(split, trial.tasks, flat(encoder)).accuracies(start)
    setup.report_cuts()
    resolved = {
        "model": dataclasses.asdict(setup.backbone.id),
        "pool": saved.training if saved else None,
        "label_words": label_words,
        **flattened(setup.recipe, sampling, trial, setup.arithmetic),
    }
    return MetaTestResult(
        accuracy=float(np.mean(scores)),
        interval=half_width(scores),
        task_accuracies=scores,
        tasks_hash=setup.samplers[split].fingerprint(setup.episodes(split, trial.tasks)),
        settings={name: value for name, value in resolved.items() if name not in unused},
    )


def _check_shots(saved: SavedPool, shots: int) -> None:
    if (trained := saved.training["shots"]) != shots:
        raise InputError(
            f"preset={saved.recipe.preset!r} was trained with shots={trained}, and its weights fit "
            f"no other number. Give shots={trained}, or train it again with shots={shots}."
        )
