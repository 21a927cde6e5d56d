"""The parts of a meta-training run, assembled for a notebook or a benchmark."""

from typing import Any

from metaprompter_jax.methods.maml import Task
from metaprompter_jax.storage.folders import PathLike
from metaprompter_jax.text.labels import WordsByLabel
from metaprompter_jax.training.setup import Setup
from metaprompter_jax.training.splits import Data, take_data


class Workbench:
    """The run that `meta_train` makes with `validate_every=0`, one step at a time.

    Args:
        train: A labelled file, or `(texts, labels)`.
        model: A Hugging Face name or a local folder. By default, bert-base-uncased.
        label_words: Maps a label to a list of words. The default is the words of its name.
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
        train: Data,
        model: PathLike | None = None,
        label_words: WordsByLabel | None = None,
        **settings: Any,
    ) -> None:
        options = {"cache_disk_gb": 0} | settings
        splits, sampling, schedule = take_data(options, None, train)
        setup = Setup(splits, ["train"], sampling, options, model, label_words, schedule=schedule)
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
