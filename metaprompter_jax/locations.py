"""Where this package keeps what it can make again."""

import os
import tempfile
from pathlib import Path

import platformdirs

from metaprompter_jax.errors import notify


def cache_folder(name: str) -> Path:
    """A folder under `METAPROMPTER_CACHE`, by default the user's cache folder."""
    root = os.environ.get("METAPROMPTER_CACHE") or platformdirs.user_cache_dir("metaprompter")
    return Path(root).expanduser() / name


def enable_compilation_cache() -> None:
    """Keeps compiled functions between runs. A global setting, so only the command sets it."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"]:
        return
    folder = cache_folder("compiled")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        notify(f"Working without a cache: cannot write to {folder} ({error.strerror}).")
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
