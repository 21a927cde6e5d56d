"""A folder of named arrays that stays within a size, and that may be lost at any time."""

import contextlib
import os
import shutil
from pathlib import Path

import numpy as np
import safetensors.numpy

from metaprompter_jax.errors import notify
from metaprompter_jax.storage import replacing

Entry = dict[str, np.ndarray]


class DiskStore:
    """One file an entry; the least recently used go first. Several processes may share it."""

    def __init__(self, folder: Path, most_bytes: float) -> None:
        self._folder = folder
        self._used = 0
        self.capacity = 0.0
        """What it may hold: at most `most_bytes` and half of the room on the disk. 0 if none."""
        try:
            if most_bytes:
                folder.mkdir(0o700, parents=True, exist_ok=True)  # Features reveal their texts.
                self._used = sum(size for _, size, _ in self._files())
                self.capacity = min(most_bytes, (shutil.disk_usage(folder).free + self._used) / 2)
        except OSError as error:
            self._give_up(error)

    def __contains__(self, name: str) -> bool:
        return self.capacity > 0 and os.path.exists(self._folder / name)

    def get(self, name: str) -> Entry | None:
        if name not in self:
            return None
        path = self._folder / name
        try:
            entry = safetensors.numpy.load(path.read_bytes())
        except (OSError, safetensors.SafetensorError):
            return None  # Gone or cut short. The caller's `put` will replace it.
        with contextlib.suppress(OSError):
            os.utime(path)
        return entry

    def put(self, name: str, entry: Entry) -> bool:
        """Whether the entry was kept."""
        if not self.capacity:
            return False
        data = safetensors.numpy.save(entry)
        if len(data) > self.capacity / 10:
            return False
        try:
            if self._used + len(data) > self.capacity:
                self._make_room()
            with replacing(self._folder / name) as scratch:
                scratch.write_bytes(data)
        except OSError as error:
            self._give_up(error)
            return False
        self._used += len(data)
        return True

    def _make_room(self) -> None:
        """Frees a tenth at once, so that the folder is seldom listed."""
        files = sorted(self._files(), reverse=True)
        self._used = sum(size for _, size, _ in files)
        while self._used > 0.9 * self.capacity:
            _, size, path = files.pop()
            path.unlink(missing_ok=True)
            self._used -= size

    def _files(self) -> list[tuple[int, int, Path]]:
        """(time of last use, size, path)."""
        files = []
        for path in self._folder.iterdir():
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
        return files

    def _give_up(self, error: OSError) -> None:
        self.capacity = 0
        notify(f"Keeping features in memory only: cannot use {self._folder} ({error.strerror}).")
