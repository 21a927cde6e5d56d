"""A jitted function's compiled programs, one for each shape of its tasks."""

import concurrent.futures
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree

from metaprompter_jax.models.platforms import TunedJit


def shapes_of(tree: PyTree) -> tuple:
    """Returns a key that is equal for pytrees that can be stacked."""
    leaves, structure = jax.tree.flatten(tree)
    return (structure, *map(np.shape, leaves))


class Programs:
    """The function takes `(*arguments, tasks, mesh=)`. Only the tasks may change their shapes."""

    def __init__(self, function: TunedJit, mesh: Mesh | None) -> None:
        self._function, self._mesh = function, mesh
        self._programs: dict[tuple, concurrent.futures.Future] = {}

    def start(self, *arguments: Any, tasks: PyTree) -> concurrent.futures.Future:
        """Starts to compile in a thread, unless a program for these shapes is there already."""
        if (kind := shapes_of(tasks)) not in self._programs:
            lowered = self._function.trace(*arguments, tasks, mesh=self._mesh).lower()
            thread = concurrent.futures.ThreadPoolExecutor(1)
            self._programs[kind] = thread.submit(lowered.compile)
            thread.shutdown(wait=False)
        return self._programs[kind]

    def __call__(self, *arguments: Any, tasks: PyTree) -> Any:
        return self.start(*arguments, tasks=tasks).result()(*arguments, tasks)
