"""The output folder of a meta-training run: who may write to it, and with which settings."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from metaprompter_jax import storage
from metaprompter_jax.errors import InputError


@contextlib.contextmanager
def claimed(output: storage.PathLike) -> Iterator[None]:
    """Holds a local folder against other runs. A bucket has no locks."""
    folder = storage.as_path(output)
    storage.check_target(folder, "pool")
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            if isinstance(folder, Path):
                stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
        except filelock.Timeout:
            raise InputError(f"Another meta-train run is writing to {folder}.") from None
        if (folder / "pool.json").exists() and not (folder / "run.json").exists():
            raise InputError(f"{folder} already holds a pool. Choose another folder, or remove it.")
        yield


def record_or_compare(
    output: storage.PathLike,
    settings: dict[str, Any],
    digests: dict[str, str],
    defaults: dict[str, Any],
) -> None:
    """Writes `run.json`, or refuses a run that differs from it. `defaults` fill an older one."""
    folder = storage.as_path(output)
    if not ((folder / "pool.json").exists() or any(folder.glob("checkpoints/*"))):
        storage.write_manifest(folder, "run", {"settings": settings | digests})
        return
    earlier = defaults | storage.read_manifest(folder, "run")["settings"]
    changes = [
        f"{name} was {earlier.get(name)!r}, not {value!r}"
        for name, value in json.loads(json.dumps(settings)).items()
        if earlier.get(name) != value
    ]
    # A setting such as the seed also changes which texts are used, so settings are named first.
    changes = changes or [f"{name} changed" for name in digests if earlier[name] != digests[name]]
    if changes:
        raise InputError(
            f"{folder} already holds a run with other settings: {'; '.join(changes)}. "
            "Choose another folder, or remove it."
        )
