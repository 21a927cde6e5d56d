"""Writers that need a disk work in a temporary folder, which is copied to and from a bucket."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from metaprompter_jax.storage.folders import PathLike, is_remote


@contextlib.contextmanager
def on_disk(folder: PathLike) -> Iterator[Path]:
    """Yields the folder itself as an absolute path, or for a bucket an empty temporary one."""
    if not is_remote(folder):
        yield Path(folder).resolve()
        return
    with tempfile.TemporaryDirectory() as temporary:
        yield Path(temporary)


def upload(local: Path, remote: Any, leave_out: Path | None = None) -> None:
    for path in local.rglob("*"):
        if path.is_file() and path != leave_out:
            _copy(path, remote / path.relative_to(local).as_posix())


def download(remote: Any, local: Path) -> None:
    # epath's `walk` gives paths that have lost their `gs://`.
    for path in remote.glob("*"):
        (download if path.is_dir() else _copy)(path, local / path.name)


def _copy(source: Any, target: Any) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as old, target.open("wb") as new:
        shutil.copyfileobj(old, new)
