"""Opens ONNX graphs. This is the only module that imports onnxruntime."""

import contextlib
import math
import os
from pathlib import Path

import onnxruntime

_CGROUP = Path("/sys/fs/cgroup")
# For each version of cgroups, the files that hold a quota of CPU time and then its period.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def open_graph(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # The graphs are fused already, so the optimiser would only delay the start.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # A plan would be kept for every shape of batch, and memory would grow.
    options.enable_mem_pattern = False
    # An idle graph's threads must not take the cores from the next one's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def default_threads() -> int:
    """Counts the cores that the affinity and a container's quota leave, or gives 0 if all.

    With 0, onnxruntime takes a thread for each physical core of the host.
    """
    cores = os.cpu_count() or 1
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # No such file, or a quota of "max".
            contents = " ".join((_CGROUP / name).read_text() for name in names)
            quota, period = map(int, contents.split())
            usable = min(usable, math.ceil(quota / period)) if quota > 0 else usable
    return usable if usable < cores else 0
