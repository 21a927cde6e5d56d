"""A pool's accuracy on sampled tasks."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import PyTree

from metaprompter_jax.data.episodes import Episode
from metaprompter_jax.errors import InputError
from metaprompter_jax.features.devices import Devices
from metaprompter_jax.features.tasks import TaskBuilder
from metaprompter_jax.methods.maml import Learner, predict_tasks
from metaprompter_jax.models.encoder import Encoder
from metaprompter_jax.progress import bar


def task_accuracies(
    learner: Learner,
    pool: PyTree,
    encoder: Encoder,
    build: TaskBuilder,
    episodes: Sequence[Episode],
) -> list[float]:
    """Adapts the pool to each task afresh, and gives the share of its queries that are right.

    Each device takes one task at a time. `pool` and `encoder` must be on all of them.
    """
    devices, accuracies = Devices(), []
    rounds = [episodes[at : at + devices.count] for at in range(0, len(episodes), devices.count)]
    with bar("Evaluating", len(episodes)) as advance:
        for real, tasks in zip(rounds, build.stream(rounds, devices.own_rows), strict=True):
            scores = predict_tasks(learner, pool, encoder, devices.shard(tasks), mesh=devices.mesh)
            log_probs = devices.gather(scores)[: len(real)]
            if np.isnan(log_probs).any():
                raise InputError("A task's predictions became NaN. Try a lower inner_rate.")
            # Every task has its queries in the same order of classes.
            accuracies += np.mean(
                log_probs.argmax(-1) == tasks.query.targets[0].argmax(-1), 1
            ).tolist()
            advance(len(real))
    return accuracies
