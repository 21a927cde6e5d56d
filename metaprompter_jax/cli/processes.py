"""Joins the processes of a run, and lets a signal end it in good order."""

import contextlib
import ipaddress
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

from metaprompter_jax.errors import InputError
from metaprompter_jax.settings import Cluster


@contextlib.contextmanager
def joined(cluster: Cluster) -> Iterator[bool]:
    """Yields whether this is the process that prints results."""
    if not (cluster.coordinator or cluster.detect_cluster):
        yield True
        return
    import jax

    given: dict[str, Any] = {}
    if not cluster.detect_cluster:
        # Detection asks the cloud's metadata server, so it is only for those who request it.
        given = {
            "coordinator_address": cluster.coordinator,
            "num_processes": cluster.num_processes,
            "process_id": cluster.process_id,
            "cluster_detection_method": "deactivate",
            "coordinator_bind_address": cluster.coordinator if _is_loopback(cluster) else None,
        }
    try:
        jax.distributed.initialize(
            initialization_timeout=3 * cluster.peer_timeout,
            heartbeat_timeout_seconds=cluster.peer_timeout,
            **given,
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(f"The processes could not be joined: {error}") from error
    try:
        yield jax.process_index() == 0
    except (Exception, KeyboardInterrupt) as error:
        # An orderly exit would wait for the others, who are waiting for this one, or are dead.
        print(
            f"error in process {jax.process_index()}: {error!s:.2000}", file=sys.stderr, flush=True
        )
        os._exit(1)


class Signals(threading.Event):
    """Within `with`, the first SIGTERM or Ctrl-C sets this event, and a second acts as usual."""

    number = 0

    def __enter__(self) -> "Signals":
        self._usual = {
            number: signal.signal(number, self._ask) for number in (signal.SIGINT, signal.SIGTERM)
        }
        return self

    def __exit__(self, *details: object) -> None:
        for number, handler in self._usual.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _ask(self, number: int, frame: object) -> None:
        self.number = number
        self.set()
        self.__exit__()
        os.write(2, b"Saving after this step. Interrupt again to stop at once.\n")


def _is_loopback(cluster: Cluster) -> bool:
    host = cluster.coordinator.rpartition(":")[0].strip("[]")
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
