"""A jitted function's compiled programs, one for each shape of its tasks."""

import concurrent.futures
from typing import Any

import jax
from jax.sharding import Mesh

from metaprompter_jax.methods.maml import Task
from metaprompter_jax.models.platforms import TunedJit


class Programs:
    """The function takes `(*arguments, tasks, mesh=)`. Only the tasks may change their shapes."""

    def __init__(self, function: TunedJit, mesh: Mesh | None) -> None:
        self._function, self._mesh = function, mesh
        self._programs: dict[tuple, concurrent.futures.Future] = {}

    def start(self, *arguments: Any, tasks: Task) -> concurrent.futures.Future:
        """Starts to compile in a thread, unless a program for these shapes is there already."""
        leaves, structure = jax.tree.flatten(tasks)
        if (kind := (structure, *(leaf.shape for leaf in leaves))) not in self._programs:
            lowered = self._function.trace(*arguments, tasks, mesh=self._mesh).lower()
            thread = concurrent.futures.ThreadPoolExecutor(1)
            self._programs[kind] = thread.submit(lowered.compile)
            thread.shutdown(wait=False)
        return self._programs[kind]

    def __call__(self, *arguments: Any, tasks: Task) -> Any:
        return self.start(*arguments, tasks=tasks).result()(*arguments, tasks)
