"""The parts of a meta-training run, assembled for a notebook or a benchmark."""

from typing import Any

from metaprompter_jax.methods.maml import Task
from metaprompter_jax.settings.declaration import flattened
from metaprompter_jax.settings.meta_training import take_plan
from metaprompter_jax.storage.folders import PathLike
from metaprompter_jax.text.labels import WordsByLabel
from metaprompter_jax.training.pools import SavedPool, load_pool
from metaprompter_jax.training.setup import Setup
from metaprompter_jax.training.splits import Data, take_data


class Workbench:
    """The run that `meta_train` makes with `validate_every=0`, one step at a time.

    Args:
        train: A labelled file, `(texts, labels)`, a TFDS builder or data source, or a list of them.
        model: A Hugging Face name or a local folder. By default, bert-base-uncased.
        label_words: Maps a label to a list of words. The default is the words of its name.
        dataset: As for `meta_train`, in place of `train`.
        raw_dir: Where that dataset's files are.
        pool: A folder from `meta_train`. Its pool is the start, and its settings are the defaults.
            The optimiser starts afresh.
        **settings: Those of `meta_train`. Nothing is written unless `cache_disk_gb` is given.

    Attributes:
        stepper: `stepper(n, tasks(n))` takes step n. `stepper.trainable` is the pool.
        learner: The method and its rates, as `outer_step` takes it.

    Example:
        >>> bench = Workbench((texts, labels), model, ways=3, shots=2, queries=2)
        >>> bench.stepper(1, bench.tasks(1)).loss > 0
        True
    """

    def __init__(
        self,
        train: Data | None = None,
        model: PathLike | None = None,
        label_words: WordsByLabel | None = None,
        *,
        dataset: Data | None = None,
        raw_dir: PathLike | None = None,
        pool: PathLike | None = None,
        **settings: Any,
    ) -> None:
        saved = None if pool is None else load_pool(pool)
        given = {name: value for name, value in settings.items() if value is not None}
        options = {"cache_disk_gb": 0} | (_plan_of(saved, given) if saved else {}) | given
        splits, sampling, schedule = take_data(options, dataset, train, raw_dir=raw_dir)
        setup = Setup(
            splits, ["train"], sampling, options, model, label_words, schedule=schedule, saved=saved
        )
        self.backbone, self.recipe, self._setup = setup.backbone, setup.recipe, setup
        self.learner, self.schedule = setup.preset.learner, schedule
        self.sampler, self.build = setup.samplers["train"], setup.builders["train"]
        setup.plan_training(schedule)
        self.stepper = setup.stepper(schedule)

    def tasks(self, step: int = 1) -> Task:
        """Builds that step's meta-batch, with a leading axis of tasks."""
        size = self.schedule.tasks_per_step
        episodes = self._setup.episodes("train", size, step - 1)
        return self.build(episodes, self.stepper.devices.local_rows(size))

    def step_arguments(self, step: int = 1) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """Returns `outer_step`'s learner and optimiser, and then its arrays."""
        return self.stepper.arguments(step, self.tasks(step))


def _plan_of(saved: SavedPool, given: dict[str, Any]) -> dict[str, Any]:
    """Returns a pool's preset, and the numbers of its sampling and schedule that were changed."""
    preset = {"preset": saved.recipe.preset}
    changed = {
        name: saved.training[name]
        for name, default in flattened(*take_plan(dict(preset))).items()
        # A text could name code, which a folder must never have imported.
        if saved.training.get(name, default) != default and not isinstance(default, str)
    }
    if "inner_steps" in given:  # It holds for every step.
        changed.pop("warm_up", None)
    return preset | changed
