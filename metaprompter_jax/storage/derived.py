"""Remembers what is slow to derive from files, such as their hashes, until one of them changes."""

import contextlib
import hashlib
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from metaprompter_jax.storage.locations import cache_folder, trim
from metaprompter_jax.version import __version__

MOST_BYTES = 2e8
# A file system's clock may tick this slowly, and a second change within a tick leaves no trace.
SETTLING_SECONDS = 2.0


def derived(purpose: str, paths: Sequence[Path], derive: Callable[[], Any]) -> Any:
    """Returns `derive()`, from the cache if those files have not changed since it was computed.

    It must depend only on `purpose` and the files, and give plain JSON values.
    A cache that is damaged or cannot be written only costs the time.
    """
    if (entry := _entry(purpose, paths)) is None:
        return derive()
    with contextlib.suppress(OSError):
        seal, _, content = entry.read_bytes().partition(b"\n")
        if seal == _seal(entry, content):
            return json.loads(content)
    content = json.dumps(derive()).encode()
    if _entry(purpose, paths) == entry:
        with contextlib.suppress(OSError):
            entry.parent.mkdir(0o700, parents=True, exist_ok=True)
            entry.write_bytes(_seal(entry, content) + b"\n" + content)
            trim(entry.parent, MOST_BYTES)
    return json.loads(content)


def _entry(purpose: str, paths: Sequence[Path]) -> Path | None:
    """Names the cache's entry, or gives None if a file is remote or has only just changed."""
    stamps = []
    try:
        for path in paths:
            if not isinstance(path, Path):
                return None
            status = path.stat()
            # Whoever changes a file can set its mtime back, but not its ctime.
            if time.time() - status.st_ctime < SETTLING_SECONDS:
                return None
            times = status.st_mtime_ns, status.st_ctime_ns
            stamps.append((str(path.absolute()), status.st_size, status.st_ino, *times))
    except OSError:
        return None
    key = repr((__version__, purpose, stamps)).encode()
    return cache_folder("derived") / hashlib.sha256(key).hexdigest()


def _seal(entry: Path, content: bytes) -> bytes:
    return hashlib.sha256(entry.name.encode() + content).hexdigest().encode()
