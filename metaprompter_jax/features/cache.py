"""A bounded cache of what the frozen model computes for each text."""

import collections
import contextlib
import functools
import hashlib
import math
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy
from jaxtyping import Float

from metaprompter_jax.errors import notify
from metaprompter_jax.runtime.tokenizer import Tokens
from metaprompter_jax.settings.meta_training import Caching
from metaprompter_jax.storage.locations import cache_folder, trim
from metaprompter_jax.storage.outputs import atomic_write

_TEXTS_AT_ONCE = 4096  # So that an interrupted run keeps most of its work.
_MODELS_SOURCE = Path(__file__).parents[1] / "models"

Entry = dict[str, np.ndarray]
FeatureRows = Float[np.ndarray, "texts ..."]


class Extractor(NamedTuple):
    """A way of computing entries. With the weights in `identity`, no entry is ever stale."""

    identity: str
    compute: Callable[[Sequence[Tokens]], Iterable[tuple[int, Entry]]]
    """Yields each text's index and entry, in any order."""

    @classmethod
    def of_rows(cls, identity: str, encode: Callable[[Sequence[Tokens]], FeatureRows]) -> Self:
        """Wraps a function that gives each text one row of features."""

        def compute(texts: Sequence[Tokens]) -> Iterator[tuple[int, Entry]]:
            order = sorted(range(len(texts)), key=lambda row: len(texts[row].ids))
            for start in range(0, len(order), _TEXTS_AT_ONCE):
                rows = order[start : start + _TEXTS_AT_ONCE]
                vectors = encode([texts[row] for row in rows])
                yield from zip(rows, ({"row": vector} for vector in vectors), strict=True)

        return cls(f"row {identity}", compute)

    def name(self, text: Tokens) -> str:
        """Names a text's entry. With the networks' code in the name, no edit to them is hidden."""
        prefix = f"{source_sha256(_MODELS_SOURCE)[:16]} {self.identity} {text.mask_at} "
        return hashlib.sha256(prefix.encode() + text.ids.tobytes()).hexdigest()[:32]


@functools.cache
def source_sha256(*folders: Path) -> str:
    """Hashes the Python files in these folders."""
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


class DiskStore:
    """One file an entry; the least recently used go first. Several processes may share it."""

    def __init__(self, folder: Path, most_bytes: float) -> None:
        self._folder = folder
        self._used = 0
        self.capacity = 0.0
        """What it may hold: at most `most_bytes` and half of the room on the disk. 0 if none."""
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)  # Features reveal their texts.
            self._used = trim(folder, math.inf)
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
        """Writes an entry if there is room, and says whether it did."""
        if not self.capacity:
            return False
        data = safetensors.numpy.save(entry)
        if len(data) > self.capacity / 10:
            return False
        try:
            if self._used + len(data) > self.capacity:
                # A tenth at once, so that the folder is seldom listed.
                self._used = trim(self._folder, 0.9 * self.capacity)
            with atomic_write(self._folder / name) as scratch:
                scratch.write_bytes(data)
        except OSError as error:
            self._give_up(error)
            return False
        self._used += len(data)
        return True

    def _give_up(self, error: OSError) -> None:
        self.capacity = 0
        notify(f"Keeping features in memory only: cannot use {self._folder} ({error.strerror}).")


class FeatureCache:
    """Entries go to `disk` if it takes them, and otherwise to at most `most_bytes` of memory."""

    def __init__(self, most_bytes: float, disk: DiskStore | None = None) -> None:
        self.most_bytes, self.disk = most_bytes, disk
        self._memory: collections.OrderedDict[str, Entry] = collections.OrderedDict()
        self._used = 0
        # Not held while a model runs, so that the labelling page need not wait for a save.
        self._lock = threading.Lock()

    @classmethod
    def within(cls, caching: Caching) -> Self:
        size = caching.cache_disk_gb * 1e9
        disk = DiskStore(cache_folder("features"), size) if size else None
        return cls(caching.cache_memory_gb * 1e9, disk)

    def entries(self, extractor: Extractor, texts: Sequence[Tokens]) -> list[Entry]:
        """Returns each text's entry, and computes those that are missing."""
        names = [extractor.name(text) for text in texts]
        with self._lock:
            known = {name: entry for name in names if (entry := self._get(name))}
        new = {name: text for name, text in zip(names, texts, strict=True) if name not in known}
        known.update(self._add(extractor, new))
        return [known[name] for name in names]

    def rows(self, extractor: Extractor, texts: Sequence[Tokens]) -> FeatureRows:
        return np.array([entry["row"] for entry in self.entries(extractor, texts)])

    def fill(self, extractor: Extractor, texts: Iterable[Tokens], token_bytes: int = 0) -> None:
        """Computes ahead, in full batches, as many of `texts` as will not push each other out."""
        room = ((self.disk and self.disk.capacity) or self.most_bytes) / 2
        seen, new = set(), {}
        for text in texts:
            if (name := extractor.name(text)) not in seen:
                seen.add(name)
                if (room := room - len(text.ids) * token_bytes) < 0:
                    break
                if name not in self._memory and not (self.disk and name in self.disk):
                    new[name] = text
        for _ in self._add(extractor, new):
            pass

    def _get(self, name: str) -> Entry | None:
        if name in self._memory:
            self._memory.move_to_end(name)
            return self._memory[name]
        return self.disk.get(name) if self.disk else None

    def _add(self, extractor: Extractor, texts: dict[str, Tokens]) -> Iterator[tuple[str, Entry]]:
        names = list(texts)
        for index, views in extractor.compute(list(texts.values())):
            # Copies, since a view would keep its whole batch alive.
            name, entry = names[index], {part: view.copy() for part, view in views.items()}
            with self._lock:
                if not (name in self._memory or (self.disk and self.disk.put(name, entry))):
                    self._memory[name] = entry
                    self._used += _size(entry)
                    while self._used > self.most_bytes:
                        self._used -= _size(self._memory.popitem(last=False)[1])
            yield name, entry


def empty_disk_cache() -> None:
    """Removes every entry: their names do not tell which came from a given text."""
    if (folder := cache_folder("features")).is_dir():
        trim(folder, 0)


def cached(
    cache: FeatureCache | None,
    identity: str,
    encode: Callable[[Sequence[Tokens]], FeatureRows],
    texts: Sequence[Tokens],
) -> FeatureRows:
    """Returns `encode(texts)`, by way of the cache if there is one."""
    if cache is None or not texts:
        return encode(texts)
    return cache.rows(Extractor.of_rows(identity, encode), texts)


def _size(entry: Entry) -> int:
    return sum(array.nbytes for array in entry.values())
