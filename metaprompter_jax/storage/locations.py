"""Where this package keeps what it can make again."""

import contextlib
import glob
import os
import re
import tempfile
from pathlib import Path

import platformdirs

from metaprompter_jax.errors import notify

COMPILED_BYTES = 1e9
_FAILURE = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.+?)'")


def cache_folder(name: str) -> Path:
    """Returns a folder under `METAPROMPTER_CACHE`, by default the user's cache folder."""
    root = os.environ.get("METAPROMPTER_CACHE") or platformdirs.user_cache_dir("metaprompter")
    return Path(root).expanduser() / name


def trim(folder: Path, most_bytes: float) -> int:
    """Removes the least recently used files until the rest fit. Returns the bytes left."""
    files = []
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):  # Other processes share the folder.
            status = path.stat()
            files.append((status.st_mtime_ns, status.st_size, path))
    used = sum(size for _, size, _ in files)
    for _, size, path in sorted(files):
        if used > most_bytes:
            path.unlink(missing_ok=True)
            used -= size
    return used


def enable_compilation_cache() -> None:
    """Keeps compiled functions between runs. A global setting, so only the command sets it."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"]:
        return
    folder = cache_folder("compiled")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        trim(folder, COMPILED_BYTES)
    except OSError as error:
        notify(f"Working without a cache: cannot write to {folder} ({error.strerror}).")
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)


def drop_damaged_entries(warning: str) -> bool:
    """Deletes the cache entries that a warning of JAX's is about. Says whether that settles it.

    JAX never overwrites an entry, so one that a full disk cut short would fail on every run. Its
    warning names only the function, all of whose entries go.
    """
    if not (failure := _FAILURE.match(warning)):
        return False
    import jax

    folder = Path(jax.config.values["jax_compilation_cache_dir"])
    try:
        for path in folder.glob(f"{glob.escape(failure[2])}-*"):
            path.unlink(missing_ok=True)
    except OSError:
        return False
    return failure[1] == "reading"
