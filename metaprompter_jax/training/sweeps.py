"""`sweep`: a grid of runs, trained in groups and scored on the same tasks."""

import collections
import dataclasses
import itertools
import json
import math
import os
import re
import threading
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import jax

from metaprompter_jax.data.catalog import SPLITS
from metaprompter_jax.data.examples import Examples
from metaprompter_jax.errors import InputError, check_choice, listed, notify
from metaprompter_jax.features.devices import Devices
from metaprompter_jax.features.sizes import TextSize
from metaprompter_jax.progress import say
from metaprompter_jax.settings.declaration import flattened
from metaprompter_jax.settings.meta_training import Caching, Running, Schedule, Trial, takes
from metaprompter_jax.storage.folders import PathLike, as_path
from metaprompter_jax.storage.outputs import atomic_write
from metaprompter_jax.training.checkpoints import TrainingResult
from metaprompter_jax.training.loop import Group
from metaprompter_jax.training.pools import SavedPool, load_pool
from metaprompter_jax.training.programs import shapes_of
from metaprompter_jax.training.run import Run
from metaprompter_jax.training.scoring import Diverged
from metaprompter_jax.training.setup import SHARED
from metaprompter_jax.training.splits import read_data, read_dataset
from metaprompter_jax.training.testing import score_pool
from metaprompter_jax.training.train import digest, prepare_run

# The settings in which a group's runs may differ, as long as their pytrees have one structure.
_FREE = (
    *("inner_rate", "mix", "attention_settings", "inner_update_settings"),
    *("outer_rate", "model_rate", "weight_decay", "decay", "patience", "seed"),
)
# Compiled code holds thousands of memory maps a group, and Linux gives a process 65,530.
_GROUPS_KEPT_COMPILED = 6
# Characters of a value in a folder's name.
_LONGEST_VALUE = 40


@dataclasses.dataclass(frozen=True)
class SweepRun:
    """How one run of a sweep ended."""

    changes: dict[str, str]
    """Its value of each varied setting, as text."""
    seed: int
    folder: str
    training: TrainingResult = dataclasses.field(default_factory=TrainingResult)
    failure: str | None = None
    """Why it diverged, if it did."""
    task_accuracies: list[float] = dataclasses.field(default_factory=list)
    """Empty if it diverged, or if the sweep was stopped before it was scored."""
    tasks_hash: str | None = None
    """Two runs with one hash were scored on the same tasks."""


@takes(*SHARED, Schedule, Running, Trial)
def sweep(
    *,
    output: PathLike,
    vary: Mapping[str, Iterable[Any]] | None = None,
    seeds: Iterable[int] = (0,),
    split: str = "valid",
    runs_at_once: int = 32,
    stop: threading.Event | None = None,
    **options: Any,
) -> list[SweepRun]:
    """Runs `meta_train` for each combination of values and each seed. The same call resumes.

    It takes all of `meta_train`'s arguments. Runs that differ only in arrays are trained together
    under `vmap`, and each ends as it would alone. Each pool is then scored as by `meta_test`.

    Args:
        output: A folder, or a `gs://` path. Each run gets one inside, as `mix=0.5,seed=0`.
        vary: Maps an argument of `meta_train` to its values: a list, or a dictionary by name.
        seeds: Each fixes a run's start, its tasks, and those that it is scored on.
        split: The classes to score on. Any but `valid` needs `dataset`.
        runs_at_once: The most runs in a group. A group is smaller where memory is short.
        stop: Once this is set, the runs save after their current step and the call returns.

    Returns:
        Each run's changes, seed, folder and accuracy on each task, in the grid's order.

    Example:
        >>> task = {"train": (texts, labels), "ways": 3, "shots": 2, "queries": 2, "model": model}
        >>> plan = {"valid": (texts, labels), "steps": 2, "validate_every": 0, "tasks": 4}
        >>> runs = sweep(output="rates", vary={"inner_rate": [0.1, 0.3]}, **task, **plan)
        >>> runs[1].folder, len(runs[1].task_accuracies)
        ('rates/inner_rate=0.3,seed=0', 4)
    """
    check_choice("split", split, SPLITS)
    if not isinstance(runs_at_once, int) or runs_at_once < 1:
        raise InputError(f"runs_at_once must be at least 1, not {runs_at_once!r}.")
    if (root := as_path(output)).exists() and not root.is_dir():
        raise InputError(f"{root} is a file. A sweep is saved as a folder.")
    stop, devices = stop or threading.Event(), Devices()
    results: dict[str, SweepRun] = {}
    arguments: dict[str, dict[str, Any]] = {}
    alike: dict[Hashable, list[Run]] = collections.defaultdict(list)
    for name, changes, given in _grid(vary or {}, seeds, options):
        trial = Trial.take(given)
        run = prepare_run(output=root / name, **given)
        run.name, arguments[name] = name, given | flattened(trial)
        _check_split(run, given, split)
        results[name] = SweepRun(changes, run.settings["seed"], os.fspath(run.output))
        alike[_static(run)].append(run)

    for index, runs in enumerate(_groups(alike, runs_at_once), 1):
        say(f"Training {listed((run.name for run in runs), 6)}.")
        Group(runs).train(stop)
        for run in runs:
            scores = {}
            if run.state.finished and not devices.anyone(stop.is_set()):
                try:
                    scores = _scores(run, arguments[run.name], split)
                except Diverged as error:
                    run.failure = error
            failure = str(run.failure) if run.failure else None
            if failure:
                notify(f"{run.name}: {failure}")
            ending = {"training": run.state, "failure": failure, **scores}
            results[run.name] = dataclasses.replace(results[run.name], **ending)
        if devices.anyone(stop.is_set()):
            break
        if index % _GROUPS_KEPT_COMPILED == 0:
            jax.clear_caches()
    return list(results.values())


def _grid(
    vary: Mapping[str, Iterable[Any]], seeds: Iterable[int], options: dict[str, Any]
) -> Iterator[tuple[str, dict[str, str], dict[str, Any]]]:
    """Yields each run's name, its changes as text, and its arguments. Seeds change fastest."""
    if "seed" in vary or options.get("seed") is not None:
        raise InputError("A sweep takes its seeds as seeds, not as seed.")
    if twice := [name for name in vary if options.get(name) is not None or name == "output"]:
        raise InputError(f"These are both given and varied: {listed(twice)}.")
    axes = {name: _by_name(name, values) for name, values in {**vary, "seed": seeds}.items()}
    for texts in itertools.product(*axes.values()):
        chosen = dict(zip(axes, texts, strict=True))
        name = ",".join(f"{setting}={_file_name(text)}" for setting, text in chosen.items())
        values = {setting: axes[setting][text] for setting, text in chosen.items()}
        yield name, {setting: chosen[setting] for setting in vary}, options | values


def _by_name(setting: str, values: Any) -> dict[str, Any]:
    """Gives each value a text that is the same in every process, so that a sweep can resume."""
    if isinstance(values, Mapping):
        pairs = list(values.items())
    elif isinstance(values, Iterable) and not isinstance(values, str):
        pairs = [("default" if value is None else value, value) for value in values]
    else:
        raise InputError(f"The values of {setting} must be a list, not {values!r:.80}.")
    named = {str(name): value for name, value in pairs}
    if not named or len(named) < len(pairs):
        raise InputError(f"{setting} needs at least one value, and none twice.")
    if any(" at 0x" in name for name in named):
        raise InputError(f"The values of {setting} need names. Give them as a dictionary.")
    return named


def _file_name(text: str) -> str:
    """Keeps a plain text. Any other is cut down to its words, with a hash to tell it apart."""
    words = "-".join(re.findall(r"[\w.+-]+", text, re.ASCII))[:_LONGEST_VALUE]
    return text if words == text else f"{words}-{digest(text)[:6]}"


def _static(run: Run) -> Hashable:
    """Returns a key that is equal for runs that one compiled step can take together."""
    setup, settings = run.setup, run.settings | flattened(run.running)
    return (
        json.dumps({name: settings[name] for name in settings if name not in _FREE}),
        shapes_of((setup.preset.learner, setup.start)),
        setup.builders["train"].label_pieces.ids.shape[1],
        setup.backbone.id,
        run.schedule.optimizer,
        run.record["data"],
    )


def _groups(alike: dict[Hashable, list[Run]], most: int) -> Iterator[list[Run]]:
    """Cuts like runs into even groups that fit in memory. It lets go of each as it yields it."""
    while alike:
        runs = sorted(alike.pop(next(iter(alike))), key=lambda run: run.settings["seed"])
        lead, sources = runs[0], {run.source: run.setup for run in runs}
        sizes = [x for setup in sources.values() for x in setup.training_sizes(lead.schedule)]
        fit = lead.setup.preset.runs_at_once(TextSize.holding(sizes), lead.schedule.tasks_per_step)
        del lead, sources
        for groups_left in range(math.ceil(len(runs) / min(fit, most)), 0, -1):
            size = math.ceil(len(runs) / groups_left)
            group, runs = runs[:size], runs[size:]
            yield group


def _check_split(run: Run, given: dict[str, Any], split: str) -> None:
    if split != "valid" and given.get("dataset") is None:
        raise InputError(f"split={split!r} needs dataset. Score other files with meta-test.")
    if split not in run.splits:
        advice = " Give valid, or leave validate_every above 0." * (split == "valid")
        raise InputError(f"The data has no {split} classes to score on.{advice}")


def _scores(run: Run, given: dict[str, Any], split: str) -> dict[str, Any]:
    """Scores a run's pool, unless its folder has the scores. Only process 0 has the folder."""
    setup, devices, is_first = run.setup, Devices(), jax.process_index() == 0
    splits, scored = _scored_data(run, given, split)
    trial = Trial.take(dict(given))
    key = digest([split, flattened(trial), splits[scored].texts, splits[scored].labels])
    path = as_path(run.output) / f"scores-{split}-{key}.json"
    stored = path.read_text() if is_first and path.exists() else "{}"
    if scores := json.loads(devices.first_text(stored)):
        return scores
    pool = devices.replicate_first(load_pool(run.output).pool if is_first else setup.start)
    record = run.record | {"sizes": setup.preset.sizes}
    result = score_pool(
        SavedPool(jax.device_get(pool), setup.backbone.id, setup.saved_recipe, record),
        splits,
        scored,
        setup.preset.corpus.sampling,
        trial,
        flattened(setup.arithmetic, Caching.take(dict(given))),
        given.get("model"),
        given.get("label_words"),
    )
    scores = {"task_accuracies": result.task_accuracies, "tasks_hash": result.tasks_hash}
    if is_first:
        with atomic_write(path) as scratch:
            as_path(scratch).write_text(json.dumps(scores))
    return scores


def _scored_data(run: Run, given: dict[str, Any], split: str) -> tuple[dict[str, Examples], str]:
    """Returns the splits as `meta_test` would read them, and the name of the one to score on."""
    if split == "valid" and run.holds_out:
        examples = run.splits["valid"]
    elif given.get("dataset") is None:
        examples = read_data(given["valid"], given, split="valid")
    else:
        return read_dataset(given["dataset"], given.get("raw_dir"), given), split
    return {"train": run.splits["train"], "test": examples}, "test"
