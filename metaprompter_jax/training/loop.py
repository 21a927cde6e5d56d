"""The outer loop, on all devices, for one run or for several that differ only in arrays."""

import contextlib
import itertools
import threading
from collections.abc import Hashable, Iterator, Sequence

from jaxtyping import PyTree

from metaprompter_jax.errors import notify
from metaprompter_jax.features.devices import Devices
from metaprompter_jax.methods.maml import Task
from metaprompter_jax.models.platforms import current_plan
from metaprompter_jax.progress import bar
from metaprompter_jax.threads import in_background
from metaprompter_jax.training.run import SLOW_KEEP_EVERY, Run, Stretch, is_validated
from metaprompter_jax.training.step import Lockstep, StepReport

# Stretches that an accelerator may run ahead of what has been written.
_MOST_UNWRITTEN = 3


class Group(contextlib.ExitStack):
    """Runs that take their steps together, with one schedule but for its rates and patience."""

    def __init__(self, runs: Sequence[Run]) -> None:
        super().__init__()
        self._runs, self._schedule, self._devices = runs, runs[0].schedule, Devices()
        self._streams: dict[tuple[Hashable, int], Iterator[Task]] = {}
        """By their source and the step that they give next."""
        self._idle_flops = 0.0

    def train(self, stop: threading.Event) -> None:
        """Trains until each run has ended or diverged, or `stop` is set, and writes as it goes."""
        with self:
            frozen = self._devices.replicate(self._runs[0].setup.preset.encoder)
            for run in self._runs:
                run.resume(self, frozen)
            if live := [run for run in self._runs if run.is_live]:
                self._plan(live)
                self._loop(live, stop)
        self._devices.wait()  # No process returns before the pools are there.
        for run in self._runs:
            run.setup.report_cuts()

    def _plan(self, live: Sequence[Run]) -> None:
        size, devices = self._schedule.tasks_per_step, self._devices
        if (padded := devices.padded(size)) > size:
            notify(
                f"tasks_per_step={size} does not divide over {devices.count} devices, "
                f"so each step is padded to {padded} with tasks of zero weight."
            )
        sources = {run.source: run.setup for run in live}
        first, *others = sources.values()
        first.plan_training(self._schedule, others)
        for run in live:
            run.setup.share_tasks(sources[run.source])
        self._step_flops = first.flops(size, first.preset.sizes[-1])
        self._lockstep = Lockstep(slots=len(live))
        self._first = min(run.state.steps for run in live) + 1

    def _loop(self, live: Sequence[Run], stop: threading.Event) -> None:
        most_unwritten = _MOST_UNWRITTEN if current_plan().is_accelerator else 1
        later = self.enter_context(in_background(most_unwritten))
        advance = self.enter_context(bar("Meta-training", self._schedule.steps, self._first - 1))
        is_stopping = False
        while live and not is_stopping:
            # A kill may have left runs at different checkpoints. Those behind catch up first.
            reached = {run.state.steps for run in live}
            done = min(reached)
            runs = [run for run in live if run.state.steps == done]
            end = next(x for x in itertools.count(done + 1) if x in reached or self._pauses(x))
            reports = self._take(runs, range(done + 1, end + 1))
            stretches = list(map(Run.review, runs, reports))
            is_stopping = self._devices.anyone(stop.is_set())
            later(_write, runs, stretches, [run.due_checkpoint(is_stopping) for run in runs])
            advance(end - done)
            live = [run for run in live if run.is_live]

    def _pauses(self, step: int) -> bool:
        """Says whether the host must look at the runs after this step."""
        lead, schedule = self._runs[0], self._schedule
        traced = lead.running.profile_step
        is_full = step % current_plan().queued_steps == 0 or step % SLOW_KEEP_EVERY == 0
        is_due = is_validated(schedule, step) or lead.is_checkpoint(step)
        return is_full or is_due or step in (self._first, traced - 1, traced, schedule.steps)

    def _take(self, runs: Sequence[Run], steps: range) -> list[list[StepReport]]:
        lead, lockstep, steppers = runs[0], self._lockstep, [run.stepper for run in runs]
        # Spare slots are given up once they have cost as much as compiling for fewer would.
        self._idle_flops += (lockstep.slots - len(runs)) * len(steps) * self._step_flops
        if self._idle_flops > current_plan().compile_flops or len(runs) > lockstep.slots:
            lockstep.slots, self._idle_flops = len(runs), 0.0
        meta_batches = self._meta_batches(runs, steps)
        first = next(meta_batches)
        if self._schedule.validate_every and self._first in steps:  # The two compile side by side.
            lockstep.compile_ahead(steppers, self._first, first)
            lead.scorer.compile_ahead(lead.stepper.trainable)
        is_traced = lead.running.profile_step in steps
        with lead.logs.trace() if lead.logs and is_traced else contextlib.nullcontext():
            return lockstep.take(steppers, steps, itertools.chain([first], meta_batches))

    def _meta_batches(self, runs: Sequence[Run], steps: range) -> Iterator[list[Task]]:
        """Yields each run's tasks for each step. Runs with one source share a stream."""
        streams = {}
        for source, run in {run.source: run for run in runs}.items():
            stream = self._streams.pop((source, steps.start), None) or self._open_stream(run)
            streams[source] = self._streams[source, steps.stop] = stream
        for _ in steps:
            tasks = {source: next(stream) for source, stream in streams.items()}
            yield [tasks[run.source] for run in runs]

    def _open_stream(self, run: Run) -> Iterator[Task]:
        setup, size = run.setup, self._schedule.tasks_per_step
        left = range(run.state.steps, self._schedule.steps)
        episodes = (setup.episodes("train", size, batch) for batch in left)
        stream = setup.builders["train"].stream(episodes, self._devices.local_rows)
        self.callback(stream.close)
        return stream


def _write(runs: Sequence[Run], stretches: Sequence[Stretch], checkpoints: list[PyTree]) -> None:
    for run, stretch, checkpoint in zip(runs, stretches, checkpoints, strict=True):
        run.write(stretch, checkpoint)
