"""Joins the processes of a run."""

import contextlib
import ipaddress
import signal
from collections.abc import Iterator
from typing import Any

from metaprompter_jax.errors import InputError
from metaprompter_jax.interrupts import Terminated, exit_at_once
from metaprompter_jax.settings.meta_training import Cluster


@contextlib.contextmanager
def joined(cluster: Cluster) -> Iterator[bool]:
    """Yields whether this is the process that prints results."""
    if not (cluster.coordinator or cluster.detect_cluster):
        yield True
        return
    import jax

    placement: dict[str, Any] = {}
    if not cluster.detect_cluster:
        # Detection asks the cloud's metadata server, so it is only for those who request it.
        placement = {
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
            **placement,
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(f"The processes could not be joined: {error}") from error
    # Joining sets a handler of JAX's own, which only takes note of SIGTERM.
    signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
    try:
        yield jax.process_index() == 0
    except (Exception, KeyboardInterrupt, Terminated) as error:
        # An orderly exit would wait for the others, who are waiting for this one, or are dead.
        if not isinstance(error, Exception):
            exit_at_once("Interrupted.", getattr(error, "code", 128 + signal.SIGINT))
        exit_at_once(f"error in process {jax.process_index()}: {error!s:.2000}", 1)


def _is_loopback(cluster: Cluster) -> bool:
    host = cluster.coordinator.rpartition(":")[0].strip("[]")
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
