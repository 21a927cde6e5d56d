"""`meta_train`: from a user's arguments to a run."""

import hashlib
import json
import threading
from collections.abc import Sequence
from typing import Any

import jax

from metaprompter_jax.data.episodes import hold_out
from metaprompter_jax.errors import InputError, listed
from metaprompter_jax.features.devices import Devices
from metaprompter_jax.progress import say
from metaprompter_jax.settings import meta_training
from metaprompter_jax.settings.declaration import flattened
from metaprompter_jax.settings.meta_training import Recipe, Running, Schedule
from metaprompter_jax.settings.presets import preset_settings
from metaprompter_jax.storage.folders import PathLike, check_target
from metaprompter_jax.text.labels import WordsByLabel, words_for
from metaprompter_jax.training.checkpoints import TrainingResult, recorded_settings
from metaprompter_jax.training.loop import Group
from metaprompter_jax.training.optimizers import ADAMW, build_optimizer, fingerprint
from metaprompter_jax.training.run import Run
from metaprompter_jax.training.setup import SHARED, Setup, given_settings
from metaprompter_jax.training.splits import Data, describe, take_data

COLUMNS = ("text_column", "text_pair_column", "label_column")


@meta_training.takes(*SHARED, Schedule, Running)
def meta_train(
    *,
    output: PathLike,
    dataset: Data | None = None,
    train: Data | None = None,
    valid: Data | None = None,
    raw_dir: PathLike | None = None,
    model: PathLike | None = None,
    label_words: WordsByLabel | None = None,
    stop: threading.Event | None = None,
    text_column: str | Sequence[str] | None = None,
    text_pair_column: str | None = None,
    label_column: str | None = None,
    **options: Any,
) -> TrainingResult:
    """Meta-learns a prompt pool, and writes it with its learning curve. The same call resumes.

    A setting that is left as None takes the preset's default.

    Args:
        output: A folder, or a `gs://` path.
        dataset: A public dataset, your own, or several, in place of `train`.
        train: A labelled file, `(texts, labels)`, a TFDS builder or data source, or a list of them.
        valid: The same, with other classes. By default some of `train`'s are held out.
        raw_dir: Where the dataset's raw files are. By default they are downloaded.
        model: A Hugging Face name or a local folder. By default, bert-base-uncased.
        label_words: Maps a label to a list of words. The default is the words of its name.
        stop: Once this is set, the run saves after its current step and returns.
        text_column: A file's column of texts, or several to join. Default: found by its name.
        text_pair_column: Its column with the second text of each pair.
        label_column: Its column of labels.

    Returns:
        The steps taken, and the step and validation accuracy of the pool that was kept.

    Example:
        >>> task = {"ways": 3, "shots": 2, "queries": 2, "model": model}
        >>> plan = {"steps": 2, "validate_every": 0}
        >>> meta_train(train=(texts, labels), output="pool", **task, **plan).steps
        2
    """
    run = prepare_run(
        output=output,
        dataset=dataset,
        train=train,
        valid=valid,
        raw_dir=raw_dir,
        model=model,
        label_words=label_words,
        text_column=text_column,
        text_pair_column=text_pair_column,
        label_column=label_column,
        **options,
    )
    Group([run]).train(stop or threading.Event())
    if run.failure:
        raise run.failure
    return run.state


def prepare_run(
    *,
    output: PathLike,
    dataset: Data | None = None,
    train: Data | None = None,
    valid: Data | None = None,
    raw_dir: PathLike | None = None,
    model: PathLike | None = None,
    label_words: WordsByLabel | None = None,
    **options: Any,
) -> Run:
    """Checks `meta_train`'s arguments, reads the data and loads the model. It writes nothing."""
    columns = {name: options.pop(name, None) for name in COLUMNS}
    options = given_settings(options, Schedule, Running) | columns
    running = Running.take(options, **meta_training.preset_defaults(options))
    splits, sampling, schedule = take_data(options, dataset, train, valid, raw_dir)
    optimizer = build_optimizer(schedule)
    if options.get("preset") == "frozen":
        raise InputError("preset='frozen' has nothing to train. It is for meta-test.")
    if holds_out := bool(schedule.validate_every) and "valid" not in splits:
        splits["train"], splits["valid"] = hold_out(splits["train"], sampling)
        say(f"Held out for validation: {listed(splits['valid'].classes)}.")
    used = ("train", "valid") if schedule.validate_every else ("train",)
    check_target(output, "pool")
    options = _as_begun(output, options)
    setup = Setup(splits, used, sampling, options, model, label_words, schedule=schedule)
    plan = flattened(sampling, schedule, setup.arithmetic)
    if not isinstance(schedule.optimizer, str):
        plan["optimizer"] = "an object"
    parts = [part for split in used for part in splits[split].datasets]
    digests = {
        "data": digest([(part.texts, part.labels) for part in parts]),
        "label_words": digest([words_for(part.classes, label_words) for part in parts]),
        "model": setup.backbone.id.weights_sha256,
    }
    if optimizer is not ADAMW:
        digests["the optimizer"] = fingerprint(optimizer, setup.start, schedule.steps)
    return Run(
        setup=setup,
        schedule=schedule,
        running=running,
        output=output,
        settings=flattened(setup.asked_recipe) | plan,
        digests=digests,
        # The saved recipe has the validation's inner steps.
        record={
            "data": describe(dataset or train),
            **plan,
            "inner_steps": setup.recipe.inner_steps,
        },
        splits=splits,
        holds_out=holds_out,
    )


def _as_begun(output: PathLike, options: dict[str, Any]) -> dict[str, Any]:
    """Keeps a run's precision on any platform, and the layout for short texts if it had that."""
    recorded = recorded_settings(output) if jax.process_index() == 0 else {}
    earlier = json.loads(Devices().first_text(json.dumps(recorded)))
    usual = flattened(Recipe()) | meta_training.preset_defaults(options)
    layout = preset_settings(usual["preset"]).for_long_texts
    kept = {name: usual[name] for name in layout if earlier.get(name) == usual[name]}
    is_auto = options.get("dtype", "auto") == "auto"
    return kept | options | ({"dtype": earlier.get("dtype", "auto")} if is_auto else {})


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
