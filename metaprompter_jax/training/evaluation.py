"""A pool's accuracy on sampled tasks."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.stats
from jaxtyping import PyTree

from metaprompter_jax.data.episodes import Episode
from metaprompter_jax.errors import InputError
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
    """Adapts the pool to each task afresh, and gives the share of its queries that are right."""
    accuracies = []
    with bar("Evaluating", len(episodes)) as advance:
        for task in build.stream([episode] for episode in episodes):
            log_probs = np.asarray(predict_tasks(learner, pool, encoder, task))
            if np.isnan(log_probs).any():
                raise InputError("A task's predictions became NaN. Try a lower inner_rate.")
            accuracies.append(float(np.mean(log_probs.argmax(-1) == task.query.targets.argmax(-1))))
            advance(1)
    return accuracies


def half_width(values: Sequence[float]) -> float | None:
    """Half the width of the mean's 95% Student interval. One value has none."""
    if len(values) < 2:
        return None
    quantile = scipy.stats.t.ppf(0.975, len(values) - 1)
    return float(quantile * np.std(values, ddof=1) / math.sqrt(len(values)))
