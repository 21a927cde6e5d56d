"""Where arrays go: tasks over every process's devices, and batches of texts over this one's."""

import collections
import functools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator

import jax
import numpy as np
from flax import nnx
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Float, PyTree

from metaprompter_jax.methods.maml import TASKS

HOST_MEMORY = 3.5e9
"""Bytes that one set of texts may keep for a gradient on a CPU, which reports no limit."""

# For each model, its weights on the local devices after the first.
_copies: weakref.WeakKeyDictionary[nnx.Module, dict[int, nnx.Module]] = weakref.WeakKeyDictionary()


def activation_memory() -> float:
    """Returns the bytes that one set of texts may keep for a gradient, on any local device."""
    limits = [(device.memory_stats() or {}).get("bytes_limit") for device in jax.local_devices()]
    # A step holds two such sets. The rest is for the weights and the compiler's scratch.
    return min(limit / 5 if limit else HOST_MEMORY for limit in limits)


class Devices:
    """All devices in a row. A meta-batch is cut into one equal run of tasks for each."""

    def __init__(self) -> None:
        devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
        self.count = len(devices)
        self.mesh = Mesh(np.array(devices), (TASKS,)) if self.count > 1 else None
        self._is_local = np.array(
            [device.process_index == jax.process_index() for device in devices]
        )

    def padded(self, tasks: int) -> int:
        """Rounds a number of tasks up, so that it divides over the devices."""
        return math.ceil(tasks / self.count) * self.count

    def local_rows(self, tasks: int) -> list[int]:
        """Lists the tasks that this process builds. Padding repeats real ones, so shapes stay."""
        return self._local(np.arange(self.padded(tasks)) % tasks).tolist()

    def local_weights(self, tasks: int) -> Float[np.ndarray, " local"]:
        """Returns the local tasks' weights in the mean over all tasks: zero for padding."""
        return self._local(np.arange(self.padded(tasks)) < tasks).astype(np.float32) / tasks

    def activation_memory(self) -> float:
        """Returns the least `activation_memory` of any process. All must ask together."""
        megabytes = int(activation_memory() / 1e6)
        if jax.process_count() > 1:
            megabytes = int(multihost_utils.process_allgather(megabytes).min())
        return 1e6 * megabytes

    def shard(self, local: PyTree) -> PyTree:
        """Joins every process's rows, with no exchange."""
        return self._place(local, PartitionSpec(TASKS))

    def replicate(self, tree: PyTree) -> PyTree:
        """Puts a copy on every device. Every process must give the same values."""
        if self.mesh is None:
            return jax.device_put(tree)
        return self._place(tree, PartitionSpec())

    def replicate_first(self, tree: PyTree) -> PyTree:
        """Puts process 0's values on every device. The others give any of the same shapes."""
        if jax.process_count() > 1:
            tree = multihost_utils.broadcast_one_to_all(tree)
        return self.replicate(tree)

    def first_text(self, text: str) -> str:
        """Returns process 0's text. All must ask together."""
        if jax.process_count() == 1:
            return text
        encoded = np.frombuffer(text.encode(), np.uint8)
        size = int(multihost_utils.broadcast_one_to_all(np.int32(len(encoded))))
        first = multihost_utils.broadcast_one_to_all(np.resize(encoded, size))
        return np.asarray(first, np.uint8).tobytes().decode()

    def wait(self) -> None:
        """Returns once every process has called it."""
        self.anyone(False)

    def gather(self, sharded: jax.Array) -> np.ndarray:
        if not sharded.is_fully_addressable:
            sharded = multihost_utils.process_allgather(sharded, tiled=True)
        return np.asarray(sharded)

    def anyone(self, answer: bool) -> bool:
        """Says whether any process says yes. All must ask together."""
        if jax.process_count() == 1:
            return answer
        return bool(multihost_utils.process_allgather(np.array(answer)).any())

    def _local(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(self.count, -1)[self._is_local].ravel()

    def _place(self, tree: PyTree, spec: PartitionSpec) -> PyTree:
        if self.mesh is None:
            return tree
        place = functools.partial(
            jax.make_array_from_process_local_data, NamedSharding(self.mesh, spec)
        )
        return jax.tree.map(place, tree)


def over_local_devices(
    run: Callable[..., PyTree], network: nnx.Module, batches: Iterable[tuple[np.ndarray, PyTree]]
) -> Iterator[tuple[np.ndarray, PyTree]]:
    """Yields each (rows, batch)'s rows, and `run(network, rows, batch)` as NumPy arrays.

    Batches differ in shape, so devices take them in turn. The next is packed while they work.
    """
    devices, pending = jax.local_devices(), collections.deque[tuple[np.ndarray, PyTree]]()
    for index, (rows, batch) in enumerate(batches):
        turn = index % len(devices)
        if turn and turn not in _copies.setdefault(network, {}):
            _copies[network][turn] = jax.device_put(network, devices[turn])
        pending.append((rows, run(_copies[network][turn] if turn else network, rows, batch)))
        if len(pending) > len(devices):
            yield jax.device_get(pending.popleft())
    yield from map(jax.device_get, pending)
