"""The outer loop's control: validation, early stopping, and when to keep what."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from jaxtyping import PyTree

from metaprompter_jax.errors import InputError
from metaprompter_jax.methods.maml import is_finite
from metaprompter_jax.progress import bar, say
from metaprompter_jax.settings import Schedule


@dataclasses.dataclass(frozen=True)
class TrainingResult:
    """Where a run stands. A checkpoint holds this beside the arrays."""

    steps: int = 0
    """Outer steps taken."""
    best_step: int = 0
    """The step of the pool that was kept."""
    valid_accuracy: float | None = None
    """That pool's accuracy on the validation tasks, if there were any."""
    checks_without_gain: int = 0
    finished: bool = False
    """False if the run was asked to stop before its end."""


def run_loop(
    schedule: Schedule,
    take_step: Callable[[int], tuple[PyTree, dict[str, float]]],
    validate: Callable[[PyTree], float],
    keep: Callable[[PyTree, int, float | None], None],
    after_step: Callable[[TrainingResult, dict[str, Any]], bool],
    state: TrainingResult,
    keep_every: int = 1,
) -> TrainingResult:
    """Goes on from `state`. `after_step` gets the step's metrics, and says whether to stop.

    It keeps the best validated pool, and until there is one a recent pool, in case of a kill.
    """
    with bar("Meta-training", schedule.steps, state.steps) as advance:
        while not state.finished:
            step, best_step, best, checks, _ = dataclasses.astuple(state)
            step += 1
            pool, metrics = take_step(step)
            if not (math.isfinite(metrics["loss"]) and is_finite(pool)):
                kept = f"The pool of step {best_step} is kept." if best_step else "Nothing is kept."
                raise InputError(
                    f"The loss or the pool became NaN or infinite at step {step}. {kept} "
                    "Try a lower outer_rate or inner_rate."
                )
            is_last, every = step == schedule.steps, schedule.validate_every
            if every and (step % every == 0 or is_last):
                accuracy = metrics["valid_accuracy"] = validate(pool)
                say(f"Step {step}: validation accuracy {accuracy:.2%}")
                checks += 1
                if best is None or accuracy > best:
                    best_step, best, checks = step, accuracy, 0
            elif best is None and (step % keep_every == 0 or is_last):
                best_step = step
            if best_step == step:
                keep(pool, step, best)
            finished = is_last or checks >= schedule.patience
            state = TrainingResult(step, best_step, best, checks, finished)
            advance(1)
            if after_step(state, {"step": step, **metrics}):
                break
    return state
